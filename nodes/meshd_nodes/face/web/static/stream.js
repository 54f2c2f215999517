// The one stream that keeps the open page current. When it breaks, the page keeps what it has.

import { write } from "./actions.js";
import { shutOut } from "./door.js";
import { drawer } from "./frames.js";
import { cameBack } from "./recovery.js";
import { Failure, noAnswer, pause, post } from "./server.js";

const SILENCE = 10_000; // The server says something every 3 s.
const banner = document.getElementById("connection");
const main = document.getElementById("page");
let wanted = null;
let following = new AbortController();

export function open(page, parameters) {
  wanted = { page, parameters };
  main.classList.add("behind"); // It still shows the route before.
  restart();
}

export function close() {
  wanted = null;
  following.abort();
}

function restart() {
  following.abort();
  following = new AbortController();
  if (wanted) follow(wanted, following.signal);
}

// A browser allows a server six connections, so a hidden tab gives up its own.
document.addEventListener("visibilitychange", () => (document.hidden ? following.abort() : restart()));

async function follow(page, stopped) {
  const draw = drawer(stopped);
  while (!stopped.aborted) {
    const failure = await listen(page, stopped, draw).catch((error) => error);
    if (stopped.aborted) return;
    if (failure.shutOut) {
      close();
      return shutOut();
    }
    const { message, passing } = failure instanceof Failure ? failure : noAnswer();
    write(banner, message + (passing ? " What you see may be out of date. Trying again…" : ""));
    await pause(500);
  }
}

async function listen(page, stopped, draw) {
  const attempt = new AbortController();
  const giveUp = () => attempt.abort();
  let timer = setTimeout(giveUp, SILENCE);
  stopped.addEventListener("abort", giveUp, { signal: attempt.signal });
  try {
    for await (const line of lines(await post("/stream", page, attempt.signal))) {
      if (stopped.aborted) break;
      clearTimeout(timer);
      timer = setTimeout(giveUp, SILENCE);
      const { patches, back, problem } = JSON.parse(line);
      if (problem) throw new Failure(503, problem);
      if (banner.textContent) cameBack("");
      banner.textContent = "";
      back?.forEach(cameBack);
      main.classList.toggle("behind", false);
      draw(patches ?? []);
    }
    throw noAnswer();
  } finally {
    clearTimeout(timer);
    giveUp();
  }
}

async function* lines(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let start = "";
  for (let chunk; !(chunk = await reader.read()).done; ) {
    const parts = chunk.value.split("\n");
    parts[0] = start + parts[0];
    start = parts.pop();
    yield* parts;
  }
}
