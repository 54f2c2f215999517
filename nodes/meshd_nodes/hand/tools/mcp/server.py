"""The life of one server: started on first need, and again on the next need after it ends."""

import math
import os
import shutil
from typing import TYPE_CHECKING, Any, Final

import structlog
import trio

from meshd_nodes.changes import Changes
from meshd_nodes.hand.environment import Environment
from meshd_nodes.hand.paths import trusted_program, user_home
from meshd_nodes.hand.policy.rules import Policy
from meshd_nodes.hand.runs.run import Run
from meshd_nodes.hand.threads import read_in_thread
from meshd_nodes.hand.tools.mcp.settings import ServerSettings
from meshd_nodes.mesh.device import Device
from meshd_nodes.platforms.children import Process, kill_leftovers
from meshd_nodes.platforms.marks import MARK_VARIABLE, new_mark
from meshd_protocol.errors import Code, MeshError, first_error
from meshd_protocol.messages.runs import ToolInfo, Window

if TYPE_CHECKING:
    from meshd_nodes.hand.tools.mcp.session import McpSession

log = structlog.get_logger()

_RETRY_SECONDS: Final = (
    60.0  # So that a server that hangs at its start does not slow every listing.
)


class _Instance:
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
    """One of the owner's tool servers, which runs outside any sandbox.

    `check` and `perform` are the steps of each of its tools. A call is never sent twice: if the
    server ends during one, the run is `lost`.
    """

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
        self._instance: _Instance | None = None
        self._changes = Changes()
        # The same at every start, so that a daemon finds what a crashed one left.
        self._mark = new_mark(device.home.path(name))

    def code(self) -> list[str]:
        """The files that its command line names."""
        values = (os.path.expanduser(word.partition("=")[2]) for word in self._words)
        paths = (os.path.abspath(os.path.join(self._folder, it)) for it in (*self._words, *values))
        return [*filter(os.path.isfile, paths)]

    async def recover(self) -> None:
        """Kill the processes that a crashed daemon has left of this server."""
        await kill_leftovers(self._mark)

    async def tools(self, policy: Policy) -> list[ToolInfo]:
        """The server's tools. It is started if need be, unless that has just failed."""
        instance = self._instance
        failed_at = instance and not instance.session and instance.ended_at
        if instance and failed_at and trio.current_time() < failed_at + _RETRY_SECONDS:
            raise self._cannot_start(instance)
        return [*(await self._started(policy))[1].tools.values()]

    async def check(self, run: Run) -> None:
        await (await self._started(run.evaluator.policy))[1].check(run.call.tool, run.arguments)

    async def perform(self, arguments: dict[str, Any], run: Run) -> dict[str, Any]:
        instance, session = await self._started(run.evaluator.policy)
        seconds = math.inf if run.verdict.timeout else self._settings.call_seconds
        call = trio.CancelScope()
        instance.calls.add(call)
        try:
            with call, trio.move_on_after(seconds):
                if result := await session.call(run.call.tool, arguments):
                    return result
                await trio.sleep_forever()  # Until `_run_instance` knows why it went away.
            if not call.cancel_called:
                run.stop(self._too_slow(session))
                await trio.lowlevel.checkpoint()
        except trio.Cancelled:
            instance.calls.discard(call)
            with trio.CancelScope(shield=True):
                await self._make_sure_it_stops(instance, session)
            raise
        finally:
            instance.calls.discard(call)
            self._changes.announce()
        raise MeshError(
            Code.LOST,
            f"Nobody knows what {run.call.tool} did, and it was not called again. "
            f"{self._title} {instance.fault}",
        )

    async def _make_sure_it_stops(self, instance: _Instance, session: "McpSession") -> None:
        """After a cancel, end the server. Raises `lost` if other calls keep it running.

        MCP has no answer to a cancel, so only the server's end shows that a call is over.
        """
        self._changes.announce()
        grace = self._device.limits.kill_grace_seconds
        with trio.move_on_after(grace):
            await self._changes.until(lambda: not instance.calls)
        if instance.calls and not instance.ending:
            raise MeshError(
                Code.LOST,
                f"{self._title} was told to cancel this call, and was left running for other "
                "calls. Nobody knows whether it stopped.",
            )
        instance.ending = True
        session.hang_up()
        with trio.move_on_after(grace / 2):
            await self._changes.until(lambda: instance.ended_at)
        instance.scope.cancel()
        await self._changes.until(lambda: instance.ended_at)
        if instance.survivors:
            left = ", ".join(map(str, sorted(instance.survivors)))
            raise MeshError(Code.SURVIVORS, f"{self._title} left processes alive: {left}.")

    async def _started(self, policy: Policy) -> tuple[_Instance, "McpSession"]:
        await self._changes.until(
            lambda: not self._instance or not self._instance.ending or self._instance.ended_at
        )
        if not (instance := self._instance) or instance.ending:
            instance = self._instance = _Instance()
            self._nursery.start_soon(self._run_instance, instance, policy)
        await self._changes.until(lambda: instance.session or instance.ended_at)
        if not instance.session or instance.ending:
            raise self._cannot_start(instance)
        return instance, instance.session

    async def _run_instance(self, instance: _Instance, policy: Policy) -> None:
        process = session = None

        def ready() -> None:
            instance.session, instance.scope.deadline = session, math.inf
            self._changes.announce()

        try:
            new_session = await trio.to_thread.run_sync(_import_session)
            process = await self._spawn(policy)
            session = new_session(self._name, process, self._device.message_limit)
            instance.scope.deadline = trio.current_time() + self._settings.start_seconds
            with instance.scope:
                await session.run(ready)
            if not instance.session:
                seconds = self._settings.start_seconds
                instance.fault = f"did not answer within {seconds:g} s.{session.last_output}"
        except Exception as error:  # Whatever a server does, the daemon lives.
            instance.fault = f"{_cause(error)}.{session.last_output if session else ''}"
        finally:
            instance.ending = True
            if process:
                with trio.CancelScope(shield=True):
                    instance.survivors = await self._end(process)
            log.info("tool server ended", server=self._name, why=instance.fault)
            instance.ended_at = trio.current_time()
            for call in instance.calls:
                call.cancel()
            self._changes.announce()

    async def _spawn(self, policy: Policy) -> Process:
        folder, base = self._folder, Environment()
        await base.learn()
        variables = {**base.variables, **base.session, **self._settings.env}
        program = await read_in_thread(self._program, variables["PATH"], policy)
        process = Process(
            [program, *self._words[1:]],
            program=program,
            folder=folder,
            environment={**variables, MARK_VARIABLE: str(self._mark)},
            stdin="open",
            window=Window(),
            mark=self._mark,
        )
        await process.started()
        return process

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
            if process.input:  # Not `end_input`, which first writes what the server has not read.
                process.input.close()
            if not (left := await process.kill("TERM", self._device.limits.kill_grace_seconds)):
                await process.wait()
            return left
        finally:
            process.close()

    def _cannot_start(self, instance: _Instance) -> MeshError:
        return MeshError(
            Code.FAILED,
            f"{self._title} {instance.fault}\nNothing was called. "
            f"Check [tools.{self._name}] in its config.toml.",
        )

    def _too_slow(self, session: "McpSession") -> MeshError:
        return MeshError(
            Code.TIMED_OUT,
            f"{self._title} gave no answer within {self._settings.call_seconds:g} s "
            f"(tools.{self._name}.call_seconds).{session.last_output}",
        )


def _import_session() -> "type[McpSession]":
    """For a thread: it imports the SDK, which would hold up the event loop."""
    from meshd_nodes.hand.tools.mcp.session import McpSession

    return McpSession


def _cause(error: BaseException) -> str:
    error = first_error(error)
    if isinstance(error, MeshError):
        return error.message
    if isinstance(error, OSError):
        return f"cannot be run: {error.strerror}"
    return f"cannot be spoken to ({type(error).__name__}: {error!s:.300})"
