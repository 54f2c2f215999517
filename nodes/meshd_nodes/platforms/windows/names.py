"""Names and arguments that Windows would take for something other than what a policy judged."""

import ntpath
import re
from collections.abc import Iterable
from typing import Final

from meshd_protocol.errors import Code, MeshError

_DEVICE: Final = re.compile(
    r"(?:CON|PRN|AUX|NUL|CONIN\$|CONOUT\$|(?:COM|LPT)[0-9¹²³]) *(?:\..*)?", re.I
)
_FORBIDDEN: Final = re.compile(r'[\x00-\x1f<>:"|?*/\\]')
_READ_BY_CMD: Final = re.compile(r'[\r\n"%!^&|<>()]')


def require_plain_name(name: str) -> None:
    """Refuse another name for something: `a:b` is a stream, `a.` is `a`, `nul.txt` a device."""
    if _FORBIDDEN.search(name) or name.endswith((".", " ")) or _DEVICE.fullmatch(name):
        raise MeshError(Code.INVALID, f"'{name:.200}' is not a name that a Windows file can have.")


def require_plain_path(path: str) -> None:
    """Refuse a path that is not on a local drive, or that has a name that is not plain.

    Call it before resolving the path: merely looking at a network path sends the user's
    credentials.
    """
    drive, rest = ntpath.splitdrive(path)
    if not (re.fullmatch("[A-Za-z]:", drive) and rest.startswith(("/", "\\"))):
        raise MeshError(
            Code.INVALID,
            f"'{path:.200}' is not on a drive of this machine. Write it like C:\\folder\\file.",
        )
    for name in re.split(r"[/\\]", rest):
        if name not in ("", ".", ".."):
            require_plain_name(name)


def require_plain_arguments(program: str, arguments: Iterable[str]) -> None:
    """Refuse a batch file's arguments that cmd.exe would parse again, whatever their quoting."""
    if program.lower().rstrip(". ").endswith((".bat", ".cmd")):
        for word in filter(_READ_BY_CMD.search, arguments):
            raise MeshError(
                Code.INVALID,
                f"{ntpath.basename(program)} is a batch file, and cmd.exe would read "
                f"{word!r:.100} as more than an argument. Call the program behind it instead.",
            )
