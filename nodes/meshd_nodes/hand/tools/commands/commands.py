"""Finding a command's program, and running it in a sandbox or outside, as its verdict says."""

import os
from collections.abc import Awaitable, Callable, Collection
from functools import partial
from typing import Any

import trio

from meshd_nodes.hand.environment import Environment
from meshd_nodes.hand.network.access import Gate
from meshd_nodes.hand.network.loopbacks import Loopbacks
from meshd_nodes.hand.paths import is_trusted, shorten
from meshd_nodes.hand.policy.evaluate import Evaluator
from meshd_nodes.hand.runs.run import Run
from meshd_nodes.hand.sandbox.availability import sandbox_problem
from meshd_nodes.hand.sandbox.homes import Homes
from meshd_nodes.hand.sandbox.view import FileView
from meshd_nodes.hand.threads import read_before_start
from meshd_nodes.hand.tools.commands.discard import Discard
from meshd_nodes.hand.tools.commands.process import RunProcess, start_process
from meshd_nodes.hand.tools.commands.sandboxed import SandboxedCommands
from meshd_nodes.mesh.device import Device
from meshd_nodes.platforms import host
from meshd_nodes.platforms.children import Process
from meshd_nodes.platforms.marks import MARK_VARIABLE
from meshd_protocol import tools
from meshd_protocol.errors import Code, MeshError, nearest
from meshd_protocol.handover import HandedCommand


class Commands:
    """The steps of a tool whose parsed arguments are a `tools.Run`. `Tool` describes each step."""

    def __init__(self, device: Device, homes: Homes, gate: Gate, nursery: trio.Nursery) -> None:
        self._device = device
        self.discard = Discard(nursery)
        self._environment = Environment()
        if device.home.chosen:  # Or a `meshd` in the command would start another daemon.
            self._environment.session["MESHD_HOME"] = device.home.state
        self.loopbacks = Loopbacks(device.name, gate, self._owners_variables, nursery)
        parts = (homes, self.loopbacks, self.discard, nursery)
        self._sandboxed = SandboxedCommands(device, self._environment, *parts)
        nursery.start_soon(self._environment.learn)

    async def ready(self) -> None:
        """Wait until the login shell has told its PATH, which is soon after the daemon's start."""
        if not self._environment.ready.is_set():
            await self._environment.ready.wait()

    def find_program(self, arguments: tools.Run, folder: str) -> str:
        """The file to start. Empty if that or the working folder is missing: `check` says so."""
        if not os.path.isdir(folder):
            return ""
        if arguments.command:
            return self._environment.shell
        word = arguments.argv[0]
        path = arguments.env.get("PATH", self._environment.variables["PATH"])
        for place in [""] if os.path.dirname(word) else path.split(os.pathsep):
            if found := host.program_at(os.path.join(folder, place, word)):
                return found
        return ""

    async def check(self, run: Run) -> None:
        """Refuse a command that cannot start, before anyone is asked to approve it."""
        name, policy = self._device.name, run.evaluator.policy
        if run.verdict.sandboxed and (problem := await sandbox_problem(lambda: policy.writable)):
            raise MeshError(Code.NO_SANDBOX, f"{name} has no sandbox to run it in. {problem}")
        if run.arguments.stdin != "closed" and run.call.origin == "model":
            raise MeshError(Code.INVALID, "A model's commands have stdin closed.")
        if not run.decided.program:
            raise await read_before_start(run.arguments.timeout, self._not_found, run)

    async def perform(
        self,
        arguments: tools.Run,
        run: Run,
        exempt: Collection[str] = (),
        lent: Collection[str] = (),
    ) -> Any:
        """Run the command to its end, and give the run its output and exit code.

        `exempt` are guarded folders of git's that it may write in, from a home of its own.
        `lent` are files of the owner's that it may read.
        """
        base, program, folder = self._environment, run.decided.program, run.verdict.path
        argv = arguments.argv or [os.path.basename(program), "-c", "--", arguments.command]
        environment = {
            **base.variables,
            **({} if run.verdict.sandboxed else base.session),
            "PWD": folder,
            **arguments.env,
            MARK_VARIABLE: str(run.entry.mark),
        }
        if run.verdict.sandboxed:
            await self._sandboxed.perform(run, arguments, argv, environment, exempt, lent)
        else:
            process = await start_process(run, argv, program, folder, environment, arguments.stdin)
            await RunProcess(process, run, self._device, self.discard).wait()
        return run.outcome.result

    def adopt(
        self, run: Run, handed: HandedCommand, evaluator: Evaluator | MeshError
    ) -> Callable[[], Awaitable[Any]]:
        """Take over the last daemon's command. Returns what does the rest of `perform`.

        `evaluator` is the caller's policy as it is now, or what is wrong with that.
        """
        assert run.entry.mark
        process = Process.adopt(handed.process, run.entry.mark)
        if handed.sandbox:
            return partial(self._sandboxed.resume, run, process, handed.sandbox, evaluator)
        return RunProcess(process, run, self._device, self.discard).wait

    def trusted_path(self, run: Run) -> str:
        """PATH, less the folders in which a sandboxed command could have put a program."""
        folders = self._environment.variables["PATH"].split(os.pathsep)
        return os.pathsep.join(
            it for it in folders if is_trusted(it, run.evaluator.policy.writable)
        )

    def view(self, run: Run) -> FileView:
        """What the run's sandbox would show."""
        return FileView(run.evaluator, run.verdict.path, self._environment.toolchains)

    def hidden_program(self, run: Run) -> str:
        """The program, or what it links to, if the run's sandbox would not show that file."""
        if not run.verdict.sandboxed:
            return ""
        view = self.view(run)
        folder, name = os.path.split(run.decided.program)
        paths = (
            os.path.join(os.path.realpath(folder), name),
            os.path.realpath(run.decided.program),
        )
        return next((path for path in paths if not view.sight(path)), "")

    async def _owners_variables(self) -> dict[str, str]:
        await self.ready()
        return self._environment.session

    def _not_found(self, run: Run) -> MeshError:
        name, folder = self._device.name, run.verdict.path
        if run.arguments.command or not os.path.isdir(folder):
            return MeshError(Code.NOT_FOUND, f"{name} has no folder {shorten(folder)}.")
        word = run.arguments.argv[0]
        if os.path.dirname(word):
            hint = " It must be a file that is marked as executable."
        elif " " in word:
            hint = " For a shell line, use --shell."
        else:
            folders = filter(os.path.isdir, self._environment.variables["PATH"].split(os.pathsep))
            hint = nearest(word, {name for folder in folders for name in _names_in(folder)})
        return MeshError(Code.NOT_FOUND, f"{name} has no program '{word:.200}'.{hint}")


def _names_in(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []
