"""The life of one server: started on first need, and again on the next need after it ends."""

import math
import os
import shutil
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any, Final

import structlog
import trio

from meshd_nodes.changes import Changes
from meshd_nodes.hand.environment import Environment
from meshd_nodes.hand.paths import trusted_program, user_home
from meshd_nodes.hand.policy.rules import Policy
from meshd_nodes.hand.runs.run import Run
from meshd_nodes.hand.threads import read_in_thread, write_in_thread
from meshd_nodes.hand.tools.mcp.settings import ServerSettings
from meshd_nodes.mesh.device import Device
from meshd_nodes.platforms.children import Process, kill_leftovers
from meshd_nodes.platforms.marks import MARK_VARIABLE, new_mark
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.runs import ToolInfo, Window

if TYPE_CHECKING:
    from meshd_nodes.hand.tools.mcp.session import McpSession

log = structlog.get_logger()

_RESPITE: Final = 60.0  # So that a server that hangs at its start does not slow every listing.


class _Life:
    """One process of the server."""

    def __init__(self) -> None:
        self.session: McpSession | None = None  # Once it has listed its tools.
        self.calls: set[trio.CancelScope] = set()
        self.scope = trio.CancelScope()
        self.ending = False
        self.ended_at: float | None = None
        self.fault = "was stopped."
        self.survivors: set[int] = set()


class McpServer:
    def __init__(
        self, name: str, settings: ServerSettings, device: Device, nursery: trio.Nursery
    ) -> None:
        self._name = name
        self._settings = settings
        self._device = device
        self._nursery = nursery
        self._folder = os.path.join(user_home(), os.path.expanduser(settings.cwd))
        self._words = [*map(os.path.expanduser, (settings.command, *settings.args))]
        self._title = f"The tool server '{name}' on {device.name}"
        self._life: _Life | None = None
        self._changes = Changes()
        # The same at every start, so that a daemon finds what a crashed one left.
        self._mark = new_mark(device.home.path(name))

    def code(self) -> list[str]:
        """The files that its command line names."""
        values = (os.path.expanduser(word.partition("=")[2]) for word in self._words)
        paths = (os.path.abspath(os.path.join(self._folder, it)) for it in (*self._words, *values))
        return [*filter(os.path.isfile, paths)]

    async def recover(self) -> None:
        await kill_leftovers(self._mark)

    async def tools(self, policy: Policy) -> list[ToolInfo]:
        life = self._life
        failed_at = life and not life.session and life.ended_at
        if life and failed_at and trio.current_time() < failed_at + _RESPITE:
            raise self._cannot_start(life)
        return [*(await self._started(policy))[1].tools.values()]

    async def check(self, run: Run) -> None:
        await (await self._started(run.evaluator.policy))[1].check(run.call.tool, run.arguments)

    async def perform(self, arguments: dict[str, Any], run: Run) -> dict[str, Any]:
        life, session = await self._started(run.evaluator.policy)
        seconds = math.inf if run.verdict.timeout else self._settings.call_seconds
        call = trio.CancelScope()
        life.calls.add(call)
        try:
            with call, trio.move_on_after(seconds):
                if result := await session.call(run.call.tool, arguments):
                    return result
                await trio.sleep_forever()  # Until `_live` knows why it went away.
            if not call.cancel_called:
                run.stop(self._too_slow(session))
                await trio.lowlevel.checkpoint()
        except trio.Cancelled:
            life.calls.discard(call)
            with trio.CancelScope(shield=True):
                await self._make_sure_it_stops(life, session)
            raise
        finally:
            life.calls.discard(call)
            self._changes.announce()
        raise MeshError(
            Code.LOST,
            f"Nobody knows what {run.call.tool} did, and it was not called again. "
            f"{self._title} {life.fault}",
        )

    async def _make_sure_it_stops(self, life: _Life, session: "McpSession") -> None:
        """MCP has no answer to a cancel, so only the server's end shows that a call is over."""
        self._changes.announce()
        grace = self._device.limits.kill_grace_seconds
        with trio.move_on_after(grace):
            await self._changes.until(lambda: not life.calls)
        if life.calls and not life.ending:
            raise MeshError(
                Code.LOST,
                f"{self._title} was told to cancel this call, and was left running for other "
                "calls. Nobody knows whether it stopped.",
            )
        life.ending = True
        session.hang_up()
        with trio.move_on_after(grace / 2):
            await self._changes.until(lambda: life.ended_at)
        life.scope.cancel()
        await self._changes.until(lambda: life.ended_at)
        if life.survivors:
            left = ", ".join(map(str, sorted(life.survivors)))
            raise MeshError(Code.SURVIVORS, f"{self._title} left processes alive: {left}.")

    async def _started(self, policy: Policy) -> tuple[_Life, "McpSession"]:
        await self._changes.until(
            lambda: not self._life or not self._life.ending or self._life.ended_at
        )
        if not (life := self._life) or life.ending:
            life = self._life = _Life()
            self._nursery.start_soon(self._live, life, policy)
        await self._changes.until(lambda: life.session or life.ended_at)
        if not life.session or life.ending:
            raise self._cannot_start(life)
        return life, life.session

    async def _live(self, life: _Life, policy: Policy) -> None:
        process = session = None

        def ready() -> None:
            life.session, life.scope.deadline = session, math.inf
            self._changes.announce()

        try:
            sdk = await trio.to_thread.run_sync(import_module, f"{__package__}.session")
            process = await self._spawn(policy)
            session = sdk.McpSession(self._name, process, self._device.message_limit)
            life.scope.deadline = trio.current_time() + self._settings.start_seconds
            with life.scope:
                await session.run(ready)
            if not life.session:
                seconds = self._settings.start_seconds
                life.fault = f"did not answer within {seconds:g} s.{session.last_words}"
        except Exception as error:  # Whatever a server does, the daemon lives.
            life.fault = f"{_cause(error)}.{session.last_words if session else ''}"
        finally:
            life.ending = True
            if process:
                with trio.CancelScope(shield=True):
                    life.survivors = await self._end(process)
            log.info("tool server ended", server=self._name, why=life.fault)
            life.ended_at = trio.current_time()
            for call in life.calls:
                call.cancel()
            self._changes.announce()

    async def _spawn(self, policy: Policy) -> Process:
        folder, base = self._folder, Environment()
        await base.learn()
        variables = {**base.variables, **base.session, **self._settings.env}
        program = await read_in_thread(self._program, variables["PATH"], policy)
        start = partial(
            Process,
            [program, *self._words[1:]],
            program=program,
            folder=folder,
            environment={**variables, MARK_VARIABLE: str(self._mark)},
            stdin="open",
            window=Window(),
            mark=self._mark,
        )
        return await write_in_thread(start)

    def _program(self, search_path: str, policy: Policy) -> str:
        folder, command = self._folder, self._words[0]
        if not os.path.isdir(folder):
            raise MeshError(Code.NOT_FOUND, f"has no folder {folder} to run in")
        wanted = os.path.join(folder, command) if os.path.dirname(command) else command
        if not (program := shutil.which(wanted, path=search_path)):
            hint = " (its arguments go in 'args')" if " " in command else ""
            raise MeshError(Code.NOT_FOUND, f"has no program '{command}'{hint}")
        if not os.path.dirname(command):  # `code` cannot know which file a bare name will find.
            found, program = program, trusted_program(command, search_path, policy.writable)
            if not program:
                raise MeshError(
                    Code.DENIED,
                    f"would run {found}, in a folder that callers may write to. If you trust that "
                    "file, give its full path as 'command', which makes it read-only to them",
                )
        return program

    async def _end(self, process: Process) -> set[int]:
        try:
            await process.end_input()
            if not (left := await process.kill("TERM", self._device.limits.kill_grace_seconds)):
                await process.wait()
            return left
        finally:
            process.close()

    def _cannot_start(self, life: _Life) -> MeshError:
        return MeshError(
            Code.FAILED,
            f"{self._title} {life.fault}\nNothing was called. "
            f"Check [tools.{self._name}] in its config.toml.",
        )

    def _too_slow(self, session: "McpSession") -> MeshError:
        return MeshError(
            Code.TIMED_OUT,
            f"{self._title} gave no answer within {self._settings.call_seconds:g} s "
            f"(tools.{self._name}.call_seconds).{session.last_words}",
        )


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, MeshError):
        return error.message
    if isinstance(error, OSError):
        return f"cannot be run: {error.strerror}"
    return f"cannot be spoken to ({type(error).__name__}: {error!s:.300})"
