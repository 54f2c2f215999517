// A piece of dictation is in the browser's storage from its first second. The tab that records it
// holds its lock, which a reload gives up. Once it has ended it goes to the outbox, which keeps it
// in order with what is typed.

import { tell } from "./actions.js";
import { flush, outbox, submit, unsent, update } from "./outbox.js";
import { newId } from "./server.js";
import * as shelf from "./shelf.js";
import { asWav } from "./wav.js";

const PREFIX = "dictated ";
const SAVE_EVERY = 1000;
const RETRY = 2000;
let handing = Promise.resolve();

const read = (key) => JSON.parse(localStorage.getItem(key));
const write = (key, piece) => localStorage.setItem(key, JSON.stringify(piece));
const keys = () => Object.keys(localStorage).filter((key) => key.startsWith(PREFIX)).sort();

// Those that have ended, and that the Mind does not have.
export const unsentPieces = () => [...keys().map(read), ...unsent()].filter((piece) => piece.recording && piece.ended);

// What was said before a stop is stored too, but starts no request.
export function holdUnsent(isMeant) {
  for (const key of keys()) if (isMeant(read(key))) write(key, { ...read(key), hold: true });
  for (const input of unsent()) if (input.recording && isMeant(input)) update(input, { hold: true });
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
  write(key, { mind, conversation, id, recording: key, hold: false });
  await locked;
  handOver();
}

// One at a time, so that a short piece does not overtake a long one.
function handOver() {
  for (const key of keys()) {
    handing = handing
      .then(() => navigator.locks.request(key, { ifAvailable: true }, (lock) => lock && post(key)))
      .catch((error) => tell(`This browser cannot store dictation: ${error.message}`, true));
  }
}

async function post(key) {
  let audio = await shelf.get(key);
  if (audio && audio.type !== "audio/wav") audio = await asWav(audio);
  const isWanted = audio && read(key);
  await (isWanted ? shelf.put(key, audio) : shelf.remove(key)); // A repeat must have the very same bytes.
  if (isWanted && read(key)) submit({ ended: Date.now(), ...read(key) });
  localStorage.removeItem(key);
}

// A refused piece holds up no typed note, and is tried again.
outbox.addEventListener("refused", ({ detail: { input, failure } }) => {
  if (!input.recording) return;
  write(input.recording, { ...input, failure: failure.message });
  setTimeout(handOver, RETRY);
});

outbox.addEventListener("saved", ({ detail: { input, say } }) => {
  if (!input.recording) return;
  shelf.remove(input.recording);
  if (say) tell(say, true);
});

handOver();
if (unsentPieces().length) flush();
