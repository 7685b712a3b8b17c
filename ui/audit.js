// The audit trail, newest first, a page at a time.

import { address } from "./address.js";
import { call } from "./api.js";
import { h, link, note, table } from "./dom.js";
import { clock } from "./time.js";

const LIMIT = 200;
const HEADINGS = ["Time", "Actor", "Action", "Task", "Result", "Reason"];

/** @type {Listing} */
export const auditTrail = {
  async load() {
    // The address holds the API's own filter, as in `task=lb`.
    const filter = Object.fromEntries(new URLSearchParams(address().get("audit") ?? ""));
    const query = new URLSearchParams({ ...filter, limit: String(LIMIT) });
    const { entries } = await call("GET", `audit?${query}`);
    /** @param {Record<string, string>} more @param {string} label */
    const narrow = (more, label) =>
      link({ audit: String(new URLSearchParams({ ...filter, ...more })) }, label);
    /** @param {AuditEntry} entry */
    const cells = ({ time, actor, address, action, replicas, task, allowed, status, reason }) => [
      clock(time),
      h("span", {}, narrow({ actor }, actor), address && ` at ${address}`),
      narrow({ action }, replicas === undefined ? action : `${action} to ${replicas}`),
      task && (task.includes(",") ? task : narrow({ task }, task)),
      result(allowed, status),
      reason,
    ];
    const everything = Object.keys(filter).length > 0 && link({ audit: "" }, "Show all");
    return [
      [filter, entries],
      () => [
        h("header", {}, h("h2", {}, "Audit trail"), everything),
        entries.length === 0 && note("quiet", "No such command is on record."),
        table("audit", HEADINGS, entries.map(cells)),
        entries.length === LIMIT && narrow({ before: entries[LIMIT - 1].id }, "Older"),
      ],
    ];
  },
};

/** @param {boolean} allowed @param {number | null} status */
function result(allowed, status) {
  if (!allowed) return h("span", { class: "bad" }, "refused");
  if (status === null) return "no answer";
  return status < 300 ? "done" : h("span", { class: "warn" }, `failed (${status})`);
}
