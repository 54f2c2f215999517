// Putting the server's HTML on the screen, without disturbing what the person is doing.

import { followEnds, keepingPlace, notePlaces, postpones, startFollowing } from "./scroll.js";

const BROWSERS_OWN = new Set(["aria-disabled", "open", "style"]); // Attributes.
const asServerWrote = { createHTML: (html) => html };
const policy = window.trustedTypes?.createPolicy("meshd", asServerWrote) ?? asServerWrote;

// A patch is a slot's id, then the id of an entry in it or "" for all of it, then HTML.
export function applyPatches(patches) {
  const focused = document.activeElement;
  notePlaces();
  for (const [slotId, entryId, html] of patches) {
    const slot = document.getElementById(slotId);
    if (!slot) continue;
    const template = document.createElement("template");
    template.innerHTML = policy.createHTML(html);
    template.content.querySelectorAll("time[data-at]").forEach(writeTime);
    const entry = entryId && document.getElementById(entryId);
    if (entry) morph(entry, template.content.firstChild);
    else if (entryId) slot.append(template.content);
    else keepingPlace(slot, () => morphChildren(slot, template.content));
  }
  // An element loses the focus when it is moved in a list.
  if (focused !== document.activeElement) focused.focus({ preventScroll: true });
  dispatchEvent(new Event("patched"));
  followEnds();
}

function morph(old, fresh) {
  if (old.nodeType === Node.TEXT_NODE) {
    // Appending keeps a selection.
    if (!fresh.data.startsWith(old.data)) old.data = fresh.data;
    else if (fresh.length > old.length) old.appendData(fresh.data.slice(old.length));
    return;
  }
  if (postpones(old, () => morph(old, fresh)) || old.isEqualNode(fresh)) return;
  const keepsContent = "slot" in fresh.dataset && fresh.dataset.slot === old.dataset.slot;
  if (fresh.dataset.follows !== old.dataset.follows) startFollowing(old);
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (BROWSERS_OWN.has(name) || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  if (!keepsContent) morphChildren(old, fresh);
}

// An element is reused only for what means the same, so neither the focus nor a press that has
// begun passes from Pause to Remove, or from one card to another.
function meaning(node) {
  const target = node.id || node.getAttribute?.("href");
  return [node.nodeName, target, node.dataset?.do, node.dataset?.with].join("\n");
}

function morphChildren(parent, source) {
  const wanted = new Set([...source.children].map(meaning));
  const byId = new Map();
  for (const child of [...parent.children].filter((child) => child.id)) {
    if (wanted.has(meaning(child))) byId.set(child.id, child);
    else child.remove();
  }
  let next = parent.firstChild;
  for (const fresh of [...source.childNodes]) {
    while (next && !next.id && byId.has(fresh.id)) {
      next = next.nextSibling;
      (next?.previousSibling ?? parent.lastChild).remove();
    }
    const old = fresh.id ? byId.get(fresh.id) : !next?.id && next;
    const reused = old && meaning(old) === meaning(fresh);
    if (reused && old === next) next = next.nextSibling;
    else parent.insertBefore(reused ? old : fresh, next);
    if (reused) morph(old, fresh);
  }
  while (next?.nextSibling) next.nextSibling.remove();
  next?.remove();
}

const today = new Intl.DateTimeFormat(undefined, { timeStyle: "short" });
const exactly = new Intl.DateTimeFormat(undefined, { timeStyle: "medium" });
const earlier = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

function writeTime(element) {
  const date = new Date(element.dataset.at * 1000);
  if (isNaN(date)) return;
  const isToday = date.toDateString() === new Date().toDateString();
  element.textContent = (isToday ? ("exact" in element.dataset ? exactly : today) : earlier).format(date);
  element.title = date.toLocaleString();
}
