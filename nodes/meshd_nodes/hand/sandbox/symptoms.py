"""Telling from a command's last words whether it ran into the guard on repositories.

The kernel gives the sandbox's refusals only to the command, so its output is all there is to go by.
"""

import os
import re
import sys
from collections.abc import Iterable
from typing import Final

_GIT_FAILED: Final = 128
_BY_SEATBELT: Final = "|not permitted" if sys.platform == "darwin" else ""
_READ_ONLY: Final = re.compile(f"(?i)read-only file system{_BY_SEATBELT}")
_BUSY: Final = re.compile(f"(?i)resource busy{_BY_SEATBELT}")
_OF_GIT: Final = re.compile(r"\.git\b|index\.lock|unable to create temporary file")
_LOCK: Final = re.compile(r"\.git/\S*\.lock\b")  # In whichever language git speaks.
_SEPARATORS: Final = re.compile("['\"\u2018\u2019]|: | to ")


def blames_git_guard(output: str, exit_code: int | None, pinned: Iterable[str]) -> bool:
    """Whether it could not write in a repository, or move or remove one of the `pinned` paths."""
    if exit_code == _GIT_FAILED and _LOCK.search(output):
        return True
    busy = set[str]()
    for line in output.splitlines():
        if _READ_ONLY.search(line) and _OF_GIT.search(line):
            return True
        if _BUSY.search(line):
            busy.update(os.path.basename(word.rstrip(os.sep)) for word in _SEPARATORS.split(line))
    return bool(busy) and not busy.isdisjoint(map(os.path.basename, pinned))
