"""All of `meshd cp`: a copy to each device of a target, once or whenever a source changes."""

import warnings
from collections.abc import Callable, Generator, Sequence
from functools import partial
from os import PathLike
from queue import Empty, SimpleQueue
from threading import Thread
from typing import Any, Final

from meshd_nodes.client.copy import Copy, Location, locate, no_totals
from meshd_nodes.client.copy_pipe import BlockingDriver, OnState
from meshd_nodes.client.outcome import Done
from meshd_nodes.client.requests import CopyPath
from meshd_nodes.files.selection import CopyOptions
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.wire.copy import has_wildcard, name_of

Task = Callable[[], None]
_AT_ONCE: Final = 16  # Destinations.


class Sync:
    """Checks what was asked for, and does it in `outcomes` or `total`. It blocks.

    Set `on_state` to hear when a run waits, and `on_bytes` for the bytes moved and wanted so far.
    """

    def __init__(
        self,
        mesh: BlockingDriver,
        sources: CopyPath | Sequence[CopyPath],
        destination: CopyPath,
        *,
        recursive: bool = False,
        delete: bool = False,
        dry_run: bool = False,
        gitignore: bool = False,
        exclude: str | Sequence[str] = (),
        watch: bool = False,
    ) -> None:
        self.on_state: OnState = lambda run, progress: None
        self.on_bytes: Callable[[int, int], None] = lambda moved, wanted: None
        self.on_warning: Callable[[str], None] = warnings.warn  # Whom `@all` leaves out.
        self._mesh = mesh
        places = [sources] if isinstance(sources, str | PathLike) else sources
        self._sources = list(dict.fromkeys(map(locate, places)))
        self._to = locate(destination)
        globs = [exclude] if isinstance(exclude, str) else list(exclude)
        self._options = CopyOptions(recursive or delete or watch, delete, dry_run, gitignore, globs)
        self._watch = watch
        self._news: SimpleQueue[Done | BaseException | None] = SimpleQueue()
        self.is_group = _is_group(self._to)
        self._check_usage()

    def outcomes(self) -> Generator[Done, None, None]:
        """The outcome of each copy as it ends. Closing this stops the rest, and waits for that."""
        copies = self._copies()
        if self._watch:
            from meshd_nodes.client.watch import Watch

            watch = Watch(self._mesh, self._sources, self._options, copies, self._news.put)
            watch.on_state = self.on_state
            yield from self._gather(watch.copiers(), watch.stop, watch.followers())
        elif self.is_group:
            waiting: SimpleQueue[Copy] = SimpleQueue()
            for each in copies:
                waiting.put(each)
            tasks = [partial(self._work_off, waiting)] * min(len(copies), _AT_ONCE)
            yield from self._gather(tasks, partial(_cancel, copies))
        else:
            yield copies[0].perform()

    def total(self) -> Done:
        """One outcome for all destinations. It has the error of the first that failed."""
        outcomes = list(self.outcomes())
        if not self.is_group:
            return outcomes[0]
        result = no_totals()
        for key in result:
            result[key] = sum((done.result[key] for done in outcomes), result[key])
        result |= {"withheld": bool(result["withheld"]), "each": {d.peer: d for d in outcomes}}
        status: dict[str, Any] = {"state": "succeeded", "result": result}
        for done in reversed(outcomes):
            if done.error:
                error = {"code": done.error.code, "message": f"{done.peer}: {done.error}"}
                status |= {"state": "failed", "error": error}
        return Done(outcomes[-1].id, self._to.peer, status)

    def interrupt(self) -> None:
        """Make a watch's `outcomes` raise `cancelled`. Any thread may call it."""
        self._news.put(MeshError(Code.CANCELLED, "The copy was stopped."))

    def _check_usage(self) -> None:
        if any(map(_is_group, self._sources)):
            raise MeshError(Code.USAGE, "A source is on one device. Only DST may name several.")
        if self._watch and self._options.dry_run:
            raise MeshError(Code.USAGE, "--dry-run cannot go with --watch. Try it without first.")
        if self._watch and any(p.peer and has_wildcard(name_of(p.path)) for p in self._sources):
            raise MeshError(Code.USAGE, "--watch takes no wildcard. Watch the folder instead.")

    def _copies(self) -> list[Copy]:
        peers = [self._to.peer]
        if self.is_group:
            found = self._mesh.request("targets", {"peer": self._to.peer})
            peers = found["peers"]
            for warning in found.get("warnings", ()):
                self.on_warning(warning)
        copies = []
        for peer in peers:
            to = self._to._replace(peer=peer)
            copies.append(Copy(self._mesh, self._sources, to, self._options, watch=self._watch))
            copies[-1].runs.on_state, copies[-1].on_bytes = self.on_state, self.on_bytes
        return copies

    def _work_off(self, waiting: SimpleQueue[Copy]) -> None:
        while True:
            try:
                copy = waiting.get_nowait()
            except Empty:
                return
            self._news.put(copy.perform())

    def _gather(
        self, tasks: Sequence[Task], stop: Task, helpers: Sequence[Task] = ()
    ) -> Generator[Done, None, None]:
        """Run each in a thread, and yield outcomes until `tasks` have ended or any has failed."""

        def run(task: Task) -> None:
            try:
                task()
                self._news.put(None)
            except BaseException as error:
                self._news.put(error)

        threads = [Thread(target=run, args=(task,), daemon=True) for task in (*helpers, *tasks)]
        for thread in threads:
            thread.start()
        try:
            for _ in tasks:
                while news := self._news.get():
                    if isinstance(news, BaseException):
                        raise news
                    yield news
        finally:
            stop()
            for thread in threads:
                thread.join()


def _is_group(place: Location) -> bool:
    return "," in place.peer or place.peer.startswith("@")


def _cancel(copies: list[Copy]) -> None:
    for copy in copies:
        copy.runs.cancel()
