"""Hearing of names that come and go in folders, through one inotify instance."""

import os
import selectors
import struct
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Final

from meshd_nodes.platforms.files import fs
from meshd_nodes.platforms.linux.descriptors import O_CLOEXEC, from_libc

# Takes the name, and whether it is a folder's. An empty name says that anything may have changed.
# It is called from any thread, and must only take note.
Listener = Callable[[str, bool], None]

_ATTRIBUTES: Final = 0x4
_CONTENTS: Final = 0x2 | 0x8  # Modified, and closed after writing, which also ends a mapping.
_NAMES: Final = 0x40 | 0x80 | 0x100 | 0x200  # Moved from, moved to, created, deleted.
_OVERFLOW: Final = 0x4000
_WATCH_GONE: Final = 0x8000
_ONLY_REAL_FOLDER: Final = 0x01000000 | 0x02000000
_IS_FOLDER: Final = 0x40000000
_HANDLE: Final = getattr(os, "O_PATH", 0) | fs.O_NOFOLLOW
_HEADER: Final = struct.Struct("iIII")


class Inotify:
    """Tells listeners of names that come and go in folders. Any thread may use it.

    It takes at most half of the user's watches, since editors need some. With `contents`, it
    also tells of files that are written to or get other attributes.
    """

    def __init__(self, *, contents: bool = False) -> None:
        self._contents = _CONTENTS if contents else 0
        with open("/proc/sys/fs/inotify/max_user_watches") as limit:
            self._most = int(limit.read()) // 2
        self._descriptor = from_libc("inotify_init1", fs.O_NONBLOCK | O_CLOEXEC)
        self._listeners: dict[int, set[Listener]] = {}
        self._lock = threading.Lock()
        threading.Thread(target=self._listen, daemon=True).start()

    def watch(self, folder: str, listener: Listener) -> int:
        """Start watching. Returns a number for `unwatch`, or 0 if the folder cannot be watched."""
        wanted = _NAMES | self._contents | _ATTRIBUTES | _ONLY_REAL_FOLDER
        with suppress(OSError):
            handle = os.open(folder, _HANDLE)  # It can hang, so not in the lock.
            try:
                with self._lock:
                    if len(self._listeners) < self._most:
                        path = b"/proc/self/fd/%d/." % handle
                        watch = from_libc("inotify_add_watch", self._descriptor, path, wanted)
                        self._listeners.setdefault(watch, set()).add(listener)
                        return watch
            finally:
                os.close(handle)
        return 0

    def unwatch(self, watch: int, listener: Listener) -> None:
        with self._lock, suppress(KeyError, OSError):  # The folder has gone.
            self._listeners[watch].discard(listener)
            if not self._listeners[watch]:
                del self._listeners[watch]
                from_libc("inotify_rm_watch", self._descriptor, watch)

    def catch_up(self) -> None:
        """Return once the listeners have heard of all that happened before this call."""
        with self._lock, suppress(BlockingIOError):
            while True:
                self._dispatch(os.read(self._descriptor, 65536))

    def _listen(self) -> None:
        poller = selectors.DefaultSelector()
        poller.register(self._descriptor, selectors.EVENT_READ)
        while True:
            poller.select()
            self.catch_up()

    def _dispatch(self, events: bytes) -> None:
        end = 0
        while end < len(events):
            watch, mask, _, size = _HEADER.unpack_from(events, end)
            end += _HEADER.size + size
            name = os.fsdecode(events[end - size : end].rstrip(b"\0"))
            listeners = self._listeners.get(watch, set())
            if mask & _OVERFLOW:
                listeners = set().union(*self._listeners.values())
            elif mask & _WATCH_GONE:
                self._listeners.pop(watch, None)
            elif mask & _ATTRIBUTES and not (name and (mask & _IS_FOLDER or self._contents)):
                continue  # Only a folder's mode decides what can be seen.
            for listener in listeners:
                listener(name, bool(mask & _IS_FOLDER))
