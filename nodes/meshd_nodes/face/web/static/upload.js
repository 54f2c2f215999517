// Running an action with bytes. Unlike fetch, XMLHttpRequest tells how far they have come.

import { Failure, noAnswer } from "./server.js";

const SILENCE = 30_000;
const SLOWEST = 20; // Bytes a millisecond, at which the server may be passing them on.

// The action gets `fields`, and `data` as its field of that name. Gives its reply as a Blob.
export function upload(action, fields, data, { onProgress, signal } = {}) {
  const body = new Blob([JSON.stringify(fields), "\n", data]);
  const request = new XMLHttpRequest();
  let timer;
  const allow = (milliseconds) => {
    clearTimeout(timer);
    timer = setTimeout(() => request.abort(), milliseconds);
  };
  request.upload.onprogress = ({ loaded, total }) => {
    allow(SILENCE + (loaded < total ? 0 : total / SLOWEST));
    onProgress?.(loaded / total);
  };
  signal?.addEventListener("abort", () => request.abort());
  request.open("POST", `/upload/${action}`);
  request.setRequestHeader("meshd-key", localStorage.getItem("key") ?? "");
  request.responseType = "blob";
  request.send(body);
  allow(SILENCE);
  return new Promise((ended) => (request.onloadend = ended)).then(async () => {
    clearTimeout(timer);
    const { status, statusText, response } = request;
    if (status === 200) return response;
    if (!status) throw noAnswer();
    const refusal = await new Response(response).json().catch(() => ({ message: statusText }));
    throw new Failure(status, refusal.message);
  });
}
