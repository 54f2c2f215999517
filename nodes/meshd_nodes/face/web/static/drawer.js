// On a phone the conversations are in a drawer. While it is open it is a step of the history, so
// Back closes it, and returns to it from what was chosen there.

const sidebar = () => document.getElementById("sidebar");
const isDrawerStep = () => Boolean(history.state?.drawer);
export const isDrawerOpen = () => Boolean(sidebar()?.matches(":popover-open"));
let isDue = false; // It is to open as soon as it is drawn.

// Changes the address within the same step of the history.
export function replaceRoute(address) {
  const oldURL = location.href;
  history.replaceState({ drawer: isDrawerStep() }, "", address);
  dispatchEvent(new HashChangeEvent("hashchange", { oldURL }));
}

function openIfDue() {
  if (!isDue || !sidebar()) return;
  isDue = false;
  if (!sidebar().checkVisibility()) sidebar().showPopover();
}

function arrive() {
  isDue = isDrawerStep();
  if (!isDue && isDrawerOpen()) sidebar().hidePopover();
  openIfDue();
}

// "toggle" may come only after the first input in the drawer.
addEventListener("beforetoggle", ({ target, newState }) => {
  if (target === sidebar() && newState === "open" && !isDrawerStep()) history.pushState({ drawer: true }, "");
}, true);

addEventListener("toggle", ({ target }) => {
  if (target === sidebar() && !isDrawerOpen() && isDrawerStep()) history.back();
}, true);

// Closing goes back, which in Firefox would undo a link that is being followed. So a link closes
// the drawer only by arriving, unless it leads nowhere else.
addEventListener("click", (event) => {
  if (!isDrawerOpen() || event.target.closest("a:not([data-more])")?.href !== location.href) return;
  event.preventDefault();
  sidebar().hidePopover();
});

addEventListener("hashchange", () => {
  const box = document.getElementById("find");
  if (box) box.value = new URLSearchParams(location.hash.split("?")[1]).get("find") ?? "";
});
addEventListener("popstate", arrive);
addEventListener("patched", openIfDue);
arrive();
