"""Showing runs as they go: bytes untouched for one device, labelled lines for several, or JSON."""

import errno
import os
import select
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Final

from meshd.cli.terminal import output
from meshd.cli.terminal.keyboard import Keyboard
from meshd.cli.terminal.results import result_text
from meshd_nodes.client.blocking import BlockingRun, Mesh
from meshd_nodes.client.notices import RunNotices
from meshd_nodes.client.outcome import Done, Output, Progress
from meshd_nodes.client.run import FollowedRun
from meshd_nodes.face.text.states import word
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.states import STALE, shown_state
from meshd_protocol.text import printable

if TYPE_CHECKING:
    from meshd.cli.terminal.screen import LocalScreen

_DESCRIPTORS: Final = {"stdout": 1, "stderr": 2}
_LONGEST_LINE: Final = 64 * 1024


def write(descriptor: int, data: bytes) -> None:
    """Write all of `data`, also to a descriptor that is non-blocking."""
    view = memoryview(data)
    while view:
        try:
            view = view[os.write(descriptor, view) :]
        except BlockingIOError:  # Another program left it non-blocking.
            select.select([], [descriptor], [])


def is_watched() -> bool:
    """Whether a run's output goes straight to a terminal, and not to a file or a program."""
    return os.isatty(1) and not output.as_json


def as_record(done: Done) -> dict[str, Any]:
    """A run's outcome as `--json` prints it. Output that is not UTF-8 also comes as base64."""
    record = {
        "id": done.id,
        "peer": done.peer,
        "state": shown_state(done.state, done.stale),
        "exit_code": done.exit_code,
        "result": done.result,
        "error": done.error and done.error.as_dict(),
    }
    for name, data in (("stdout", done.stdout), ("stderr", done.stderr)):
        text = record[name] = data.decode(errors="replace")
        if text.encode() != data:
            record[f"{name}_base64"] = data
    return record


def failed(id: str, peer: str, error: MeshError) -> Done:
    """The outcome of a request that led to no run, or to one that can no longer be followed."""
    state = STALE if error.code == Code.NO_DAEMON else "rejected"
    state = "unreachable" if error.code == Code.UNREACHABLE else state
    return Done(id, peer, {"state": state, "error": error.as_dict()})


class RunFollower:
    """Prints the output, progress and outcome of some runs, until all have ended.

    One run's bytes pass through untouched. With several, or if `labelled`, each line starts with
    its device's name. Under `--json`, each run is printed as one record when it ends.

    A command may set `on_terminal`, which is called when a run starts on a terminal, and
    `show_result`, which gives the text of a tool's result.
    """

    def __init__(self, mesh: Mesh, runs: Sequence[BlockingRun], *, labelled: bool = False) -> None:
        self.keyboard = Keyboard(mesh, runs)
        self.on_terminal: Callable[[], None] = lambda: None
        self.show_result: Callable[[Done], bytes] = result_text
        self._mesh = mesh
        self._runs = runs
        self._width = max(len(run.peer) for run in runs) if labelled or len(runs) > 1 else 0
        self._pending = {(run.peer, name): bytearray() for run in runs for name in _DESCRIPTORS}
        self._notices = RunNotices(output.tell)
        self._screen: LocalScreen | None = None

    def use_screen(self) -> None:
        """Let the one run draw on this terminal, and undo the modes that it has set on leaving."""
        from meshd.cli.terminal.screen import LocalScreen

        self._screen = LocalScreen(partial(write, 1))
        self.keyboard.on_release(self._screen.close)

    def follow(self) -> list[Done]:
        """Show the runs to their ends, and return their outcomes. Ctrl-C leaves them running."""
        outcomes = []
        try:
            for run, event in self._mesh.events([run.exchange for run in self._runs]):
                if isinstance(event, Output):
                    self._output(run.peer, *event)
                elif isinstance(event, Progress):
                    self._progress(run, event)
                else:
                    outcomes.append(self._finish(run))
        finally:
            self.keyboard.release()
        return outcomes

    def follow_and_own(self) -> int:
        """`follow`, but Ctrl-C or a closed stdout cancels the runs. Returns the exit status."""
        self.keyboard.cancel_on_interrupt()
        on_screen = os.isatty(1) or os.isatty(2)
        try:
            outcomes = self.follow()
        except OSError as error:  # Nobody can take the output, as after `| head`.
            if on_screen and error.errno == errno.EIO:
                return 129  # The terminal has hung up, which cancels nothing.
            for run in self._runs:
                with suppress(MeshError):
                    run.cancel()
            if isinstance(error, BrokenPipeError):
                return 141
            output.tell(f"meshd: cannot write the output ({error.strerror}). The run is cancelled.")
            return 255
        status = self.sum_up(outcomes)
        cancelled = any(done.state == "cancelled" for done in outcomes)
        return (
            128 + self.keyboard.interrupted if self.keyboard.interrupted and cancelled else status
        )

    def sum_up(self, outcomes: list[Done]) -> int:
        """Say how many of a group's runs succeeded, and return the highest exit status."""
        if self._width and not output.as_json:
            bad = [f"{done.peer} ({_how(done)})" for done in outcomes if done.exit_status]
            good = f"{len(outcomes) - len(bad)} of {len(outcomes)} succeeded"
            output.tell(f"meshd: {good}." + (f" Not: {', '.join(sorted(bad))}." if bad else ""))
        return max(done.exit_status for done in outcomes)

    def _output(self, peer: str, stream: str, data: bytes, *, last: bool = False) -> None:
        if self._screen and stream != "stderr":
            if stream == "redraw":  # It scrolls the remark out of sight, to where the rest ends.
                self._screen.reset()
                output.tell(
                    f"meshd: for all earlier output: meshd logs {output.as_word(self._runs[0].id)}"
                )
            self._screen.draw(data)
            return
        pending = self._pending[peer, stream]
        if output.as_json:
            pending += data
        elif not self._width:
            write(_DESCRIPTORS[stream], data)
        else:
            pending += data
            end = len(pending) if last else pending.rfind(b"\n") + 1
            if len(pending) - end > _LONGEST_LINE:
                end = len(pending)
            if end:
                self._write_lines(peer, _DESCRIPTORS[stream], bytes(pending[:end]))
                del pending[:end]

    def _write_lines(self, peer: str, descriptor: int, lines: bytes) -> None:
        if os.isatty(descriptor):  # One device must not be able to redraw another's lines.
            lines = printable(lines.decode(errors="replace").replace("\r\n", "\n")).encode()
        label = f"{peer + ':':<{self._width + 1}} ".encode()
        write(descriptor, label + lines.removesuffix(b"\n").replace(b"\n", b"\n" + label) + b"\n")

    def _progress(self, run: FollowedRun, progress: Progress) -> None:
        if progress.terminal and progress.state == "running":  # Until then, Ctrl-C cancels.
            self.on_terminal()
        self._notices.tell(run, progress)

    def _finish(self, run: FollowedRun) -> Done:
        try:
            done = run.done()
        except MeshError as error:
            done = failed(run.id, run.peer, error)
        if output.as_json:
            done.stdout, done.stderr = (bytes(self._pending[run.peer, s]) for s in _DESCRIPTORS)
            output.emit(as_record(done))
            return done
        self._output(run.peer, "stdout", self.show_result(done), last=True)
        self._output(run.peer, "stderr", b"", last=True)
        if self._screen:  # Or an error would vanish with a full-screen program's screen.
            self._screen.close()
        if done.error and not (self.keyboard.interrupted and done.error.code == Code.CANCELLED):
            output.tell(
                f"meshd: {run.peer}: {done.error}" if self._width else f"meshd: {done.error}"
            )
        return done


def _how(done: Done) -> str:
    return f"exit {done.exit_code}" if done.exit_code and not done.error else word(done.state)
