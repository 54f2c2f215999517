"""The folders that Apple's programs use for temporary files, whatever TMPDIR says.

They ask confstr(3) for them. The user's own hold sockets, and the cache by which /usr/bin/git finds
the program to run, so a sandbox cannot have those. `SUFFIX` has confstr give a subfolder instead.
"""

import hashlib
import os
import sys
from typing import Final, NamedTuple

SUFFIX: Final = "DIRHELPER_USER_DIR_SUFFIX"
_TEMP_DIR, _CACHE_DIR = 65537, 65538  # _CS_DARWIN_USER_* of unistd.h. Python has no names for them.


class DarwinFolders(NamedTuple):
    """What one set of private folders has outside meshd's state."""

    temp: str
    cache: str
    link: str  # To the private /tmp, whose own path leaves a socket's name too little of 104 bytes.


def darwin_folders(top: str) -> DarwinFolders:
    """Those of the set whose folder is `top`. This makes none of them."""
    if sys.platform == "win32":
        raise NotImplementedError
    name = hashlib.sha256(os.fsencode(top)).hexdigest()[:10]
    temp, cache = (os.confstr(which) or "/var/empty" for which in (_TEMP_DIR, _CACHE_DIR))
    own = f"meshd-{name}"
    return DarwinFolders(
        os.path.join(temp, own), os.path.join(cache, own), os.path.join(temp, f"m-{name}")
    )


def leftovers(top: str) -> list[str]:
    """What is to be deleted together with that set. Nothing, except on macOS."""
    found = darwin_folders(top) if sys.platform == "darwin" else ()
    return [*filter(os.path.lexists, found)]
