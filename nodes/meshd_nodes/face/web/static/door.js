// Getting in, and being shut out.

import { enter } from "./server.js";

const button = document.getElementById("enter");
const box = document.getElementById("door-link");

// On a home screen the page has no address bar, and may not share the browser's storage.
box.addEventListener("change", takeLink);
box.addEventListener("paste", () => setTimeout(takeLink));

function takeLink() {
  const link = box.value.match(/#enter=[\w-]+/);
  box.setCustomValidity(link || !box.value ? "" : "Paste the whole link that meshd printed.");
  if (!link) return box.reportValidity();
  box.value = "";
  location.replace(link[0]);
}

function showDoor(text, canEnter) {
  document.getElementById("app").hidden = true;
  document.getElementById("page").replaceChildren();
  document.getElementById("door").hidden = false;
  document.getElementById("door-text").textContent = text;
  document.title = "meshd";
  button.hidden = !canEnter;
  box.hidden = canEnter;
}

export function shutOut() {
  showDoor("This browser has no access. For a link, run: meshd web link", false);
}

// It takes a press, because some link previews run a page's scripts.
export function offerEntry(link, entered) {
  showDoor("This link works once, and lets this browser in.", true);
  button.focus();
  button.onclick = async () => {
    button.disabled = true;
    try {
      await enter(link);
      entered();
    } catch (failure) {
      showDoor(failure.message, failure.passing);
    } finally {
      button.disabled = false;
    }
  };
}
