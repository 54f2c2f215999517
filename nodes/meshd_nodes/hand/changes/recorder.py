"""Recording which turn has changed what: the trees are looked at before and after each call.

What differs at the first look is nobody's, or that of a command that still runs. What differs at
the second is the call's.
"""

import os
import threading
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Container, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial
from typing import Final

import structlog
import trio
from attrs import Factory, evolve, frozen

from meshd_nodes.hand.changes.apply import finish
from meshd_nodes.hand.changes.store import Store
from meshd_nodes.hand.changes.tracker import Tracked, Tracker, is_beneath
from meshd_nodes.hand.changes.versions import Change
from meshd_nodes.hand.mounts import is_stalled, remote_mounts
from meshd_nodes.hand.paths import resolve, within
from meshd_nodes.hand.policy.protected import Protected
from meshd_nodes.hand.runs.run import Run, run_name
from meshd_nodes.hand.threads import read_before_start, read_in_thread
from meshd_nodes.limits import MIB
from meshd_nodes.mesh.device import Device
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.tools import Reach
from meshd_protocol.wire.convert import decode, encode
from meshd_protocol.workflows.agents import PREFIX
from meshd_protocol.workflows.candidates import SCRATCH_PREFIX

log = structlog.get_logger()

_FOLDER: Final = "changes"
_LAST_LOOK_SECONDS: Final = 5.0  # After that a run ends, and the look goes on without it.
_TOO_LARGE_SECONDS: Final = 600.0
_LONGEST_INTERVAL: Final = 3600.0
_MOST_IDLE: Final = 8
_IDLE_ATTEMPTS, _IDLE_PAUSE = 50, 0.2
_MOST_NAMED: Final = 50
_NO_SANDBOX: Final = "A command ran outside the sandbox. Only the shared folders were recorded."
_GIT: Final = "It wrote in a repository's .git. Commits, branches and the index stay as they are."
_OUTLIVED: Final = "A command was still running when it ended. Its later changes are not recorded."


@frozen
class Recording:
    """A time during which the changes in some trees count as one turn's."""

    key: str  # The name of the run that began it.
    turn: int
    caller: str
    work: str
    agent: str  # For an agent's task: what tells that agent from others.
    run: str  # The name of the run whose end ends it. For an agent, that of its process.
    folder: str  # Where it works.
    trees: list[Tracked] = Factory(list)
    within: str = ""  # It can write only there.


class Recorder:
    """Surrounds each call with which a model may change files. It opens its store on first use.

    The methods that are not async look at shared folders, so they are for a thread.
    """

    def __init__(
        self, device: Device, nursery: trio.Nursery, protected: Callable[[], Protected]
    ) -> None:
        self._device = device
        self._nursery = nursery
        self._protected = protected
        self._store: Store | None = None
        self._lock = threading.RLock()  # For the tables below. Never held while a tree is read.
        self._trackers: dict[bytes, Tracker] = {}  # The latest used comes last.
        self._users: dict[str, list[Tracker]] = {}  # By a recording's key, from before it opens.
        self._open: dict[str, Recording] = {}  # The latest comes last.
        self._active: dict[Tracker, list[Recording]] = {}  # Changed under the tracker's lock.
        self._agents: dict[str, str] = {}  # The names of their runs, by `Recording.agent`.
        self._too_large: dict[bytes, tuple[float, MeshError]] = {}
        self._recovered = threading.Event()
        self.settled: Final = threading.Event()  # No set of changes of the last daemon is left.
        self._grown = trio.Event()

    @property
    def has_records(self) -> bool:
        return os.path.isdir(self._device.home.path(_FOLDER))

    @property
    def store(self) -> Store:
        with self._lock:
            self._store = self._store or Store(self._device.home.path(_FOLDER))
            return self._store

    def close(self) -> None:
        if self._store:
            self._store.close()

    def start(self, live: Container[str]) -> None:
        """In the background, go on with what the last daemon left. `live` are its runs' names."""
        if self.has_records:
            self._nursery.start_soon(self._logged, self._recover, live)
            self._nursery.start_soon(self._logged, self._settle)
        else:
            self._recovered.set()
            self.settled.set()
        self._nursery.start_soon(self._keep_bounded)

    async def _keep_bounded(self) -> None:
        interval = min(_LONGEST_INTERVAL, max(1.0, self._device.limits.undo_days * 86400))
        while True:
            with trio.move_on_after(interval):
                await self._grown.wait()
            await trio.sleep(1)
            self._grown = trio.Event()
            if self.has_records:
                await self._logged(self._expire)

    @asynccontextmanager
    async def around(self, run: Run, reach: Reach | None) -> AsyncIterator[None]:
        """Record what a run changes. With no `reach`, the last daemon has started it."""
        call = run.call
        is_changing = reach in (None, Reach.COMMAND, Reach.WRITE) and call.tool != "apply_changes"
        step = call.args.get("step", "start") if call.tool.startswith(PREFIX) else "start"
        if not (is_changing and call.origin == "model" and call.scope) or step == "permission":
            yield
            return
        try:
            if reach:
                await read_before_start(run.verdict.timeout, self._begin, run, reach, step)
            yield
        finally:
            for key in [key for key, name in [*self._agents.items()] if name == run.name]:
                del self._agents[key]
            await self._end_soon(lambda recording: recording.run == run.name)

    async def end(self, caller: str, work: str, call: str = "") -> None:
        """Stop counting changes as those of a work's runs that are still going."""
        key = call and run_name(caller, call)
        await self._end_soon(
            lambda each: (each.caller, each.work) == (caller, work) and key in ("", each.key),
            early=True,
        )

    async def erase(self, callers: Container[str], works: Container[str]) -> None:
        """Delete the records of these works, whose runs have ended, leaving no trace."""

        def erase() -> bool:
            self._end_all(lambda each: each.caller in callers and each.work in works, False)
            turns = [t.id for t in self.store.turns() if t.caller in callers and t.work in works]
            with self._lock:
                return not turns or self.store.erase(turns, [each.id for each in self._used()])

        await self._when_idle(erase)

    async def clear(self) -> None:
        """Delete all records, but for those that are being made."""

        def clear() -> bool:
            with self._lock:
                return self.store.clear([tracker.id for tracker in self._used()])

        await self._when_idle(clear)

    async def _when_idle(self, attempt: Callable[[], bool]) -> None:
        for _ in range(_IDLE_ATTEMPTS):
            if not self.has_records or await read_in_thread(attempt):
                return
            await trio.sleep(_IDLE_PAUSE)
        raise MeshError(Code.BUSY, "The records for undo are in use. Try again in a moment.")

    def catch_up(self, work: str, *, end: bool = False) -> None:
        """Record what a work's runs have changed so far. With `end`, nothing later counts."""
        self._recovered.wait()
        if end:
            return self._end_all(lambda recording: recording.work == work, True)
        for tracker, recordings in [*self._active.items()]:
            if any(recording.work == work for recording in recordings):
                with tracker.lock:
                    self._update(tracker)
        return None

    @contextmanager
    def apart(self, paths: Iterable[str]) -> Iterator[None]:
        """What changes meanwhile at or beneath these paths is not a running command's doing."""
        paths = {*paths}
        self._update_active(paths, ())
        try:
            yield
        finally:
            self._update_active(paths, paths)

    async def _end_soon(self, ends: Callable[[Recording], bool], *, early: bool = False) -> None:
        async def end() -> None:
            await self._logged(self._end_all, ends, early)
            done.set()

        done = trio.Event()
        self._nursery.start_soon(end)
        with trio.move_on_after(_LAST_LOOK_SECONDS, shield=True):
            await done.wait()

    async def _logged(self, work: Callable[..., object], *arguments: object) -> None:
        try:
            await read_in_thread(work, *arguments)
        except Exception:  # A record that fails must not take the daemon down.
            log.exception("recording failed")

    def _begin(self, run: Run, reach: Reach, step: str) -> None:
        call, store, folder = run.call, self.store, run.verdict.path
        confined = getattr(run.arguments, "within", "")
        confined = confined and resolve(confined, run.evaluator.base)
        if f"{os.sep}{SCRATCH_PREFIX}" in confined:  # A candidate's own tree.
            return
        self._recovered.wait()
        key, own = run.name, (run.caller, call.scope)
        turn = store.turn(*own, call.turn)
        self._end_all(lambda each: (each.caller, each.work) == own and each.turn != turn, True)
        agent = ascii((*own, call.tool, folder)) if call.tool.startswith(PREFIX) else ""
        if agent and step == "start":
            self._agents[agent] = run.name
        ends_with = self._agents.get(agent, run.name)
        recording = Recording(key, turn, *own, agent, ends_with, folder, within=confined)
        trackers = self._users[key] = []
        try:
            if reach is Reach.WRITE:
                tracked = Tracked(_first_missing(folder), passing=True)
                self._update_active({tracked.top}, ())
                self._join(tracked, recording)
            else:
                self._join_folders(run, recording)
            whole = evolve(recording, trees=[tracker.tracked for tracker in trackers])
            store.add_recording(key, turn, encode(whole))
            self._open[key] = whole
            trio.from_thread.check_cancelled()  # Else its end may have come and gone.
        except BaseException:
            self._release(recording, record=False)
            raise

    def _join_folders(self, run: Run, recording: Recording) -> None:
        """Track each folder that a command may write in, or at least the one that it starts in."""
        evaluator, verdict, note = run.evaluator, run.verdict, self.store.add_note
        rules = [rule for rule in evaluator.rules if rule.path and not rule.tool]
        closed = sorted({rule.path for rule in rules if rule.effect != "allow"})
        opened = {rule.root for rule in rules if rule.effect == "allow" and rule.write}
        tops, remote = {*evaluator.peer.folders, *opened}, remote_mounts()
        tops = {top for top in tops if not any(within(top, other) for other in tops - {top})}
        for top in sorted(tops):
            start = recording.within or verdict.path
            if recording.within and not (within(start, top) or within(top, start)):
                continue
            inner = [start] if start != top and within(start, top) else []
            is_apart = any(within(start, m) and within(m, top) and m != top for m in remote)
            for folder in (top, *inner):
                try:
                    if is_stalled(folder, remote):
                        raise MeshError(Code.TOO_LARGE, "does not answer")
                    tracker = self._join(Tracked(folder, closed), recording)
                except MeshError as error:
                    if error.code != Code.TOO_LARGE:
                        raise
                    note(recording.turn, error.message, folder)
                    continue
                unkept = sorted(self.store.unkept_folders(tracker.id), key=partial(_far, start))
                with self.store.transaction():
                    for path, why in unkept[:_MOST_NAMED]:
                        note(recording.turn, why, path)
                if not is_apart:
                    break
        if not verdict.sandboxed:
            note(recording.turn, _NO_SANDBOX)
        if verdict.git or run.call.tool == "git_commit":
            note(recording.turn, _GIT)

    def _join(self, tracked: Tracked, recording: Recording) -> Tracker:
        """Look at a tree, and count its changes from then on as the recording's."""
        until, why = self._too_large.get(tracked.key, (0.0, None))
        if why and time.monotonic() < until:
            raise MeshError(why.code, why.message)
        tracker = self._tracker(tracked, recording.key)
        with tracker.lock:
            if why := self._update(tracker, check=trio.from_thread.check_cancelled):
                self._users[recording.key].remove(tracker)
                raise why
            self._active.setdefault(tracker, []).append(recording)
        return tracker

    def _tracker(self, tracked: Tracked, key: str) -> Tracker:
        with self._lock:
            tracker = self._trackers.pop(tracked.key, None)
            if tracker is None or tracker.id != self.store.tree(tracked.key):  # It has expired.
                if tracker:
                    tracker.close()
                tracker = Tracker(tracked, self.store, self._device.limits, self._protected)
            self._trackers[tracked.key] = tracker
            self._users.setdefault(key, []).append(tracker)
            return tracker

    def _update(
        self,
        tracker: Tracker,
        others: Container[str] = (),
        *,
        check: Callable[[], None] = lambda: None,
        unsure: bool = False,
    ) -> MeshError | None:
        """Give what has changed, but for `others`, to the latest recording of each work.

        Returns why not, if the tree is too large to track.
        """
        active = self._active.get(tracker, [])
        latest = [*{(each.caller, each.work): each for each in active}.values()]

        def record(changes: list[Change]) -> None:
            by_turn = defaultdict[int, list[Change]](list)
            for change in changes if latest else ():
                if not (change.path in others or is_beneath(change.path, others)):
                    able = [r for r in latest if not r.within or within(change.path, r.within)]
                    for each in _nearest(able, change.path):
                        by_turn[each.turn].append(change._replace(unsure=unsure or len(able) > 1))
            for turn, counted in by_turn.items():
                self.store.add_changes(turn, counted)

        try:
            tracker.update(record, check)
        except MeshError as error:
            if error.code != Code.TOO_LARGE:
                raise
            tracker.close()
            self._too_large[tracker.tracked.key] = (time.monotonic() + _TOO_LARGE_SECONDS, error)
            for recording in self._active.pop(tracker, []):
                self.store.add_note(recording.turn, error.message, tracker.tracked.top)
            return error
        return None

    def _update_active(self, paths: set[str], others: Container[str]) -> None:
        for tracker in [*self._active]:
            tracked = tracker.tracked
            if not tracked.passing and any(within(path, tracked.top) for path in paths):
                with tracker.lock:
                    self._update(tracker, others)

    def _end_all(self, ends: Callable[[Recording], bool], early: bool) -> None:
        self._recovered.wait()
        for recording in filter(ends, [*self._open.values()]):
            if self._open.pop(recording.key, None):
                if early and not recording.agent:
                    self.store.add_note(recording.turn, _OUTLIVED)
                self._release(recording, record=True)
        if self._store and self._store.size() > self._device.limits.undo_mib * MIB:
            with suppress(trio.RunFinishedError):
                trio.from_thread.run_sync(lambda: self._grown.set())

    def _release(self, recording: Recording, *, record: bool) -> None:
        """Take the last look at its trees, and forget the recording."""
        key = recording.key
        try:
            for tracker in self._users.get(key, []):
                if record and tracker.tracked.passing:
                    self._update_active({tracker.tracked.top}, {tracker.tracked.top})
                with tracker.lock:
                    try:
                        if record and tracker in self._active:
                            self._update(tracker)
                    finally:
                        if rest := [r for r in self._active.pop(tracker, []) if r.key != key]:
                            self._active[tracker] = rest
        finally:
            self._open.pop(key, None)
            self._users.pop(key, None)
            self._close_idle()
        self.store.drop_recording(key)

    def _close_idle(self) -> None:
        with self._lock:
            used = self._used()
            idle = [each for each in self._trackers.values() if each not in used]
            watching = [each for each in idle if not each.tracked.passing]
            for tracker in {*idle} - {*watching[-_MOST_IDLE:]}:
                self._trackers.pop(tracker.tracked.key).close()
                if tracker.tracked.passing:
                    self.store.drop_tree(tracker.id)

    def _used(self) -> set[Tracker]:
        return {tracker for trackers in [*self._users.values()] for tracker in trackers}

    def _recover(self, live: Container[str]) -> None:
        try:
            recordings = [decode(record, Recording) for record in self.store.recordings()]
            for recording in recordings:
                self._open[recording.key] = recording
                if recording.agent and recording.run in live:
                    self._agents[recording.agent] = recording.run
                for tracked in recording.trees:
                    tracker = self._tracker(tracked, recording.key)
                    self._active.setdefault(tracker, []).append(recording)
        finally:
            self._recovered.set()  # From here on, a hung folder holds up only those who need it.
        for recording in recordings:
            if recording.run not in live:
                # Anyone may have changed a file while no daemon ran.
                for tracker in self._users.get(recording.key, []):
                    with tracker.lock:
                        self._update(tracker, unsure=True)
                self._release(recording, record=False)
        self._expire()

    def _settle(self) -> None:
        try:
            for id, changes, begun in self.store.applying():
                finish(self.store, id, changes, begun=begun)
        finally:
            self.settled.set()

    def _expire(self) -> None:
        limits = self._device.limits
        with self._lock:
            busy = [tracker.id for tracker in self._used()]
            self.store.expire(limits.undo_days * 86400, limits.undo_mib * MIB, busy)


def _nearest(recordings: list[Recording], path: str) -> list[Recording]:
    """Those that work in the deepest folder that holds the path, or else all."""
    depths = [len(each.folder) if within(path, each.folder) else 0 for each in recordings]
    return [each for each, depth in zip(recordings, depths, strict=True) if depth == max(depths)]


def _first_missing(path: str) -> str:
    """The path, or the highest folder that a write there would make."""
    while not os.path.lexists(above := os.path.dirname(path)):
        path = above
    return path


def _far(start: str, unkept: tuple[str, str]) -> tuple[bool, int, str]:
    return not within(unkept[0], start), unkept[0].count(os.sep), unkept[0]
