// A task's instances, each with its state and the reason. The unusual ones come first.

import { call } from "./api.js";
import { draw, h, link, note, table } from "./dom.js";
import { Fetched } from "./loading.js";
import { clock } from "./time.js";
import { badge, endpoint } from "./views.js";

const LIMIT = 200;
/** A check that begins to fail for an instance that is out already sends no event. */
const REFRESH_MS = 5000;

export class InstanceTable {
  #filter = /** @type {HTMLInputElement} */ (
    h("input", {
      type: "search",
      placeholder: "Filter by key, address or state",
      "aria-label": "Filter instances",
    })
  );
  #count = h("span", { class: "quiet", role: "status" });
  #rows = h("div", {});
  #head = h("header", {}, h("h3", {}, "Instances"), this.#count, this.#filter);
  element = h("section", { id: "instances", class: "card" }, this.#head, this.#rows);
  #found;
  /** @type {number | undefined} */
  #timer;

  /** @param {TaskControls} controls */
  constructor({ path, refresh }) {
    const load = () => {
      const query = new URLSearchParams({ contains: this.#filter.value, limit: String(LIMIT) });
      return call("GET", `${path}/instances?${query}`);
    };
    this.#found = new Fetched("instances", load, refresh);
    this.#filter.addEventListener("input", refresh);
  }

  /** @param {Task} task */
  update(task) {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(this.#found.changed, REFRESH_MS);
    const period = Math.floor(Date.now() / REFRESH_MS);
    this.#found.want(JSON.stringify([task, this.#filter.value, period]));
    const { value, error } = this.#found;
    const { instances = [], count = 0, warnings = [] } = value ?? {};
    this.element.hidden = count + warnings.length === 0 && !error && !this.#filter.value;
    const size = `${instances.length < count ? `${instances.length} of ` : ""}${count}`;
    draw(this.#count, size, () => [count > 0 && size]);
    /** @param {Explanation} it */
    const cells = (it) => [
      link({ explain: it.key }, it.key),
      endpoint(it),
      badge(it.state),
      it.since ? clock(it.since) : "–",
      it.reason,
    ];
    draw(this.#rows, [instances, warnings, error], () => [
      note("bad", error),
      ...warnings.map((warning) => note("warn", warning)),
      table("instances", ["Key", "Address", "State", "Since", "Why"], instances.map(cells)),
    ]);
  }
}
