// A question that must be answered before something is done. What it shows is fixed when it opens,
// so what is confirmed is what was read.

import { explain } from "./api.js";
import { button, h } from "./dom.js";

/**
 * It stays open, with the reason, if `act` fails.
 * @param {string} title @param {Child[]} body @param {string} verb @param {() => Promise<unknown>} act
 */
export function ask(title, body, verb, act) {
  const refusal = h("p", { class: "bad", role: "alert" });
  // A field has the focus if there is one; otherwise Enter must not confirm.
  const cancel = button("cancel", {}, () => dialog.close(), "Cancel");
  const confirm = h("button", { type: "submit", class: "primary", "data-key": "confirm" }, verb);
  const actions = h("div", { class: "actions" }, cancel, confirm);
  const form = h("form", {}, h("h2", {}, title), ...body, refusal, actions);
  const dialog = /** @type {HTMLDialogElement} */ (h("dialog", { "aria-label": title }, form));
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (confirm.ariaDisabled === "true") return;
    confirm.ariaDisabled = "true";
    try {
      await act();
      dialog.close();
    } catch (error) {
      refusal.textContent = explain(error);
      confirm.ariaDisabled = "false";
    }
  });
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
  const field = form.querySelector("input");
  (field ?? cancel).focus();
  field?.select();
}
