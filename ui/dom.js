// Building the page. Strings only ever become text nodes.

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @param {Child[]} children */
const present = (children) => /** @type {(Node | string)[]} */ (children.filter(Boolean));

/** @param {string} tag @param {Record<string, string>} attributes @param {Child[]} children */
export function h(tag, attributes, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...present(children));
  return element;
}

/** @type {WeakMap<Element, string>} */
const drawn = new WeakMap();

/**
 * Redraws `element` only if `state` has changed, so that selections and scrolling last. The focus
 * returns to the control with the same `data-key`.
 * @param {HTMLElement} element @param {unknown} state @param {() => Child[]} children
 */
export function draw(element, state, children) {
  const key = JSON.stringify([state]);
  if (drawn.get(element) === key) return;
  drawn.set(element, key);
  const focused = element.querySelector(":focus")?.getAttribute("data-key");
  element.replaceChildren(...present(children()));
  if (!focused) return;
  const heir = element.querySelector(`[data-key="${CSS.escape(focused)}"]`);
  const target = heir ?? element.closest("[tabindex]");
  if (target instanceof HTMLElement) target.focus({ preventScroll: true });
}

/** @param {string} key @param {Record<string, string>} attributes @param {() => void} act @param {Child[]} children */
export function button(key, attributes, act, ...children) {
  const element = h("button", { type: "button", "data-key": key, ...attributes }, ...children);
  element.addEventListener("click", act);
  return element;
}

/** How far the daemon's clock is ahead of this one. */
let skew = 0;

/** @param {string} time The daemon's. */
export function setClock(time) {
  skew = Date.parse(time) - Date.now();
}

/** @param {number} ms */
export function duration(ms) {
  const seconds = Math.abs(ms) / 1000;
  if (seconds < 60) return `${Math.floor(seconds)}s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)}m`;
  return seconds < 172_800 ? `${Math.floor(seconds / 3600)}h` : `${Math.floor(seconds / 86_400)}d`;
}

/** @param {string} time */
const distanceFrom = (time) => duration(Date.now() + skew - Date.parse(time));

/** How far `time` is from now, kept current. @param {string} time */
export const distance = (time) =>
  h("time", { datetime: time, title: new Date(time).toString() }, distanceFrom(time));

export function refreshTimes() {
  for (const element of document.querySelectorAll("time")) {
    const text = distanceFrom(element.dateTime);
    if (element.textContent !== text) element.textContent = text;
  }
}
