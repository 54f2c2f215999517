// A press counts only for the control that it was meant for.
//
// An element never changes its meaning (patch.js replaces it), so what is left is to watch places.
// For a moment a control is held, and takes no press, if it stands where another has just stood.
// One that acts on the mesh is also held when it has just come, moved or been pressed.

const MOMENT = 800; // Milliseconds: longer than a slow double tap, or a finger that is under way.
const SLACK = 4; // Pixels.
const CONTROLS = "button, a[href], summary, #toast";
const ACTING = "[data-do], dialog button, #dictate";
const SCROLLERS = ".scroller, #sidebar, #queue, #unsent";

const hint = document.getElementById("ignored");
const holds = new WeakMap();
let places = new Map(); // The box of each control in sight.
let traces = []; // Where controls have just stood, or been pressed.
let pointer = { at: 0 };
let lastKey = null;
let lastPressed = null;
let leaving = false; // Until the next page is drawn.
let fading;

function overlap(one, other, slack = SLACK) {
  const width = Math.min(one.right, other.right) - Math.max(one.left, other.left);
  const height = Math.min(one.bottom, other.bottom) - Math.max(one.top, other.top);
  return width > slack && height > slack;
}

// A label that grows or shrinks at one end has not moved.
function samePlace(one, other) {
  const near = (side) => Math.abs(one[side] - other[side]) <= SLACK;
  return near("top") && (near("left") || near("right"));
}

function measure() {
  const found = new Map();
  const height = innerHeight;
  for (const control of document.querySelectorAll(CONTROLS)) {
    const { left, right, top, bottom } = control.getBoundingClientRect();
    if (bottom <= 0 || top >= height) continue;
    const frame = (control.closest(SCROLLERS) ?? control).getBoundingClientRect();
    const box = { left, right, top: Math.max(top, frame.top), bottom: Math.min(bottom, frame.bottom) };
    if (overlap(box, frame, 0) && control.checkVisibility({ visibilityProperty: true })) {
      found.set(control, box);
    }
  }
  return found;
}

function hold(control, until) {
  const held = holds.get(control);
  if (held?.until >= until) return;
  clearTimeout(held?.timer);
  control.ariaDisabled = "true";
  const timer = setTimeout(() => (control.ariaDisabled = null), until - performance.now() + 1);
  holds.set(control, { until, timer });
}

function noteChanges() {
  const now = performance.now();
  const until = now + MOMENT;
  const before = places;
  places = measure();
  const stayed = (control) =>
    before.has(control) && places.has(control) && samePlace(before.get(control), places.get(control));
  traces = traces.filter((trace) => trace.until > now);
  for (const [control, box] of before) if (!stayed(control)) traces.push({ control, box, until });
  // Of a page that a person leaves, they are aiming at nothing but what they pressed.
  if (leaving) traces = traces.filter((trace) => trace.control === lastPressed);
  for (const [control, box] of places) {
    const trace = traces.findLast((each) => each.control !== control && overlap(each.box, box));
    if (control.matches(ACTING) && !stayed(control)) hold(control, until);
    else if (trace) hold(control, trace.until);
  }
}

// What a person moves by scrolling is no surprise to them.
function onScroll() {
  places = measure();
}

// Nor is what typing brings, such as Queue beside Stop. And no double press has text in between.
function onTyping() {
  [places, traces, lastKey] = [measure(), [], null];
}

function ignore(event, control, why) {
  event.preventDefault();
  event.stopImmediatePropagation();
  hint.textContent = `Ignored: ${why}`;
  hint.showPopover(); // Above any dialog.
  const box = control.getBoundingClientRect();
  const within = (wanted, most) => `${Math.max(8, Math.min(wanted, most - 8))}px`;
  hint.style.left = within((box.left + box.right - hint.offsetWidth) / 2, innerWidth - hint.offsetWidth);
  hint.style.top = within(box.top - hint.offsetHeight - 6, innerHeight - hint.offsetHeight);
  clearTimeout(fading);
  fading = setTimeout(() => hint.hidePopover(), 2000);
}

function onClick(event) {
  const control = event.target.closest(CONTROLS);
  const byPointer = event.detail > 0 && event.pointerType !== ""; // Firefox counts Enter on a link.
  // A shortcut, or Enter in a form's field, names its button wherever that is.
  if (!control || !(byPointer || control === document.activeElement)) return;
  if (byPointer && pointer.menu && !pointer.menu.contains(control) && !control.popoverTargetElement) {
    return ignore(event, control, "that press closed the menu");
  }
  if (holds.get(control)?.until > (byPointer ? pointer.at : event.timeStamp)) {
    return ignore(event, control, control === lastPressed ? "pressed twice" : "this has just changed");
  }
  const until = performance.now() + MOMENT;
  hint.hidePopover();
  lastPressed = control;
  traces.push({ control, box: control.getBoundingClientRect(), until });
  if (control.matches(ACTING)) hold(control, until);
}

// A key that is held down or pressed twice does not follow the focus to another element.
function onKey(event) {
  const { key, target, repeat, timeStamp } = event;
  if (key !== "Enter" && key !== " ") {
    lastKey = null;
    return;
  }
  const again = repeat || timeStamp - lastKey?.timeStamp < MOMENT;
  if ((again && lastKey && target !== lastKey.target) || (repeat && target.matches(CONTROLS))) {
    return ignore(event, target, "pressed twice");
  }
  lastKey = { target, timeStamp };
}

function onPointer({ timeStamp }) {
  pointer = { at: timeStamp, menu: document.querySelector(":popover-open:not(#ignored)") };
  lastKey = null;
}

function onPatched() {
  if (leaving) noteChanges();
  leaving = false;
}

const watched = { subtree: true, childList: true, characterData: true };
const attributeFilter = ["class", "hidden", "open", "style"];
new MutationObserver(noteChanges).observe(document.body, { ...watched, attributeFilter });
for (const type of ["animationend", "load", "toggle"]) document.addEventListener(type, noteChanges, true);
addEventListener("resize", noteChanges);
addEventListener("scroll", onScroll, true);
addEventListener("input", onTyping, true);
addEventListener("hashchange", () => (leaving = true));
addEventListener("patched", onPatched);
addEventListener("pointerdown", onPointer, true);
addEventListener("keydown", onKey, true);
addEventListener("click", onClick, true);
