"""Replacing the daemon with the installed version in the same process. See spec/restart.md."""

import os
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import Final, NoReturn

import trio
from attrs import evolve

from meshd.config import Config
from meshd.installation import fingerprint
from meshd.launch import TRIAL_SECONDS, daemon_command, require_passed, trial_command
from meshd.logs import log
from meshd_nodes.mesh.device import Grants
from meshd_nodes.mesh.node import Node
from meshd_nodes.mesh.rpc.connection import ServerChannel
from meshd_protocol import RELEASE
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.handover import VERSION, Handover, Keep
from meshd_protocol.messages.admin import Restart, Restarted
from meshd_protocol.wire.convert import decode, encode

_VARIABLE: Final = "MESHD_HANDOVER"
_FAILED: Final = "failed"  # In place of a descriptor, after a takeover that failed.
_FIRST_PAUSE: Final = 0.2
_LONGEST_PAUSE: Final = 0.8
_WAIT_SECONDS: Final = 10.0
_FORCED_WAIT_SECONDS: Final = 1.0
_LOOK_INTERVAL: Final = 0.005
_MOST_NAMED: Final = 5

Audited = Callable[[str], AbstractContextManager[Callable[[], None]]]


class Restarter:
    """Serves the method `restart`. The daemon that follows gives the reply.

    The asker's request is sent again when its connection or link comes to that one, which knows it
    by its id.
    """

    def __init__(
        self,
        node: Node,
        config: Config,
        grants: Grants,
        taken: Handover | None,
        hand_over: Callable[[Keep, list[str]], Handover],
    ) -> None:
        """`taken` is what this daemon got from the last. Set the other attributes for its roles."""
        # Each names the work of one part that cannot be handed over as it is now.
        self.obstacles: list[Callable[[], list[str]]] = []
        self.pause: Callable[[], AbstractContextManager[object]] = nullcontext
        self.interrupt: Callable[[], None] = lambda: None
        self.audited: Audited | None = None
        self.has_turns: Callable[[], bool] = lambda: False
        self._device = node.device
        self._config = config
        self._peers = node.peers
        self._links = node.links
        self._grants = grants
        self._hand_over = hand_over
        self._done = taken.requests if taken else []
        self._runs = len(taken.hand.runs) if taken and taken.hand else 0
        self._has_failed = os.environ.pop(_VARIABLE, "") == _FAILED
        self._asked: list[str] = []
        self._one_at_a_time = trio.Lock()

    async def restart(self, request: Restart, channel: ServerChannel) -> Restarted:
        if request.id in self._done:
            return Restarted(RELEASE, self._runs)
        caller, name = channel.caller.device, self._device.name
        is_own = caller == self._device.id
        if sys.platform == "win32" or not (is_own or self.audited):
            why = "runs on Windows" if sys.platform == "win32" else "is no Hand, so has no audit"
            raise MeshError(Code.UNKNOWN_METHOD, f"{name} {why}. Run `meshd restart` there.")
        with self.audited(caller) if self.audited else nullcontext(lambda: None) as allowed:
            if not (is_own or (await self._grants.of(caller)).access == "admin"):
                raise MeshError(
                    Code.DENIED,
                    f"{name} takes a restart only from a device with admin access. To allow it, "
                    f"run on {name}: meshd grant {self._peers.name_of(caller)} --access admin",
                )
            if self._has_failed:
                self._has_failed = False
                raise MeshError(
                    Code.LOST,
                    f"At its last restart, the installed version on {name} could not take over. "
                    "It has started afresh, and its runs were lost. Its log says why.",
                )
            allowed()
            self._asked.append(request.id)
            try:
                async with self._one_at_a_time:
                    await self._restart(force=request.force)
            except MeshError as error:
                raise MeshError(error.code, f"{name} was not restarted. {error}") from None
            finally:
                self._asked.remove(request.id)

    async def _restart(self, *, force: bool) -> NoReturn:
        tried = await trio.to_thread.run_sync(fingerprint)
        await self._try_installed()
        await self._links.announce_pause()
        deadline = trio.current_time() + (_FORCED_WAIT_SECONDS if force else _WAIT_SECONDS)
        pause = _FIRST_PAUSE
        while True:
            if await trio.to_thread.run_sync(fingerprint) != tried:
                raise MeshError(Code.BUSY, "meshd is being installed there. Try again after that.")
            with self.pause():
                until = trio.current_time() + pause
                while not (left := await self._wait(until)):
                    self.interrupt()
                    if not self._obstacles():
                        self._become_installed()
                if trio.current_time() >= deadline:
                    if not force:
                        raise _busy(left)
                    self.interrupt()
                    await self._wait(trio.current_time() + _FIRST_PAUSE)
                    self._become_installed()
            await self._wait(deadline, left)  # Calls go on while what is slow gets its time.
            pause = min(2 * pause, _LONGEST_PAUSE)

    def _obstacles(self) -> set[str]:
        return {each for obstacles in self.obstacles for each in obstacles()}

    async def _wait(self, deadline: float, only: Sequence[str] = ()) -> list[str]:
        """Wait until there is no obstacle, or none of `only`. Returns those left at `deadline`."""
        while True:
            left = self._obstacles().intersection(only) if only else self._obstacles()
            if not left or trio.current_time() >= deadline:
                return sorted(left)
            await trio.sleep(_LOOK_INTERVAL)

    async def _try_installed(self) -> None:
        config = self._config
        needed = [r for r in config.roles if r == "hand" or (r == "mind" and self.has_turns())]
        running = {"handover": VERSION, "listen": config.listen, "roles": needed}
        with trio.move_on_after(TRIAL_SECONDS):
            try:
                done = await trio.run_process(
                    trial_command(running), capture_stdout=True, capture_stderr=True, check=False
                )
            except OSError as error:
                return require_passed(b"", str(error).encode())
            return require_passed(done.stdout, done.stderr)
        require_passed(b"", b"it hangs")

    def _become_installed(self) -> NoReturn:
        """No other task runs meanwhile, so all is handed over as it was at one instant.

        If this raises, the daemon can go on.
        """
        kept: list[int] = []
        with ExitStack() as undo:

            def keep(descriptor: int) -> int:
                kept.append(descriptor)
                undo.callback(os.set_inheritable, descriptor, False)
                os.set_inheritable(descriptor, True)
                return descriptor

            try:
                file = undo.enter_context(tempfile.TemporaryFile(dir=self._device.home.state))
                file.write(encode(evolve(self._hand_over(keep, self._asked), descriptors=kept)))
                file.seek(0)
                log.info("restarting")
                _start_again({_VARIABLE: str(keep(file.fileno()))})
            except OSError as error:
                raise MeshError(Code.FAILED, f"It could not hand over: {error}.") from None


def is_handed_over() -> bool:
    """Whether the daemon before has left a handover. Ask before `take_handover`."""
    return os.environ.get(_VARIABLE, _FAILED) != _FAILED


def take_handover() -> Handover | None:
    """What the daemon before this one left in this process, if there was one."""
    if not is_handed_over():
        return None
    with open(int(os.environ.pop(_VARIABLE)), "rb") as file:
        taken = decode(file.read(), Handover)
    for descriptor in taken.descriptors:
        os.set_inheritable(descriptor, False)
    return taken


def start_afresh() -> NoReturn:
    """After a takeover that failed: start as after a crash, to be within reach again."""
    log.exception("the takeover failed")
    if sys.platform != "win32":
        os.closerange(3, min(os.sysconf("SC_OPEN_MAX"), 2**20))
    _start_again({_VARIABLE: _FAILED})


def _start_again(variables: dict[str, str]) -> NoReturn:
    command = daemon_command({}, *sys.argv[2:])  # The options of `meshd up` have been saved.
    os.execve(command[0], command, {**os.environ, **variables})


def _busy(obstacles: list[str]) -> MeshError:
    named = ", ".join(obstacles[:_MOST_NAMED])
    more = f" and {len(obstacles) - _MOST_NAMED} more" if len(obstacles) > _MOST_NAMED else ""
    return MeshError(
        Code.BUSY,
        f"This cannot be handed over, and has not ended within {_WAIT_SECONDS:g} s: {named}{more}. "
        "Try again later, or cut it short with `meshd restart --force`.",
    )
