"""Remembering where the sources of copies had drives, so that a missing one is noticed."""

import hashlib
import os
from contextlib import suppress

from meshd_nodes.files.mount_table import mounts
from meshd_nodes.files.paths import within
from meshd_nodes.home import Home, replace_file
from meshd_protocol.errors import Code, MeshError


class Drives:
    """The mount points that copies have met in `sources`, each until its folder is gone. It blocks.

    Each has a file in the state folder, so the daemon and its clients need no lock. Without a
    `home`, or where the system does not list its mounts, nothing is remembered.
    """

    def __init__(self, home: Home | None, sources: list[str]) -> None:
        self._folder = home.path("drives") if home else ""
        self._mounted = mounts() if home else {}
        self._known: set[str] = set()
        notes = []
        with suppress(OSError):
            notes = [os.path.join(self._folder, name) for name in os.listdir(self._folder)]
        for note in notes:
            with suppress(OSError), open(note, "rb") as file:
                real = os.fsdecode(file.read())
                if any(within(real, source) for source in sources):
                    if real in self._mounted or os.path.isdir(real):
                        self._known.add(real)
                    else:
                        os.unlink(note)

    def note(self, real: str) -> None:
        """Remember this folder, if it is a mount point."""
        if real in self._mounted and real not in self._known:
            name = hashlib.sha256(path := os.fsencode(real)).hexdigest()[:32]
            with suppress(OSError):
                os.makedirs(self._folder, 0o700, exist_ok=True)
                replace_file(os.path.join(self._folder, name), path)

    def require_mounted(self, real: str) -> None:
        """Raise if this folder was a mount point, and is none now."""
        if real in self._known and real not in self._mounted:
            raise MeshError(
                Code.INVALID,
                "A drive was mounted there at an earlier copy, and is not now. Mount it, or "
                "exclude it. If it is gone for good, remove or rename the folder, and copy again.",
            )
