// When this browser deletes a conversation, all that it has kept about it goes too.

import { forget } from "./attachments.js";
import { unsent, withdraw } from "./outbox.js";
import * as shelf from "./shelf.js";

const PLACES = ["route", "chat"]; // Where main.js goes back to.

addEventListener("acted", ({ detail: { deleted } }) => {
  if (!deleted) return;
  for (const input of unsent().filter(({ conversation }) => conversation === deleted)) {
    withdraw(input);
    input.files?.forEach(forget);
    if (input.recording) shelf.remove(input.recording);
  }
  // The key of each draft, choice and form names its conversation.
  for (const storage of [localStorage, sessionStorage]) {
    for (const [key, value] of Object.entries(storage)) {
      if (!(PLACES.includes(key) ? value : key).includes(deleted)) continue;
      if (key.startsWith("files ")) JSON.parse(value).forEach(forget);
      storage.removeItem(key);
    }
  }
});
