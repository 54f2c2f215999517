// The message box. Each conversation has a draft, which outlasts the page.

import { tell } from "./actions.js";
import { flush, outbox, submit, unsent, withdraw } from "./outbox.js";
import { followEnds, startFollowing } from "./scroll.js";

const byId = (id) => document.getElementById(id);
const hasKeyboard = matchMedia("(pointer: fine)");
const draftKey = ({ mind, conversation }) => `draft ${mind}/${conversation}`;
const isOpen = (place) => byId("composer") && draftKey(byId("composer").dataset) === draftKey(place);
let loaded = {};
let justBegun = false; // What is typed while a new conversation opens belongs to it.

function setText(text) {
  const box = byId("text");
  if (box.value !== text) box.value = text;
  box.style.height = "auto";
  box.style.height = `${box.scrollHeight}px`;
  if (text) localStorage.setItem(loaded.key, text);
  else localStorage.removeItem(loaded.key);
}

function loadDraft() {
  const box = byId("text");
  const key = box && draftKey(box.form.dataset);
  if (!box || (loaded.box === box && loaded.key === key)) return;
  const carried = justBegun && loaded.box === box ? box.value : "";
  if (carried) localStorage.removeItem(loaded.key);
  [loaded, justBegun] = [{ box, key }, false];
  setText(carried || (localStorage.getItem(key) ?? ""));
  if (hasKeyboard.matches && !byId("find").matches(":focus")) box.focus();
  flush();
}

function giveBack(input) {
  const key = draftKey(input);
  const text = [input.text, localStorage.getItem(key)].filter(Boolean).join("\n\n");
  if (isOpen(input)) setText(text);
  else localStorage.setItem(key, text);
}

function send(interject) {
  const form = byId("composer");
  const text = byId("text").value;
  if (!text.trim()) return;
  const { mind, conversation } = form.dataset;
  if (!conversation && (justBegun || unsent().some(isOpen))) {
    return tell("The first message is not saved yet. Send this one when it is.");
  }
  tell("");
  const { mode, model } = form.elements;
  submit({ mind, conversation, text, interject, mode: mode?.value ?? "", model: model?.value ?? "" });
  setText("");
  startFollowing(byId("reading"));
  followEnds();
}

function showUnsent() {
  const element = (tag, className, textContent) =>
    Object.assign(document.createElement(tag), { className, textContent });
  const rows = unsent().filter(isOpen).map((input) => {
    const row = element("div", "queued unsent", "");
    const stop = element("button", "quiet", "Stop trying");
    stop.onclick = () => {
      withdraw(input);
      giveBack(input);
      tell("It may have been saved before the connection broke. Look before you send it again.");
    };
    row.append(element("span", "badge warn", "not saved yet"), element("span", "", input.text), stop);
    return row;
  });
  byId("unsent")?.replaceChildren(...rows);
}

outbox.addEventListener("changed", showUnsent);

outbox.addEventListener("saved", ({ detail: { input, go } }) => {
  if (!(go && isOpen(input))) return;
  justBegun = true;
  location.hash = go;
});

outbox.addEventListener("refused", ({ detail: { input, failure } }) => {
  giveBack(input);
  tell(failure.message, true);
});

addEventListener("patched", loadDraft);
addEventListener("resize", () => byId("text") && setText(byId("text").value));
addEventListener("input", ({ target }) => target.id === "text" && setText(target.value));

addEventListener("storage", ({ key, newValue }) => {
  if (key === loaded.key && byId("text") && !document.hasFocus()) setText(newValue ?? "");
});

addEventListener("submit", ({ target, submitter }) => {
  if (target.id === "composer") send(submitter?.id === "interject");
});

addEventListener("keydown", (event) => {
  if (event.target.id !== "text" || event.key !== "Enter" || event.isComposing) return;
  const interject = event.ctrlKey || event.metaKey;
  // A phone's Enter is its only way to a new line.
  if (event.shiftKey || !(hasKeyboard.matches || interject)) return;
  event.preventDefault();
  if (!event.repeat) send(interject);
});
