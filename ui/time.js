// Times, by the daemon's clock. Those that count from now are kept current.

import { h } from "./dom.js";

/** How far the daemon's clock is ahead of this one. */
let skew = 0;

/** @param {string} time The daemon's. */
export function setClock(time) {
  skew = Date.parse(time) - Date.now();
}

/** @param {number} ms */
export function duration(ms) {
  const seconds = Math.max(0, ms) / 1000;
  if (seconds < 60) return `${Math.floor(seconds)}s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)}m`;
  return seconds < 172_800 ? `${Math.floor(seconds / 3600)}h` : `${Math.floor(seconds / 86_400)}d`;
}

/** Each is given how long ago its time was. @type {Record<string, (ms: number) => string>} */
const COUNTERS = {
  age: duration,
  countdown: (ms) => (ms <= -1000 ? `in ${duration(-ms)}` : "now"),
};

/** @param {string} kind @param {string} time */
const count = (kind, time) => COUNTERS[kind](Date.now() + skew - Date.parse(time));

const FORMAT = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "long" });

/** In the viewer's time zone, which it names. @param {string} time */
export const clock = (time) => FORMAT.format(new Date(time));

/** @param {string} kind @returns {(time: string) => HTMLElement} */
const counter = (kind) => (time) =>
  h("time", { datetime: time, title: clock(time), "data-counts": kind }, count(kind, time));

/** "5m" */
export const age = counter("age");
/** "in 5m", and "now" once the time has come. */
export const countdown = counter("countdown");

export function refreshTimes() {
  for (const element of document.querySelectorAll("time")) {
    const text = count(element.dataset.counts ?? "age", element.dateTime);
    if (element.textContent !== text) element.textContent = text;
  }
}
