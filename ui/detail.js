// One task: its controls, its hold, its history and a run.
//
// A plan on the screen is never replaced unasked, so what is approved is what was read.

import { call, explain, follow } from "./api.js";
import { button, distance, draw, h } from "./dom.js";
import {
  badge,
  coloured,
  counts,
  health,
  runReport,
  state,
  terminal,
  tone,
  took,
  why,
} from "./views.js";

/**
 * To a plan in the service that made it.
 * @param {string} [url]
 */
function linkTo(url) {
  if (!url || !/^https?:/.test(url)) return [];
  const link = h("a", { href: url, target: "_blank", rel: "noreferrer" }, "Open the run");
  return [h("p", { class: "note" }, link)];
}

export class Detail {
  #parts = {
    head: h("header", {}),
    notice: h("div", { role: "status" }),
    notes: h("div", {}),
    hold: h("section", { id: "hold", class: "card" }),
    drift: h("section", { class: "card" }),
    history: h("section", { id: "history" }),
    run: h("section", { id: "run", class: "card" }),
  };
  element = h("article", { tabindex: "-1" }, ...Object.values(this.#parts));
  #output = h("pre", { id: "output", tabindex: "0" });
  /** @type {AbortController | undefined} */
  #tail;
  /** Actions that have not been answered. @type {Set<string>} */
  #busy = new Set();
  #notice = "";
  /** For each thing that is fetched, the version last asked for. @type {Map<string, string>} */
  #asked = new Map();
  /** @type {Run[]} */
  #runs = [];
  /** @type {Run | undefined} */
  #run;
  /** The id of a run. Without one, the newest is followed. @type {string | undefined} */
  #pinned;
  /** @type {Replies["inspect"] | undefined} */
  #inspection;
  /** The one that the operator has been shown. @type {Hold | undefined} */
  #hold;
  /** The id of the hold that was last decided here. */
  #decided = "";
  /** @type {Pending | undefined} */
  #drift;

  /** @param {Task} task */
  constructor(task) {
    this.task = task;
    this.path = `tasks/${encodeURIComponent(task.task_name)}`;
  }

  /** @param {Task} task */
  update(task) {
    this.task = task;
    this.#load();
    this.#follow();
    this.#drawHead();
    this.#drawNotes();
    this.#drawHold();
    this.#drawHistory();
    this.#drawRun();
  }

  /** Lets go of its stream, until the next update. */
  rest() {
    this.#tail?.abort();
    this.#tail = undefined;
  }

  /** A reply may come when another task is being shown. */
  #refresh() {
    if (this.element.isConnected) this.update(this.task);
  }

  #load() {
    const { task, path } = this;
    /** @param {string} path */
    const get = (path) => call("GET", path);
    /** @returns {Promise<Task>} */
    const status = async () => {
      /** @type {Record<string, Task>} */
      const reply = await call("GET", `status/${path}`);
      return reply[task.task_name];
    };
    const newest = task.runs[0]?.id;
    const id = this.#pinned ?? newest;
    // The next hold is a new question, not a replacement of one that has ended.
    if (!task.hold && !task.running) this.#hold = undefined;
    const hold = task.hold?.id === this.#decided ? undefined : task.hold?.id;
    this.#fetch(
      "runs",
      newest,
      () => get(`${path}/runs`),
      (reply) => {
        this.#runs = reply.runs;
      },
    );
    this.#fetch(
      "run",
      id,
      () => get(`${path}/runs/${id}`),
      (reply) => {
        this.#run = reply.run;
      },
    );
    this.#fetch("hold", this.#hold ? undefined : hold, status, (reply) => {
      this.#hold = reply.hold;
    });
    this.#fetch("drift", task.drift && JSON.stringify([task.drift, newest]), status, (reply) => {
      this.#drift = reply.drift;
    });
  }

  /**
   * Fetches each version once, and drops a reply that a newer question has overtaken.
   * @template T
   * @param {string} what @param {string | undefined} version
   * @param {() => Promise<T>} ask @param {(reply: T) => void} keep
   */
  async #fetch(what, version, ask, keep) {
    if (!version || this.#asked.get(what) === version) return;
    this.#asked.set(what, version);
    try {
      const reply = await ask();
      if (this.#asked.get(what) !== version) return;
      keep(reply);
      this.#refresh();
    } catch (error) {
      // The next update asks again.
      this.#asked.delete(what);
      this.#notice = `Cannot load the ${what}: ${explain(error)}`;
      this.#drawNotes();
    }
  }

  #follow() {
    if (!this.task.running || document.hidden) return this.rest();
    if (this.#tail) return;
    const output = this.#output;
    /** @param {{text: string}} more */
    const append = ({ text }) => {
      const atEnd = output.scrollHeight - output.scrollTop - output.clientHeight < 24;
      output.append(coloured(text));
      if (atEnd) output.scrollTop = output.scrollHeight;
    };
    /** @param {{text: string}} all */
    const replace = (all) => {
      output.replaceChildren();
      append(all);
    };
    output.replaceChildren();
    this.#tail = new AbortController();
    follow(`${this.path}/output`, { output: replace, append }, this.#tail.signal);
  }

  /**
   * While it waits, it is not `disabled`, which would take the focus from it.
   * @param {string} key @param {string} label @param {string} kind @param {() => Promise<unknown>} act
   */
  #action(key, label, kind, act) {
    const attributes = { class: kind, "aria-disabled": String(this.#busy.has(key)) };
    const press = async () => {
      if (this.#busy.has(key)) return;
      this.#busy.add(key);
      this.#notice = "";
      this.#inspection = this.#pinned = undefined;
      this.#refresh();
      await act().catch((error) => {
        this.#notice = `${label}: ${explain(error)}`;
      });
      this.#busy.delete(key);
      this.#refresh();
    };
    return button(key, attributes, press, label);
  }

  #drawHead() {
    const { task, path } = this;
    const inspect = async () => {
      this.#inspection = (await call("PATCH", `${path}?run=inspect`, { enabled: true })).inspect;
      this.#drawRun();
      this.#parts.run.scrollIntoView({ block: "nearest" });
    };
    const run = () => call("POST", `${path}/run`);
    const toggle = () => call("PATCH", path, { enabled: !task.enabled });
    const size = task.instances;
    const about = size !== null && `${size} ${size === 1 ? "instance" : "instances"}`;
    draw(this.#parts.head, [task, [...this.#busy]], () => [
      h("h2", {}, task.task_name),
      state(task),
      h("span", { class: "quiet" }, about),
      task.owner && h("span", { class: "quiet" }, `on ${task.owner}`),
      health(task) !== "orphaned" &&
        h(
          "div",
          { class: "actions" },
          this.#action("inspect", "Inspect", "", inspect),
          task.enabled && this.#action("run", "Run now", "", run),
          this.#action("switch", task.enabled ? "Disable" : "Enable", "", toggle),
        ),
    ]);
  }

  #drawNotes() {
    const { stale, skipped, next_retry, waiting_for } = this.task;
    const orphaned = this.task.conditions.find(({ type }) => type === "orphaned")?.message;
    /** @param {string} kind @param {Child[]} words */
    const note = (kind, ...words) => h("p", { class: `note ${kind}` }, ...words);
    /** @param {Skipped} entry */
    const skip = ({ service, namespace, key, field, reason, kept }) => {
      const entry = key || [namespace, service].filter(Boolean).join("/");
      const fate = kept ? "It keeps what was last applied." : "It is left out.";
      return note("warn", `Skipped ${entry} (${field}): ${reason}. ${fate}`);
    };
    draw(this.#parts.notice, this.#notice, () => [this.#notice && note("bad", this.#notice)]);
    draw(this.#parts.notes, [stale, skipped, next_retry, waiting_for, orphaned], () => [
      orphaned && note("warn", `It is ${orphaned}.`),
      stale && note("warn", "Stale for ", distance(stale.since), `: ${stale.reason}`),
      ...(skipped ?? []).map(skip),
      next_retry && note("warn", "The next try is in ", distance(next_retry), "."),
      waiting_for && note("busy", `Waiting for ${waiting_for.join(", ")}.`),
    ]);
    const drift = this.task.drift && this.#drift;
    draw(this.#parts.drift, drift, () =>
      drift
        ? [planHead("drifted", "This plan would undo it", drift), terminal(drift.plan ?? "")]
        : [],
    );
  }

  #drawHold() {
    const { hold, running } = this.task;
    // A run in progress applies the hold or makes it obsolete.
    const current = running || hold?.id === this.#decided ? undefined : hold;
    const shown = this.#hold;
    const forget = () => {
      this.#hold = undefined;
      this.#asked.delete("hold");
      this.#refresh();
    };
    /** @param {string} verb @param {string} id */
    const decide = (verb, id) => async () => {
      this.#decided = id;
      forget();
      await call("POST", `${this.path}/${verb}`, { id }).catch((error) => {
        this.#decided = "";
        throw error;
      });
    };
    draw(this.#parts.hold, [current?.id, shown?.id, [...this.#busy]], () => {
      if (!current || !shown) return [];
      if (current.id !== shown.id) {
        const review = button("review", { class: "primary" }, forget, "Review it");
        return [planHead("held", "A newer plan has replaced the one you saw", current, review)];
      }
      return [
        planHead("held", "Waiting for a decision", shown),
        h("p", { class: "note warn" }, shown.reason),
        ...linkTo(shown.url),
        terminal(shown.plan ?? ""),
        h(
          "footer",
          {},
          h("span", { class: "quiet" }, "Hold ", h("code", {}, shown.id)),
          h(
            "div",
            { class: "actions" },
            shown.can_restore &&
              this.#action("restore", "Restore the state", "", decide("restore", shown.id)),
            this.#action("reject", "Reject", "", decide("reject", shown.id)),
            this.#action("approve", "Approve and apply", "primary", decide("approve", shown.id)),
          ),
        ),
      ];
    });
  }

  #drawHistory() {
    const runs = this.#runs.toReversed();
    const current = this.#pinned ?? (this.task.running ? undefined : this.#runs[0]?.id);
    const longest = Math.max(1, ...runs.map(took));
    /** @param {Run} run */
    const bar = (run) => {
      const choose = () => {
        const follows = run.id === this.task.runs[0]?.id && !this.task.running;
        this.#pinned = follows || run.id === this.#pinned ? undefined : run.id;
        this.#inspection = undefined;
        this.#refresh();
      };
      const title = `${why(run.trigger)}: ${run.result}, ${new Date(run.end_time).toLocaleString()}`;
      const pressed = String(run.id === current);
      const fill = h("i", { class: tone(run.result) });
      fill.style.height = `${20 + (80 * took(run)) / longest}%`;
      return button(run.id, { class: "bar", title, "aria-pressed": pressed }, choose, fill);
    };
    draw(this.#parts.history, [runs.map((run) => run.id), current], () =>
      runs.length === 0
        ? []
        : [
            h("h4", {}, "Runs of the last ", distance(runs[0].start_time), ", by duration"),
            h("div", { class: "bars" }, ...runs.map(bar)),
          ],
    );
  }

  #drawRun() {
    const { run: part } = this.#parts;
    const inspection = this.#inspection;
    const running = !this.#pinned && this.task.running;
    if (inspection) {
      const title = inspection.changes_present ? "What a run would do" : "Nothing to change";
      draw(part, inspection, () => [
        h("header", {}, badge("inspected"), h("h3", {}, title)),
        ...(inspection.hold ? [h("p", { class: "note warn" }, `Held: ${inspection.hold}`)] : []),
        ...linkTo(inspection.url),
        terminal(inspection.plan),
      ]);
    } else if (running) {
      draw(part, running, () => [
        h(
          "header",
          {},
          badge("running"),
          h("h3", {}, why(running.trigger)),
          h("span", { class: "aside" }, "for ", distance(running.since)),
        ),
        this.#output,
      ]);
    } else {
      const run = this.#run;
      const none = this.task.runs.length === 0 && h("p", { class: "quiet" }, "It has not run yet.");
      draw(part, run?.id ?? Boolean(none), () => (run ? runReport(run) : [none]));
    }
  }
}

/** @param {string} word @param {string} title @param {Pending} plan @param {Child} [control] */
function planHead(word, title, plan, control) {
  const since = h("span", { class: "aside" }, "for ", distance(plan.since));
  return h("header", {}, badge(word), h("h3", {}, title), counts(plan.changes), since, control);
}
