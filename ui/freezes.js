// The freezes that are in force, and beginning and lifting one.

import { call, command } from "./api.js";
import { ask } from "./confirm.js";
import { button, field, h, note, table } from "./dom.js";
import { actsAs } from "./role.js";
import { clock, countdown } from "./time.js";
import { freezeTerms } from "./views.js";

/** @type {Listing} */
export const freezes = {
  async load(changed) {
    const { freezes } = await call("GET", "freezes");
    const mayChange = actsAs("approver");
    /** @param {Freeze} freeze */
    const cells = (freeze) => [
      freeze.tasks.join(", "),
      freeze.reason,
      freeze.allow.join(", ") || "nothing",
      h("span", {}, `${clock(freeze.until)}, `, countdown(freeze.until)),
      freeze.actor ?? "the configuration",
      mayChange && button(`lift:${freeze.id}`, {}, () => lift(freeze, changed), "Lift…"),
    ];
    const control = button("freeze", {}, () => begin(changed), "Freeze…");
    return [
      [freezes, mayChange],
      () => [
        h(
          "header",
          {},
          h("h2", {}, "Freezes"),
          mayChange && h("div", { class: "actions" }, control),
        ),
        freezes.length === 0 && note("quiet", "No freeze is in force."),
        table("freezes", ["Tasks", "Reason", "Allows", "Until", "By", ""], freezes.map(cells)),
      ],
    ];
  },
};

/** @param {() => void} changed */
function begin(changed) {
  const [tasks, duration, reason, removals] = [
    field("Tasks and sets, with * for any text", { value: "*", required: "" }),
    field("For", { value: "1h", required: "" }),
    field("Reason", {}),
    field("Dead instances may still leave", { type: "checkbox" }),
  ];
  const labels = [tasks, duration, reason, removals].map((input) => input.parentElement);
  ask("Begin a freeze", labels, "Freeze", () =>
    command("POST", "freezes", {
      tasks: tasks.value.split(/[\s,]+/).filter(Boolean),
      duration: duration.value.trim(),
      reason: reason.value,
      allow: removals.checked ? ["removals"] : [],
    }).finally(changed),
  );
}

/** @param {Freeze} freeze @param {() => void} changed */
function lift(freeze, changed) {
  const body = [note("busy", freezeTerms(freeze)), h("p", {}, "What is due is applied at once.")];
  ask(`Lift the freeze of ${freeze.tasks.join(", ")}?`, body, "Lift", () =>
    command("DELETE", `freezes/${encodeURIComponent(freeze.id)}`).finally(changed),
  );
}
