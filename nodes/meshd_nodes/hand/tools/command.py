"""The `run` tool."""

import os
import re
import shlex
from collections.abc import Awaitable
from contextlib import ExitStack, suppress
from typing import Final, TypeVar

import trio

from meshd_nodes.hand.environment import Environment
from meshd_nodes.hand.paths import resolve, shorten
from meshd_nodes.hand.run import Run
from meshd_nodes.hand.sandbox import Aftermath, sandbox_problem, wrap
from meshd_nodes.hand.sandbox.view import View
from meshd_nodes.mesh.device import Device
from meshd_nodes.platforms import host
from meshd_nodes.platforms.children import PIPE_CAPACITY, Pipe, Process
from meshd_nodes.platforms.marks import MARK_VARIABLE
from meshd_protocol import tools
from meshd_protocol.errors import Code, MeshError, nearest
from meshd_protocol.messages import Nudge, Problem
from meshd_protocol.streams import STDERR
from meshd_protocol.text import one_line

T = TypeVar("T")
_QUICK: Final = 0.003
_LINGER: Final = 1.0  # How long output is still taken from what a program left running.
# These would write elsewhere in the private home, of which only .cache lasts.
_CACHES: Final = {"npm_config_cache": "npm", "CARGO_HOME": "cargo", "GOPATH": "go"}


class Commands:
    def __init__(self, device: Device, nursery: trio.Nursery) -> None:
        self._device = device
        self._nursery = nursery
        self._environment = Environment()
        nursery.start_soon(self._environment.learn)

    async def check(self, run: Run) -> None:
        name, folder = self._device.name, run.verdict.path
        if not self._environment.ready.is_set():
            await self._environment.ready.wait()
        writable = run.judge.policy.writable
        if run.verdict.sandboxed and (problem := await sandbox_problem(lambda: writable)):
            raise MeshError(Code.NO_SANDBOX, f"{name} has no sandbox to run it in. {problem}")
        if run.verdict.sandboxed:
            await self._environment.learn_git_identity(writable)
        if run.arguments.stdin != "closed" and run.call.origin == "model":
            raise MeshError(Code.INVALID, "A model's commands have stdin closed.")
        if not os.path.isdir(folder):
            raise MeshError(Code.NOT_FOUND, f"{name} has no folder {shorten(folder)}.")
        run.program = self._program(run)

    def hidden_program(self, run: Run) -> str:
        """The file that its sandbox would not find: the program, or what that links to."""
        if not run.verdict.sandboxed:
            return ""
        view = View(run.judge, run.verdict.path, self._environment.toolchains)
        folder, name = os.path.split(run.program)
        paths = (os.path.join(os.path.realpath(folder), name), os.path.realpath(run.program))
        return next((path for path in paths if not view.sight(path)), "")

    async def preview(self, run: Run, may_read: bool) -> str:
        arguments: tools.Run = run.arguments
        settings = ["=".join(map(shlex.quote, setting)) for setting in arguments.env.items()]
        return " ".join([*settings, arguments.command or shlex.join(arguments.argv)])

    async def perform(self, arguments: tools.Run, run: Run) -> None:
        if not run.verdict.sandboxed:
            return await self._attend(self._spawn(arguments, run), run)
        with Aftermath() as aftermath:
            try:
                await self._attend(self._spawn(arguments, run, aftermath), run)
            finally:
                for note in await aftermath.settle():
                    run.output.append(STDERR, f"meshd: {one_line(note)}\n".encode())

    async def _attend(self, process: Process, run: Run) -> None:
        run.on_nudge = lambda nudge: _nudge(process, nudge)
        try:
            try:
                # A quick program's output fits in its pipes, so it needs no pumps.
                with trio.move_on_after(0 if process.input else _QUICK):
                    run.exit_code = await process.wait()
                if run.exit_code is None:
                    run.exit_code = await _pumping(process, run, process.wait())
            except BaseException:
                with trio.CancelScope(shield=True):
                    await self._kill(process, run)
                raise
            finally:
                _drain(process, run)
            if not all(pipe.ended for pipe in process.outputs.values()):
                await self._linger(process, run)
        finally:
            run.on_nudge = lambda nudge: None
            process.close()

    def _program(self, run: Run) -> str:
        arguments: tools.Run = run.arguments
        if arguments.command:
            return self._environment.shell
        word = arguments.argv[0]
        path = arguments.env.get("PATH", self._environment.variables["PATH"])
        for folder in [""] if os.path.dirname(word) else path.split(os.pathsep):
            if found := host.program_at(os.path.join(run.verdict.path, folder, word)):
                return found
        if os.path.dirname(word):
            hint = " It must be a file that is marked as executable."
        elif " " in word:
            hint = " For a shell line, use --shell."
        else:
            folders = filter(os.path.isdir, self._environment.variables["PATH"].split(os.pathsep))
            hint = nearest(word, {name for folder in folders for name in _names_in(folder)})
        raise MeshError(Code.NOT_FOUND, f"{self._device.name} has no program '{word:.200}'.{hint}")

    def _spawn(self, arguments: tools.Run, run: Run, aftermath: Aftermath | None = None) -> Process:
        assert run.mark
        base, folder, program = self._environment, run.verdict.path, run.program
        argv = arguments.argv or [os.path.basename(program), "-c", "--", arguments.command]
        extra = self._for_sandbox(run) if run.verdict.sandboxed else base.session
        mark = {MARK_VARIABLE: str(run.mark)}
        environment = {**base.variables, **extra, "PWD": folder, **arguments.env, **mark}
        with ExitStack() as resources:
            keep: list[int] = []
            wrapped = False
            if run.verdict.sandboxed:
                assert aftermath
                cache = self._device.home.path("caches", f"{run.caller[:16]}-{run.call.origin}")
                os.makedirs(cache, mode=0o700, exist_ok=True)
                words = re.split(r"""[\s;&|<>()'"=]+""", arguments.command)
                view = View(run.judge, folder, base.toolchains, arguments.argv or words)
                if arguments.within:
                    view.confine(resolve(arguments.within, run.judge.base))
                online, git = bool(run.verdict.online), base.git_config
                wrapper, environment, keep, wrapped = wrap(
                    view,
                    folder,
                    cache,
                    environment,
                    resources,
                    aftermath,
                    online=online,
                    git_config=git,
                    masks=self._device.home.path("masks"),
                )
                argv, program, environment = wrapper + argv, wrapper[0], environment | mark
            return Process(
                argv,
                program=program,
                folder=folder,
                environment=environment,
                stdin=arguments.stdin,
                window=run.window,
                mark=run.mark,
                keep=keep,
                wrapped=wrapped,
            )

    def _for_sandbox(self, run: Run) -> dict[str, str]:
        home = run.judge.protected.user
        variables = {name: os.path.join(home, ".cache", end) for name, end in _CACHES.items()}
        return {**variables, "HOME": home}

    async def _kill(self, process: Process, run: Run) -> None:
        grace = self._device.limits.kill_grace_seconds
        if left := await _pumping(process, run, process.kill(run.stop_signal, grace)):
            raise MeshError(
                Code.SURVIVORS,
                f"It was stopped, but {self._device.name} could not kill these processes: "
                f"{', '.join(map(str, sorted(left)))}. They may belong to another user.",
            )
        if run.error and host.UNSEEN_PROCESSES:
            run.error = Problem(run.error.code, f"{run.error.message} {host.UNSEEN_PROCESSES}")
        run.exit_code = await process.wait()

    async def _linger(self, process: Process, run: Run) -> None:
        """Something that the program started still has its output open, and may be a daemon."""
        try:
            with trio.move_on_after(_LINGER):
                async with trio.open_nursery() as pumps:
                    for lane, pipe in process.outputs.items():
                        pumps.start_soon(_pump, pipe, lane, run)
        except BaseException:
            with trio.CancelScope(shield=True):
                await self._kill(process, run)
            raise
        _drain(process, run)
        while process.outputs:
            self._nursery.start_soon(_discard, process.outputs.popitem()[1])


async def _pumping(process: Process, run: Run, until: Awaitable[T]) -> T:
    async with trio.open_nursery() as pumps:
        for lane, pipe in process.outputs.items():
            pumps.start_soon(_pump, pipe, lane, run)
        if process.input and not run.scope.cancel_called:
            pumps.start_soon(_feed, process, process.input, run)
        outcome = await until
        pumps.cancel_scope.cancel()
    return outcome


async def _pump(pipe: Pipe, lane: int, run: Run) -> None:
    while not pipe.ended:
        await pipe.readable()
        await run.output.room()
        if data := pipe.read_now():
            run.output.append(lane, data)


def _drain(process: Process, run: Run) -> None:
    """Take what the program wrote before it ended, even when the spool is full."""
    for lane, pipe in process.outputs.items():
        taken = 0
        while not pipe.ended and taken < PIPE_CAPACITY and (data := pipe.read_now()):
            run.output.append(lane, data)
            taken += len(data)


async def _feed(process: Process, pipe: Pipe, run: Run) -> None:
    with suppress(OSError):  # The program has closed its input.
        while data := await run.read():
            await pipe.write(data)
        await process.end_input()


async def _discard(pipe: Pipe) -> None:
    """Keep a daemon's output open, so that its next line does not kill it."""
    try:
        while not pipe.ended:
            await pipe.readable()
            pipe.read_now()
    finally:
        pipe.close()


def _nudge(process: Process, nudge: Nudge) -> None:
    if nudge.window:
        process.resize(nudge.window)
    if nudge.signal:
        process.signal(nudge.signal)


def _names_in(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []
