// The page of machines: when it is shown, and keeping it current. Events tell only of changes in
// life, so it also polls.

import { call, explain } from "./api.js";
import { byId, draw, h } from "./dom.js";
import * as machines from "./machines.js";
import { card, concerns } from "./sets.js";

const POLL_MS = 2000;
/** Out of sight only the sets are fetched, for the top bar. */
const BACKGROUND_POLL_MS = 10_000;
/** However many events come, this much time lies between two fetches. */
const PAUSE_MS = 300;

/** @type {MachineSet[]} */
let sets = [];
/** Why what is shown may be out of date. */
let trouble = "";
let hasTasks = true;
/** Ends the wait for the next fetch. */
let wake = () => {};

const address = () => new URLSearchParams(location.hash.slice(1));

const isShown = () =>
  address().has("machines") || (sets.length > 0 && !hasTasks && address().size === 0);

export const refresh = () => wake();

/** @param {boolean} any Without tasks, the machines are the first page. */
export function setHasTasks(any) {
  if (any === hasTasks) return;
  hasTasks = any;
  turn();
}

/** One fetch at a time, so that no reply overtakes a newer one. @param {AbortSignal} signal */
export async function watch(signal) {
  while (!signal.aborted) {
    const woken = new Promise((resume) => {
      wake = () => resume(null);
    });
    await load(signal);
    await sleep(PAUSE_MS);
    await Promise.race([woken, sleep(isShown() ? POLL_MS : BACKGROUND_POLL_MS)]);
  }
}

/** @param {number} ms */
const sleep = (ms) => new Promise((resume) => setTimeout(resume, ms));

/** @param {AbortSignal} signal */
async function load(signal) {
  try {
    const { machine_sets } = await call("GET", "machine-sets");
    const reply = isShown() && (await call("GET", "machines"));
    if (signal.aborted) return;
    sets = machine_sets;
    trouble = "";
    if (reply) machines.put(reply.machines, refresh);
    else if (isShown()) refresh();
  } catch (error) {
    if (signal.aborted) return;
    trouble = `Cannot load the machines, so this may be out of date: ${explain(error)}`;
  }
  show();
}

function show() {
  const shown = isShown();
  byId("task-page").hidden = shown;
  byId("machine-page").hidden = !shown;
  byId("pages").hidden = sets.length === 0 && !shown;
  byId("to-tasks").ariaCurrent = shown ? null : "page";
  byId("to-machines").ariaCurrent = shown ? "page" : null;
  const pressing = concerns(sets);
  draw(byId("to-machines"), pressing.length && sets, () => ["Machines", ...pressing]);
  if (!shown) return;

  const chosen = address().get("machines") ?? "";
  draw(byId("trouble"), trouble, () => [trouble && h("p", { class: "note bad" }, trouble)]);
  draw(byId("sets"), [sets, chosen], () =>
    sets.length > 0
      ? sets.map((set) => card(set, set.name === chosen, refresh))
      : [h("p", { class: "empty" }, "There are no machine sets.")],
  );
  machines.arrange(chosen);
}

function turn() {
  show();
  refresh();
}

window.addEventListener("hashchange", turn);
byId("machine-filter").addEventListener("input", show);
