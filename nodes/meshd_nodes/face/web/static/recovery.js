// Why an action failed is shown only for as long as that may still be true.

import { tell } from "./actions.js";

const failure = () => document.querySelector("#toast.problem");

// `name` is a device that is back within reach, or "" for the server and its daemon. Whether a
// press had effect stays in doubt all the same.
export function cameBack(name) {
  if (failure()?.matches(":not(.doubt)") && failure().textContent.includes(name)) tell("");
}

addEventListener("hashchange", () => failure() && tell(""));
