"""The `read_file` tool. What was asked for arrives whole and unaltered, or not at all."""

import codecs
import os
from base64 import b64encode
from collections.abc import Iterator
from typing import Any, Final

import trio

from meshd_nodes.files.opening import Cursor, open_file
from meshd_nodes.hand.run import Run
from meshd_nodes.hand.threads import read_in_thread
from meshd_nodes.hand.toolbox import Tool, built_in
from meshd_nodes.platforms.files import fs
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.text import size_text
from meshd_protocol.tools import ReadFile

_CHUNK: Final = 256 * 1024
_REPLY_OVERHEAD: Final = 8192


def tool(message_limit: int) -> Tool:
    async def in_thread(asked: ReadFile, run: Run) -> dict[str, Any]:
        return await read_in_thread(read, asked, run)

    def read(asked: ReadFile, run: Run) -> dict[str, Any]:
        with Cursor() as cursor:
            file, facts = open_file(*cursor.at(run.verdict.path))
        try:
            return _page(file, facts.st_size, asked, message_limit)
        finally:
            os.close(file)

    return built_in("read_file", in_thread)


def not_text(data: bytes) -> str:
    """What a file is, if its first bytes show that it is not text as the tools know it."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "UTF-16 text, not UTF-8"
    return "binary" if b"\0" in data else ""


def _page(file: int, size: int, asked: ReadFile, limit: int) -> dict[str, Any]:
    def chunks(offset: int) -> Iterator[bytes]:
        while chunk := fs.pread(file, min(_CHUNK, size or _CHUNK), offset):
            trio.from_thread.check_cancelled()
            offset += len(chunk)
            yield chunk

    start = asked.offset
    if asked.first_line > 1:
        start = sum(map(len, _first_lines(chunks(0), asked.first_line - 1)))
    room = limit - _REPLY_OVERHEAD
    room = {"base64": room // 4 * 3, "latin-1": room // 2}.get(asked.encoding, room)
    most = min(room, asked.max_bytes or room)
    pages = asked.max_bytes is not None
    if not (pages or asked.lines) and size - start > room:
        raise _too_large(asked, limit)
    data = bytearray()
    for chunk in _first_lines(chunks(start), asked.lines) if asked.lines else chunks(start):
        data += chunk
        if len(data) > most:
            if not pages:
                raise _too_large(asked, limit)
            del data[_page_end(data, most, asked) :]
            break
    end = start + len(data)
    more = bool(fs.pread(file, 1, end))
    knows_line = more and not asked.offset and data.endswith(b"\n")
    return {
        "content": _text(bytes(data), start, asked),
        "encoding": asked.encoding,
        "size": max(size, end) if data else size,
        "next_line": asked.first_line + data.count(b"\n") if knows_line else None,
        "next_offset": end if more else None,
    }


def _first_lines(chunks: Iterator[bytes], lines: int) -> Iterator[bytes]:
    for chunk in chunks:
        if (count := chunk.count(b"\n")) >= lines:
            yield chunk[: len(chunk) - len(chunk.split(b"\n", lines)[-1])]
            return
        lines -= count
        yield chunk


def _page_end(data: bytearray, most: int, asked: ReadFile) -> int:
    if asked.encoding == "base64":
        return most
    if line_end := data.rfind(b"\n", 0, most) + 1:
        return line_end
    starts = (end for end in range(most, most - 4, -1) if data[end] & 0xC0 != 0x80)
    return next(starts, most)


def _text(data: bytes, start: int, asked: ReadFile) -> str:
    if asked.encoding == "base64":
        return b64encode(data).decode()
    remedy = "Read it with encoding=base64, or copy it with `meshd cp`."
    if what := not_text(data):
        raise MeshError(Code.INVALID, f"{asked.path} is {what}. {remedy}")
    try:
        return data.decode(asked.encoding)
    except UnicodeDecodeError as error:
        raise MeshError(
            Code.INVALID,
            f"{asked.path} is not UTF-8 at byte {start + error.start}. {remedy} "
            "If it is older text, try encoding=latin-1.",
        ) from None


def _too_large(asked: ReadFile, limit: int) -> MeshError:
    return MeshError(
        Code.TOO_LARGE,
        f"That much of {asked.path} does not fit a message of {size_text(limit)} "
        "(limits.message_mib). Read a part with `lines` or `max_bytes`, or use `meshd cp`.",
    )
