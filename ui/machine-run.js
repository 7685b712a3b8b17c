// A machine's run in progress, and its last one with the whole error and Terraform's output.

import { call, reasonOf } from "./api.js";
import { openDialog } from "./confirm.js";
import { button, draw, h, note } from "./dom.js";
import { poll } from "./loading.js";
import { runReport } from "./report.js";
import { badge, coloured } from "./views.js";

const POLL_MS = 1000;

/** @param {string} id */
export function showRunOf(id) {
  const [trouble, last] = [h("div", { role: "status" }), h("article", { class: "card" })];
  const output = h("pre", { tabindex: "0" });
  const live = h(
    "article",
    { class: "card", hidden: "" },
    h("header", {}, badge("running")),
    output,
  );
  const close = button("close", {}, () => dialog.close(), "Close");
  const content = h("div", {}, trouble, live, last, h("div", { class: "actions" }, close));
  const dialog = openDialog(`The runs of ${id}`, content, "wide");
  const open = new AbortController();
  dialog.addEventListener("close", () => open.abort());

  const load = async () => {
    try {
      /** @type {MachineRun} */
      const { running, run } = await call("GET", `machines/${encodeURIComponent(id)}/run`);
      const atEnd = output.scrollHeight - output.scrollTop - output.clientHeight < 24;
      live.hidden = running === null;
      draw(output, running, () => [coloured(running ?? "")]);
      if (atEnd) output.scrollTop = output.scrollHeight;
      const none = h("p", { class: "quiet" }, "No run of it has ended.");
      draw(last, run?.id, () => (run ? runReport(run) : [none]));
      draw(trouble, "", () => []);
    } catch (error) {
      draw(trouble, reasonOf(error), () => [note("bad", reasonOf(error))]);
    }
  };
  poll(load, () => POLL_MS, open.signal);
}
