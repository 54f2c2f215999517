"""What can be told of paths by their text alone."""

import os
from typing import Final

_DATA_VOLUME: Final = "/system/volumes/data"


def slashed(path: str) -> str:
    """The path with `/` between its names, as patterns are written on every system."""
    return path.replace(os.sep, "/")


def within(path: str, folder: str) -> bool:
    """Whether `path` is `folder` or lies beneath it, by their text alone."""
    return path == folder or path.startswith(prefix_of(folder))


def prefix_of(folder: str) -> str:
    """The text with which each path beneath `folder` starts."""
    return folder.rstrip(os.sep) + os.sep


def folded(path: str) -> str:
    """One spelling for all that a file system may take for the same path, to compare them by.

    APFS folds case in full and ignores how accents are composed, so `.ßh` is `.ssh`. macOS also has
    /Users and the like a second time, on its data volume, with no symbolic link between them.
    """
    if path.isascii():
        path = path.lower()
    else:
        from unicodedata import normalize

        path = normalize("NFC", normalize("NFD", path).casefold())
    while f"{path}/".startswith(f"{_DATA_VOLUME}/"):
        path = path.removeprefix(_DATA_VOLUME)
    return path
