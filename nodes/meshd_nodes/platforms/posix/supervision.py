"""The daemon's side of `supervisor`. Only `Supervisor.wait` needs the event loop's thread."""

import os
import select
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Final

import trio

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

assert sys.platform != "win32"

_MOST_KEPT: Final = 4


class Supervisor:
    """The daemon's handle on a supervisor process, which runs one command at a time."""

    def __init__(self, channel: socket.socket) -> None:
        self._channel = channel
        self._reports: dict[int, int] = {}
        self._gone = False
        self._in_sandbox = False
        while READY not in self._reports and not self._gone:
            self._read()
        if self._gone:
            channel.close()
            raise MeshError(Code.FAILED, "meshd cannot start a process. Too many may be running.")
        self._pid = self._reports[READY]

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

    def start(self, command: SupervisedCommand, ends: list[int]) -> int:
        """Start a command with `ends` as its stdin, stdout and stderr, and return its pid.

        It blocks this thread until the program runs, and raises `OSError` if it cannot.
        """
        self._reports.clear()
        self._in_sandbox = command.ends_with_daemon
        send_command(self._channel, command, ends + command.keep)
        while not self._reports:
            self._require_alive()
            self._read()
        if number := self._reports.get(FAILED):
            raise OSError(number, os.strerror(number), os.fsdecode(command.program))
        return self._reports[STARTED]

    async def wait(self) -> int:
        while self.status is None:
            self._require_alive()
            await trio.lowlevel.wait_readable(self._channel)
            self._read(socket.MSG_DONTWAIT)
        return self.status

    def is_idle(self) -> bool:
        """Whether it takes another command. Not for use while `wait` is under way."""
        while not self._gone and self._read(socket.MSG_DONTWAIT):
            pass
        return not self._gone and IDLE in self._reports

    def release(self) -> None:
        """Give it back for another command. Processes that this one has left go on without it."""
        # A sandbox leaves nothing, but its first process is reaped a moment after its command.
        if self.is_idle() or (self._in_sandbox and self.status is not None and not self._gone):
            _pool.keep(self)
        else:
            self.end()

    def end(self) -> None:
        if not self._gone and self.pid:
            with suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGKILL)
        self._channel.close()

    def _read(self, flags: int = 0) -> bool:
        """Take in its reports. False if there was nothing to read."""
        try:
            data = self._channel.recv(8 * REPORT.size, flags)
        except BlockingIOError:
            return False
        except ConnectionError:
            data = b""
        self._reports.update(REPORT.iter_unpack(data))
        self._gone = not data
        return True

    def _require_alive(self) -> None:
        if self._gone:
            raise MeshError(Code.LOST, "Its parent process was killed, so its outcome is unknown.")


class _Pool:
    """A few idle supervisors, kept because a new one takes longer than a short command."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._kept: list[Supervisor] = []  # Idle, or about to be. The oldest comes first.
        self._origin: tuple[subprocess.Popen[bytes], socket.socket] | None = None

    def take(self) -> Supervisor:
        with self._lock:
            for kept in reversed(self._kept):
                if kept.is_idle():
                    self._kept.remove(kept)
                    return kept
        ours, theirs = socket.socketpair()
        with theirs, self._lock:
            socket.send_fds(self._origin_channel(), [b"\0"], [theirs.fileno()])
        return Supervisor(ours)

    def keep(self, supervisor: Supervisor) -> None:
        with self._lock:
            self._kept.append(supervisor)
            if len(self._kept) > _MOST_KEPT:
                self._kept.pop(0).end()

    def _origin_channel(self) -> socket.socket:
        """The socket to the process that forks supervisors, which ends with the daemon."""
        if not self._origin or self._origin[0].poll() is not None:
            ours, theirs = socket.socketpair()
            with theirs:
                process = subprocess.Popen(
                    [sys.executable, "-P", "-S", supervisor.__file__],
                    stdin=theirs.fileno(),
                    stdout=subprocess.DEVNULL,
                    cwd="/",
                    start_new_session=True,
                )
            self._origin = process, ours
        return self._origin[1]


_pool: Final = _Pool()
take_supervisor: Final = _pool.take
