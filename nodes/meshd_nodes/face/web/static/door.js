// Getting in, and being shut out.

import { tell } from "./actions.js";
import { enter, post } from "./server.js";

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

// A link is kept for this tab until it is used, so that a reload does not lose it.
export const keptLink = () => sessionStorage.getItem("link");

export function keepLink(link) {
  if (link === null) sessionStorage.removeItem("link");
  else sessionStorage.setItem("link", link);
}

async function isIn() {
  const response = await post("/stream", { page: "" }).catch(() => null);
  response?.body.cancel();
  return response !== null;
}

// It takes a press, because some link previews run a page's scripts.
export function offerEntry(entered) {
  showDoor("This link works once, and lets this browser in.", true);
  button.focus();
  button.onclick = async () => {
    button.disabled = true;
    const failure = await enter(keptLink()).catch((error) => error);
    if (!failure?.passing) keepLink(null);
    if (!failure) {
      entered();
    } else if (!failure.passing && (await isIn())) {
      entered();
      tell("That link no longer works, but this browser is in already.");
    } else {
      showDoor(failure.message, failure.passing);
    }
    button.disabled = false;
  };
}
