// How a file looks before it is sent: its picture or its name, its progress, or why it is refused.

import { isImage, news } from "./files.js";

const EDGE = 192; // Pixels.
const shown = new Map();

export function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

// Shows these files in `parent`. Each keeps its element, and so the focus and a press that has begun.
export function showPreviews(parent, files, onRemove) {
  const wanted = files.map((file) => shown.get(file.id) ?? preview(file));
  for (const child of [...parent.children]) if (!wanted.includes(child)) child.remove();
  wanted.forEach((each, index) => {
    const button = each.querySelector("button");
    button.hidden = !onRemove;
    button.onclick = () => onRemove(files[index]);
    if (parent.children[index] !== each) parent.insertBefore(each, parent.children[index] ?? null);
  });
}

export const dropPreview = ({ id }) => shown.delete(id);

function preview({ id, name }) {
  const remove = Object.assign(element("button", "", "×"), { type: "button", ariaLabel: `Remove ${name}` });
  const bar = Object.assign(element("progress", ""), { ariaLabel: `Uploading ${name}` });
  const about = element("span", "about");
  const tile = element("li", "attachment", element("span", "name", name), about, bar, remove);
  tile.title = name;
  shown.set(id, tile);

  news.addEventListener(id, ({ detail }) => {
    if (!bar.parentNode) return;
    about.textContent = detail.waits ? "Trying again…" : "";
    if (detail.sent < 1) bar.value = detail.sent;
    else bar.removeAttribute("value");
    if (detail.ready || detail.problem) bar.remove();
    if (detail.problem) {
      tile.classList.add("problem");
      tile.firstChild.hidden = detail.problem.includes(name);
      Object.assign(about, { role: "alert", textContent: detail.problem });
    } else if (detail.ready && isImage(detail)) {
      thumbnail(name, detail.data).then((canvas) => tile.prepend(canvas));
    } else if (detail.ready) {
      const bytes = detail.data.byteLength;
      about.textContent = `${bytes < 1024 ? `${bytes} bytes` : `${Number((bytes / 1024).toFixed(1))} KiB`} of text`;
    }
  });
  return tile;
}

async function thumbnail(name, data) {
  const image = await createImageBitmap(new Blob([data]));
  const scale = EDGE / Math.max(image.width, image.height);
  const [width, height] = [image.width, image.height].map((side) => Math.ceil(side * scale));
  const canvas = Object.assign(element("canvas", ""), { width, height, role: "img", ariaLabel: name });
  const context = Object.assign(canvas.getContext("2d"), { imageSmoothingQuality: "high" });
  context.drawImage(image, 0, 0, width, height);
  image.close();
  return canvas;
}
