// Why an action failed is shown only for as long as that may still be true.

import { tell } from "./actions.js";

const failure = () => document.querySelector("#toast.problem");

// `name` is a device that is back within reach, or "" for the server and its daemon. A refusal holds
// all the same, and so does the doubt whether a press had effect.
export function cameBack(name) {
  if (failure()?.matches(".out-of-reach") && failure().textContent.includes(name)) tell("");
}

addEventListener("hashchange", () => failure() && tell(""));
