// A form with `data-filters` shows just the filters that the address has, and applies what is
// typed after a moment. A link with `data-back` returns to the list as it was left.

const PAUSE = 250;
let typing = null;
let cameFrom = "";

const parameters = () => new URLSearchParams(location.hash.split("?")[1]);

function showTrueFilters() {
  if (typing) return;
  const applied = parameters();
  for (const field of document.querySelectorAll("[data-filters] [name]")) {
    const value = applied.get(field.name) ?? "";
    if (field.value !== value) field.value = value;
  }
}

function stopTyping() {
  clearTimeout(typing);
  typing = null;
}

// Only the start of a search is a step for Back.
function apply(field) {
  stopTyping();
  const filled = [...new FormData(field.form)].filter(([, value]) => value);
  const address = `${field.form.dataset.go}?${new URLSearchParams(filled)}`;
  if (parameters().has(field.name)) location.replace(address);
  else location.assign(address);
}

addEventListener("input", ({ target }) => {
  if (!target.matches("[data-filters] input")) return;
  stopTyping();
  typing = setTimeout(() => target.isConnected ? apply(target) : stopTyping(), PAUSE);
});

addEventListener("click", (event) => {
  const link = event.target.closest("a");
  if (!link) return;
  stopTyping();
  showTrueFilters();
  if (!link.matches("[data-back]") || event.ctrlKey || event.metaKey) return;
  const [page, query] = cameFrom.split("?");
  const wasList = page === link.hash && !/(^|&)(id|entry)=/.test(query);
  if (!wasList) return;
  event.preventDefault();
  if (event.detail < 2) history.back();
});

addEventListener("hashchange", ({ oldURL }) => {
  cameFrom = new URL(oldURL).hash;
  showTrueFilters();
});
addEventListener("patched", showTrueFilters);
