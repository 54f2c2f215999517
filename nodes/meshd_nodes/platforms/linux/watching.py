"""Hearing of changes in chosen folders.

Not by watchfiles, which here follows links, fails at a name that is not UTF-8, and wakes to poll.
"""

import os
from collections.abc import Callable
from functools import cache

from meshd_nodes.platforms.linux.inotify import Inotify, Listener


@cache
def _inotify() -> Inotify:
    return Inotify(contents=True)


class FolderWatcher:
    """Tells `note` of each path that changes, and whether it is a folder's, from any thread.

    It watches the folders that are added, and the one that holds `top`, which may be replaced.
    """

    def __init__(self, top: str, note: Callable[[str, bool], None]) -> None:
        self._note = note
        self._watches: dict[str, tuple[int, Listener]] = {}
        self.add(os.path.dirname(top))

    def add(self, folder: str) -> bool:
        """False if no more folders can be watched."""

        def listener(name: str, is_folder: bool) -> None:
            self._note(os.path.join(folder, name) if name else folder, is_folder or not name)

        if folder not in self._watches and (watch := _inotify().watch(folder, listener)):
            self._watches[folder] = watch, listener
        return folder in self._watches or not os.access(folder, os.R_OK) or os.path.islink(folder)

    def forget(self, top: str) -> None:
        """Stop watching a folder and those beneath it."""
        prefix = os.path.join(top, "")
        for folder in [each for each in self._watches if each == top or each.startswith(prefix)]:
            _inotify().unwatch(*self._watches.pop(folder))

    def close(self) -> None:
        self.forget(os.sep)
