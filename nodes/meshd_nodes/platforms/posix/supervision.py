"""The daemon's side of `supervisor`: handing one a command, and hearing its reports."""

import os
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Final

import trio

assert sys.platform != "win32"

from meshd_nodes.platforms.posix import supervisor
from meshd_nodes.platforms.posix.supervisor import (
    ENDED,
    FAILED,
    IDLE,
    READY,
    REPORT,
    STARTED,
    SupervisedCommand,
    send_command,
)
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.handover import HandedOrigin, HandedProcess, Keep

_IDLE_SECONDS: Final = 30.0
_START_SECONDS: Final = 0.5
# Read now, since an upgrade may replace the file with one that takes other commands.
_PROGRAM: Final = {"PROGRAM": supervisor.__loader__.get_source(supervisor.__name__)}  # type: ignore[union-attr]
_RUN_PROGRAM: Final = "import os; exec(os.environ.pop('PROGRAM'))  # meshd's supervisor"


class Supervisor:
    """The daemon's handle on a supervisor process, which runs one command at a time."""

    def __init__(self, channel: socket.socket) -> None:
        self._channel = channel
        self._reports: dict[int, int] = {}
        self._gone = False
        self._in_sandbox = False
        self._pid = 0  # Until it has reported.

    @classmethod
    def adopt(cls, handed: HandedProcess) -> "Supervisor":
        """The last daemon's. It may be of another version, so it gets no further command."""
        adopted = cls(socket.socket(fileno=handed.supervisor))
        adopted._pid, adopted._reports[STARTED] = handed.supervisor_pid, handed.pid
        if handed.status is not None:
            adopted._reports[ENDED] = handed.status
        _pool.adopted.add(adopted)
        return adopted

    def hand_over(self, keep: Keep) -> tuple[int, int, int, int | None]:
        """The first fields of a `HandedProcess`."""
        return keep(self._channel.fileno()), self._pid, self.command_pid, self.status

    @property
    def pid(self) -> int:
        """Its pid, or 0 once it has gone. This reads no report, which `wait` may be awaiting."""
        poll = select.poll()
        poll.register(self._channel, select.POLLIN)
        return 0 if any(events & select.POLLHUP for _, events in poll.poll(0)) else self._pid

    @property
    def status(self) -> int | None:
        """The command's exit status, if that has been heard."""
        return self._reports.get(ENDED)

    @property
    def command_pid(self) -> int:
        """The command's pid, or 0 before it has started."""
        return self._reports.get(STARTED, 0)

    def start(self, command: SupervisedCommand, ends: list[int]) -> None:
        """Have it start a command with `ends` as its stdin, stdout and stderr."""
        self._reports.clear()
        self._in_sandbox = command.ends_with_daemon
        send_command(self._channel, command, ends + command.keep)

    async def started(self) -> None:
        """Wait until the program runs. Raises `OSError` if it cannot.

        A cancel gets through only when the start is stuck, so that a stop can warn the program.
        """
        with trio.CancelScope(shield=True):
            await self._until(lambda: self._pid)
            with trio.move_on_after(_START_SECONDS):
                await self._until(lambda: self._reports)
        await self._until(lambda: self._reports)
        if number := self._reports.get(FAILED):
            raise OSError(number, os.strerror(number))

    async def wait(self) -> int:
        await self._until(lambda: ENDED in self._reports)
        return self._reports[ENDED]

    def is_idle(self) -> bool:
        """Whether it takes another command. Not for use while `wait` is under way."""
        while not self._gone and self._read():
            pass
        return not self._gone and IDLE in self._reports

    def release(self) -> None:
        """Give it back for another command. Processes that this one has left go on without it."""
        # A sandbox leaves nothing, but its first process is reaped a moment after its command.
        is_free = self.is_idle() or (
            self._in_sandbox and self.status is not None and not self._gone
        )
        if is_free and self not in _pool.adopted:
            _pool.keep(self)
        else:
            self.end()

    def end(self) -> None:
        if not self._gone and self.pid:
            with suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGKILL)
        self._channel.close()
        _pool.forget(self)

    async def _until(self, is_reported: Callable[[], object]) -> None:
        while not is_reported():
            if self._gone:
                problem = "Its parent process was killed, so its outcome is unknown."
                raise MeshError(Code.LOST, problem)
            await trio.lowlevel.wait_readable(self._channel)
            self._read()

    def _read(self) -> bool:
        """Take in its reports. False if there was nothing to read."""
        try:
            data = self._channel.recv(8 * REPORT.size, socket.MSG_DONTWAIT)
        except BlockingIOError:
            return False
        except ConnectionError:
            data = b""
        self._reports.update(REPORT.iter_unpack(data))
        self._pid = self._reports.pop(READY, self._pid)
        self._gone = not data
        return True


class _Pool:
    """Idle supervisors, kept because a new one takes longer than a short command.

    Those that are not needed for a while are ended, and with the last the process that forks them.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._all: set[Supervisor] = set()
        self._kept: dict[Supervisor, float] = {}  # Idle, or about to be, and since when.
        self._origin: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self.adopted: set[Supervisor] = set()
        self._old_origins: list[HandedOrigin] = []

    def take(self) -> Supervisor:
        with self._lock:
            for kept in reversed(self._kept):
                if kept.is_idle():
                    del self._kept[kept]
                    return kept
            ours, theirs = socket.socketpair()
            with theirs:
                socket.send_fds(self._origin_channel(), [b"\0"], [theirs.fileno()])
            self._all.add(new := Supervisor(ours))
            return new

    def keep(self, supervisor: Supervisor) -> None:
        with self._lock:
            self._kept[supervisor] = time.monotonic()

    def forget(self, supervisor: Supervisor) -> None:
        with self._lock:
            self._all.discard(supervisor)
            self._kept.pop(supervisor, None)
            if supervisor in self.adopted:
                self.adopted.remove(supervisor)
                self.adopt_origins([])

    def hand_over_origins(self, keep: Keep) -> list[HandedOrigin]:
        with self._lock:
            origins = [*self._old_origins]
            if self._origin:
                origins.append(HandedOrigin(self._origin[1].fileno(), self._origin[0].pid))
            return [HandedOrigin(keep(each.socket), each.pid) for each in origins]

    def adopt_origins(self, origins: list[HandedOrigin]) -> None:
        """Keep them while any adopted command runs. Call it once all of those are adopted."""
        self._old_origins += origins
        while self._old_origins and not self.adopted:
            origin = self._old_origins.pop()
            os.close(origin.socket)
            threading.Thread(target=_reap, args=[origin.pid], daemon=True).start()

    def _end_idle(self, origin: tuple[subprocess.Popen[bytes], socket.socket]) -> None:
        """The work of a thread that lasts as long as `origin`."""
        while self._origin is origin:
            time.sleep(_IDLE_SECONDS / 10)
            with self._lock:
                for kept, since in [*self._kept.items()]:
                    if time.monotonic() > since + _IDLE_SECONDS:
                        kept.end()
                if not self._all:
                    self._origin = None
        origin[1].close()
        origin[0].wait()

    def _origin_channel(self) -> socket.socket:
        """The socket to the process that forks supervisors, which ends with the daemon."""
        if not self._origin or self._origin[0].poll() is not None:
            ours, theirs = socket.socketpair()
            with theirs:
                process = subprocess.Popen(
                    [sys.executable, "-P", "-S", "-c", _RUN_PROGRAM],
                    env=os.environ | _PROGRAM,
                    stdin=theirs.fileno(),
                    stdout=subprocess.DEVNULL,
                    cwd="/",
                    start_new_session=True,
                )
            self._origin = process, ours
            threading.Thread(target=self._end_idle, args=[self._origin], daemon=True).start()
        return self._origin[1]


def _reap(pid: int) -> None:
    with suppress(ChildProcessError):
        os.waitpid(pid, 0)


_pool: Final = _Pool()
hand_over_origins: Final = _pool.hand_over_origins
adopt_origins: Final = _pool.adopt_origins
take_supervisor: Final = _pool.take
