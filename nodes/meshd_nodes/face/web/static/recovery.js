// Why an action failed is shown only for as long as that may still be true.

import { tell } from "./actions.js";

const failure = () => document.querySelector("#toast.problem")?.textContent ?? "";

// `name` is a device that is back within reach, or "" for the server and its daemon.
export function cameBack(name) {
  if (failure() && failure().includes(name)) tell("");
}

addEventListener("hashchange", () => failure() && tell(""));
