// Where a page opens: at a search's match, or on the Mind that the server names instead.

import { stopFollowing } from "./scroll.js";

const parameters = () => new URLSearchParams(location.hash.split("?")[1]);
let shown = "";

// After a message is sent, what matters is the conversation's end.
export function leaveMatch() {
  const rest = parameters();
  if (!rest.has("at")) return;
  for (const name of ["at", "last", "later"]) rest.delete(name);
  location.hash = `#/chat?${rest}`;
}

function* occurrences(entry, words) {
  const escaped = words.map((word) => word.replace(/[^\p{L}\p{N}]/gu, "."));
  const pattern = new RegExp(escaped.join("|"), "giu");
  const texts = document.createTreeWalker(entry, NodeFilter.SHOW_TEXT);
  while (words.length && texts.nextNode()) {
    for (const { index, 0: found } of texts.currentNode.data.matchAll(pattern)) {
      const range = new Range();
      range.setStart(texts.currentNode, index);
      range.setEnd(texts.currentNode, index + found.length);
      yield range;
    }
  }
}

function showMatch() {
  const entry = document.querySelector("#transcript [data-match]");
  const which = entry ? entry.id : "";
  if (which === shown) return;
  shown = which;
  const words = (parameters().get("find") ?? "").split(/[\s"]+/).filter(Boolean);
  const ranges = entry ? [...occurrences(entry, words)].slice(0, 1000) : [];
  CSS.highlights?.set("found", new Highlight(...ranges));
  if (!entry) return;
  const reading = document.getElementById("reading");
  const above = (ranges[0] ?? entry).getBoundingClientRect().top - reading.getBoundingClientRect().top;
  stopFollowing(reading);
  reading.scrollTop += above - reading.clientHeight / 3;
}

addEventListener("click", ({ target }) => {
  if (target.id === "later") stopFollowing(document.getElementById("reading"));
});

addEventListener("patched", () => {
  const instead = document.querySelector("[data-instead]");
  instead?.remove();
  if (instead) location.replace(instead.dataset.instead);
  showMatch();
});
