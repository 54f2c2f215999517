"""The `run` tool."""

import os
import shlex
from collections.abc import Awaitable, Collection
from contextlib import closing, suppress
from typing import Any, Final, TypeVar

import trio

from meshd_nodes.hand.environment import Environment
from meshd_nodes.hand.paths import is_trusted, shorten
from meshd_nodes.hand.runs.run import Run
from meshd_nodes.hand.sandbox.availability import sandbox_problem
from meshd_nodes.hand.sandbox.homes import Homes
from meshd_nodes.hand.sandbox.index import Indexes
from meshd_nodes.hand.sandbox.sandbox import Sandbox, Wrapper
from meshd_nodes.hand.sandbox.view import FileView
from meshd_nodes.hand.threads import look_before, read_in_thread, write_in_thread
from meshd_nodes.mesh.device import Device
from meshd_nodes.platforms import host
from meshd_nodes.platforms.children import PIPE_CAPACITY, Pipe, Process, kill_leftovers
from meshd_nodes.platforms.marks import MARK_VARIABLE
from meshd_protocol import tools
from meshd_protocol.errors import Code, MeshError, nearest
from meshd_protocol.messages.links import Problem
from meshd_protocol.messages.runs import Nudge
from meshd_protocol.text import one_line
from meshd_protocol.wire.streams import STDERR

T = TypeVar("T")
_QUICK: Final = 0.003
_NOTES_SECONDS: Final = 5.0
_LINGER: Final = 1.0  # How long output is still taken from what a program left running.


class Commands:
    def __init__(self, device: Device, homes: Homes, nursery: trio.Nursery) -> None:
        self._device = device
        self._homes = homes
        self._nursery = nursery
        self._environment = Environment()
        self._indexes = Indexes()
        nursery.start_soon(self._environment.learn)

    async def check(self, run: Run) -> None:
        name, policy = self._device.name, run.evaluator.policy
        if not self._environment.ready.is_set():
            await self._environment.ready.wait()
        if run.verdict.sandboxed and (problem := await sandbox_problem(lambda: policy.writable)):
            raise MeshError(Code.NO_SANDBOX, f"{name} has no sandbox to run it in. {problem}")
        if run.arguments.stdin != "closed" and run.call.origin == "model":
            raise MeshError(Code.INVALID, "A model's commands have stdin closed.")
        run.program = await look_before(run, self._program, run)

    def trusted_path(self, run: Run) -> str:
        """PATH, less the folders in which a sandboxed command could have put a program."""
        folders = self._environment.variables["PATH"].split(os.pathsep)
        return os.pathsep.join(
            it for it in folders if is_trusted(it, run.evaluator.policy.writable)
        )

    def hidden_program(self, run: Run) -> str:
        """The file that its sandbox would not find: the program, or what that links to."""
        if not run.verdict.sandboxed:
            return ""
        view = FileView(run.evaluator, run.verdict.path, self._environment.toolchains)
        folder, name = os.path.split(run.program)
        paths = (os.path.join(os.path.realpath(folder), name), os.path.realpath(run.program))
        return next((path for path in paths if not view.sight(path)), "")

    async def preview(self, run: Run, may_read: bool) -> str:
        arguments: tools.Run = run.arguments
        settings = ["=".join(map(shlex.quote, setting)) for setting in arguments.env.items()]
        return " ".join([*settings, arguments.command or shlex.join(arguments.argv)])

    async def perform(self, arguments: tools.Run, run: Run, exempt: Collection[str] = ()) -> Any:
        """`exempt` are guarded folders of git's that it may write in, from a home of its own."""
        base, mark = self._environment, {MARK_VARIABLE: str(run.mark)}
        argv = arguments.argv or [os.path.basename(run.program), "-c", "--", arguments.command]
        session = {} if run.verdict.sandboxed else base.session
        environment = {
            **base.variables,
            **session,
            "PWD": run.verdict.path,
            **arguments.env,
            **mark,
        }
        if not run.verdict.sandboxed:
            process = await _start(run, argv, run.program, run.verdict.path, environment, arguments)
            return await self._attend(process, run)
        with (
            self._homes.using(run.caller, run.call, fresh=bool(exempt)) as folders,
            closing(Sandbox(self._device, base, self._indexes, folders, run)) as sandbox,
        ):
            wrapper = await read_in_thread(sandbox.wrap, environment, len(argv), exempt)
            words, inside = wrapper.words + argv, wrapper.environment | mark
            folder = os.sep if wrapper.stays else run.verdict.path
            process = await _start(run, words, words[0], folder, inside, arguments, wrapper)
            sandbox.started()
            watching = trio.CancelScope()
            self._nursery.start_soon(_heed_alarm, sandbox, run, watching)
            try:
                await self._attend(process, run, sandbox)
            finally:
                watching.cancel()
                with trio.move_on_after(_NOTES_SECONDS, shield=True):
                    for note in await read_in_thread(sandbox.notes):
                        _tell(run, note)
                if sandbox.new_settings:  # Also if it was stopped.
                    run.result = {"new_settings": sandbox.new_settings}
        return run.result

    async def _attend(self, process: Process, run: Run, sandbox: Sandbox | None = None) -> None:
        run.on_nudge = lambda nudge: _nudge(process, nudge)
        try:
            try:
                # A quick program's output fits in its pipes, so it needs no pumps.
                with trio.move_on_after(0 if process.input else _QUICK):
                    run.exit_code = await process.wait()
                if run.exit_code is None:
                    run.exit_code = await _pumping(process, run, process.wait())
                if sandbox and sandbox.leftovers():
                    await self._end_leftovers(process, run, sandbox)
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
        if not os.path.isdir(folder := run.verdict.path):
            raise MeshError(Code.NOT_FOUND, f"{self._device.name} has no folder {shorten(folder)}.")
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

    async def _end_leftovers(self, process: Process, run: Run, sandbox: Sandbox) -> None:
        """A sandbox ends with its command. What is about to end by itself is given a moment."""

        async def emptied() -> None:
            while sandbox.leftovers():
                await trio.sleep(0.005)

        with trio.move_on_after(_LINGER):
            await _pumping(process, run, emptied())
        if names := sandbox.leftovers():
            await self._kill(process, run)
            _drain(process, run)
            _tell(
                run,
                f"Ended what it left running ({', '.join(sorted({*names})):.200}), since a sandbox "
                "ends with its command. To keep a program running, make it the command of "
                + ("start_run." if run.call.origin == "model" else "`meshd run --detach`."),
            )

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


async def _start(
    run: Run,
    argv: list[str],
    program: str,
    folder: str,
    environment: dict[str, str],
    arguments: tools.Run,
    wrapper: Wrapper | None = None,
) -> Process:
    """In a thread, since the folder or the program may lie on a mount that hangs."""
    assert run.mark
    mark, given_up = run.mark, False

    def start() -> Process:
        trio.from_thread.check_cancelled()
        process = Process(
            argv,
            program=program,
            folder=folder,
            environment=environment,
            stdin=arguments.stdin,
            window=run.window,
            mark=mark,
            keep=wrapper.descriptors if wrapper else (),
            wrapped=bool(wrapper and wrapper.stays),
        )
        if given_up:
            process.close()
        return process

    try:
        return await write_in_thread(start)
    except MeshError:
        given_up = True
        with trio.CancelScope(shield=True):
            left = await kill_leftovers(mark)
        if not left:
            await trio.lowlevel.checkpoint_if_cancelled()
        raise


async def _heed_alarm(sandbox: Sandbox, run: Run, scope: trio.CancelScope) -> None:
    with scope:
        path = await sandbox.alarm.wait()
        sandbox.kill()
        why = f"It was stopped, since {path} was saved anew and would have been within its reach."
        run.stop(MeshError(Code.CANCELLED, why))


def _tell(run: Run, note: str) -> None:
    end = "\r\n" if run.on_terminal else "\n"
    run.output.append(STDERR, f"meshd: {one_line(note)}{end}".encode())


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
