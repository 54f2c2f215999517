"""Running a command in a sandbox, and telling its caller what the sandbox has done."""

import os
import sys
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from functools import partial
from shutil import which
from typing import Any, Final

import trio

from meshd_nodes.hand.environment import Environment
from meshd_nodes.hand.network.loopbacks import Loopbacks
from meshd_nodes.hand.policy.evaluate import Evaluator, Verdict
from meshd_nodes.hand.runs.run import Run
from meshd_nodes.hand.sandbox.homes import Homes
from meshd_nodes.hand.sandbox.index import Indexes
from meshd_nodes.hand.sandbox.sandbox import Sandbox
from meshd_nodes.hand.threads import read_in_thread
from meshd_nodes.hand.tools.commands.discard import Discard
from meshd_nodes.hand.tools.commands.process import LINGER_SECONDS, RunProcess, start_process
from meshd_nodes.mesh.device import Device
from meshd_nodes.platforms.children import Process
from meshd_nodes.platforms.marks import MARK_VARIABLE
from meshd_protocol import tools
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.handover import HandedSandbox
from meshd_protocol.text import one_line
from meshd_protocol.wire.streams import STDERR

_NOTES_SECONDS: Final = 5.0


class SandboxedCommands:
    """Gives each command a sandbox of its own, which ends when the command does."""

    def __init__(
        self,
        device: Device,
        base: Environment,
        homes: Homes,
        loopbacks: Loopbacks,
        discard: Discard,
        nursery: trio.Nursery,
    ) -> None:
        self._device = device
        self._base = base
        self._homes = homes
        self._loopbacks = loopbacks
        self._discard = discard
        self._nursery = nursery
        self._indexes = Indexes()

    async def perform(
        self,
        run: Run,
        arguments: tools.Run,
        argv: list[str],
        environment: dict[str, str],
        exempt: Collection[str],
        lent: Collection[str],
    ) -> None:
        """Run `argv` to its end. The result names new settings of git or an editor, if any."""
        device, verdict = self._device, run.verdict
        if arguments.stdin == "terminal" and sys.platform == "linux":
            # Ctrl-C must reach the command, and not bubblewrap.
            setsid = await read_in_thread(which, "setsid", os.X_OK, self._base.variables["PATH"])
            argv = [setsid or "setsid", "-c", *argv]
        network = None
        if verdict.proxied:
            network, variables = await self._loopbacks.admit(run)
            environment |= {k: v for k, v in variables.items() if k not in arguments.env}
        with (
            self._connected(run),
            self._homes.using(run.caller, run.call, fresh=bool(exempt)) as folders,
        ):
            parts = (device, self._base, self._indexes, folders)
            sandbox = Sandbox(*parts, run.evaluator, verdict, arguments.within, lent)
            with closing(sandbox):
                wrapper = await read_in_thread(
                    sandbox.wrap, environment, len(argv), exempt, network
                )
                process = await start_process(
                    run,
                    wrapper.words + argv,
                    wrapper.words[0],
                    wrapper.folder,
                    wrapper.environment | {MARK_VARIABLE: environment[MARK_VARIABLE]},
                    arguments.stdin,
                    keep=wrapper.descriptors,
                    wrapped=wrapper.stays,
                )
                sandbox.started()
                await self._wait(run, process, sandbox)

    async def resume(
        self, run: Run, process: Process, handed: HandedSandbox, evaluator: Evaluator | MeshError
    ) -> Any:
        """Do the rest of the last daemon's `perform`. A sandbox that cannot be guarded is ended."""
        if isinstance(evaluator, MeshError):
            run.stop(MeshError(Code.CANCELLED, f"It was stopped at a restart. {evaluator}"))
            with self._connected(run):
                return await RunProcess(process, run, self._device, self._discard).wait()
        verdict = Verdict("allow", "", path=handed.folder, git=handed.git)
        with self._connected(run), self._homes.using(run.caller, run.call, fresh=False) as folders:
            parts = (self._device, self._base, self._indexes, folders)
            with closing(Sandbox(*parts, evaluator, verdict, "")) as sandbox:
                await self._wait(run, process, sandbox, handed)
        return run.outcome.result

    @contextmanager
    def _connected(self, run: Run) -> Iterator[None]:
        """At its end the command loses the proxy, and its caller hears what that has blocked."""
        try:
            yield
        finally:
            for note in self._loopbacks.release(run):
                _tell(run, note)

    async def _wait(
        self, run: Run, started: Process, sandbox: Sandbox, handed: HandedSandbox | None = None
    ) -> None:
        process = RunProcess(started, run, self._device, self._discard, sandbox.hand_over)
        alarm_scope = trio.CancelScope()

        async def guard() -> None:
            if handed:
                await read_in_thread(sandbox.resume, handed)
            self._nursery.start_soon(_stop_on_alarm, sandbox, run, alarm_scope)

        try:
            await process.wait(partial(_end_leftovers, run, process, sandbox), guard)
        finally:
            alarm_scope.cancel()
            with trio.move_on_after(_NOTES_SECONDS, shield=True):
                ending = run.call.tool, run.outcome.exit_code, run.output.last_words()
                for note in await read_in_thread(sandbox.notes, *ending):
                    _tell(run, note)
            if sandbox.new_settings:  # Also if it was stopped.
                run.outcome.result = {"new_settings": sandbox.new_settings}


async def _end_leftovers(run: Run, process: RunProcess, sandbox: Sandbox) -> None:
    """Kill what the command has left running. What is about to end by itself gets a moment."""
    if not sandbox.leftovers():
        return

    async def emptied() -> None:
        while sandbox.leftovers():
            await trio.sleep(0.005)

    with trio.move_on_after(LINGER_SECONDS):
        await process.pump_until(emptied())
    if names := sandbox.leftovers():
        await process.kill()
        process.drain()
        _tell(
            run,
            f"Ended what it left running ({', '.join(sorted({*names})):.200}), since a sandbox "
            "ends with its command. To keep a program running, make it the command of "
            + ("start_run." if run.call.origin == "model" else "`meshd run --detach`."),
        )


async def _stop_on_alarm(sandbox: Sandbox, run: Run, scope: trio.CancelScope) -> None:
    assert sandbox.alarm
    with scope:
        path = await sandbox.alarm.wait()
        sandbox.kill()
        why = f"It was stopped, since {path} was saved anew and would have been within its reach."
        run.stop(MeshError(Code.CANCELLED, why))


def _tell(run: Run, note: str) -> None:
    end = "\r\n" if run.on_terminal else "\n"
    run.output.append(STDERR, f"meshd: {one_line(note)}{end}".encode())
