// One task: its controls, and the parts below them.
//
// A control keeps its place and its meaning whatever the task does, so a late click hits no other.

import { call, command, reasonOf, statusOf } from "./api.js";
import { button, draw, h, link, note } from "./dom.js";
import { RunHistory } from "./history.js";
import { HoldCard } from "./hold.js";
import { InstanceTable } from "./instances.js";
import { Fetched } from "./loading.js";
import { notes } from "./notes.js";
import { actsAs, caller } from "./role.js";
import { clock } from "./time.js";
import { badge, has, linkToPlan, planHead, poolInWords, state, terminal } from "./views.js";

/** What a notice or an inspection says holds only while this stays the same. @param {Task} task */
const situation = ({ runs, running, enabled, hold, owner, inputs_time, conditions }) =>
  JSON.stringify([
    runs[0],
    running,
    enabled,
    hold?.id,
    owner,
    inputs_time,
    conditions.map((it) => it.type),
  ]);

export class Detail {
  #parts = {
    head: h("header", { id: "head" }),
    about: h("div", { id: "about" }),
    notice: h("div", { id: "notice", role: "status" }),
    notes: h("div", { id: "notes" }),
    drift: h("section", { class: "card" }),
    inspection: h("section", { id: "inspection", class: "card" }),
  };
  /** Actions that have not been answered. @type {Set<string>} */
  #busy = new Set();
  /** @type {{kind: string, words: string, situation: string} | undefined} */
  #notice;
  /** @type {(Inspection & {time: string, situation: string}) | undefined} */
  #inspection;
  /** A browser has few connections, so an inspection gives its own up when the task is left. */
  #inspecting = new AbortController();
  #hold;
  #history;
  #instances;
  #drift;

  /** @param {Task} task */
  constructor(task) {
    this.task = task;
    this.path = `tasks/${encodeURIComponent(task.task_name)}`;
    /** @type {TaskControls} */
    const controls = {
      path: this.path,
      refresh: () => this.#refresh(),
      action: (...parts) => this.#action(...parts),
      state: () => [...this.#busy, caller.role],
    };
    this.#hold = new HoldCard(task, controls);
    this.#history = new RunHistory(task, controls);
    this.#instances = new InstanceTable(controls);
    const loadDrift = async () => (await statusOf(task.task_name)).drift;
    this.#drift = new Fetched("drift", loadDrift, controls.refresh);
    const { head, about, notice, notes, drift, inspection } = this.#parts;
    const cards = [this.#hold.element, drift, inspection, ...this.#history.elements];
    const parts = [head, about, notice, notes, ...cards, this.#instances.element];
    this.element = h("article", { tabindex: "-1" }, ...parts);
  }

  /** @param {Task} task */
  update(task) {
    this.task = task;
    if (this.#notice?.situation !== situation(task)) this.#notice = undefined;
    const notice = this.#notice;
    draw(this.#parts.notice, notice, () => [notice && note(notice.kind, notice.words)]);
    draw(this.#parts.notes, [task, caller], () => notes(task, this.path));
    this.#drawHead();
    this.#drawDrift();
    this.#drawInspection();
    for (const part of [this.#hold, this.#history, this.#instances]) part.update(task);
  }

  /** Lets go of its stream and its notice, until the next update. */
  rest() {
    this.#history.rest();
    this.#notice = undefined;
  }

  close() {
    this.rest();
    this.#inspecting.abort();
  }

  /** A reply may come when something else is being shown. */
  #refresh() {
    if (this.element.checkVisibility()) this.update(this.task);
  }

  /**
   * It is never `disabled`, which would take the focus from it.
   * @type {TaskControls["action"]}
   */
  #action(key, label, attributes, act) {
    const isOff = this.#busy.has(key) || attributes["aria-disabled"] === "true";
    /** @param {string} kind @param {string} words */
    const tell = (kind, words) => {
      this.#notice = { kind, words: `${label}: ${words}`, situation: situation(this.task) };
    };
    const press = async () => {
      if (isOff || this.#busy.has(key)) return;
      this.#busy.add(key);
      this.#notice = undefined;
      this.#refresh();
      try {
        const { pending } = await act();
        if (pending && !this.task.running) tell("busy", "it has been sent, and has no answer yet.");
      } catch (error) {
        tell("bad", reasonOf(error));
      }
      this.#busy.delete(key);
      this.#refresh();
    };
    return button(key, { ...attributes, "aria-disabled": String(isOff) }, press, label);
  }

  #drawHead() {
    const { task, path } = this;
    const { task_name, enabled, description, owner, parent } = task;
    /** @param {string} key @param {string} label @param {boolean} fits @param {() => Promise<Answer>} act */
    const action = (key, label, fits, act) =>
      this.#action(key, label, { "aria-disabled": String(!fits) }, act);
    // An orphan that is still a child follows its catalog, and takes commands.
    const hasControls = actsAs("operator") && (Boolean(parent) || !has(task, "orphaned"));
    const mayRun = enabled && task.frozen?.allow.length !== 0;
    draw(this.#parts.head, [enabled, mayRun, hasControls, ...this.#busy], () => [
      h("h2", {}, task_name),
      hasControls &&
        h(
          "div",
          { class: "actions" },
          action("inspect", "Inspect", true, () => this.#inspect()),
          action("run", "Run now", mayRun, () => command("POST", `${path}/run`)),
          action("enable", "Enable", !enabled, () => command("PATCH", path, { enabled: true })),
          action("disable", "Disable", enabled, () => command("PATCH", path, { enabled: false })),
        ),
    ]);
    draw(this.#parts.about, task, () => [
      state(task),
      h("span", { id: "pool" }, poolInWords(task)),
      parent && h("span", { class: "quiet" }, "from ", link({ task: parent }, parent)),
      owner && h("span", { class: "quiet" }, `on ${owner}`),
      description && h("p", { class: "quiet" }, description),
    ]);
  }

  async #inspect() {
    const [before, { signal }] = [situation(this.task), this.#inspecting];
    const { inspect } = await call("PATCH", `${this.path}?run=inspect`, { enabled: true }, signal);
    this.#inspection = { ...inspect, time: new Date().toISOString(), situation: before };
    this.#drawInspection();
    this.#parts.inspection.scrollIntoView({ block: "nearest" });
    return {};
  }

  #drawInspection() {
    const inspection = this.#inspection;
    const isCurrent = inspection?.situation === situation(this.task);
    draw(this.#parts.inspection, [inspection?.time, isCurrent], () => {
      if (!inspection) return [];
      const { changes_present, hold, url, plan, time } = inspection;
      if (!isCurrent) {
        const label = `The inspection of ${clock(time)} is out of date, since the task has changed`;
        return [h("details", {}, h("summary", {}, label), terminal(plan))];
      }
      const title = h("h3", {}, changes_present ? "What a run would do" : "Nothing to change");
      return [
        h("header", {}, badge("inspected"), title, h("span", { class: "aside" }, clock(time))),
        hold && note("warn", `Held: ${hold}`),
        linkToPlan(url),
        terminal(plan),
      ];
    });
  }

  #drawDrift() {
    const { drift, runs } = this.task;
    this.#drift.want(drift && JSON.stringify([drift, runs[0]]));
    const { value, error } = this.#drift;
    draw(this.#parts.drift, [value, error], () =>
      value
        ? [planHead("drifted", "This plan would undo it", value), terminal(value.plan ?? "")]
        : [note("bad", error)],
    );
  }
}
