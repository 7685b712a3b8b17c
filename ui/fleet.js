// The page of machines, and keeping it current. Events tell only of changes in life, so it also polls.

import { address, page } from "./address.js";
import { call, reasonOf } from "./api.js";
import { byId, draw, h, note } from "./dom.js";
import { poll } from "./loading.js";
import * as machines from "./machines.js";
import { caller } from "./role.js";
import { card, concerns } from "./sets.js";
import { badge } from "./views.js";

const POLL_MS = 2000;
/** Out of sight only the sets are fetched, for the top bar. */
const BACKGROUND_POLL_MS = 10_000;

/** Unknown until the daemon has answered. @type {MachineSet[] | undefined} */
let sets;
/** Why what is shown may be out of date. */
let trouble = "";
/** What is known of a cluster while the member that keeps its machines does not answer. */
let hasConfiguredSets = false;
let wake = () => {};

const isShown = () => page() === "machines";

export const refresh = () => wake();

export const hasSets = () => Boolean(sets?.length);

/** @param {Cluster} cluster */
export function noteCluster({ machine_sets }) {
  hasConfiguredSets = machine_sets.length > 0;
}

/** @param {AbortSignal} signal @param {() => void} loaded */
export function watch(signal, loaded) {
  const interval = () => (isShown() || trouble ? POLL_MS : BACKGROUND_POLL_MS);
  wake = poll(() => load(signal).then(loaded), interval, signal);
}

/** @param {AbortSignal} signal */
async function load(signal) {
  try {
    const { machine_sets } = await call("GET", "machine-sets");
    const reply = isShown() && (await call("GET", "machines"));
    if (signal.aborted) return;
    sets = machine_sets;
    trouble = "";
    if (reply) machines.put(reply.machines, sets, refresh);
    else if (isShown()) refresh();
  } catch (error) {
    if (signal.aborted) return;
    const doubt = sets ? ", so this may be out of date" : "";
    trouble = `The machines cannot be reached${doubt}: ${reasonOf(error)}`;
  }
}

export function show() {
  const isInDoubt = Boolean(trouble) && (hasSets() || hasConfiguredSets);
  byId("to-machines").hidden = !hasSets() && !isInDoubt && !isShown();
  const pressing = isInDoubt ? [badge("unreachable")] : concerns(sets ?? []);
  draw(byId("to-machines"), [isInDoubt, pressing.length && sets], () => ["Machines", ...pressing]);
  if (!isShown()) return;

  const chosen = address().get("machines") ?? "";
  draw(byId("trouble"), trouble, () => [note("bad", trouble)]);
  draw(byId("sets"), [sets, chosen, caller], () =>
    sets?.length === 0
      ? [h("p", { class: "empty" }, "There are no machine sets.")]
      : (sets ?? []).map((set) => card(set, set.name === chosen, refresh)),
  );
  if (sets) machines.arrange(chosen);
}

window.addEventListener("hashchange", refresh);
byId("machine-filter").addEventListener("input", show);
