// An element with `data-follows` shows its end, unless the person has scrolled up in it.
// If it also has `data-holds`, its content then stays as it is, since a log loses its first lines.

const scrolledUp = new WeakSet();
const postponed = new Map(); // For each element that holds still, its latest change.
const lastTop = new WeakMap();
const distanceToEnd = (each) => each.scrollHeight - each.scrollTop - each.clientHeight;
const followers = () => document.querySelectorAll("[data-follows]:not(details:not([open]) *)");

export function followEnds() {
  for (const each of followers()) {
    if (scrolledUp.has(each)) continue;
    each.scrollTop = each.scrollHeight;
    lastTop.set(each, each.scrollTop);
  }
}

function isBeingRead(element) {
  const selection = getSelection();
  return scrolledUp.has(element) || (!selection.isCollapsed && element.contains(selection.anchorNode));
}

// Whether `change` has to wait, because the person is reading `element`. It is then made later.
export function postpones(element, change) {
  const waits = "holds" in element.dataset && isBeingRead(element);
  if (waits) postponed.set(element, change);
  else postponed.delete(element);
  return waits;
}

function catchUp() {
  for (const [element, change] of postponed) {
    if (!element.isConnected) postponed.delete(element);
    else if (!isBeingRead(element)) {
      change();
      followEnds();
    }
  }
}

function goToEnd(log) {
  scrolledUp.delete(log);
  getSelection().removeAllRanges();
  log.focus({ preventScroll: true });
  log.removeAttribute("data-held");
  catchUp();
  followEnds();
}

export const startFollowing = (scroller) => scrolledUp.delete(scroller);
export const stopFollowing = (scroller) => scrolledUp.add(scroller);

// What was at the top stays where it is when earlier entries come in above it.
export function keepingPlace(slot, change) {
  const scroller = slot.closest("[data-follows]");
  const anchor = scrolledUp.has(scroller) && slot.children[1];
  const before = anchor && anchor.getBoundingClientRect().top;
  change();
  if (anchor?.isConnected) scroller.scrollTop += anchor.getBoundingClientRect().top - before;
}

function notePlace(scroller) {
  const moved = scroller.scrollTop - lastTop.get(scroller);
  if (distanceToEnd(scroller) < (moved > 0 ? 8 : 2)) scrolledUp.delete(scroller);
  else if (moved < 0) scrolledUp.add(scroller);
  lastTop.set(scroller, scroller.scrollTop);
  if ("holds" in scroller.dataset) scroller.toggleAttribute("data-held", scrolledUp.has(scroller));
}

// A scroll event comes a frame late, and a change meanwhile must not undo the person's move.
export function notePlaces() {
  for (const each of followers()) if (each.scrollTop !== lastTop.get(each)) notePlace(each);
}

function noteScroll({ target }) {
  if (!target.matches?.("[data-follows]")) return;
  notePlace(target);
  catchUp();
}

// What a person has just unfolded is not scrolled out of sight.
function noteUnfolding(summary) {
  const scroller = summary.closest("[data-follows]");
  if (!scroller) return followEnds();
  const above = summary.getBoundingClientRect().top - scroller.getBoundingClientRect().top;
  if (above < distanceToEnd(scroller)) scrolledUp.add(scroller);
  followEnds();
}

addEventListener("click", ({ target }) => {
  const summary = target.closest("summary");
  if (summary) requestAnimationFrame(() => noteUnfolding(summary));
  if (target.matches("[data-to-end]")) goToEnd(target.previousSibling);
});
document.addEventListener("selectionchange", catchUp);
addEventListener("scroll", noteScroll, true);
addEventListener("resize", followEnds);
addEventListener("input", () => requestAnimationFrame(followEnds));
