// The form that is open. The server draws its fields (web/forms.py), and this keeps what is typed:
// in the browser's storage until it is accepted, with the id under which it is sent.

import { tell } from "./actions.js";
import { confirmed } from "./confirm.js";
import { applyPatches } from "./patch.js";
import { ask } from "./server.js";

const PAUSE = 200; // Milliseconds without typing, after which the fields follow it.
const CONTROLS = "input, textarea, select";
const byId = (id) => document.getElementById(id);
const keyOf = ({ form, mind, key }) => `form:${JSON.stringify([form, mind, key])}`;
const keptOf = (which) => JSON.parse(localStorage.getItem(keyOf(which))) ?? {};
let open = null;

// For an action that opens a form with values filled in. The server fits them into an earlier draft.
addEventListener("acted", ({ detail: { form } }) => {
  const { which, given } = JSON.parse(form ?? "{}");
  if (!which) return;
  const { draft, earlier = draft } = keptOf(which);
  localStorage.setItem(keyOf(which), JSON.stringify({ given, earlier }));
});

class OpenForm {
  message = "";
  problems = {};
  #drawings = 0;
  #sending = false;
  #timer;

  constructor(element) {
    this.element = element;
    this.subject = element.dataset.slot;
    this.which = JSON.parse(this.subject);
    const { draft, given, earlier } = keptOf(this.which);
    this.draft = draft;
    this.earlier = earlier;
    this.given = { zone: Intl.DateTimeFormat().resolvedOptions().timeZone, ...given };
  }

  async begin() {
    await this.draw();
    if (open === this && matchMedia("(pointer: fine)").matches) this.controls()[0]?.focus();
  }

  controls() {
    return [...this.element.querySelectorAll(CONTROLS)];
  }

  set(name, value, steers) {
    this.draft.values[name] = value;
    this.#keep();
    if (steers || name in this.problems) this.#drawIn(PAUSE);
    delete this.problems[name];
  }

  async take(name, value) {
    const before = this.controls();
    this.set(name, value);
    this.#showValues();
    await this.draw();
    return this.controls().find((control) => !before.includes(control));
  }

  async draw() {
    clearTimeout(this.#timer);
    const mine = ++this.#drawings;
    const reply = await this.#ask("draw").catch((failure) => ({ failure }));
    if (open !== this || mine !== this.#drawings) return;
    const { html, draft, problems, resumed, failure } = reply;
    byId("form-trouble").textContent = failure?.message ?? "";
    if (failure) return this.#drawIn(2000);
    if (!this.draft) Object.assign(this, { draft, problems, earlier: undefined });
    this.resumed ??= resumed;
    byId("form-resumed").textContent = this.resumed ? byId("form-resumed").dataset.text : "";
    applyPatches([["form", "", html]]);
    this.#showValues();
  }

  async submit() {
    if (this.#sending) return;
    this.#busy(true);
    this.#keep();
    const sent = { ...this.draft.values };
    const { say, go, warns, refused } = await this.#ask("submit").catch(({ message, passing }) => {
      const again = passing ? " Send it again: it will not be done twice." : "";
      return { refused: { draft: this.draft, message: message + again, problems: {} } };
    });
    if (go) {
      tell(say, warns);
      return this.leave(go);
    }
    this.#busy(false);
    if (refused) this.#takeOver(refused.draft, sent);
    if (open !== this) return refused && tell([refused.message, ...Object.values(refused.problems)].join(" "), true);
    ({ message: this.message, problems: this.problems } = refused ?? { message: "", problems: {} });
    byId("form-said").textContent = say ?? "";
    byId("form-message").textContent = this.message; // Also if no drawing comes.
    await this.draw();
    if (open === this && refused) this.#showRefusal();
  }

  // Back does not return to a form that is done with.
  leave(route) {
    localStorage.removeItem(keyOf(this.which));
    this.element.inert = open === this;
    if (open === this) location.replace(route);
  }

  // What was typed while the form was on its way stays.
  #takeOver(draft, sent) {
    const since = Object.entries(this.draft.values).filter(([name, value]) => value !== sent[name]);
    this.draft = { ...draft, values: { ...draft.values, ...Object.fromEntries(since) } };
    this.#keep();
  }

  #showRefusal() {
    const wrong = [...this.element.querySelectorAll("[aria-invalid]")];
    for (const control of wrong) control.closest("details")?.toggleAttribute("open", true);
    if (this.message || !wrong.length) return byId("form-buttons").scrollIntoView({ block: "nearest" });
    wrong[0].focus({ preventScroll: true });
    wrong[0].parentNode.scrollIntoView({ block: "center" });
  }

  #showValues() {
    for (const control of this.controls()) {
      const value = this.draft.values[control.name] ?? "";
      if (control.value !== value) control.value = value;
    }
  }

  #busy(sending) {
    this.#sending = sending;
    this.element.parentNode?.classList.toggle("sending", sending);
  }

  #keep() {
    localStorage.setItem(keyOf(this.which), JSON.stringify({ draft: this.draft }));
  }

  #drawIn(milliseconds) {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => open === this && this.draw(), milliseconds);
  }

  async #ask(action) {
    const { which, draft, given, earlier, message, problems } = this;
    const { say, go, form } = await ask(`/do/work.${action}`, { which, draft, given, earlier, message, problems });
    return { say, go, ...JSON.parse(form) };
  }
}

async function take(button, byKeyboard) {
  const [name, value] = JSON.parse(button.dataset.takes);
  const control = button.closest(".field")?.querySelector(CONTROLS);
  if (byKeyboard) control?.focus();
  const added = await open.take(name, value);
  if (!control) added?.focus();
}

function onEnter(event) {
  const { target, ctrlKey, metaKey } = event;
  const controls = open.controls().filter((control) => control.checkVisibility());
  if (ctrlKey || metaKey || (controls.length === 1 && target.matches("input"))) open.submit();
  else if (target.matches("input")) (controls[controls.indexOf(target) + 1] ?? byId("form-submit")).focus();
  else return;
  event.preventDefault();
}

// The suggestions are no stops for Tab. The arrows lead through them.
function onArrow(event) {
  const { key, target } = event;
  const field = target.closest(".field");
  const atEnd = !target.value?.slice(target.selectionStart).includes("\n");
  const next = target.matches(".suggestions button")
    ? { ArrowLeft: target.previousSibling, ArrowRight: target.nextSibling, ArrowUp: field.querySelector(CONTROLS) }[key]
    : key === "ArrowDown" && atEnd && field?.querySelector(".suggestions button");
  if (!next) return;
  event.preventDefault();
  next.focus();
}

function inForm(type, handle) {
  addEventListener(type, (event) => open?.draft && open.element.contains(event.target) && handle(event));
}

inForm("input", ({ target }) => open.set(target.name, target.value, "steers" in target.dataset));
inForm("submit", () => open.submit());
inForm("keydown", (event) => event.isComposing || (event.key === "Enter" ? onEnter : onArrow)(event));
inForm("click", async ({ target, detail }) => {
  if (target.dataset.takes) take(target, detail === 0);
  else if (target.id === "form-discard" && (await confirmed(target))) open?.leave(byId("form-back").href);
});

addEventListener("patched", () => {
  const element = byId("form");
  if (element === open?.element && element.dataset.slot === open.subject) return;
  open = element && new OpenForm(element);
  open?.begin();
});
