// A machine set: its size, what needs a person's eye, and scaling and approving.

import { addressOf } from "./address.js";
import { command } from "./api.js";
import { ask } from "./confirm.js";
import { button, field, h, note } from "./dom.js";
import { actsAs } from "./role.js";
import { age } from "./time.js";
import { badge, freezeTerms, has, plural, retiredBecause, tone } from "./views.js";

/** @type {ConditionType[]} */
const CONCERNS = ["held", "failing", "stale", "frozen"];

/** A badge for each kind of trouble, with how many sets have it. @param {MachineSet[]} sets */
export const concerns = (sets) =>
  CONCERNS.flatMap((word) => {
    const count = sets.filter((set) => has(set, word)).length;
    return count ? [h("span", { class: `badge ${tone(word)}` }, `${count} ${word}`)] : [];
  });

/** @param {MachineSet} set @param {boolean} isChosen @param {() => void} changed */
export function card(set, isChosen, changed) {
  const { name, replicas, alive, successors, failed, host_set, hold, frozen, stale, error } = set;
  const link = {
    href: addressOf({ machines: isChosen ? "" : name }),
    title: isChosen ? "Show the machines of all sets" : "Show only this set's machines",
    "data-key": `choose:${name}`,
  };
  const sizes = [
    `${alive - successors} alive`,
    successors > 0 && plural(successors, "successor"),
    replicas !== null && `${replicas} wanted`,
  ];
  const size = sizes.filter(Boolean).join(", ");
  const resize = button(`scale:${name}`, {}, () => scale(set, changed), "Scale…");
  const review = () => hold && approve(name, hold, changed);
  return h(
    "article",
    { class: "card", "data-set": name, "aria-current": String(isChosen) },
    h(
      "header",
      {},
      h("h3", {}, h("a", link, name)),
      ...CONCERNS.map((word) => has(set, word) && badge(word)),
      actsAs("admin") && h("div", { class: "actions" }, resize),
    ),
    h("p", { class: "quiet" }, size, host_set && `, as containers on ${host_set}`),
    !set.configured && note("warn", "It is no longer in the configuration. Its machines stay."),
    failed > 0 && note("bad", `${plural(failed, "machine")} failed.`),
    note("bad", error),
    frozen && note("busy", freezeTerms(frozen)),
    stale && note("warn", "Stale for ", age(stale.since), `: ${stale.reason}`),
    hold && note("warn", hold.reason),
    hold &&
      actsAs("approver") &&
      button(`review:${name}`, { class: "primary" }, review, "Review the hold…"),
  );
}

/** @param {string} name */
const pathOf = (name) => `machine-sets/${encodeURIComponent(name)}`;

/** @param {MachineSet} set @param {() => void} changed */
function scale({ name, replicas, alive, successors }, changed) {
  const limits = { min: "0", ...(replicas === null && { max: "0" }) };
  const attributes = { type: "number", required: "", value: String(replicas ?? ""), ...limits };
  const size = field("Replicas", attributes);
  const effect = h("p", { role: "status" });
  const foretell = () => {
    const more = size.valueAsNumber - (alive - successors);
    const count = plural(Math.abs(more), "machine");
    const words = `That is ${count} ${more < 0 ? "fewer" : "more"} than it has alive.`;
    effect.className = more < 0 ? "bad" : "";
    effect.textContent = more && size.validity.valid ? words : "";
  };
  size.addEventListener("input", foretell);
  foretell();
  const rule =
    replicas === null
      ? "A set that is no longer configured can only be scaled to 0, and no guard applies."
      : "This size lasts until the set's replicas is edited. Its guard still applies.";
  const body = [size.parentElement, h("p", { class: "quiet" }, rule), effect];
  ask(`Scale ${name}`, body, "Scale", () =>
    command("PATCH", pathOf(name), { replicas: size.valueAsNumber }).finally(changed),
  );
}

/** @param {string} name @param {SetHold} hold @param {() => void} changed */
function approve(name, { id, reason, create, replace, retire }, changed) {
  /** @param {string} kind @param {string} text */
  const line = (kind, text) => h("span", { class: kind }, `${text}\n`);
  const added = create - replace.length;
  const proposal = h(
    "pre",
    { tabindex: "0" },
    added > 0 && line("add", `+ create ${plural(added, "machine")}`),
    ...replace.map((id) => line("add", `+ create a successor to ${id}`)),
    ...retire.map(({ id, reason }) => line("remove", `- destroy ${id}: ${retiredBecause(reason)}`)),
  );
  const body = [
    h("p", { class: "note warn" }, reason),
    proposal,
    h("p", { class: "quiet" }, "Hold ", h("code", {}, id)),
  ];
  ask(`Approve the hold of ${name}`, body, "Approve", () =>
    command("POST", `${pathOf(name)}/approve`, { id }).finally(changed),
  );
}
