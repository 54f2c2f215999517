// The files of drafts and unsent messages. Each is `{ id, name }`, with its content on the shelf.
//
// A content is `{ data }` as it was chosen, then `{ data, ready }` as the server has converted it,
// or `{ problem }`. A file is converted once, so that every try to send it has the same bytes.

import { newId, pause } from "./server.js";
import * as shelf from "./shelf.js";
import { upload } from "./upload.js";

const UNREADABLE = "It cannot be read. If it is a folder, attach the files in it.";
const NO_ROOM = "This browser has no room to keep it.";
const LOST = "This browser no longer has it. Attach it again.";
const storing = new Map();
const jobs = new Map();

// Hears a file's id as an event, whose detail is its content, `{ sent }` or `{ waits }`.
export const news = new EventTarget();
const announce = (id, detail) => news.dispatchEvent(new CustomEvent(id, { detail }));

// A converted file is a PNG, a JPEG or UTF-8, which starts with neither of their first bytes.
export const isImage = ({ data }) => [0x89, 0xff].includes(new Uint8Array(data)[0]);

const save = (id, content) => shelf.put(id, content).then(() => content, () => ({ problem: NO_ROOM }));

// With a `problem`, it is not read.
export function keep(chosen, problem) {
  const id = newId();
  const read = () => chosen.arrayBuffer().then((data) => ({ data }), () => ({ problem: UNREADABLE }));
  storing.set(id, Promise.resolve(problem ? { problem } : read()).then((content) => save(id, content)));
  return { id, name: chosen.name };
}

export async function discard({ id }) {
  jobs.get(id)?.wanted.abort();
  await storing.get(id);
  jobs.delete(id);
  storing.delete(id);
  await shelf.remove(id);
}

// The contents of files that go together, once each is ready or has a problem.
export async function prepare(files) {
  const contents = [];
  for (const file of files) {
    if (!jobs.has(file.id)) {
      const wanted = new AbortController();
      jobs.set(file.id, { wanted, done: convert(file, contents.filter(({ ready }) => ready), wanted.signal) });
    }
    contents.push(await jobs.get(file.id).done);
    announce(file.id, contents.at(-1));
  }
  return contents;
}

async function load(id) {
  const get = () => shelf.get(id).catch(() => null);
  // Another tab may still be storing it.
  const content = (await (storing.get(id) ?? get())) ?? (await pause(2000).then(get));
  storing.delete(id);
  return content ?? { problem: LOST };
}

async function convert({ id, name }, before, signal) {
  const content = await load(id);
  if (content.ready || content.problem) return content;
  const size_before = before.reduce((sum, { data }) => sum + data.byteLength, 0);
  const fields = { name, size_before, images_before: before.filter(isImage).length };
  const onProgress = (sent) => announce(id, { sent });
  while (!signal.aborted) {
    try {
      const data = await (await upload("chat.convert", fields, content.data, { onProgress, signal })).arrayBuffer();
      if (!signal.aborted) return save(id, { data, ready: true });
    } catch (failure) {
      if (signal.aborted) break;
      if (!(failure.passing || failure.shutOut)) return save(id, { problem: failure.message });
      announce(id, { waits: true });
      await pause(1000);
    }
  }
  return { problem: LOST };
}
