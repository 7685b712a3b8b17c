// How tasks, runs, plans and machines are put into words and colours.

import { h, note } from "./dom.js";
import { age, clock } from "./time.js";

/** @type {Record<string, string>} */
const TRIGGERS = {
  start: "tfsync started",
  check: "A check after the start",
  change: "The catalog changed",
  schedule: "On schedule",
  retry: "A retry after a failure",
  once: "tfsync run",
  enable: "The task was enabled",
  request: "Somebody asked for it",
  sync: "Somebody waited for a sync",
  reload: "The configuration was reloaded",
  module: "The module changed again",
  rollout: "A change of its parent came",
  thaw: "Its freeze ended",
  provision: "The machine is being made",
  retire: "The machine was retired",
  approval: "A hold was decided",
  handover: "A member of the cluster took the task over",
  drift: "A check for drift",
  destroy: "It is being destroyed",
};

/** @type {Record<string, string>} */
const RETIREMENTS = {
  host_leaving: "its host is being retired",
  node_lost: "its node has been gone for join_timeout",
  outdated: "its module, arguments, series or constraints have changed",
  expired: "it is past its ttl",
  replaced: "its successor has joined",
  never_joined: "its node did not join within join_timeout",
  surplus: "the set has more than replicas",
  unneeded: "the machine that it was to replace is retired too",
  empty: "its node has been empty for empty_ttl",
  removed: "somebody removed it",
};

/** @type {Record<string, string>} */
const TONES = {
  healthy: "good",
  applied: "good",
  held: "warn",
  orphaned: "warn",
  stale: "warn",
  drifted: "warn",
  retaining: "warn",
  skipping: "warn",
  rolling_out: "busy",
  frozen: "busy",
  adding: "busy",
  removing: "warn",
  retained: "warn",
  unreachable: "bad",
  failing: "bad",
  failed: "bad",
  rejected: "bad",
  running: "busy",
  alive: "good",
  dying: "warn",
  provisioning: "busy",
  destroying: "busy",
  joined: "good",
  "no node": "warn",
  "several nodes": "bad",
};

/** @param {string} word Any, since a machine names its own status. */
export const tone = (word) => (Object.hasOwn(TONES, word) ? TONES[word] : "quiet");

/** @param {string} trigger */
export const why = (trigger) => TRIGGERS[trigger] ?? trigger;

/** @param {string} reason */
export const retiredBecause = (reason) => RETIREMENTS[reason] ?? reason;

/** @param {number} count @param {string} noun */
export const plural = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

/** @param {string} word */
export const badge = (word) => h("span", { class: `badge ${tone(word)}` }, word);

/** @param {Task | MachineSet} status @param {ConditionType} type */
export const has = (status, type) => status.conditions.some((it) => it.type === type);

/** The most pressing thing to say of a task. @param {Task} task */
export function health(task) {
  // These two are no fault of the task's, and its phase shows them.
  const first = task.conditions.find(({ type }) => type !== "waiting" && type !== "starting");
  return first?.type ?? (task.runs.length || task.children?.count ? "healthy" : "new");
}

/** Its health, and its phase where that adds something. @param {Task} task */
export function state(task) {
  const busy = task.phase !== "idle" && task.phase !== "held";
  const phase = busy && h("span", { class: `phase ${tone(task.phase)}` }, task.phase);
  return h("span", { class: "state" }, badge(health(task)), phase);
}

/** @param {Changes} changes */
export function counts({ add, change, destroy }) {
  const title = `${add} to add, ${change} to change, ${destroy} to destroy`;
  return h(
    "span",
    { class: "counts", title },
    h("span", { class: add ? "add" : "quiet" }, `+${add}`),
    h("span", { class: change ? "change" : "quiet" }, `~${change}`),
    h("span", { class: destroy ? "remove" : "quiet" }, `−${destroy}`),
  );
}

/** @type {[RegExp, string][]} */
const LINES = [
  [/^\s*(-\/\+|\+\/-|~) /, "change"],
  [/^\s*\+ /, "add"],
  [/^\s*- /, "remove"],
  [/^(│ )?Error: /, "remove strong"],
  [/^\s*# \(/, "quiet"],
  [/^(\s*# |Plan: |(Apply|Destroy) complete|No changes)/, "strong"],
];

/** Terraform's text, with an element for each stretch of one colour. @param {string} text */
export function coloured(text) {
  const all = document.createDocumentFragment();
  /** @type {HTMLElement | undefined} */
  let stretch;
  for (const line of text.split(/(?<=\n)/)) {
    const kind = LINES.find(([pattern]) => pattern.test(line))?.[1] ?? "";
    if (stretch?.className !== kind) stretch = all.appendChild(h("span", { class: kind }));
    stretch.append(line);
  }
  return all;
}

/** What comes before the plan's actions is folded, so that they are seen first. @param {string} text */
export function terminal(text) {
  const start = Math.max(0, text.search(/^\w+ will perform the following actions:$/m));
  const before = text.slice(0, start);
  const label = `${before.split("\n").length - 1} earlier lines`;
  const fold = before && h("details", {}, h("summary", {}, label), coloured(before));
  return h("pre", { tabindex: "0", "data-key": "terminal" }, fold, coloured(text.slice(start)));
}

/** @param {string} word @param {string} title @param {Pending} plan @param {Child} [control] */
export function planHead(word, title, { since, changes }, control) {
  const time = h("span", { class: "aside" }, `since ${clock(since)}, `, age(since), " ago");
  return h("header", {}, control, badge(word), h("h3", {}, title), counts(changes), time);
}

/** In the service that made it. @param {string} [url] */
export function linkToPlan(url) {
  if (!url || !/^https?:/.test(url)) return null;
  return note("", h("a", { href: url, target: "_blank", rel: "noreferrer" }, "Open the run"));
}

/** @param {{address: string, port: number}} instance */
export const endpoint = ({ address, port }) =>
  `${address.includes(":") ? `[${address}]` : address}:${port}`;

/** @param {FreezeTerms} freeze */
export function freezeTerms({ allow, until, reason }) {
  const but = allow.length > 0 ? ", but for removals," : "";
  return `Frozen${but} until ${clock(until)}${reason && `: ${reason}`}.`;
}

/** Nothing for a task that has no instances of its own. @param {Task} task */
const poolOf = ({ pool, instances, children }) =>
  !children && (instances !== null || Boolean(pool?.applied)) && pool;

/** @param {Task} task */
export function poolInWords(task) {
  const pool = poolOf(task);
  if (!pool) return "";
  const waiting = Object.entries({
    add: pool.adding,
    change: pool.changing,
    remove: pool.removing,
  });
  const parts = waiting.filter(([, size]) => size).map(([verb, size]) => `${size} to ${verb}`);
  return [`${plural(pool.applied, "instance")} applied`, ...parts].join(", ");
}

/** "4 +1 −2" @param {Task} task */
export function poolInFigures(task) {
  const pool = poolOf(task);
  /** @param {string} kind @param {string} sign @param {number} size */
  const part = (kind, sign, size) => size > 0 && h("span", { class: kind }, ` ${sign}${size}`);
  if (!pool) return h("span", { class: "number" }, "–");
  return h(
    "span",
    { class: "number", title: poolInWords(task) },
    String(pool.applied),
    part("add", "+", pool.adding),
    part("change", "~", pool.changing),
    part("remove", "−", pool.removing),
  );
}
