// How tasks, runs, plans and machines are put into words and colours.

import { distance, duration, h } from "./dom.js";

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
  approval: "A hold was decided",
  handover: "A member of the cluster took the task over",
  drift: "A check for drift",
  destroy: "The task is being destroyed",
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
  return h("pre", { tabindex: "0" }, fold, coloured(text.slice(start)));
}

/** What came, went and changed since the last successful apply. @param {Run["inputs"]} inputs */
function inputChanges(inputs) {
  /** @param {KeyList} list @param {string} kind @param {string} sign */
  const items = ({ count, keys }, kind, sign) => [
    ...keys.map((key) => h("li", { class: `key ${kind}` }, `${sign} ${key}`)),
    count > keys.length && h("li", { class: `key ${kind}` }, `${sign} ${count - keys.length} more`),
  ];
  return Object.entries(inputs).flatMap(([variable, { added, removed, changed }]) => [
    h(
      "h4",
      {},
      `${variable}: ${added.count} came, ${removed.count} went, ${changed.count} changed`,
    ),
    h(
      "ul",
      { class: "keys" },
      ...items(removed, "remove", "−"),
      ...items(added, "add", "+"),
      ...items(changed, "change", "~"),
    ),
  ]);
}

/** @param {Run} run */
export const took = (run) => Date.parse(run.end_time) - Date.parse(run.start_time);

/** @param {Run} run @returns {Child[]} */
export function runReport(run) {
  const ms = took(run);
  const length = ms < 10_000 ? `${(ms / 1000).toFixed(1)}s` : duration(ms);
  const problem = run.error ?? run.reason;
  const module = run.module_change?.to;
  const edition = module?.contents ?? module?.commit?.slice(0, 12) ?? module?.version;
  const version = edition ? ` at ${edition}` : "";
  // A hold shows the same plan above.
  const folded = run.result === "held";
  return [
    h(
      "header",
      {},
      badge(run.result),
      h("h3", {}, why(run.trigger)),
      run.changes && counts(run.changes),
      h("span", { class: "aside" }, distance(run.end_time), ` ago, took ${length}`),
    ),
    problem && h("p", { class: `note ${tone(run.result)}` }, problem),
    module && h("p", { class: "quiet" }, `The module has changed to ${module.source}${version}.`),
    run.unaccounted && h("p", { class: "note warn" }, `Unaccounted for: ${run.unaccounted}`),
    ...inputChanges(run.inputs),
    run.output &&
      h(
        "details",
        folded ? {} : { open: "" },
        h("summary", {}, "Plan and output"),
        terminal(run.output),
      ),
  ];
}
