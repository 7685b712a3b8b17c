// The table of machines: the most pressing first. Only rows that changed are drawn or moved.

import { command } from "./api.js";
import { ask } from "./confirm.js";
import { button, byId, draw, h } from "./dom.js";
import { showRunOf } from "./machine-run.js";
import { actsAs, caller } from "./role.js";
import { age, countdown } from "./time.js";
import { badge, plural, retiredBecause, tone } from "./views.js";

/** @typedef {{machine: Machine, element: HTMLElement}} Row */

/** @type {Record<Machine["node_condition"], string>} */
const CONDITIONS = {
  unknown: "",
  no_node: "no node",
  several_nodes: "several nodes",
  joined: "joined",
  empty: "empty",
};

/** By id, in the table's order. @type {Map<string, Row>} */
let rows = new Map();
/** @type {MachineSet[]} */
let sets = [];
const table = byId("machines");
const filter = /** @type {HTMLInputElement} */ (byId("machine-filter"));

/** @param {Machine} machine */
function rank({ failed, node_condition, life }) {
  if (failed) return 0;
  if (node_condition === "several_nodes") return 1;
  return life === "alive" ? 3 : 2;
}

/** Makes these the machines. @param {Machine[]} machines @param {MachineSet[]} theirSets @param {() => void} changed */
export function put(machines, theirSets, changed) {
  sets = theirSets;
  const before = rows;
  rows = new Map();
  for (const machine of machines.toSorted((a, b) => rank(a) - rank(b))) {
    const old = before.get(machine.id);
    const element = old?.element ?? h("tr", { "data-machine": machine.id });
    if (old && rank(old.machine) === rank(machine)) before.delete(machine.id);
    rows.set(machine.id, { machine, element });
    draw(element, [machine, caller], () => cells(machine, changed));
  }
  // What is left has gone, or must move.
  for (const { element } of before.values()) element.remove();
  let next = table.firstElementChild;
  for (const { element } of rows.values()) {
    if (element === next) next = element.nextElementSibling;
    else table.insertBefore(element, next);
  }
}

/** Applies the filter. @param {string} set Empty for all. */
export function arrange(set) {
  const words = filter.value.toLowerCase().split(/\s+/);
  let visible = 0;
  for (const { machine, element } of rows.values()) {
    const { id, life, status, instance_id, node_condition, nodes, host, container_type } = machine;
    const facts = [id, life, status, instance_id, CONDITIONS[node_condition], host, container_type];
    const text = [...facts, ...nodes, machine.failed ? "failed failing" : ""]
      .join(" ")
      .toLowerCase();
    const shown = (!set || machine.set === set) && words.every((word) => text.includes(word));
    element.toggleAttribute("hidden", !shown);
    if (shown) visible += 1;
  }
  const count = `${visible < rows.size ? `${visible} of ` : ""}${plural(rows.size, "machine")}`;
  draw(byId("machine-count"), count, () => [count]);
}

/** @param {Machine} machine @param {() => void} changed */
function cells(machine, changed) {
  const { id, life, status, instance_id, nodes, host, container_type } = machine;
  /** @param {string | null} text @param {Child} [mark] */
  const cell = (text, mark) => h("td", {}, mark, text || (!mark && "–"));
  const condition = CONDITIONS[machine.node_condition];
  const label = { "aria-label": `Remove ${id}` };
  const control = button("remove", label, () => remove(machine, changed), "Remove…");
  const output = button(
    "output",
    { "aria-label": `Output of ${id}` },
    () => showRunOf(id),
    "Output",
  );
  return [
    h("th", { scope: "row" }, id),
    h("td", {}, badge(life)),
    h("td", { class: machine.failed ? "bad" : tone(status) }, status),
    cell(instance_id),
    cell(nodes.join(", "), condition && badge(condition)),
    cell(host && `${host} (${container_type})`),
    h("td", { class: "number quiet" }, age(machine.created)),
    h("td", { class: "actions" }, output, life === "alive" && actsAs("admin") && control),
    remarks(machine),
  ];
}

/** One line below the row, which opens to the whole message. @param {Machine} machine */
function remarks({ failed, message, reason, replaces, next_retry }) {
  const cause = reason ? `Retired: ${retiredBecause(reason)}` : replaces && `Replaces ${replaces}`;
  if (!message && !cause) return null;
  const summary = h(
    "summary",
    { class: failed ? "bad" : "", "data-key": "message" },
    next_retry && h("span", {}, "Next try ", countdown(next_retry), " · "),
    [cause, message].filter(Boolean).join(" · "),
  );
  const whole = h("pre", { "data-key": "whole" }, [cause, message].filter(Boolean).join("\n"));
  return h("td", { class: "remarks" }, h("details", { "data-key": "remarks" }, summary, whole));
}

/** What its set does once the machine has gone. @param {Machine} machine */
function aftermath({ id, set: name }) {
  const set = sets.find((it) => it.name === name);
  const isSuccessor = (/** @type {Row} */ { machine }) =>
    machine.replaces === id && machine.life === "alive";
  if (!set || set.replicas === null) return `${name} is not configured, and makes no other.`;
  if ([...rows.values()].some(isSuccessor)) return "Its successor takes its place.";
  if (set.alive - set.successors > set.replicas) {
    return `${name} has more than the ${set.replicas} that it wants, and makes no other.`;
  }
  return `${name} keeps its size, and makes another.`;
}

/** @param {Machine} machine @param {() => void} changed */
function remove(machine, changed) {
  const { id, set, instance_id } = machine;
  const isFrozen = sets.some((it) => it.name === set && it.frozen);
  const guests = [...rows.values()].filter((row) => row.machine.host === id).length;
  const body = [
    h("p", {}, `This destroys ${instance_id ?? "the machine"}, and no guard applies.`),
    guests > 0 && h("p", {}, `It waits for its ${plural(guests, "container")} to move.`),
    isFrozen && h("p", {}, "It waits for the end of the freeze."),
    h("p", { class: "quiet" }, aftermath(machine)),
  ];
  ask(`Remove ${id}?`, body, "Remove", () =>
    command("DELETE", `machines/${encodeURIComponent(id)}`).finally(changed),
  );
}

document.addEventListener("keydown", (event) => {
  const isTyping = event.target instanceof HTMLInputElement;
  if (event.key !== "/" || event.ctrlKey || event.metaKey || event.altKey || isTyping) return;
  if (!filter.checkVisibility()) return;
  event.preventDefault();
  filter.focus();
});
