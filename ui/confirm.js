// Dialogs. What a question shows is fixed when it opens, so what is confirmed is what was read.

import { reasonOf } from "./api.js";
import { button, h } from "./dom.js";

const SENT = "It has been sent, and has no answer yet. Closing this does not take it back.";

/** @param {string} title @param {HTMLElement} content @param {string} [kind] */
export function openDialog(title, content, kind = "") {
  const attributes = { "aria-label": title, class: kind };
  const dialog = /** @type {HTMLDialogElement} */ (h("dialog", attributes, content));
  content.prepend(h("h2", {}, title));
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/**
 * It stays open, with the reason, if `act` fails or is still pending.
 * @param {string} title @param {Child[]} body @param {string} verb @param {() => Promise<Answer>} act
 */
export function ask(title, body, verb, act) {
  const outcome = h("p", { role: "alert" });
  const cancel = button("cancel", {}, () => dialog.close(), "Cancel");
  const confirm = h("button", { type: "submit", class: "primary", "data-key": "confirm" }, verb);
  const form = h("form", {}, ...body, outcome, h("div", { class: "actions" }, cancel, confirm));
  const dialog = openDialog(title, form);
  /** @param {string} kind @param {string} words */
  const tell = (kind, words) => {
    outcome.className = kind;
    outcome.textContent = words;
  };
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (confirm.ariaDisabled === "true") return;
    confirm.ariaDisabled = "true";
    cancel.textContent = "Close";
    tell("warn", SENT);
    try {
      if (!(await act()).pending) dialog.close();
    } catch (error) {
      tell("bad", reasonOf(error));
      confirm.ariaDisabled = "false";
    }
  });
  // A field has the focus if there is one; otherwise Enter must not confirm.
  const field = form.querySelector("input");
  (field ?? cancel).focus();
  field?.select();
}
