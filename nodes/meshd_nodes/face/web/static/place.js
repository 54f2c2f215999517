// The reader's place in a page. It stays when a list grows, and comes back with Back or a reload.

import { replaceRoute } from "./drawer.js";

const scroller = () => document.querySelector("main > .scroller, #sidebar");
const PATIENCE = 3000; // Milliseconds that a page may take to be as long as it was.
let wanted = null;
let saving;
let grown = null; // The list that was asked to grow, and how many rows it had.

function save() {
  clearTimeout(saving);
  if (scroller() && !wanted) history.replaceState({ ...history.state, top: scroller().scrollTop, in: scroller().id }, "");
}

function arrive() {
  clearTimeout(saving);
  wanted = history.state?.in && { ...history.state, until: performance.now() + PATIENCE };
}

function restore() {
  if (performance.now() > wanted.until) return (wanted = null);
  if (scroller()?.id !== wanted.in) return;
  scroller().scrollTop = wanted.top;
}

// The keyboard goes on at the first new row.
function focusNewRow() {
  const row = grown.list.children[grown.length];
  if (!row) return;
  (row.matches("a") ? row : row.querySelector("summary, a, button"))?.focus({ preventScroll: true });
  grown = null;
}

addEventListener("click", (event) => {
  wanted = null;
  save();
  const more = event.target.closest("a[data-more]");
  if (!more) return;
  // A longer list is the same place, so Back leaves it in one step.
  event.preventDefault();
  const list = more.parentNode.previousElementSibling;
  grown = list && { list, length: list.children.length };
  replaceRoute(more.href);
  save();
});

// A long text opens around what was being read: its start stays where it stood.
addEventListener("click", (event) => {
  const details = event.target.closest(".long > details:not([open]) > summary")?.parentNode;
  const scrolled = details?.closest(".scroller");
  if (!scrolled) return;
  event.preventDefault();
  const before = details.previousElementSibling.getBoundingClientRect().top;
  details.open = true;
  scrolled.scrollTop += details.firstChild.getBoundingClientRect().bottom - before;
});

addEventListener("scroll", ({ target }) => {
  if (target !== scroller()) return;
  clearTimeout(saving);
  saving = setTimeout(save, 150);
}, true);

for (const move of ["wheel", "pointerdown", "keydown"]) addEventListener(move, () => (wanted = null), { passive: true });
addEventListener("hashchange", arrive);
addEventListener("patched", () => {
  if (wanted) restore();
  if (grown) focusNewRow();
});
arrive();
