// Input stays in the browser's storage until the Mind has saved it. It is sent again under the
// same id, by this tab or any other, and so is there once. It is typed, or it has the shelf's key of
// a `recording`.

import { prepare } from "./files.js";
import { ask, Failure, newId, pause } from "./server.js";
import * as shelf from "./shelf.js";
import { upload } from "./upload.js";

const PREFIX = "unsent ";
const sending = new Set();
const store = (input) => localStorage.setItem(PREFIX + input.id, JSON.stringify(input));
const isKept = (input) => localStorage.getItem(PREFIX + input.id) !== null;

// Hears `changed`, `progress`, `saved` and `refused`.
export const outbox = new EventTarget();
const announce = (type, detail) => outbox.dispatchEvent(new CustomEvent(type, { detail }));

export function unsent() {
  const keys = Object.keys(localStorage).filter((key) => key.startsWith(PREFIX));
  return keys.sort().map((key) => JSON.parse(localStorage.getItem(key)));
}

export function submit(fields) {
  store({ id: newId(), ...fields, again: false });
  flush();
}

export function update(input, fields) {
  if (isKept(input)) store({ ...JSON.parse(localStorage.getItem(PREFIX + input.id)), ...fields });
}

export function withdraw(input) {
  localStorage.removeItem(PREFIX + input.id);
  announce("changed");
}

export function flush() {
  announce("changed");
  for (const mind of new Set(unsent().map((input) => input.mind))) {
    if (!sending.has(mind)) sendInOrder(mind);
  }
}

async function sendInOrder(mind) {
  sending.add(mind);
  try {
    for (let input; (input = unsent().find((each) => each.mind === mind)); ) {
      const contents = await prepare(input.files ?? []);
      if (!isKept(input)) continue;
      update(input, { again: true });
      try {
        const { go, say } = await send(input, contents);
        withdraw(input);
        announce("saved", { input, go, say });
      } catch (failure) {
        if (failure.shutOut) return; // It goes when this browser has entered again.
        if (failure.passing) {
          await pause(500);
        } else if (isKept(input)) {
          withdraw(input);
          announce("refused", { input, failure });
        }
      }
    }
  } finally {
    sending.delete(mind);
  }
}

async function send(input, contents) {
  if (!input.recording) return contents.length ? sendWithFiles(input, contents) : ask("/do/chat.send", input);
  const audio = await shelf.get(input.recording); // None if another tab has sent it.
  return audio ? JSON.parse(await (await upload("notes.dictate", input, audio)).text()) : {};
}

async function sendWithFiles(input, contents) {
  const files = input.files.map(({ name }, index) => {
    const { data, problem } = contents[index];
    if (problem) throw new Failure(400, `The message was not sent, since ${name} cannot go with it.`);
    return { name, size: data.byteLength };
  });
  const wanted = new AbortController();
  const check = () => isKept(input) || wanted.abort();
  const onProgress = (sent) => announce("progress", { input, sent });
  const data = new Blob(contents.map((each) => each.data));
  outbox.addEventListener("changed", check, { signal: wanted.signal });
  try {
    return JSON.parse(await (await upload("chat.send", { ...input, files }, data, { onProgress, signal: wanted.signal })).text());
  } finally {
    wanted.abort();
  }
}

addEventListener("storage", ({ key }) => key?.startsWith(PREFIX) && announce("changed"));
