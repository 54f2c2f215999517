"""Hearing of changes where the system watches a whole tree by itself: macOS and Windows."""

import os
import threading
from collections.abc import Callable


class FolderWatcher:
    """As `linux.watching.FolderWatcher`, but it watches all that is beneath `top`."""

    def __init__(self, top: str, note: Callable[[str, bool], None]) -> None:
        self._stop = threading.Event()
        started = threading.Event()
        threading.Thread(target=self._listen, args=(top, note, started), daemon=True).start()
        started.wait()

    def add(self, folder: str) -> bool:
        return True

    def forget(self, top: str) -> None:
        """Do nothing: no folder has a watch of its own."""

    def close(self) -> None:
        self._stop.set()

    def _listen(
        self, top: str, note: Callable[[str, bool], None], started: threading.Event
    ) -> None:
        try:
            from watchfiles import watch

            is_folder = os.path.isdir(top)
            for changes in watch(
                top if is_folder else os.path.dirname(top),
                watch_filter=None,
                recursive=is_folder,
                stop_event=self._stop,
                rust_timeout=200,
                yield_on_timeout=True,  # Only by its first yield does it show that it has started.
            ):
                started.set()
                for _, path in changes:
                    note(path, os.path.isdir(path))
        finally:
            started.set()
