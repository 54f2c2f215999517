// Shortcuts. None of them approves anything: that takes a press on the card's own button.

const find = (selector) => document.querySelector(selector);
const reading = () => find("#reading") ?? find("#page .scroller") ?? find("#page");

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
    find("#find")?.focus();
  },
  "?": () => find("#keys").togglePopover(),
};

addEventListener("keydown", (event) => {
  const { key, target } = event;
  const modified = event.ctrlKey || event.metaKey;
  const tab = /^[1-9]$/.test(key) && find(`#pages a:nth-child(${key})`);
  if (modified && key === ".") {
    find("#stop")?.click();
  } else if (target.matches("input, textarea, select")) {
    if (key === "Escape" && !event.isComposing) reading().focus();
  } else if (!modified && !event.altKey && (tab || key in SHORTCUTS)) {
    event.preventDefault();
    if (tab) tab.click();
    else SHORTCUTS[key]();
  }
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
