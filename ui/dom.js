// Building the page. Strings only ever become text nodes.

import { addressOf } from "./address.js";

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
 * Redraws `element` only if `state` has changed, so that selections last. A part with the same
 * `data-key` as before keeps its focus and its scroll, and stays open.
 * @param {HTMLElement} element @param {unknown} state @param {() => Child[]} children
 */
export function draw(element, state, children) {
  const key = JSON.stringify([state]);
  if (drawn.get(element) === key) return;
  drawn.set(element, key);
  const focused = element.querySelector(":focus")?.getAttribute("data-key");
  /** @param {string | null} name */
  const heirOf = (name) => element.querySelector(`[data-key="${CSS.escape(name ?? "")}"]`);
  const kept = [...element.querySelectorAll("[data-key]:not(button, a)")].map((part) => ({
    name: part.getAttribute("data-key"),
    isOpen: part.hasAttribute("open"),
    scroll: { top: part.scrollTop, left: part.scrollLeft },
  }));
  element.replaceChildren(...present(children()));
  for (const { name, isOpen, scroll } of kept) {
    if (isOpen) heirOf(name)?.setAttribute("open", "");
    if (scroll.top || scroll.left) heirOf(name)?.scrollTo(scroll);
  }
  const target = focused && (heirOf(focused) ?? element.closest("[tabindex]"));
  if (target instanceof HTMLElement) target.focus({ preventScroll: true });
}

/** @param {string} key @param {Record<string, string>} attributes @param {() => void} act @param {Child[]} children */
export function button(key, attributes, act, ...children) {
  const element = h("button", { type: "button", "data-key": key, ...attributes }, ...children);
  // The second click of a double one may find another button than the first did.
  element.addEventListener("click", ({ detail }) => detail < 2 && act());
  return element;
}

/** Nothing, if there are no words. @param {string} kind @param {Child[]} words */
export const note = (kind, ...words) =>
  words.some(Boolean) ? h("p", { class: `note ${kind}` }, ...words) : null;

/** To another view of this page. @param {Record<string, string>} parts @param {string} label */
export const link = (parts, label) => h("a", { href: addressOf(parts) }, label);

/** An input, inside its label. @param {string} label @param {Record<string, string>} attributes */
export function field(label, attributes) {
  const input = /** @type {HTMLInputElement} */ (h("input", attributes));
  h("label", {}, label, input);
  return input;
}

/** Nothing, if there are no rows. @param {string} key @param {string[]} headings @param {Child[][]} rows */
export function table(key, headings, rows) {
  const head = h("thead", {}, h("tr", {}, ...headings.map((heading) => h("th", {}, heading))));
  const body = rows.map((cells) => h("tr", {}, ...cells.map((cell) => h("td", {}, cell))));
  const whole = h("table", {}, head, h("tbody", {}, ...body));
  return rows.length > 0 && h("div", { class: "listed", "data-key": key }, whole);
}
