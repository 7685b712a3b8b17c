// The answer to "why is this address not in the pool?".

import { address } from "./address.js";
import { call } from "./api.js";
import { h, link, note, table } from "./dom.js";
import { age, clock } from "./time.js";
import { badge, endpoint } from "./views.js";

const LIMIT = 100;

/** @type {Listing} */
export const explanations = {
  async load() {
    const q = address().get("explain")?.trim();
    if (!q) return [[], () => [h("p", { class: "empty" }, "Search in the top bar.")]];
    const query = new URLSearchParams({ q, limit: String(LIMIT) });
    const { matches, count, warnings = [] } = await call("GET", `explain?${query}`);
    const nothing =
      warnings.length > 0
        ? "Nothing is known of it, but the answer may be incomplete."
        : "No task has or has had an instance with this address, id, key, node or service. " +
          "It is not registered, or no query that feeds a module matches it.";
    return [
      [q, matches, count, warnings],
      () => [
        h("h2", {}, q),
        ...warnings.map((warning) => note("warn", warning)),
        count === 0 && note("quiet", nothing),
        ...matches.map(card),
        count > matches.length && note("quiet", `${count - matches.length} more match too.`),
      ],
    ];
  },
};

/** @param {Explanation} it */
function card(it) {
  const { task, key, state, since, reason, history = [] } = it;
  /** @param {InstanceEvent} event */
  const cells = ({ time, change, reason, run }) => [
    link({ task, run }, clock(time)),
    change,
    reason,
  ];
  return h(
    "article",
    { class: "card" },
    h(
      "header",
      {},
      badge(state),
      h("h3", {}, `${key} at ${endpoint(it)}`),
      h("span", {}, "in ", link({ task }, task)),
      since && h("span", { class: "aside" }, `since ${clock(since)}, `, age(since), " ago"),
    ),
    h("p", {}, reason),
    table(`${task}/${key}`, ["Run", "Change", "Why"], history.map(cells)),
  );
}
