// A piece of dictation stays in the browser's storage until the Mind has it, and is sent again under
// the same id. Whichever tab records or sends it holds its lock, which a reload gives up.

import { tell } from "./actions.js";
import { newId, pause } from "./server.js";
import * as shelf from "./shelf.js";
import { upload } from "./upload.js";
import { asWav } from "./wav.js";

const PREFIX = "dictated ";
const SAVE_EVERY = 1000;
const RETRY = 2000;
let isSending = false;
let isDue = false;

export const pieces = new EventTarget(); // Hears `changed`.
const read = (key) => JSON.parse(localStorage.getItem(key));
const keys = () => Object.keys(localStorage).filter((key) => key.startsWith(PREFIX)).sort();
export const unsentPieces = () => keys().map(read);

function change(key, fields) {
  if (fields) localStorage.setItem(key, JSON.stringify({ ...read(key), ...fields }));
  else localStorage.removeItem(key);
  pieces.dispatchEvent(new Event("changed"));
}

// What was said before a stop is stored too, but starts no request.
export function holdUnsent(isMeant) {
  for (const key of keys()) if (isMeant(read(key))) change(key, { hold: true });
}

// Starts the recorder, stores what it gives as it comes, and sends that once it has stopped.
export async function keep(recorder, { mind, conversation }) {
  const id = newId();
  const [key, chunks] = [PREFIX + id, []];
  recorder.start(SAVE_EVERY);
  const recorded = new Promise((done, fail) => {
    let saved;
    recorder.ondataavailable = ({ data }) => {
      chunks.push(data);
      saved = shelf.put(key, new Blob(chunks)).catch(fail);
    };
    recorder.onstop = () => done(saved);
  });
  const locked = navigator.locks.request(key, () => recorded);
  change(key, { mind, conversation, id, hold: false });
  await locked;
  flush();
}

async function flush() {
  isDue = true;
  if (isSending) return;
  isSending = true;
  while (isDue) {
    isDue = false;
    const stuck = new Set(); // Conversations, whose later pieces wait their turn.
    for (const key of keys()) {
      const conversation = read(key)?.conversation;
      if (stuck.has(conversation)) continue;
      await navigator.locks.request(key, { ifAvailable: true }, (lock) => lock && send(key)).catch((failure) => {
        stuck.add(conversation);
        change(key, { failure: failure.message });
      });
    }
    if (stuck.size) isDue = await pause(RETRY).then(() => true);
  }
  isSending = false;
}

async function send(key) {
  if (!read(key)) return;
  let audio = await shelf.get(key);
  if (audio && audio.type !== "audio/wav") {
    audio = await asWav(audio);
    if (audio) await shelf.put(key, audio); // A repeat must have the very same bytes.
  }
  if (audio) {
    const { mind, conversation, id, hold } = read(key);
    const reply = await upload("notes.dictate", { mind, conversation, id, hold }, audio);
    const { say } = JSON.parse(await reply.text());
    if (say) tell(say, true);
  }
  await shelf.remove(key);
  change(key, null);
}

flush();
