"""The folder with every run's output, and what is deleted from it to stay within the limits."""

import os
import shutil
import time
from contextlib import suppress
from typing import Final

import trio

from meshd_nodes.ages import Ages
from meshd_nodes.home import replace_file
from meshd_nodes.limits import MIB, Limits

_BATCH: Final = 100


class OutputStore:
    """Counts the files of all runs' output, and deletes those of the oldest finished runs.

    Each run has a folder, which its `RunOutput` fills. What a reader still waits for goes last.
    """

    def __init__(self, folder: str, limits: Limits) -> None:
        self.folder = folder
        self.run_limit = limits.run_output_mib * MIB
        self.segment_size = min(self.run_limit // 16, 8 * MIB)
        self.journal_limit = limits.all_output_mib * MIB // 4  # For results and short output.
        self.used = 0
        self.awaited: set[str] = set()  # Finished, with a reader that has not had it all.
        self.readers: set[tuple[str, str]] = set()  # Folder and name of those that are present.
        self._limit = limits.all_output_mib * MIB - self.journal_limit
        self._finished: dict[str, tuple[float, int]] = {}  # Time and size, oldest first.
        self._ages = Ages()
        os.makedirs(folder, mode=0o700, exist_ok=True)
        self._unmeasured = {os.path.join(folder, name) for name in os.listdir(folder)}

    async def measure(self) -> None:
        """Count what earlier daemons left. It is a task, so that a start does not wait for it."""
        while self._unmeasured:
            folder = self._unmeasured.pop()
            with suppress(OSError), os.scandir(folder) as entries:
                files = [entry.stat() for entry in entries]
                size = sum(file.st_size for file in files)
                self._finished[folder] = max((file.st_mtime for file in files), default=0), size
                self.used += size
            if len(self._unmeasured) % _BATCH == 0:
                await trio.sleep(0.005)
        self._finished = dict(sorted(self._finished.items(), key=lambda item: item[1]))
        self._trim()

    def adopt(self, folder: str, size: int) -> None:
        """Note that an earlier daemon's run goes on, so that its folder stays. Before `measure`."""
        self._unmeasured.discard(folder)
        self.used += size

    def finished(self, folder: str, size: int, *, awaited: bool) -> None:
        """Note that a run has ended, so that its folder may be deleted from now on."""
        self._trim()  # First, so that the newest output is always there to be fetched.
        self._finished[folder] = time.time(), size
        self._ages.notice()
        if awaited:
            self.awaited.add(folder)

    async def keep_result(self, name: str, result: bytes) -> bool:
        """Save a result in a file that expires as output does. False if the disk refuses it."""
        self.delete(folder := self.result_folder(name))
        try:
            os.mkdir(folder, 0o700)
            await trio.to_thread.run_sync(replace_file, os.path.join(folder, "result"), result)
        except OSError:
            self.delete(folder)
            return False
        self.finished(folder, len(result), awaited=True)
        self.used += len(result)
        return True

    def result(self, name: str) -> bytes:
        with open(os.path.join(self.result_folder(name), "result"), "rb") as file:
            return file.read()

    def result_folder(self, name: str) -> str:
        return f"{self.folder}{os.sep}{name}.result"

    def has_room(self) -> bool:
        """Whether all is within the limit, after deleting the oldest output that none awaits."""
        while self.used > self._limit:
            oldest = next((each for each in self._finished if each not in self.awaited), None)
            if oldest is None:
                return False
            self.delete(oldest)
        return True

    async def expire(self, seconds: float) -> None:
        cutoff = self._ages.cutoff(seconds)
        for folder in [each for each, (ended, _) in self._finished.items() if ended < cutoff]:
            if folder in self._finished:
                self.delete(folder)
                await trio.lowlevel.checkpoint()

    async def clear(self) -> None:
        """Delete the output of all finished runs, but for what is being read."""
        for folder in [*self._finished]:
            if folder in self._finished and all(folder != read for read, _ in self.readers):
                self.delete(folder)
                await trio.lowlevel.checkpoint()

    def delete_run(self, name: str) -> None:
        self.delete(f"{self.folder}{os.sep}{name}")
        self.delete(self.result_folder(name))

    def delete(self, folder: str) -> None:
        self.used -= self._finished.pop(folder, (0, 0))[1]
        self.awaited.discard(folder)
        self._unmeasured.discard(folder)
        shutil.rmtree(folder, ignore_errors=True)

    def _trim(self) -> None:
        """Output for readers that have gone is deleted last, once it alone is over the limit."""
        if self.has_room():
            return
        read = {folder for folder, _ in self.readers}
        left = {each: size for each, (_, size) in self._finished.items() if each not in read}
        excess = sum(left.values()) - self._limit
        for folder, size in left.items():
            if excess <= 0:
                return
            excess -= size
            self.delete(folder)
