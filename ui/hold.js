// A task's hold. Only the one that was there when the task was opened is shown unasked, so a
// pointer that rests on Approve never finds another plan under it.

import { command, statusOf } from "./api.js";
import { button, draw, h, note } from "./dom.js";
import { Fetched } from "./loading.js";
import { actsAs } from "./role.js";
import { linkToPlan, planHead, terminal } from "./views.js";

export class HoldCard {
  element = h("section", { id: "hold", class: "card" });
  /** The id of the hold that was last decided here. */
  #decided = "";
  /** The id of the hold that the viewer has asked to see. */
  #reviewed;
  #hold;

  /** @param {Task} task @param {TaskControls} controls */
  constructor({ task_name, hold }, controls) {
    this.controls = controls;
    this.#reviewed = hold?.id;
    this.#hold = new Fetched(
      "plan",
      async () => (await statusOf(task_name)).hold,
      controls.refresh,
    );
  }

  /** @param {Task} task */
  update(task) {
    // A run in progress applies the hold or makes it obsolete.
    const current = task.running || task.hold?.id === this.#decided ? undefined : task.hold;
    const isReviewed = current?.id === this.#reviewed;
    this.#hold.want(isReviewed ? current?.id : undefined);
    const { value: shown, error } = this.#hold;
    const obstacle = obstacleToApproval(task);
    const state = [current?.id, isReviewed, shown?.id, error, obstacle, this.controls.state()];
    draw(this.element, state, () => {
      if (!current) return [];
      if (!isReviewed) return [this.#invitation(current)];
      return shown?.id === current.id ? this.#question(shown, obstacle) : [note("bad", error)];
    });
  }

  /** @param {Hold} hold */
  #invitation(hold) {
    const review = () => {
      this.#reviewed = hold.id;
      this.controls.refresh();
    };
    const title = this.#reviewed ? "A newer plan waits, not the one you saw" : "A plan waits";
    return planHead("held", title, hold, button("review", {}, review, "Review it"));
  }

  /** @param {Hold} hold @param {string | false} obstacle */
  #question(hold, obstacle) {
    /** @param {string} verb @param {string} label @param {string} [kind] */
    const decision = (verb, label, kind = "") =>
      this.controls.action(verb, label, { class: kind }, () => this.#decide(verb, hold.id));
    const decisions = () => [
      hold.can_restore && decision("restore", "Restore the state"),
      decision("reject", "Reject"),
      obstacle ? h("span", {}, obstacle) : decision("approve", "Approve and apply", "primary"),
    ];
    return [
      planHead("held", "Waiting for a decision", hold),
      note("warn", hold.reason),
      linkToPlan(hold.url),
      terminal(hold.plan ?? ""),
      h(
        "footer",
        {},
        h("span", { class: "quiet" }, "Hold ", h("code", {}, hold.id)),
        actsAs("approver") && h("div", { class: "actions" }, ...decisions()),
      ),
    ];
  }

  /** @param {string} verb @param {string} id */
  async #decide(verb, id) {
    this.#decided = id;
    this.controls.refresh();
    try {
      return await command("POST", `${this.controls.path}/${verb}`, { id });
    } finally {
      this.#decided = "";
    }
  }
}

/** @param {Task} task */
export function obstacleToApproval({ enabled, frozen }) {
  if (!enabled) return "Enable the task to approve.";
  return frozen?.allow.length === 0 && "Lift the freeze to approve.";
}
