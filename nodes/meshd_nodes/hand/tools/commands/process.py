"""A run's process: starting it, carrying its input and output, and ending it."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Final, TypeVar

import trio
from attrs import frozen

from meshd_nodes.hand.runs.run import Run
from meshd_nodes.hand.tools.commands.discard import Discard
from meshd_nodes.mesh.device import Device
from meshd_nodes.platforms import host
from meshd_nodes.platforms.children import PIPE_CAPACITY, Pipe, Process
from meshd_protocol import tools
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.handover import HandedCommand, HandedSandbox, Keep
from meshd_protocol.messages.links import Problem
from meshd_protocol.messages.runs import Nudge

T = TypeVar("T")
Step = Callable[[], Awaitable[None]]
_QUICK: Final = 0.003
LINGER_SECONDS: Final = 1.0  # How long output is still taken from what a program left running.


async def start_process(
    run: Run,
    argv: list[str],
    program: str,
    folder: str,
    environment: dict[str, str],
    stdin: tools.Stdin,
    *,
    keep: Sequence[int] = (),
    wrapped: bool = False,
) -> Process:
    """Returns once the program runs. If the run is stopped before that, nothing is left of it."""
    assert run.entry.mark
    await trio.lowlevel.checkpoint_if_cancelled()
    process = Process(
        argv,
        program=program,
        folder=folder,
        environment=environment,
        stdin=stdin,
        window=run.input.window,
        mark=run.entry.mark,
        keep=keep,
        wrapped=wrapped,
    )
    await process.started()
    return process


@frozen
class RunProcess:
    """Joins a process that has started to its run's input, output and exit code."""

    _process: Process
    _run: Run
    _device: Device
    _discard: Discard
    _sandbox: Callable[[Keep], HandedSandbox] | None = None

    async def wait(self, after_exit: Step | None = None, prepare: Step | None = None) -> None:
        """Carry input and output until the program has exited, and then close the process.

        A cancel kills all that the program has started. This raises `survivors` if some live on.
        """
        process, run = self._process, self._run
        run.input.send_nudges_to(self._nudge)
        try:
            try:
                if prepare:
                    await prepare()
                run.hand_over_command = self._hand_over
                # A quick program's output fits in its pipes, so it needs no pumps.
                with trio.move_on_after(0 if process.input else _QUICK):
                    run.outcome.exit_code = await process.wait()
                if run.outcome.exit_code is None:
                    run.outcome.exit_code = await self.pump_until(process.wait())
                run.hand_over_command = None
                if after_exit:
                    await after_exit()
            except BaseException:
                run.hand_over_command = None
                with trio.CancelScope(shield=True):
                    await self.kill()
                raise
            finally:
                self.drain()
            if not all(pipe.ended for pipe in process.outputs.values()):
                await self._linger()
        except BaseException:
            if run.output.transient:  # Or the journal would keep the bytes not yet read.
                run.output.holds.clear()
            raise
        finally:
            run.input.send_nudges_to(None)
            process.close()

    async def pump_until(self, until: Awaitable[T]) -> T:
        """Carry input and output while waiting for `until`, and return its result."""
        process, run = self._process, self._run
        async with trio.open_nursery() as pumps:
            for pipe in process.outputs.values():
                pumps.start_soon(self._pump, pipe)
            if process.input and not run.scope.cancel_called:
                pumps.start_soon(self._pump_input, process.input)
            outcome = await until
            pumps.cancel_scope.cancel()
        return outcome

    async def kill(self) -> None:
        """End the program and all that it has started, first with the run's stop signal."""
        run, grace = self._run, self._device.limits.kill_grace_seconds
        if left := await self.pump_until(self._process.kill(run.stop_signal, grace)):
            raise MeshError(
                Code.SURVIVORS,
                f"It was stopped, but {self._device.name} could not kill these processes: "
                f"{', '.join(map(str, sorted(left)))}. They may belong to another user.",
            )
        if (error := run.outcome.error) and host.UNSEEN_PROCESSES:
            run.outcome.error = Problem(error.code, f"{error.message} {host.UNSEEN_PROCESSES}")
        run.outcome.exit_code = await self._process.wait()

    def drain(self) -> None:
        """Take what the program wrote before it ended, even when the spool is full."""
        self._take()
        for lane, pipe in self._process.outputs.items():
            taken = 0
            while not pipe.ended and taken < PIPE_CAPACITY and (data := pipe.read_now()):
                self._run.output.append(lane, data)
                taken += len(data)

    async def _linger(self) -> None:
        """Something that the program started still has its output open, and may be a daemon."""
        outputs = self._process.outputs
        try:
            with trio.move_on_after(LINGER_SECONDS):
                async with trio.open_nursery() as pumps:
                    for pipe in outputs.values():
                        pumps.start_soon(self._pump, pipe)
        except BaseException:
            with trio.CancelScope(shield=True):
                await self.kill()
            raise
        self.drain()
        while outputs:
            self._discard.add(outputs.popitem()[1])

    async def _pump(self, pipe: Pipe) -> None:
        while not pipe.ended:
            await pipe.readable()
            await self._run.output.room()
            self._take()

    def _take(self) -> None:
        for lane, data in self._process.read_now():
            self._run.output.append(lane, data)

    async def _pump_input(self, pipe: Pipe) -> None:
        with suppress(OSError):  # The program has closed its input.
            if pipe.unwritten:
                await pipe.write(b"")
            while data := await self._run.input.read():
                await pipe.write(data)
            await self._process.end_input()

    def _hand_over(self, keep: Keep) -> HandedCommand:
        sandbox = self._sandbox(keep) if self._sandbox else None
        return HandedCommand(self._process.hand_over(keep), sandbox)

    def _nudge(self, nudge: Nudge) -> None:
        if nudge.window:
            self._process.resize(nudge.window)
        if nudge.signal:
            self._process.signal(nudge.signal)
        if nudge.hangup:
            self._process.hang_up()
