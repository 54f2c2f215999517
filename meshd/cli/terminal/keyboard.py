"""Connecting this process's stdin, terminal and signals to runs."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Final, Literal

from meshd.cli.terminal import output
from meshd_nodes.client.blocking import BlockingRun, Mesh
from meshd_nodes.platforms import host
from meshd_protocol.errors import MeshError
from meshd_protocol.wire.frames import MAX_CHUNK

_READ_AHEAD: Final = 16 * 1024 * 1024  # For a device that is slow to start, or offline.
_PASSED_ON: Final = ("QUIT", "USR1", "USR2")


def stdin_kind() -> Literal["none", "keyboard", "pipe"]:
    """What stdin is. A file counts as a pipe, and a closed one or /dev/null as none."""
    try:
        facts = os.fstat(0)
    except OSError:
        return "none"
    if os.isatty(0):
        return "keyboard"
    return "none" if host.is_null_device(facts) or sys.stdin is None else "pipe"


def window() -> dict[str, int]:
    """The size of this terminal, or 24 by 80 if there is none."""
    for descriptor in (0, 1, 2):
        with suppress(OSError):
            columns, rows = os.get_terminal_size(descriptor)
            return {"rows": rows or 24, "columns": columns or 80}
    return {"rows": 24, "columns": 80}


def _in_background(action: Callable[[], object]) -> None:
    threading.Thread(target=action, daemon=True).start()


def _on(name: str, action: Callable[[], object]) -> None:
    """Run `action` in a thread at each signal `name`: a handler may interrupt the client."""
    if number := getattr(signal, f"SIG{name}", None):
        signal.signal(number, lambda *_: _in_background(action))


def _wake_after_signals() -> None:
    """Follow each signal with a SIGALRM, so that Python is sure to run its handler.

    A signal that comes just as the main thread goes to wait does not wake it.
    """
    if sys.platform == "win32":  # There it waits in short steps.
        return
    heard, told = os.pipe()
    os.set_blocking(told, False)
    signal.set_wakeup_fd(told, warn_on_full_buffer=False)
    signal.signal(signal.SIGALRM, lambda *_: None)

    def echo() -> None:
        while numbers := os.read(heard, 64):
            if set(numbers) != {signal.SIGALRM}:
                time.sleep(0.05)
                os.kill(os.getpid(), signal.SIGALRM)

    _in_background(echo)


class Escapes:
    """Finds ssh's escapes in typed keys: at a line's start, `~.` detaches and `~~` is one `~`."""

    def __init__(self) -> None:
        self.detached = False
        self._at_start = True
        self._held = False

    def filter(self, keys: bytes) -> bytes:
        """The keys to send on. After `~.` it sets `detached`, and drops the rest."""
        passed = bytearray()
        for key in (keys[index : index + 1] for index in range(len(keys))):
            if self._held and key == b".":
                self.detached = True
                break
            if self._held and key != b"~":
                passed += b"~"
            self._held, self._at_start = self._at_start and key == b"~", key in b"\r\n"
            passed += b"" if self._held else key
        return bytes(passed)


class Keyboard:
    """Passes this process's stdin, signals and terminal size on to some runs.

    Each is turned on by its own method, and then works in background threads. `release` puts the
    terminal back as it was. Detaching, or a second Ctrl-C, exits the process.
    """

    def __init__(self, mesh: Mesh, runs: Sequence[BlockingRun]) -> None:
        self.interrupted = 0  # The signal's number.
        self._mesh = mesh
        self._was_keyboard = os.isatty(0)
        self._input_ended = False
        self._runs = runs
        self._raw = False
        self._first_window = window()  # Each new link tells the Hand this size again.
        self._restore = ExitStack()

    def cancel_on_interrupt(self) -> None:
        """Have SIGINT and SIGTERM cancel the runs, and pass QUIT, USR1 and USR2 on to them."""
        _wake_after_signals()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._interrupt)
        for name in _PASSED_ON:
            _on(name, partial(self._pass_on, name))

    def forward_stdin(self) -> None:
        """Start copying stdin to every run, as fast as they take it."""
        self._announce_end = host.after_interrupts(self._end_input)
        _in_background(self._forward_stdin)

    def use_terminal(self) -> None:
        """Put the terminal in raw mode, so that each key is sent as it is typed, Ctrl-C too.

        Call it again when the link is back: a change of size may have been lost.
        """
        if not self._raw and os.isatty(0):
            self._raw = True
            host.raw_terminal(self._restore)
            _on("WINCH", self._resize)
        if self._raw and window() != self._first_window:
            self._resize()

    def _resize(self) -> None:
        self._runs[0].resize(**window())

    def on_release(self, action: Callable[[], None]) -> None:
        self._restore.callback(action)

    def release(self) -> None:
        """Put the terminal back as it was."""
        with suppress(Exception):  # The terminal may have hung up.
            self._restore.close()

    def _interrupt(self, number: int, _frame: object) -> None:
        if self.interrupted:
            self._leave("stopping goes on", 128 + number)
        self.interrupted = number
        _in_background(partial(self._cancel, signal.Signals(number).name.removeprefix("SIG")))

    def _cancel(self, name: str) -> None:
        with suppress(MeshError):
            states = [run.cancel(name) for run in self._runs if not run.exchange.finished]
            if away := [done.peer for done in states if done.stale]:
                stored = (
                    f"the cancel is stored, and reaches {', '.join(away)} when the link is back"
                )
                self._leave(stored, 128 + self.interrupted)

    def _pass_on(self, name: str) -> None:
        for run in self._runs:
            run.signal(name)

    def _leave(self, why: str, status: int) -> None:
        self.release()
        output.tell(f"meshd: {why}. To follow it: meshd attach {output.as_word(self._runs[0].id)}")
        output.leave(status)

    def _forward_stdin(self) -> None:
        escapes, taken = Escapes(), 0
        # Nothing is read before a run wants it, so a refusal leaves stdin to the next command.
        while self._wait_until_wanted(any if taken < _READ_AHEAD else all):
            try:
                data = os.read(0, MAX_CHUNK)
            except BlockingIOError:
                import select

                select.select([0], [], [])
                continue
            except OSError as error:
                if not self._was_keyboard:  # A failed read is not the end of the input.
                    self._leave(f"cannot read stdin: {error.strerror}", 255)
                return None
            if not data:
                return self._report_end()
            taken += len(data)
            if self._raw:
                data = escapes.filter(data)
            for run in self._runs if data else ():
                self._mesh.act(run.exchange.write, data)
            if escapes.detached:
                self._leave("detached", 255)

    def _wait_until_wanted(self, enough: Callable[[Iterable[bool]], bool]) -> bool:
        """Wait until `enough` (any or all) of the runs want input. False when all have ended."""
        runs = [run.exchange for run in self._runs]

        def is_wanted() -> bool:
            wanting = [run.wants_input() for run in runs if not run.finished]
            return not wanting or enough(wanting)

        if not self._raw:  # `~.` must work while the link is down.
            self._mesh.until(is_wanted)
        return not all(run.finished for run in runs)

    def _report_end(self) -> None:
        """Close the runs' stdin, unless it ended because Ctrl-C killed whatever writes to us.

        Python misses a signal that comes just as the main thread goes to wait, so the end is
        announced until it is heard.
        """
        while not self._input_ended:
            self._announce_end()
            time.sleep(0.02)

    def _end_input(self) -> None:
        hung_up = self._was_keyboard and not os.isatty(0)
        if not (self._input_ended or self.interrupted or hung_up):
            for run in self._runs:
                _in_background(run.close_stdin)
        self._input_ended = True
