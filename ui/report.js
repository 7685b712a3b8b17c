// A run that has ended: why it ran, what came, went and changed, and Terraform's output.

import { h, link, note } from "./dom.js";
import { age, clock, duration } from "./time.js";
import { badge, counts, endpoint, terminal, tone, why } from "./views.js";

/** Of each kind of change. The others are folded. */
const KEYS_IN_SIGHT = 20;
const KINDS = /** @type {const} */ ([
  ["removed", "remove", "−"],
  ["added", "add", "+"],
  ["changed", "change", "~"],
]);

/** @param {Run} run */
export const took = (run) => Date.parse(run.end_time) - Date.parse(run.start_time);

/** @param {Run} run @param {string} [task] A machine's run has no address. @returns {Child[]} */
export function runReport(run, task) {
  const ms = took(run);
  const length = ms < 10_000 ? `${(ms / 1000).toFixed(1)}s` : duration(ms);
  const module = run.module_change?.to;
  const edition = module?.contents ?? module?.commit?.slice(0, 12) ?? module?.version;
  const version = edition ? ` at ${edition}` : "";
  const end = task ? link({ task, run: run.id }, clock(run.end_time)) : clock(run.end_time);
  const problem = note(tone(run.result), run.error ?? run.reason);
  problem?.setAttribute("data-key", "problem");
  // A hold shows the same plan above.
  const folded = run.result === "held";
  return [
    h(
      "header",
      {},
      badge(run.result),
      h("h3", {}, why(run.trigger)),
      run.actor && h("span", { class: "quiet" }, `by ${run.actor}`),
      run.changes && counts(run.changes),
      h("span", { class: "aside" }, end, ", ", age(run.end_time), ` ago, took ${length}`),
    ),
    problem,
    module && h("p", { class: "quiet" }, `The module has changed to ${module.source}${version}.`),
    run.unaccounted && note("warn", `Unaccounted for: ${run.unaccounted}`),
    ...Object.keys(run.inputs).flatMap((variable) => changesOf(variable, run)),
    run.output &&
      h(
        "details",
        folded ? {} : { open: "" },
        h("summary", {}, "Plan and output"),
        terminal(run.output),
      ),
  ];
}

/** Since the last successful apply. @param {string} variable @param {Run} run */
function changesOf(variable, { inputs, entries }) {
  const lists = inputs[variable];
  const own = (entries ?? []).filter((entry) => entry.variable === variable);
  const details = new Map(own.map((entry) => [entry.key, entry]));
  const all = KINDS.map(([change, kind, sign]) => {
    const { count, keys } = lists[change];
    const items = keys.map((key) => item(kind, `${sign} ${key}`, details.get(key)));
    if (count > keys.length) items.push(item(kind, `${sign} ${count - keys.length} not on record`));
    return items;
  });
  const folded = all.flatMap((items) => items.slice(KEYS_IN_SIGHT));
  const { added, removed, changed } = lists;
  const sizes = `${added.count} came, ${removed.count} went, ${changed.count} changed`;
  return [
    h("h4", {}, `${variable}: ${sizes}`),
    h("ul", { class: "keys" }, ...all.flatMap((items) => items.slice(0, KEYS_IN_SIGHT))),
    folded.length > 0 &&
      h(
        "details",
        { "data-key": `more:${variable}` },
        h("summary", {}, `${folded.length} more`),
        h("ul", { class: "keys" }, ...folded),
      ),
  ];
}

/** @param {string} kind @param {string} label @param {EntryChange} [entry] */
function item(kind, label, entry) {
  const values = entry?.values?.map(
    (it) => `${it.field}: ${it.old ?? "none"} → ${it.new ?? "none"}`,
  );
  const cause = values?.join("; ") ?? (entry?.change === "removed" && entry.reason);
  const place = entry?.instance && ` at ${endpoint(entry.instance)}`;
  const remark = cause && h("span", { class: "quiet" }, ` ${cause}`);
  return h("li", { class: `key ${kind}` }, label, place, remark);
}
