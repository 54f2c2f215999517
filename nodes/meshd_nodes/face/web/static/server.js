// Requests to the server. Each carries the key that goes with this browser's cookie.

export class Failure extends Error {
  constructor(status, message, code) {
    super(message);
    this.unanswered = status === 0;
    this.shutOut = status === 401;
    this.passing = status === 0 || status >= 500; // The request may or may not have had effect.
    this.outOfReach = this.passing || code === "unreachable";
  }
}

export const noAnswer = () => new Failure(0, `${location.hostname} does not answer.`);

export const hasKey = () => localStorage.getItem("key") !== null;

export const pause = (milliseconds) => new Promise((done) => setTimeout(done, milliseconds));

// Ids sort by time.
export function newId() {
  const random = crypto.getRandomValues(new Uint8Array(6));
  return Date.now().toString(16) + [...random].map((n) => n.toString(16).padStart(2, "0")).join("");
}

export async function post(path, body, signal = AbortSignal.timeout(30_000)) {
  const headers = { "meshd-key": localStorage.getItem("key") ?? "" };
  const request = { method: "POST", headers, body: JSON.stringify(body), signal };
  const response = await fetch(path, request).catch(() => Promise.reject(noAnswer()));
  if (response.ok) return response;
  const refusal = await response.json().catch(() => ({ message: response.statusText }));
  throw new Failure(response.status, refusal.message, refusal.code);
}

export async function ask(path, body) {
  return (await post(path, body)).json().catch(() => Promise.reject(noAnswer()));
}

export async function enter(link) {
  localStorage.setItem("key", (await ask("/enter", { link })).key);
}
