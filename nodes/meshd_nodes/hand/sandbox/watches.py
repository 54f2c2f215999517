"""Watching folders, where the system can."""

import sys
import threading
from collections.abc import Callable
from functools import cache, partial
from typing import TYPE_CHECKING, Final

if TYPE_CHECKING:
    from meshd_nodes.platforms.linux.inotify import Inotify, Listener

_STARTING: Final = threading.Lock()


class Watches:
    """A set of watched folders with one listener, which is given the folder first.

    With `contents`, it also hears of files that are written to.
    """

    def __init__(
        self, listener: Callable[[str, str, bool], None], *, contents: bool = False
    ) -> None:
        self._listener = listener
        self._watches: dict[str, tuple[int, Listener]] = {}
        with _STARTING:
            self._inotify = _inotify(contents)

    def add(self, folder: str) -> bool:
        """Watch the folder that is now at this path. False if changes there will go unheard."""
        listener = partial(self._listener, folder)
        watch = self._inotify.watch(folder, listener) if self._inotify else 0
        self.remove(folder)
        if watch:
            self._watches[folder] = watch, listener
        return bool(watch)

    def remove(self, folder: str) -> None:
        if self._inotify and (watch := self._watches.pop(folder, None)):
            self._inotify.unwatch(*watch)

    def catch_up(self) -> None:
        """Return once the listener has heard of all that happened before this call."""
        if self._inotify:
            self._inotify.catch_up()

    def close(self) -> None:
        for folder in [*self._watches]:
            self.remove(folder)


@cache
def _inotify(contents: bool) -> "Inotify | None":
    if sys.platform != "linux":
        return None
    from meshd_nodes.platforms.linux.inotify import Inotify

    try:
        return Inotify(contents=contents)
    except OSError:
        return None
