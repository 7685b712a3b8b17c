// What the page shows is in its address, after the `#`, so that it can be shared.

export const address = () => new URLSearchParams(location.hash.slice(1));

/** @param {Record<string, string>} parts */
export const addressOf = (parts) => `#${new URLSearchParams(parts)}`;

/** @param {Record<string, string>} parts */
export function goTo(parts) {
  location.hash = addressOf(parts);
}

const PAGES = /** @type {const} */ (["machines", "explain", "freezes", "audit"]);

/** What an empty address shows. @type {Page} */
let firstPage = "tasks";

/** @param {Page} name */
export function setFirstPage(name) {
  firstPage = name;
}

/** @returns {Page} */
export const page = () =>
  address().size === 0 ? firstPage : (PAGES.find((name) => address().has(name)) ?? "tasks");
