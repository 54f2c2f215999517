"""A mark is a number that every process of one run carries, so that all of them can be found."""

import hashlib
import os
from typing import Final

MARK_VARIABLE: Final = "MESHD_RUN"


def new_mark(name: str = "") -> int:
    """A random mark, or always the same one for a `name`.

    Linux carries it as a resource limit, so it is too large to be a limit that anyone has set.
    """
    seed = hashlib.sha256(os.fsencode(name)).digest() if name else os.urandom(7)
    return 1 << 61 | int.from_bytes(seed[:7])
