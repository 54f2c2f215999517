"""MCP's content blocks in a tool's result: their images go to a model as images, never as text."""

import json
from base64 import b64decode
from typing import Any

import anyio
from attrs import evolve

from meshd_nodes.client.reports import Outcome
from meshd_nodes.images import MOST_IMAGES, MOST_PIXELS, Picture, prepare
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.text import size_text


def split_blocks(result: Any) -> tuple[str, tuple[str, ...]] | None:
    """A result's text, and its images in base64. None if it has no block of binary data."""
    content = result.get("content") if isinstance(result, dict) else None
    blocks = [it for it in content if isinstance(it, dict)] if isinstance(content, list) else []
    lines, images, binaries = [], [], []
    for block in blocks:
        inner = block["resource"] if isinstance(block.get("resource"), dict) else block
        data, kind = inner.get("data", inner.get("blob")), str(inner.get("mimeType", "data"))
        if not isinstance(data, str):
            lines.append(str(inner["text"]) if "text" in inner else _as_json(block))
            continue
        binaries.append(data)
        if block.get("type") == "image" or kind.startswith("image/"):
            images.append(data)
        else:
            lines.append(f"[{size_text(len(data) * 3 // 4)} of {kind:.70}, which is not shown.]")
    if not binaries:
        return None
    if "structured" in result:
        structured = _as_json(result["structured"])
        for data in filter(None, binaries):
            structured = structured.replace(_as_json(data), '"…"')
        lines.append(structured)
    return "\n".join(lines), tuple(images)


async def with_pictures(
    outcome: Outcome, most_pixels: int = MOST_PIXELS * MOST_IMAGES
) -> tuple[Outcome, list[Picture]]:
    """Prepare an outcome's images, within `most_pixels` together. Its body then tells of each."""
    lines, pictures = [outcome.body], []
    taken = outcome.images[:MOST_IMAGES]
    for number, data in enumerate(taken, start=1):
        name = f"Image {number}" if len(taken) > 1 else "The image"
        try:
            picture = await anyio.to_thread.run_sync(
                _prepare, name, data, most_pixels // len(taken), abandon_on_cancel=True
            )
        except MeshError as error:
            lines.append(f"[Not shown: {error}]")
        else:
            lines.append(f"[{name}: {picture.dimensions}.]")
            pictures.append(picture)
    body = "\n".join(filter(None, lines)) if taken else outcome.body
    return evolve(outcome, body=body, images=outcome.images[MOST_IMAGES:]), pictures


def _prepare(name: str, encoded: str, most_pixels: int) -> Picture:
    try:
        data = b64decode(encoded.rpartition(",")[2])  # Some servers send a whole data: URL.
    except ValueError:
        raise MeshError(Code.INVALID, f"{name} is not valid base64.") from None
    return prepare(name, data, most_pixels)


def _as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=repr)
