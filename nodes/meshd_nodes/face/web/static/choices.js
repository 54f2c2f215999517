// The mode and model that were chosen for the next message. They are kept until it is saved.

const form = () => document.getElementById("composer");
const keyOf = ({ mind, conversation }, name) => `${name} ${mind}/${conversation}`;
const chosen = (place, name) => localStorage.getItem(keyOf(place, name)) ?? "";
const isOffered = (name, value) => [...(form()?.elements[name]?.options ?? [])].some((each) => each.value === value);
const NAMES = ["mode", "model"];

export const choicesOf = (place) => Object.fromEntries(NAMES.map((name) => [name, chosen(place, name)]));

export function forgetChoices(input) {
  for (const name of NAMES) if (chosen(input, name) === input[name]) localStorage.removeItem(keyOf(input, name));
}

// A model that the Mind no longer has would get every message refused.
export function forgetIfGone(input) {
  if (!isOffered("model", input.model)) localStorage.removeItem(keyOf(input, "model"));
}

function showChoices() {
  for (const select of form()?.querySelectorAll("select") ?? []) {
    const value = chosen(form().dataset, select.name);
    if (!isOffered(select.name, value)) localStorage.removeItem(keyOf(form().dataset, select.name));
    else if (select.value !== value) select.value = value;
  }
}

addEventListener("patched", showChoices);
addEventListener("storage", showChoices);

addEventListener("input", ({ target }) => {
  if (!target.matches("#composer select")) return;
  const key = keyOf(form().dataset, target.name);
  if (target.value) localStorage.setItem(key, target.value);
  else localStorage.removeItem(key);
});
