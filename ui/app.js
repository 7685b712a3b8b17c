// The page as a whole: the stream of events, the token, and which task is shown.

import { explain, follow, hasToken, Refusal, setToken } from "./api.js";
import { Detail } from "./detail.js";
import { byId, distance, draw, h, refreshTimes, setClock } from "./dom.js";
import * as fleet from "./fleet.js";
import * as list from "./list.js";

/** @type {Detail | undefined} */
let detail;
let connection = new AbortController();
let scheduled = false;

/** Many events share one drawing. */
function schedule() {
  if (scheduled) return;
  scheduled = true;
  requestAnimationFrame(() => {
    scheduled = false;
    list.arrange();
    showTask();
    fleet.setHasTasks(list.size() > 0);
  });
}

function showTask() {
  const asked = new URLSearchParams(location.hash.slice(1)).get("task");
  const name = asked ?? detail?.task.task_name ?? list.first();
  const task = list.find(name ?? "");
  list.mark(name);
  if (!task || detail?.task.task_name !== name) {
    detail?.rest();
    detail = task && new Detail(task);
    const nothing = name ? `There is no task “${name}”.` : "There are no tasks.";
    byId("detail").replaceChildren(detail?.element ?? h("p", { class: "empty" }, nothing));
  }
  if (task) detail?.update(task);
}

/** @param {Catalog[]} catalogs */
function showCatalogs(catalogs) {
  /** @param {Catalog} catalog */
  const item = ({ name, stale }) =>
    h(
      "li",
      { title: stale?.reason ?? "" },
      name,
      stale
        ? h("span", { class: "badge warn" }, "stale for ", distance(stale.since))
        : h("span", { class: "badge good" }, "fresh"),
    );
  draw(byId("catalogs"), catalogs, () => catalogs.map(item));
}

/** @param {Cluster} [cluster] */
function showCluster(cluster) {
  /** @param {Member} member */
  const item = ({ id, address, healthy, leaving, tasks }) => {
    const load = `${tasks.length} ${tasks.length === 1 ? "task" : "tasks"}`;
    const doubt = healthy ? leaving && "leaving" : "unknown";
    return h(
      "li",
      { title: address },
      id === cluster?.answered_by ? `${id} (this one)` : id,
      h("span", { class: `badge ${doubt ? "warn" : "good"}` }, doubt || load),
    );
  };
  draw(byId("members"), cluster, () => cluster?.members.map(item) ?? []);
  const notes = cluster ? warnings(cluster) : [];
  draw(byId("warnings"), notes, () => notes.map((note) => h("p", { class: "note warn" }, note)));
}

/** @param {Cluster} cluster */
function warnings({ trouble, members, configurations_differ, unowned_tasks }) {
  if (trouble) return [`This member is out of the cluster: ${trouble}`];
  const notes = [];
  if (configurations_differ) {
    const digests = members.map(({ id, configuration }) => `${id} ${configuration.slice(0, 8)}`);
    notes.push(`The members' configurations differ: ${digests.join(", ")}.`);
  }
  if (unowned_tasks.length) notes.push(`No member runs ${unowned_tasks.join(", ")}.`);
  return notes;
}

/** @param {"live" | "lost" | "locked"} state @param {string} words */
function showConnection(state, words) {
  document.body.dataset.connection = state;
  draw(byId("connection"), words, () => [words]);
  byId("login").hidden = state !== "locked";
  if (state !== "lost") byId("main").hidden = state === "locked";
}

function connect() {
  connection.abort();
  connection = new AbortController();
  /** The tasks of a new stream's opening, after which all others have gone. @type {Set<string> | undefined} */
  let opening = new Set();
  /** @type {Listeners} */
  const listeners = {
    task(task) {
      list.put(task);
      if (opening) opening.add(task.task_name);
      else schedule();
    },
    removed({ task_name }) {
      list.remove((name) => name === task_name);
      schedule();
    },
    catalogs: ({ catalogs }) => showCatalogs(catalogs),
    cluster: showCluster,
    machine: fleet.refresh,
    ready({ time }) {
      setClock(time);
      list.remove((name) => !opening?.has(name));
      opening = undefined;
      showConnection("live", "Live");
      fleet.refresh();
      schedule();
    },
  };
  fleet.watch(connection.signal);
  follow("events", listeners, connection.signal, (error) => {
    opening = new Set();
    showCluster();
    if (error instanceof Refusal && error.code === "unauthenticated") askForToken();
    else showConnection("lost", `Connection lost: ${explain(error)}. Trying again…`);
  });
}

function askForToken() {
  connection.abort();
  detail?.rest();
  showConnection("locked", "Needs a token");
  byId("refusal").textContent = hasToken() ? "That token was not accepted." : "";
  byId("token").focus();
}

byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  const input = /** @type {HTMLInputElement} */ (byId("token"));
  setToken(input.value.trim());
  input.value = "";
  connect();
});

// A browser opens six connections to a host at most, so tabs out of sight give theirs up.
document.addEventListener("visibilitychange", () => {
  if (!document.hidden) return connect();
  connection.abort();
  detail?.rest();
  document.title = "tfsync";
});

window.addEventListener("hashchange", showTask);
setInterval(refreshTimes, 1000);
if (!document.hidden) connect();
