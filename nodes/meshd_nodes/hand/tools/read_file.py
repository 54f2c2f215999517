"""The `read_file` tool. What was asked for arrives whole and unaltered, or not at all."""

import os
from base64 import b64encode
from collections.abc import Iterator
from functools import partial
from typing import Any, Final

import trio

from meshd_nodes import images
from meshd_nodes.files.opening import Cursor, open_file
from meshd_nodes.hand.runs.run import Run
from meshd_nodes.hand.runs.toolbox import Tool, built_in
from meshd_nodes.hand.threads import in_thread
from meshd_nodes.hand.tools.context import ToolContext
from meshd_nodes.hand.tools.missing import offering_real_name
from meshd_nodes.hand.tools.text.encodings import TextDecoder, marked_as
from meshd_nodes.platforms.files import fs
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.text import size_text
from meshd_protocol.tools import ReadFile

_CHUNK: Final = 64 * 1024
_REPLY_OVERHEAD: Final = 8192


def tool(context: ToolContext) -> Tool:
    return built_in("read_file", in_thread(partial(_read, context.device.message_limit)))


def _read(limit: int, asked: ReadFile, run: Run) -> dict[str, Any]:
    with offering_real_name(run), Cursor() as cursor:
        file, facts = open_file(*cursor.at(run.verdict.path))
    try:
        if asked.image and images.format_of(fs.pread(file, images.SIGNATURE_SIZE, 0)):
            return _image(file, facts.st_size, asked.path)
        return _page(file, facts.st_size, asked, limit)
    finally:
        os.close(file)


def _image(file: int, size: int, path: str) -> dict[str, Any]:
    """The image as MCP's content blocks. It is scaled here, since the file may fit no message."""
    images.check_size(path, size)
    with open(file, "rb", closefd=False) as opened:
        opened.seek(0)
        picture = images.prepare(path, opened.read(size))
    data = b64encode(picture.data).decode()
    about = {"type": "text", "text": "The file has {}x{} pixels.".format(*picture.original)}
    return {
        "content": [about, {"type": "image", "mimeType": picture.type, "data": data}],
        "size": size,
    }


def _page(file: int, size: int, asked: ReadFile, limit: int) -> dict[str, Any]:
    def chunks(offset: int) -> Iterator[bytes]:
        while chunk := fs.pread(file, min(_CHUNK, size or _CHUNK), offset):
            trio.from_thread.check_cancelled()
            offset += len(chunk)
            yield chunk

    is_text, start, most = asked.encoding != "base64", asked.offset, limit - _REPLY_OVERHEAD
    decoder = TextDecoder(asked.encoding if is_text else "latin-1")  # In which each byte is itself.
    try:
        if start:
            decoder.skip(chunks(0), start)
        elif asked.first_line > 1:
            start = sum(map(len, decoder.take_lines(chunks(0), asked.first_line - 1)))
        if not (asked.max_bytes or asked.lines) and size - start > most:
            raise _too_large(asked, limit)
        data = _take(chunks(start), decoder, asked, limit)
        text = decoder.text(data)
        content = text if is_text else b64encode(data).decode()
        if len(content.encode()) > most:
            raise _too_large(asked, limit)
    except UnicodeError as error:
        place = f" at byte {start + error.start}" if isinstance(error, UnicodeDecodeError) else ""
        raise _unreadable(file, asked, f"not {asked.encoding.upper()}{place}") from None
    if "\0" in content:
        raise _unreadable(file, asked, "binary")
    end = start + len(data)
    more = bool(fs.pread(file, 1, end))
    knows_line = more and not asked.offset and text.endswith("\n")
    return {
        "content": content,
        "encoding": asked.encoding,
        "size": max(size, end) if data else size,
        "next_line": asked.first_line + text.count("\n") if knows_line else None,
        "next_offset": end if more else None,
    }


def _take(chunks: Iterator[bytes], decoder: TextDecoder, asked: ReadFile, limit: int) -> bytes:
    """As much as `lines` and `max_bytes` ask for."""
    most = limit - _REPLY_OVERHEAD
    if asked.encoding == "base64":
        most = most // 4 * 3
    elif asked.max_bytes and decoder.name != "utf-8":
        most //= 3  # A page must fit, and one byte may become three of UTF-8.
    most = min(most, asked.max_bytes or most)
    data = bytearray()
    for chunk in decoder.copy().take_lines(chunks, asked.lines) if asked.lines else chunks:
        data += chunk
        if len(data) > most:
            break
    else:
        return bytes(data)
    if not asked.max_bytes:
        raise _too_large(asked, limit)
    page = bytes(data[:most])
    if not (end := most if asked.encoding == "base64" else decoder.last_boundary(page)):
        raise MeshError(Code.INVALID, "No whole character fits in 'max_bytes'. Raise it.")
    return page[:end]


def _unreadable(file: int, asked: ReadFile, what: str) -> MeshError:
    marked = marked_as(fs.pread(file, 4, 0))
    advice = "If it is text, name its encoding, such as cp1252, latin-1 or utf-16-le."
    if format := images.format_of(fs.pread(file, images.SIGNATURE_SIZE, 0)):
        what, advice = f"{what}: it is a {format} image", "To see it, use image=true."
    elif marked and marked != asked.encoding.upper():
        what, advice = f"{marked} text", f"Read it with encoding={marked.lower()}."
    return MeshError(
        Code.INVALID,
        f"{asked.path} is {what}. {advice} For its bytes, use encoding=base64 or `meshd cp`.",
    )


def _too_large(asked: ReadFile, limit: int) -> MeshError:
    return MeshError(
        Code.TOO_LARGE,
        f"That much of {asked.path} does not fit a message of {size_text(limit)} "
        "(limits.message_mib). Read a part with `lines` or `max_bytes`, or use `meshd cp`.",
    )
