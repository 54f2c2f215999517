// The message box. Each conversation has a draft, which outlasts the page.

import { tell, tellFailure } from "./actions.js";
import { leaveMatch } from "./arrival.js";
import { filesOf, forget, hasKeyboard, setFiles, showFiles } from "./attachments.js";
import { choicesOf, forgetChoices, forgetIfGone } from "./choices.js";
import { flush, outbox, submit, unsent, withdraw } from "./outbox.js";
import { followEnds, startFollowing } from "./scroll.js";
import { showUnsent } from "./unsent.js";

const byId = (id) => document.getElementById(id);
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
  const place = { ...box.form.dataset };
  if (justBegun && loaded.box === box) {
    setFiles(place, [...filesOf(place), ...filesOf(loaded.place)]);
    setFiles(loaded.place, []);
  }
  [loaded, justBegun] = [{ box, key, place }, false];
  showFiles();
  setText(carried || (localStorage.getItem(key) ?? ""));
  if (hasKeyboard.matches && !byId("find")?.matches(":focus")) box.focus();
  flush();
}

function giveBack(input) {
  const key = draftKey(input);
  const text = [input.text, localStorage.getItem(key)].filter(Boolean).join("\n\n");
  if (isOpen(input)) setText(text);
  else localStorage.setItem(key, text);
  setFiles(input, [...(input.files ?? []), ...filesOf(input)]);
}

function giveUp(input) {
  withdraw(input);
  giveBack(input);
  tell("It may have been saved before the connection broke. Look before you send it again.");
}

// `fields` are those of the open conversation's next input.
function post(fields) {
  const { mind, conversation } = byId("composer").dataset;
  tell("");
  submit({ mind, conversation, ...choicesOf({ mind, conversation }), ...fields });
  leaveMatch();
  startFollowing(byId("reading"));
  followEnds();
}

function send(interject) {
  const place = byId("composer").dataset;
  const files = filesOf(place);
  const typed = byId("text").value;
  const text = typed.trim() ? typed : files.map(({ name }) => name).join(", ");
  if (!text) return;
  if (!place.conversation && (justBegun || unsent().some(isOpen))) {
    return tell("The first message is not saved yet. Send this one when it is.");
  }
  if (document.querySelector("#attached .problem")) return tell("First remove the file that cannot be attached.");
  setText("");
  setFiles(place, []);
  post({ text, interject, files });
}

outbox.addEventListener("changed", () => showUnsent(unsent().filter((each) => isOpen(each) && !each.recording), giveUp));

outbox.addEventListener("saved", ({ detail: { input, go } }) => {
  forgetChoices(input);
  input.files?.forEach(forget);
  if (!(go && isOpen(input))) return;
  justBegun = true;
  location.hash = go;
});

outbox.addEventListener("refused", ({ detail: { input, failure } }) => {
  if (input.recording) return;
  giveBack(input);
  if (isOpen(input)) forgetIfGone(input);
  tellFailure(failure);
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

addEventListener("click", ({ target }) => target.id === "retry" && post(JSON.parse(target.dataset.input)));

addEventListener("keydown", (event) => {
  if (event.target.id !== "text" || event.key !== "Enter" || event.isComposing) return;
  const interject = event.ctrlKey || event.metaKey;
  // A phone's Enter is its only way to a new line.
  if (event.shiftKey || !(hasKeyboard.matches || interject)) return;
  event.preventDefault();
  if (!event.repeat) send(interject);
});
