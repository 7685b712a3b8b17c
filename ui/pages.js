// Which page is shown, and the pages that only list what one request gives.

import { address, goTo, page } from "./address.js";
import { reasonOf } from "./api.js";
import { auditTrail } from "./audit.js";
import { byId, draw, h, note } from "./dom.js";
import { explanations } from "./explain.js";
import { freezes } from "./freezes.js";
import { poll } from "./loading.js";
import { actsAs, caller } from "./role.js";

const POLL_MS = 3000;

/** @type {Partial<Record<Page, Listing>>} */
const LISTINGS = { explain: explanations, freezes, audit: auditTrail };

const search = /** @type {HTMLInputElement} */ (byId("search-text"));
const listing = byId("listing");
/** The address that the listing was last drawn for. */
let listed = "";
let wake = () => {};

export function show() {
  const shown = page();
  byId("task-page").hidden = shown !== "tasks";
  byId("machine-page").hidden = shown !== "machines";
  listing.hidden = !LISTINGS[shown];
  for (const name of ["tasks", "machines", "freezes", "audit"]) {
    byId(`to-${name}`).ariaCurrent = name === shown ? "page" : null;
  }
  byId("to-audit").hidden = !actsAs("admin");
  draw(byId("caller"), caller, () => [caller.role && `${caller.actor} (${caller.role})`]);
  if (listed === location.hash) return;
  listed = location.hash;
  search.value = address().get("explain") ?? search.value;
  draw(listing, null, () => [h("p", { class: "empty" }, "Loading…")]);
  wake();
}

/** @param {AbortSignal} signal */
export function watch(signal) {
  wake = poll(load, () => POLL_MS, signal);
}

async function load() {
  const asked = location.hash;
  /** @param {unknown} error @returns {Drawing} */
  const failure = (error) => [reasonOf(error), () => [note("bad", reasonOf(error))]];
  const drawing = await LISTINGS[page()]?.load(() => wake()).catch(failure);
  if (drawing && asked === location.hash) draw(listing, ...drawing);
}

byId("search").addEventListener("submit", (event) => {
  event.preventDefault();
  goTo({ explain: search.value.trim() });
});
