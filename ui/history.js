// A task's runs: the bars, and the one that is chosen, in progress or the newest.

import { address, addressOf, goTo } from "./address.js";
import { call, command, follow } from "./api.js";
import { ask } from "./confirm.js";
import { button, draw, h, link, note } from "./dom.js";
import { Fetched } from "./loading.js";
import { runReport, took } from "./report.js";
import { actsAs } from "./role.js";
import { age, clock } from "./time.js";
import { badge, coloured, tone, why } from "./views.js";

export class RunHistory {
  #bars = h("section", { id: "history" });
  #card = h("section", { id: "run", class: "card" });
  elements = [this.#bars, this.#card];
  #output = h("pre", { id: "output", tabindex: "0" });
  /** @type {AbortController | undefined} */
  #tail;
  #runs;
  #run;

  /** @param {Task} task @param {TaskControls} controls */
  constructor({ task_name }, { path, refresh }) {
    this.name = task_name;
    this.path = path;
    /** @param {string} id */
    const loadRun = async (id) => (await call("GET", `${path}/runs/${encodeURIComponent(id)}`)).run;
    this.#runs = new Fetched("runs", async () => (await call("GET", `${path}/runs`)).runs, refresh);
    this.#run = new Fetched("run", loadRun, refresh);
    // A run that is being read is not replaced by its retry.
    /** @param {Event} event */
    const pin = ({ target }) => {
      const run = this.#run.value?.id;
      if (!run || target === this.#output || address().has("run")) return;
      history.replaceState(null, "", addressOf({ task: task_name, run }));
    };
    this.#card.addEventListener("scroll", pin, { capture: true });
  }

  /** @param {Task} task */
  update(task) {
    const [chosen, newest] = [address().get("run"), task.runs[0]?.id];
    const running = !chosen && task.running;
    this.#runs.want(newest);
    this.#run.want(chosen ?? newest);
    this.#follow(Boolean(running));
    this.#drawBars(chosen ?? (running ? undefined : newest));
    if (running) {
      const state = [running, task.enabled, actsAs("operator")];
      return draw(this.#card, state, () => [this.#runningHead(running, task), this.#output]);
    }
    const { value: run, error } = this.#run;
    const isOld = Boolean(chosen && (task.running || chosen !== newest));
    draw(this.#card, [run?.id, error, isOld, !newest, !task.stale], () => [
      isOld && note("busy", "This is not the latest run. ", link({ task: this.name }, "Show that")),
      note("bad", error),
      ...(run ? runReport(run, this.name) : []),
      !newest && !task.children && !task.stale && h("p", { class: "quiet" }, "It has not run yet."),
    ]);
  }

  /** Lets go of its stream, until the next update. */
  rest() {
    this.#tail?.abort();
    this.#tail = undefined;
  }

  /** @param {boolean} isShown */
  #follow(isShown) {
    if (!isShown || document.hidden) return this.rest();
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

  /** @param {CurrentRun} running @param {Task} task */
  #runningHead({ trigger, since }, { enabled }) {
    const controls = [
      button("stop", {}, () => this.#stop(since, false), "Stop…"),
      enabled && button("stop-and-disable", {}, () => this.#stop(since, true), "Stop and disable…"),
    ];
    return h(
      "header",
      {},
      badge("running"),
      h("h3", {}, why(trigger)),
      h("span", { class: "quiet" }, "for ", age(since)),
      actsAs("operator") && h("div", { class: "actions" }, ...controls),
    );
  }

  /** @param {string} since Names the run. @param {boolean} disables */
  #stop(since, disables) {
    const verb = disables ? "Stop and disable" : "Stop";
    const after = disables ? "It does not run again until it is enabled." : "It is tried again.";
    const body = [h("p", {}, `Terraform is interrupted, and what it has changed stays. ${after}`)];
    ask(`${verb} ${this.name}?`, body, verb, async () => {
      // First, so that no retry begins.
      if (disables) await command("PATCH", this.path, { enabled: false });
      return command("POST", `${this.path}/cancel?${new URLSearchParams({ since })}`);
    });
  }

  /** @param {string | undefined} current */
  #drawBars(current) {
    const runs = (this.#runs.value ?? []).toReversed();
    const longest = Math.max(1, ...runs.map(took));
    /** @param {Run} run */
    const bar = (run) => {
      const title = `${why(run.trigger)}: ${run.result}, ${clock(run.end_time)}`;
      const attributes = { class: "bar", title, "aria-pressed": String(run.id === current) };
      const fill = h("i", { class: tone(run.result) });
      fill.style.height = `${20 + (80 * took(run)) / longest}%`;
      return button(run.id, attributes, () => goTo({ task: this.name, run: run.id }), fill);
    };
    draw(this.#bars, [runs.map((run) => run.id), current, this.#runs.error], () =>
      runs.length === 0
        ? [note("bad", this.#runs.error)]
        : [
            h("h4", {}, "Runs of the last ", age(runs[0].start_time), ", by duration"),
            h("div", { class: "bars" }, ...runs.map(bar)),
          ],
    );
  }
}
