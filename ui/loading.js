// Two ways to keep something current that no event carries.

import { reasonOf } from "./api.js";

/** However often a poll is woken, this much time lies between two fetches. */
const PAUSE_MS = 300;
const RETRY_MS = 2000;

/** @param {number} ms */
const sleep = (ms) => new Promise((resume) => setTimeout(resume, ms));

/**
 * One fetch at a time, so that no reply overtakes a newer one.
 * @param {() => Promise<void>} load @param {() => number} interval @param {AbortSignal} signal
 * @returns {() => void} Ends the wait for the next fetch.
 */
export function poll(load, interval, signal) {
  let wake = () => {};
  (async () => {
    while (!signal.aborted) {
      const woken = new Promise((resume) => {
        wake = () => resume(null);
      });
      await load();
      await sleep(PAUSE_MS);
      await Promise.race([woken, sleep(interval())]);
    }
  })();
  return () => wake();
}

/**
 * Something that is fetched once for each of its versions, and again after a failure.
 * @template T
 */
export class Fetched {
  /** @type {T | undefined} */
  value;
  /** Why the version that is wanted is not there. */
  error = "";
  /** @type {string | undefined} */
  #wanted;
  #isFetching = false;

  /** @param {string} what @param {(version: string) => Promise<T>} load @param {() => void} changed */
  constructor(what, load, changed) {
    this.what = what;
    this.load = load;
    this.changed = changed;
  }

  /** @param {string | undefined} version Without one, nothing is wanted. */
  want(version) {
    if (!version) [this.value, this.error] = [undefined, ""];
    if (version === this.#wanted) return;
    this.#wanted = version;
    this.#fetch();
  }

  async #fetch() {
    const version = this.#wanted;
    if (!version || this.#isFetching) return;
    this.#isFetching = true;
    try {
      this.value = await this.load(version);
      this.error = "";
    } catch (error) {
      this.value = undefined;
      this.error = `Cannot load the ${this.what}: ${reasonOf(error)}`;
      this.changed();
      await sleep(RETRY_MS);
    }
    this.#isFetching = false;
    // Whoever still shows it now asks for the version that is missing.
    if (this.error || version !== this.#wanted) this.#wanted = undefined;
    this.changed();
  }
}
