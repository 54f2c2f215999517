"""A child process on a POSIX system, with pipes or a terminal."""

import fcntl
import os
import selectors
import signal
import sys
import termios
from collections.abc import Sequence
from contextlib import suppress
from typing import Final

import trio

assert sys.platform != "win32"

from meshd_nodes.platforms.posix import tree
from meshd_nodes.platforms.posix.supervision import Supervisor, take_supervisor
from meshd_nodes.platforms.posix.supervisor import SupervisedCommand
from meshd_protocol.handover import HandedProcess, Keep
from meshd_protocol.messages.runs import Signal, Window
from meshd_protocol.tools import Stdin
from meshd_protocol.wire.frames import MAX_CHUNK
from meshd_protocol.wire.splitter import Bytes
from meshd_protocol.wire.streams import STDERR, STDOUT

PIPE_CAPACITY: Final = 1024 * 1024
_USUAL_PIPE: Final = 64 * 1024
_WORTH_ADDING_TO: Final = range(1024, 16 * 1024)


class Pipe:
    """Our end of a child's pipe or terminal. `ended` is set once a read has met its end."""

    def __init__(self, descriptor: int) -> None:
        os.set_blocking(descriptor, False)
        self.descriptor = descriptor
        self.ended = False
        self.unwritten = memoryview(b"")  # Of a `write` that is under way, or was cancelled.
        self._wide = self._awaited = False

    def read_now(self) -> bytes:
        """What can be read without waiting. Empty if there is nothing yet, or it has ended."""
        try:
            data = os.read(self.descriptor, MAX_CHUNK if self._wide else _USUAL_PIPE)
        except BlockingIOError:
            return b""
        except OSError:  # How a terminal says that its last user has gone.
            data = b""
        self.ended = not data
        with suppress(OSError):  # A busy terminal gives 4 KiB at most, and each piece is a frame.
            while len(data) in _WORTH_ADDING_TO and (more := os.read(self.descriptor, 4096)):
                data += more
        self._widen_for(data)
        return data

    async def readable(self) -> None:
        self._awaited = True
        await trio.lowlevel.wait_readable(self.descriptor)

    async def write(self, data: Bytes) -> None:
        """Write what is `unwritten`, and then `data`."""
        self._widen_for(data)
        self.unwritten = memoryview(bytes(self.unwritten) + data if self.unwritten else data)
        while self.unwritten:
            try:
                written = os.write(self.descriptor, self.unwritten)
                self.unwritten = self.unwritten[written:] or memoryview(b"")
            except BlockingIOError:
                self._awaited = True
                await trio.lowlevel.wait_writable(self.descriptor)

    def close(self) -> None:
        if self.descriptor >= 0:
            if self._awaited:
                trio.lowlevel.notify_closing(self.descriptor)
            os.close(self.descriptor)
            self.descriptor = -1

    def _widen_for(self, data: Bytes) -> None:
        """Enlarge the buffer once the pipe is busy. Each user has a budget for large ones."""
        if not self._wide and len(data) >= _USUAL_PIPE // 2 and sys.platform == "linux":
            self._wide = True
            with suppress(OSError):
                fcntl.fcntl(self.descriptor, fcntl.F_SETPIPE_SZ, PIPE_CAPACITY)


class Process:
    """A running command, with every process that it starts.

    `input` is its stdin, if that is open, and `outputs` has its stdout and stderr by lane. On a
    terminal there is only stdout. Whoever makes one must `close` it.
    """

    def __init__(
        self,
        argv: list[str],
        *,
        program: str,
        folder: str,
        environment: dict[str, str],
        stdin: Stdin,
        window: Window,
        mark: int,
        keep: Sequence[int] = (),
        wrapped: bool = False,
    ) -> None:
        """Begin to start it. Await `started` before anything else.

        `wrapped` says that the child is a sandbox, which a signal would take down at once. So it
        leaves the terminal for the command inside to take.
        """
        self.input: Pipe | None = None
        self.outputs: dict[int, Pipe] = {}
        self._arrivals: selectors.BaseSelector | None = None
        self._mark = mark
        self._pid = 0
        self._input_ended = False
        self._wrapped = wrapped
        self._on_terminal = stdin == "terminal"
        command = SupervisedCommand(
            [*map(os.fsencode, argv)],
            os.fsencode(program),
            os.fsencode(folder),
            {os.fsencode(name): os.fsencode(value) for name, value in environment.items()},
            [*{*keep}],
            mark,
            self._on_terminal and not wrapped,
            ends_with_daemon=wrapped,
        )
        ends: list[int] = []  # The child's stdin, stdout and stderr.
        self._supervisor: Supervisor | None = take_supervisor()
        try:
            self._connect(stdin, window, ends)
            self._watch_outputs()
            self._supervisor.start(command, ends)
        except BaseException:
            self.close()
            raise
        finally:
            for end in set(ends):
                os.close(end)

    @classmethod
    def adopt(cls, handed: HandedProcess, mark: int) -> "Process":
        """A command that the last daemon started."""
        adopted = cls.__new__(cls)
        adopted.input = None if handed.input is None else Pipe(handed.input)
        if adopted.input:
            adopted.input.unwritten = memoryview(handed.unwritten)
        adopted.outputs = dict(zip((STDOUT, STDERR), map(Pipe, handed.outputs), strict=False))
        adopted._arrivals = None
        adopted._watch_outputs()
        adopted._mark, adopted._pid, adopted._input_ended = mark, handed.pid, False
        adopted._wrapped, adopted._on_terminal = handed.wrapped, handed.on_terminal
        adopted._supervisor = Supervisor.adopt(handed)
        return adopted

    def hand_over(self, keep: Keep) -> HandedProcess:
        """Describe it for `adopt`. This changes nothing."""
        assert self._supervisor
        input = None if self._input_ended else self.input
        return HandedProcess(
            *self._supervisor.hand_over(keep),
            outputs=[keep(pipe.descriptor) for pipe in self.outputs.values()],
            input=keep(input.descriptor) if input else None,
            unwritten=bytes(input.unwritten) if input else b"",
            on_terminal=self._on_terminal,
            wrapped=self._wrapped,
        )

    async def started(self) -> None:
        """Wait until the program runs, which a mount that hangs can hold up.

        If this raises or is cancelled, nothing of the command is left, and it is closed.
        """
        assert self._supervisor
        try:
            await self._supervisor.started()
        except BaseException:
            self._supervisor.end()  # First, so that it starts nothing more.
            self._supervisor = None
            self.close()
            with trio.CancelScope(shield=True):
                await kill_leftovers(self._mark)
            raise
        self._pid = self._supervisor.command_pid

    async def wait(self) -> int:
        """Wait for its exit status, as a shell gives it. For one task at a time, before `close`."""
        assert self._supervisor
        return await self._supervisor.wait()

    def read_now(self) -> list[tuple[int, bytes]]:
        """A piece of each output that has one, with its lane. What came first is first."""
        lanes = (
            [key.data for key, _ in self._arrivals.select(0)] if self._arrivals else self.outputs
        )
        pieces = [(lane, data) for lane in lanes if (data := self.outputs[lane].read_now())]
        if self._arrivals:
            self._arrivals.select(0)  # Only now does a pipe that was emptied lose its place.
        return pieces

    def signal(self, name: Signal) -> None:
        """Send a signal to every process of the command."""
        tree.send(self._members() - {self._spared}, signal.Signals[f"SIG{name}"])

    def hang_up(self) -> None:
        """Send SIGHUP to its own process group, and to the one in its terminal's foreground."""
        groups = {self._pid}
        if self._on_terminal:
            with suppress(OSError):
                groups.add(os.tcgetpgrp(self.outputs[STDOUT].descriptor))
        for number in (signal.SIGHUP, signal.SIGCONT):
            tree.send([-group for group in groups if group > 1], number)

    async def kill(self, first: Signal, grace: float) -> set[int]:
        """End the whole tree, and return the processes that would not die."""
        number = signal.Signals[f"SIG{first}"]
        if self._on_terminal and first == "TERM":
            self.signal("HUP")  # An interactive shell ignores SIGTERM.
        return await tree.end(self._members, grace, number, self._pid, self._spared)

    def resize(self, window: Window) -> None:
        if self._on_terminal and (terminal := self.outputs[STDOUT].descriptor) >= 0:
            with suppress(OSError, termios.error):
                termios.tcsetwinsize(terminal, (window.rows, window.columns))
                # At the same size too: a terminal that has just attached needs a redraw.
                if (foreground := os.tcgetpgrp(terminal)) > 0:
                    os.killpg(foreground, signal.SIGWINCH)

    async def end_input(self) -> None:
        """Close its stdin, or on a terminal type Ctrl-D."""
        if self.input:
            await self.input.write(b"\x04" if self._on_terminal else b"")
            self._input_ended = True
            if not self._on_terminal:
                self.input.close()

    def close(self) -> None:
        """Close our ends of its pipes. This kills none of its processes."""
        for pipe in (self.input, *self.outputs.values()):
            if pipe:
                pipe.close()
        if self._arrivals:
            self._arrivals.close()
        if self._supervisor:
            self._supervisor.release()
            self._supervisor = None

    def _watch_outputs(self) -> None:
        """epoll lists pipes in the order of their first unread byte, however late it is asked."""
        if len(self.outputs) > 1:
            self._arrivals = selectors.DefaultSelector()
            for lane, pipe in self.outputs.items():
                self._arrivals.register(pipe.descriptor, selectors.EVENT_READ, lane)

    def _members(self) -> set[int]:
        return tree.members(self._mark, self._supervisor.pid if self._supervisor else 0, self._pid)

    @property
    def _spared(self) -> int:
        return self._pid if self._wrapped else 0

    def _connect(self, stdin: Stdin, window: Window, theirs: list[int]) -> None:
        if stdin == "terminal":
            ours, terminal = os.openpty()
            theirs += [terminal] * 3
            self.outputs[STDOUT] = Pipe(ours)
            self.input = Pipe(os.dup(ours))
            termios.tcsetwinsize(terminal, (window.rows, window.columns))
            return
        if stdin == "open":
            end, ours = os.pipe()
            theirs.append(end)
            self.input = Pipe(ours)
        else:
            theirs.append(os.open(os.devnull, os.O_RDWR))
        for lane in (STDOUT, STDERR):
            ours, end = os.pipe()
            theirs.append(end)
            self.outputs[lane] = Pipe(ours)


async def kill_leftovers(mark: int) -> set[int]:
    """Kill what an earlier daemon left, and return the processes that would not die."""
    return await tree.end(lambda: tree.members(mark), grace=0)
