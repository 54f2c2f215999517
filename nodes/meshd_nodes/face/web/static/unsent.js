// The open conversation's messages that the Mind has not saved yet.

import { prepare } from "./files.js";
import { outbox } from "./outbox.js";
import { element, showPreviews } from "./previews.js";

// A row keeps its element, so that its button can be pressed while its progress changes.
export function showUnsent(inputs, onGiveUp) {
  const list = document.getElementById("unsent");
  if (!list) return;
  const ids = inputs.map(({ id }) => `unsent-${id}`);
  for (const row of [...list.children]) if (!ids.includes(row.id)) row.remove();
  for (const [index, input] of inputs.entries()) {
    if (document.getElementById(ids[index])) continue;
    const stop = Object.assign(element("button", "quiet", "Stop trying"), { onclick: () => onGiveUp(input) });
    const files = element("ul", "attachments");
    const bar = Object.assign(element("progress", ""), { hidden: true, ariaLabel: "Sending" });
    const parts = [element("span", "badge warn", "not saved yet"), element("span", "words", input.text), stop];
    list.append(Object.assign(element("div", "queued unsent", ...parts, files, bar), { id: ids[index] }));
    showPreviews(files, input.files ?? []);
    prepare(input.files ?? []);
  }
}

outbox.addEventListener("progress", ({ detail: { input, sent } }) => {
  const bar = document.getElementById(`unsent-${input.id}`)?.lastChild;
  if (!bar) return;
  bar.hidden = false;
  if (sent < 1) bar.value = sent;
  else bar.removeAttribute("value");
});
