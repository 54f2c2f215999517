// Shortcuts. None of them approves anything: that takes a press on the card's own button.

const find = (selector) => document.querySelector(selector);
const reading = () => find("#reading") ?? find("#page .scroller") ?? find("#page");
const tabs = () => [...document.querySelectorAll("#pages :is(a, button)")].filter((tab) => tab.checkVisibility());
const STEPS = { ArrowUp: -1, ArrowLeft: -1, ArrowDown: 1, ArrowRight: 1 };

const SHORTCUTS = {
  i: () => find("#text")?.focus(),
  a: () => find(".approval")?.focus(),
  n: () => {
    const mind = find("#composer")?.dataset.mind ?? "local";
    location.hash = `#/chat?${new URLSearchParams({ mind })}`;
    find("#text")?.focus();
  },
  "/": () => {
    if (find("#sidebar")?.checkVisibility() === false) find("#sidebar").showPopover();
    (find("#find") ?? find("input[type=search]"))?.focus();
  },
  m: () => (tabs().find((tab) => tab.ariaCurrent) ?? tabs().at(-1))?.focus(),
  "?": () => find("#keys").togglePopover(),
};

addEventListener("keydown", (event) => {
  const { key, target } = event;
  const modified = event.ctrlKey || event.metaKey;
  const tab = /^[1-9]$/.test(key) && document.querySelectorAll("#pages a")[key - 1];
  if (modified && key === ".") {
    find("#stop")?.click();
  } else if (target.matches("input, textarea, select")) {
    if (key === "Escape" && !event.isComposing) reading().focus();
  } else if (!modified && !event.altKey && key in STEPS && target.closest("#pages")) {
    event.preventDefault();
    const all = tabs();
    all.at((all.indexOf(target) + STEPS[key]) % all.length).focus();
  } else if (!modified && !event.altKey && (tab || key in SHORTCUTS)) {
    event.preventDefault();
    if (tab) tab.click();
    else SHORTCUTS[key]();
  }
});

// After a tab is chosen, the keyboard goes on in its page.
addEventListener("click", ({ target }) => {
  if (target.closest("#pages a")) reading().focus({ preventScroll: true });
});

// When the focused control has gone, as an answered approval does, the keyboard starts nearby.
// Whoever came to it by keyboard may be about to press Enter, so they land where that does nothing.
let focused = null;
let byKeyboard = false;
addEventListener("focusin", ({ target }) => {
  [focused, byKeyboard] = [target, target.matches(":focus-visible")];
});
addEventListener("patched", () => {
  if (focused && !focused.isConnected) {
    const box = !byKeyboard && matchMedia("(pointer: fine)").matches && find("#text");
    (box || reading()).focus({ preventScroll: true });
  }
});
