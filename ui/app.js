// The page as a whole: the stream of events, the token, and which task is shown.

import { address, page, setFirstPage } from "./address.js";
import { follow, hasToken, Refusal, reasonOf, setToken } from "./api.js";
import { Detail } from "./detail.js";
import { byId, draw, h, note } from "./dom.js";
import * as fleet from "./fleet.js";
import * as list from "./list.js";
import { poll } from "./loading.js";
import * as pages from "./pages.js";
import { loadCaller } from "./role.js";
import { age, refreshTimes, setClock } from "./time.js";

/** A role can change at a reload, which no event tells of. */
const CALLER_POLL_MS = 5000;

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
    show();
  });
}

function show() {
  const before = page();
  setFirstPage(list.size() === 0 && fleet.hasSets() ? "machines" : "tasks");
  if (page() !== before) fleet.refresh();
  pages.show();
  fleet.show();
  if (page() === "tasks") showTask();
  else closeTask();
}

function showTask() {
  const asked = address().get("task");
  // A small window has room for either the list or the task.
  byId("task-page").dataset.focus = asked ? "task" : "list";
  const name = asked ?? detail?.task.task_name ?? list.first();
  const task = byId("detail").checkVisibility() ? list.find(name ?? "") : undefined;
  list.mark(name);
  if (!task || detail?.task.task_name !== name) {
    closeTask();
    detail = task && new Detail(task);
    if (task) window.scrollTo(0, 0);
    const nothing = name ? `There is no task “${name}”.` : "There are no tasks.";
    byId("detail").replaceChildren(detail?.element ?? h("p", { class: "empty" }, nothing));
  }
  if (task) detail?.update(task);
}

function closeTask() {
  detail?.close();
  detail = undefined;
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
        ? h("span", { class: "badge warn" }, "stale for ", age(stale.since))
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
  draw(byId("warnings"), notes, () => notes.map((words) => note("warn", words)));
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
  const loaded = () => {
    if (!opening) schedule();
  };
  // The stream says so if the daemon is away.
  const loadRole = () => loadCaller().then(loaded, () => {});
  const checkRole = poll(loadRole, () => CALLER_POLL_MS, connection.signal);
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
    cluster(cluster) {
      showCluster(cluster);
      fleet.noteCluster(cluster);
    },
    machine: fleet.refresh,
    ready({ time }) {
      setClock(time);
      list.remove((name) => !opening?.has(name));
      opening = undefined;
      showConnection("live", "Live");
      detail?.rest();
      checkRole();
      fleet.refresh();
      schedule();
    },
  };
  fleet.watch(connection.signal, loaded);
  pages.watch(connection.signal);
  follow("events", listeners, connection.signal, (error) => {
    opening = new Set();
    showCluster();
    if (error instanceof Refusal && error.code === "unauthenticated") askForToken();
    else showConnection("lost", `Connection lost: ${reasonOf(error)}. Trying again…`);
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

window.addEventListener("hashchange", schedule);
window.addEventListener("resize", schedule);
setInterval(refreshTimes, 1000);
if (!document.hidden) connect();
