// The list of tasks: the most pressing first, and generated ones under their parent. Only rows
// that changed are drawn or moved.

import { addressOf } from "./address.js";
import { button, byId, draw, h } from "./dom.js";
import { age } from "./time.js";
import { has, health, plural, poolInFigures, state, tone } from "./views.js";

/** @typedef {{task: Task, place: string, item: HTMLElement, link: HTMLElement}} Row */

/** @type {Record<string, number>} */
const RANKS = {
  held: 0,
  failing: 1,
  rejected: 1,
  retaining: 1,
  stale: 2,
  drifted: 2,
  skipping: 2,
  orphaned: 2,
  disabled: 4,
};
const ORDINARY = 3;
/** A larger family shows only its pressing members, until one of it is chosen or a filter is set. */
const FAMILY_IN_SIGHT = 50;

/** A parent repeats its children's conditions. @param {ConditionType[]} types */
const suffers =
  (...types) =>
  (/** @type {Task} */ task) =>
    task.enabled && !task.children && types.some((type) => has(task, type));

/** @type {Record<string, (task: Task) => boolean>} */
const GROUPS = {
  all: () => true,
  held: suffers("held", "retaining"),
  failing: (task) => suffers("failing", "rejected")(task) || Boolean(task.children?.refused),
  running: (task) => task.phase === "running" && !task.children,
  stale: suffers("stale"),
  drifted: suffers("drifted"),
  frozen: suffers("frozen"),
  disabled: (task) => !task.enabled,
};

/** In the daemon's order. @type {Map<string, Row>} */
const rows = new Map();
const list = byId("tasks");
const filter = /** @type {HTMLInputElement} */ (byId("filter"));
let group = "all";
let chosen = "";
/** @type {HTMLElement[]} */
let visible = [];
/** The list is one stop for the Tab key. @type {HTMLElement | undefined} */
let tabStop;

/** @param {string} name */
export const find = (name) => rows.get(name)?.task;

export const size = () => rows.size;

export const first = () => visible[0]?.dataset.task;

/** @param {Task} task */
export function put(task) {
  const name = task.task_name;
  let row = rows.get(name);
  if (!row) {
    const href = addressOf({ task: name });
    const link = h("a", { href, "data-task": name, tabindex: "-1" });
    row = { task, place: "", link, item: h("li", {}, link) };
    rows.set(name, row);
  }
  row.task = task;
  row.item.classList.toggle("child", Boolean(task.parent));
  draw(row.link, task, () => cells(task));
}

/** @param {(name: string) => boolean} gone */
export function remove(gone) {
  for (const [name, row] of rows) {
    if (!gone(name)) continue;
    row.item.remove();
    rows.delete(name);
  }
}

/** @param {Task} task */
function cells(task) {
  const runs = task.runs.toReversed();
  const ticks = runs.map((run) => h("i", { class: tone(run.result), title: run.result }));
  const label = `Last runs: ${runs.map((run) => run.result).join(", ") || "none"}`;
  const owner = task.owner && h("span", { class: "owner quiet" }, `on ${task.owner}`);
  return [
    h("span", { class: "name", title: task.description ?? "" }, task.task_name, owner),
    state(task),
    poolInFigures(task),
    h("span", { class: "ticks", role: "img", "aria-label": label }, ...ticks),
    h("span", { class: "number quiet" }, task.runs[0] ? age(task.runs[0].end_time) : "–"),
  ];
}

/** @param {Row} row */
const rankOf = ({ task }) => RANKS[health(task)] ?? ORDINARY;

/** Each task with its children. A family ranks as its most pressing member does. */
function families() {
  const all = Map.groupBy(rows.values(), ({ task }) => task.parent ?? task.task_name);
  /** @param {Row} row */
  const order = (row) => (row.task.parent ? rankOf(row) : -1);
  const ranked = [...all].map(([name, members]) => ({
    name,
    members: members.sort((a, b) => order(a) - order(b)),
    rank: Math.min(...members.map(rankOf)),
  }));
  return ranked.sort((a, b) => a.rank - b.rank);
}

/** The name of a group finds what its count includes. @param {Task} task @param {string} word */
function matches(task, word) {
  const { task_name, phase, owner, description } = task;
  if (word !== "all" && Object.hasOwn(GROUPS, word)) {
    return GROUPS[word](task) || task_name.toLowerCase().includes(word);
  }
  return [task_name, health(task), phase, owner, description]
    .join(" ")
    .toLowerCase()
    .includes(word);
}

/** Brings the order, the filter and the counts up to date. */
export function arrange() {
  const focused = list.querySelector(":focus");
  const words = filter.value.toLowerCase().split(/\s+/).filter(Boolean);
  const isFiltered = words.length > 0 || group !== "all";
  const sorted = families().flatMap(({ name, members, rank }) => {
    const isChosen = name === (find(chosen)?.parent ?? chosen);
    const isOpen = isFiltered || isChosen || members.length <= FAMILY_IN_SIGHT;
    return members.map((row) => {
      const place = `${rank}.${rankOf(row)}`;
      if (place !== row.place) row.item.remove();
      row.place = place;
      return { ...row, isFolded: !isOpen && Boolean(row.task.parent) && rankOf(row) >= ORDINARY };
    });
  });
  let next = list.firstElementChild;
  visible = [];
  for (const { task, item, link, isFolded } of sorted) {
    if (item === next) next = item.nextElementSibling;
    else list.insertBefore(item, next);
    const shown = !isFolded && GROUPS[group](task) && words.every((word) => matches(task, word));
    item.toggleAttribute("hidden", !shown);
    if (shown) visible.push(link);
  }
  if (focused instanceof HTMLElement) focused.focus({ preventScroll: true });
  if (!tabStop || !visible.includes(tabStop)) setTabStop(visible[0]);
  summarise(sorted.map((row) => row.task));
}

/** @param {Task[]} tasks */
function summarise(tasks) {
  const part = visible.length < tasks.length ? `${visible.length} of ` : "";
  const count = `${part}${plural(tasks.length, "task")}`;
  draw(byId("count"), count, () => [count]);

  const sizes = Object.entries(GROUPS).map(([name, isIn]) => ({
    name,
    size: tasks.filter(isIn).length,
  }));
  draw(byId("groups"), [sizes, group], () =>
    sizes.map(({ name, size }) => {
      const choose = () => {
        group = name;
        arrange();
      };
      const figure = h("b", { class: size ? tone(name) : "quiet" }, String(size));
      return button(name, { "aria-pressed": String(name === group) }, choose, figure, name);
    }),
  );
  const pressing = sizes.filter(({ name, size }) => size && ["held", "failing"].includes(name));
  document.title = [...pressing.map(({ name, size }) => `${size} ${name}`), "tfsync"].join(" · ");
}

/** @param {string | undefined} name */
export function mark(name) {
  if (chosen !== (name ?? "")) {
    chosen = name ?? "";
    arrange();
  }
  list.querySelector("[aria-current]")?.removeAttribute("aria-current");
  rows.get(name ?? "")?.link.setAttribute("aria-current", "true");
}

/** @param {HTMLElement | undefined} link */
function setTabStop(link) {
  tabStop?.setAttribute("tabindex", "-1");
  link?.setAttribute("tabindex", "0");
  tabStop = link;
}

filter.addEventListener("input", arrange);
list.addEventListener("focusin", ({ target }) => setTabStop(/** @type {HTMLElement} */ (target)));

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || !list.checkVisibility()) return;
  if (document.querySelector("dialog")) return;
  const at = visible.indexOf(/** @type {HTMLElement} */ (event.target));
  /** @type {Record<string, HTMLElement | undefined>} */
  let targets = { "/": filter, Escape: tabStop };
  if (event.target instanceof HTMLInputElement) {
    targets = event.target === filter ? { ArrowDown: visible[0], Enter: visible[0] } : {};
  } else if (at >= 0) {
    const [up, down] = [visible[at - 1], visible[at + 1]];
    const ends = { Home: visible[0], End: visible.at(-1) };
    targets = { ...targets, ...ends, ArrowUp: up ?? filter, k: up, ArrowDown: down, j: down };
  }
  const target = targets[event.key];
  if (!target) return;
  event.preventDefault();
  target.focus();
});
