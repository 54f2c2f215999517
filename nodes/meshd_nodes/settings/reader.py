"""The one reader of files that people edit. No pipe, device or huge file can stall it."""

import io
import os
import stat
import sys
from typing import Final

from meshd_nodes.platforms import host
from meshd_protocol.errors import Code, MeshError

MOST_MIB: Final = 1
MOST_LEVELS: Final = 32
TOO_DEEP: Final = f"it is nested more than {MOST_LEVELS} levels deep. Make it flatter."
_KINDS: Final = {stat.S_IFDIR: "a folder", stat.S_IFIFO: "a pipe", stat.S_IFSOCK: "a socket"}
_NO_WAIT: Final = getattr(os, "O_NONBLOCK", 0)


def read_bytes(path: str, code: Code, *, mib: int = MOST_MIB, piped: bool = False) -> bytes | None:
    """The file's bytes, or None if there is none. Other trouble raises with `code` and its path.

    `piped` is for a command's argument, which may be a pipe that something writes to.
    """
    try:
        kind = stat.S_IFMT(os.stat(path).st_mode)  # First, since opening a device can do things.
        if kind == stat.S_IFREG or (piped and kind == stat.S_IFIFO):
            with open(os.open(path, os.O_RDONLY | host.BINARY | _NO_WAIT), "rb") as file:
                if sys.platform != "win32" and kind == stat.S_IFIFO:
                    os.set_blocking(file.fileno(), True)
                content = file.read(mib * 2**20 + 1) or b""
            if len(content) > mib * 2**20:
                raise refusal(path, code, f"it is larger than {mib} MiB. Make it shorter.")
            if content or kind == stat.S_IFREG:
                return content
    except FileNotFoundError:
        if os.path.islink(path):  # To take it for no file would drop its settings in silence.
            raise refusal(path, code, "it is a link to nothing. Mend or remove it.") from None
        return None
    except OSError as error:
        raise refusal(path, code, f"it cannot be read: {error.strerror}.") from None
    raise refusal(path, code, f"it is {_KINDS.get(kind, 'a device')}. Put a file in its place.")


def read_text(path: str, code: Code, *, mib: int = MOST_MIB, piped: bool = False) -> str | None:
    """As `read_bytes`, with each line ending in a line feed."""
    if (content := read_bytes(path, code, mib=mib, piped=piped)) is None:
        return None
    try:
        return io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()
    except UnicodeDecodeError:
        raise refusal(path, code, "it is not UTF-8 text. Save it as UTF-8.") from None


def refusal(path: str, code: Code, message: str, line: int | None = None) -> MeshError:
    """The error for a fault in a file, which starts with its path and line."""
    return MeshError(code, f"{path}{f', line {line}' if line else ''}: {message}")
