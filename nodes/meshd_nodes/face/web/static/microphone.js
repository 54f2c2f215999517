// The microphone of the notes page. What is said is cut into pieces at the pauses.

import { tell } from "./actions.js";
import { outbox } from "./outbox.js";
import { holdUnsent, keep, unsentPieces } from "./pieces.js";
import { element } from "./previews.js";

// A piece ends once it is that old and it has been quiet that long, in milliseconds. Some servers
// hear only the first 30 s of a recording.
const CUTS = [[2000, 800], [18_000, 200], [28_000, 0]];
const TICK = 100;
const PROMPT = 1000; // A piece that is sent within this does not count as waiting.
const FAINT = 0.008;
const REFUSALS = {
  NotAllowedError: "This page may not use the microphone. Allow it in the browser's settings for this site.",
  NotFoundError: "This device has no microphone.",
};

const byId = (id) => document.getElementById(id);
const openPlace = () => byId("dictate") && { ...byId("dictate").form.dataset };
const isOpen = ({ mind, conversation }) => openPlace()?.mind === mind && openPlace().conversation === conversation;
let dictation = null;
let isStarting = false;

async function start() {
  if (!isSecureContext) return tell("A microphone needs HTTPS or localhost. Open the page's https:// address.", true);
  const place = openPlace();
  const context = new AudioContext(); // While the press still counts.
  isStarting = true;
  try {
    const stream = await navigator.mediaDevices.getUserMedia({ audio: true });
    context.resume();
    const analyser = new AnalyserNode(context, { fftSize: 4096 });
    context.createMediaStreamSource(stream).connect(analyser);
    stream.getTracks()[0].onended = () => end("The microphone has gone. What it heard is kept.");
    const awake = navigator.wakeLock?.request().catch(() => null);
    dictation = { place, stream, context, analyser, awake, began: performance.now(), timer: setInterval(listen, TICK) };
    tell("");
    nextPiece();
  } catch (error) {
    context.close();
    tell(REFUSALS[error.name] ?? `The microphone cannot be used: ${error.message}`, true);
  } finally {
    isStarting = false;
  }
}

// Each piece has a recorder of its own, since only a recorder's first bytes say what the rest are.
function nextPiece() {
  const last = dictation.recorder;
  const recorder = new MediaRecorder(dictation.stream);
  keep(recorder, dictation.place).catch((error) => end(`This browser cannot store dictation: ${error.message}`));
  Object.assign(dictation, { recorder, cut: performance.now(), heard: performance.now(), peak: 0 });
  last?.stop();
}

function listen() {
  if (!isOpen(dictation.place)) return end("The microphone is off, since you left those notes.");
  const samples = new Float32Array(dictation.analyser.fftSize);
  dictation.analyser.getFloatTimeDomainData(samples);
  const [level, now] = [Math.hypot(...samples) / Math.sqrt(samples.length), performance.now()];
  dictation.peak = Math.max(dictation.peak, level);
  if (level > dictation.peak / 8 || dictation.peak < FAINT) dictation.heard = now;
  if (CUTS.some(([age, quiet]) => now - dictation.cut >= age && now - dictation.heard >= quiet)) nextPiece();
  show(level);
}

function end(why) {
  if (!dictation) return;
  const { recorder, stream, context, timer, awake } = dictation;
  dictation = null;
  clearInterval(timer);
  recorder.stop();
  stream.getTracks().forEach((track) => track.stop());
  context.close();
  awake?.then((lock) => lock?.release());
  if (why) tell(why, true);
  show();
}

function show(level = 0) {
  if (!byId("dictate")) return;
  const rows = [];
  const waiting = unsentPieces().filter(isOpen);
  if (waiting.some(({ ended }) => Date.now() - ended >= PROMPT)) {
    const count = waiting.length === 1 ? "1 recording waits" : `${waiting.length} recordings wait`;
    const words = element("span", "words", `${count} in this browser. ${waiting[0].failure ?? ""}`);
    rows.push(element("div", "queued", element("span", "badge warn", "not saved yet"), words));
  }
  if (dictation) {
    const time = new Date(performance.now() - dictation.began).toISOString().slice(11, 19).replace(/^00:0?/, "");
    rows.push(element("div", "recording", `Recording ${time}`));
    rows.at(-1).style.setProperty("--level", `${Math.min(100, Math.sqrt(level) * 180)}%`);
  }
  byId("dictation").replaceChildren(...rows);
  byId("dictate").ariaPressed = Boolean(dictation);
}

addEventListener("click", ({ target }) => {
  if (target.id === "dictate" && !isStarting) dictation ? end() : start();
  if (target.id === "stop" && openPlace()) {
    holdUnsent(isOpen);
    end();
  }
});

const showIfOff = () => dictation || show();
outbox.addEventListener("changed", () => [0, PROMPT + TICK].forEach((delay) => setTimeout(showIfOff, delay)));
addEventListener("patched", showIfOff);
