// Controls that the server draws: `data-do` runs an action, `data-go` opens a route with a
// form's fields, and `data-copy` copies the code beside it.

import { confirmed } from "./confirm.js";
import { isDrawerOpen, replaceRoute } from "./drawer.js";
import { ask, newId } from "./server.js";

const PATIENCE = 700; // Milliseconds after which a press says that it is still on its way.
const toast = document.getElementById("toast");
const underWay = new WeakSet();
const restored = new WeakSet();
let fading;

// A message of meshd's own, with what it quotes set as code.
export function write(element, text) {
  const code = (textContent) => Object.assign(document.createElement("code"), { textContent });
  element.replaceChildren(...text.split(/`([^`\n]+)`/).map((piece, n) => (n % 2 ? code(piece) : piece)).filter(Boolean));
}

function show(text, className) {
  clearTimeout(fading);
  write(toast, text);
  toast.className = className;
}

// A failure stays until it is pressed, or until the next action.
export function tell(text, isFailure = false) {
  show(text, isFailure ? "problem" : "");
  if (!isFailure) fading = setTimeout(() => (toast.textContent = ""), 4000);
}

// One for lack of a connection also goes when that is back (recovery.js).
export function tellFailure({ message, outOfReach }) {
  show(message, outOfReach ? "problem out-of-reach" : "problem");
}

async function act(control, more = {}) {
  if (underWay.has(control)) return;
  if (control.dataset.confirm && !(await confirmed(control))) return;
  underWay.add(control);
  tell("");
  const body = { ...JSON.parse(control.dataset.with), ...more };
  // A request that may have had effect is repeated under its id, also after a reload.
  const request = `in doubt:${control.dataset.do}${JSON.stringify(body)}`;
  const once = sessionStorage.getItem(request) ?? newId();
  sessionStorage.setItem(request, once);
  const button = control.closest("button") ?? control.querySelector("button");
  const name = `“${(button?.textContent ?? control.ariaLabel ?? "").slice(0, 40)}”`;
  const slow = setTimeout(() => show(`${name} is on its way…`, ""), PATIENCE);
  try {
    const result = await ask(`/do/${control.dataset.do}`, { ...body, once });
    const { say, go } = result;
    dispatchEvent(new CustomEvent("acted", { detail: result }));
    sessionStorage.removeItem(request);
    for (const input of control.querySelectorAll("input")) sessionStorage.removeItem(draftOf(input));
    tell(say);
    control.reset?.();
    if (go) location.hash = go;
  } catch (failure) {
    if (!failure.passing) sessionStorage.removeItem(request);
    const doubt = `${name} got no answer. If the page does not show it as done, try again.`;
    if (failure.unanswered) show(doubt, "problem");
    else tellFailure(failure);
  } finally {
    clearTimeout(slow);
    underWay.delete(control);
  }
}

function go(form) {
  const [page, query] = form.dataset.go.split("?");
  const parameters = new URLSearchParams(query);
  for (const [name, value] of new FormData(form)) if (value) parameters.set(name, value);
  const address = `${page}?${parameters}`;
  if (isDrawerOpen()) replaceRoute(address);
  else location.hash = address;
}

async function copy(button) {
  await navigator.clipboard.writeText(button.previousSibling.textContent);
  tell("Copied.");
}

// A setting shows what the server last said, never what was only asked for.
function showTrueSettings() {
  for (const select of document.querySelectorAll("select[data-do]")) {
    const { value } = select.querySelector("[selected]");
    if (!underWay.has(select) && select.value !== value) select.value = value;
  }
}

// What is typed into an action's own small form outlasts a reload.
const draftOf = ({ form, name }) => `typed:${form.dataset.do}${form.dataset.with}${name}`;

function restoreDrafts() {
  for (const input of document.querySelectorAll("form[data-do] input")) {
    const typed = restored.has(input) ? null : sessionStorage.getItem(draftOf(input));
    if (typed !== null) input.value = typed;
    restored.add(input);
  }
}

addEventListener("patched", showTrueSettings);
addEventListener("patched", restoreDrafts);

addEventListener("click", ({ target }) => {
  if (target.matches("button[data-do]")) act(target);
  else if (target.matches("[data-copy]")) copy(target);
  else if (toast.contains(target)) tell("");
});

addEventListener("change", ({ target }) => {
  if (target.matches("select[data-do]")) act(target, { value: target.value }).then(showTrueSettings);
  else if (target.matches("form[data-go] select")) go(target.form);
});

addEventListener("input", ({ target }) => {
  if (target.matches("form[data-go] input") && !target.value) go(target.form);
  else if (target.matches("form[data-do] input")) sessionStorage.setItem(draftOf(target), target.value);
});

addEventListener("submit", (event) => {
  event.preventDefault();
  if (event.target.dataset.go) go(event.target);
  else if (event.target.dataset.do) act(event.target, Object.fromEntries(new FormData(event.target)));
});
