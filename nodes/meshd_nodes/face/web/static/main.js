// The server draws every page and sends it as patches. These scripts hold what only a browser
// knows: the route, the focus, the scroll position, drafts and input that is not yet saved.

import "./actions.js";
import "./composer.js";
import "./deletion.js";
import "./filters.js";
import "./form.js";
import "./keys.js";
import "./microphone.js";
import "./place.js";
import "./presses.js";
import { keepLink, keptLink, offerEntry, shutOut } from "./door.js";
import { hasKey } from "./server.js";
import { close, open } from "./stream.js";

function route() {
  const link = location.hash.match(/^#enter=(.*)/);
  if (link) {
    // Out of the address bar and this tab's history, before anything else.
    history.replaceState(null, "", "/");
    keepLink(link[1]);
  } else if (location.hash.startsWith("#/")) {
    keepLink(null);
    remember("route", location.hash);
  }
  if (keptLink() !== null) {
    close();
    return offerEntry(route);
  }
  if (!hasKey()) return shutOut();
  if (!location.hash.startsWith("#/")) history.replaceState(null, "", recall("route") ?? "#/chat");
  const [, page, query] = location.hash.match(/^#\/([^?]*)\??(.*)/);
  if (page === "chat") remember("chat", location.hash);
  document.getElementById("door").hidden = true;
  document.getElementById("app").hidden = false;
  open(page, Object.fromEntries(new URLSearchParams(query)));
}

// Each tab goes back to its own place, and a new one to the latest of any.
const recall = (name) => sessionStorage.getItem(name) ?? localStorage.getItem(name);

function remember(name, value) {
  for (const storage of [sessionStorage, localStorage]) storage.setItem(name, value);
}

addEventListener("hashchange", route);
addEventListener("storage", ({ key }) => {
  if (key !== "key") return;
  keepLink(null); // Another tab has entered.
  route();
});

addEventListener("click", ({ target }) => {
  const link = target.closest("a");
  if (link?.id === "tab-chat") link.href = recall("chat") ?? "#/chat";
  if (!link?.matches("[data-more]")) link?.closest(":popover-open:not(#sidebar)")?.hidePopover();
});

addEventListener("patched", () => {
  const waiting = document.getElementById("approvals-badge")?.textContent;
  const heading = document.querySelector("main h1")?.textContent;
  const title = `${waiting ? `(${waiting}) ` : ""}${heading ? `${heading} · ` : ""}meshd`;
  if (document.title !== title) document.title = title;
});

route();
