// The files of the open draft: choosing, pasting, dropping and removing them.

import { discard, keep, prepare } from "./files.js";
import { dropPreview, showPreviews } from "./previews.js";

const byId = (id) => document.getElementById(id);
const keyOf = ({ mind, conversation }) => `files ${mind}/${conversation}`;
// With no pointer at all, there is only a keyboard.
export const hasKeyboard = matchMedia("not (pointer: coarse)");
const hasFiles = (transfer) => transfer.types.includes("Files");

export const filesOf = (place) => JSON.parse(localStorage.getItem(keyOf(place))) ?? [];

export function setFiles(place, files) {
  if (files.length) localStorage.setItem(keyOf(place), JSON.stringify(files));
  else localStorage.removeItem(keyOf(place));
  showFiles();
}

export function forget(file) {
  dropPreview(file);
  discard(file);
}

export function showFiles() {
  if (!byId("attached")) return;
  const place = byId("composer").dataset;
  showPreviews(byId("attached"), filesOf(place), (file) => {
    setFiles(place, filesOf(place).filter(({ id }) => id !== file.id));
    forget(file);
    if (hasKeyboard.matches) byId("text").focus();
  });
  prepare(filesOf(place));
}

function attach(chosen) {
  const place = byId("composer").dataset;
  const { largest, refusal } = byId("pickers").dataset;
  const kept = [...chosen].map((each) => keep(each, each.size > Number(largest) && refusal));
  setFiles(place, [...filesOf(place), ...kept]);
  byId("attached").lastChild?.scrollIntoView({ block: "nearest" });
  if (hasKeyboard.matches) byId("text").focus();
}

addEventListener("click", ({ target }) => target.closest(".picker")?.nextSibling.click());

addEventListener("change", ({ target }) => {
  if (!target.matches("#pickers input")) return;
  attach(target.files);
  target.value = ""; // The same file can be chosen again.
});

addEventListener("paste", (event) => {
  const { files, types } = event.clipboardData;
  // Cells of a spreadsheet come as text, and as a picture of that text.
  const isText = types.includes("text/html") && types.includes("text/plain");
  if (!files.length || isText || !byId("attached")) return;
  event.preventDefault();
  attach(files);
});

// A file that is dropped where it cannot be attached does not replace the page either.
addEventListener("dragover", (event) => {
  if (!hasFiles(event.dataTransfer)) return;
  event.preventDefault();
  event.dataTransfer.dropEffect = byId("attached") ? "copy" : "none";
  document.body.classList.add("dropping");
});

addEventListener("dragleave", ({ relatedTarget }) => relatedTarget || document.body.classList.remove("dropping"));

addEventListener("drop", (event) => {
  if (!hasFiles(event.dataTransfer)) return;
  event.preventDefault();
  document.body.classList.remove("dropping");
  if (byId("attached")) attach(event.dataTransfer.files);
});

addEventListener("storage", ({ key }) => key?.startsWith("files ") && showFiles());
