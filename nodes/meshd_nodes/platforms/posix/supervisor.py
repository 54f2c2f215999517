"""The program that is the parent of each command. It needs the standard library only.

The daemon starts it once, and it forks a supervisor for each socket that the daemon hands it. A
supervisor runs one command at a time. It waits in the daemon's place for a folder or a program on a
hung mount. On Linux it adopts the command's orphans, so that all which the command started stays
among its descendants, also after the daemon has crashed.
"""

import errno
import fcntl
import marshal
import os
import resource
import signal
import socket
import struct
import subprocess
import sys
import termios
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Final, NamedTuple

assert sys.platform != "win32"

# A run's processes have its mark as this limit, which Linux no longer uses.
RLIMIT_LOCKS: Final = 10
SUPERVISING: Final = 1 << 60  # Added to the mark in the supervisor's own limit.

# A supervisor reports pairs of a kind and a number.
REPORT: Final = struct.Struct("ii")
READY: Final = 0  # Its own pid.
STARTED: Final = 1  # The command's pid.
FAILED: Final = 2  # The errno for which the command did not start.
ENDED: Final = 3  # The command's exit status, as a shell gives it.
IDLE: Final = 4  # No process is left, and it takes another command.

_LENGTH: Final = struct.Struct("Q")
_DESCRIPTORS_AT_ONCE: Final = 200
_DAEMON_GONE: Final = signal.SIGVTALRM  # Any that nobody else sends.
_PR_SET_PDEATHSIG: Final = 1
_PR_SET_CHILD_SUBREAPER: Final = 36


class SupervisedCommand(NamedTuple):
    """What the daemon asks a supervisor to start."""

    argv: list[bytes]
    program: bytes
    folder: bytes
    environment: dict[bytes, bytes]
    keep: list[int]  # The numbers that the descriptors after stdin, stdout and stderr must have.
    mark: int
    on_terminal: bool
    ends_with_daemon: bool


def send_command(
    channel: socket.socket, command: SupervisedCommand, descriptors: list[int]
) -> None:
    body = marshal.dumps(tuple(command))
    data = _LENGTH.pack(len(body)) + body
    while descriptors:
        batch, descriptors = descriptors[:_DESCRIPTORS_AT_ONCE], descriptors[_DESCRIPTORS_AT_ONCE:]
        data = data[socket.send_fds(channel, [data[:1] if descriptors else data], batch) :]
    if data:
        channel.sendall(data)


def _receive_command(channel: socket.socket) -> tuple[SupervisedCommand, list[int]] | None:
    data, descriptors = b"", []
    while len(data) < _LENGTH.size or len(data) < _LENGTH.size + _LENGTH.unpack_from(data)[0]:
        more, batch, _, _ = socket.recv_fds(channel, 65536, _DESCRIPTORS_AT_ONCE)
        if not more:
            return None
        data += more
        descriptors += batch
    return SupervisedCommand(*marshal.loads(data[_LENGTH.size :])), descriptors


def _supervise(channel: socket.socket, prctl: Callable[[int, int], object]) -> None:
    """Run the commands that come over `channel`, one after another, until it closes."""
    signal.signal(_DAEMON_GONE, _end_all)
    prctl(_PR_SET_CHILD_SUBREAPER, 1)
    prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    _report(channel, (READY, os.getpid()))
    while received := _receive_command(channel):
        command, descriptors = received
        prctl(_PR_SET_PDEATHSIG, _DAEMON_GONE if command.ends_with_daemon else 0)
        try:
            child = _start(command, descriptors)
        except (OSError, ValueError) as error:
            _report(channel, (FAILED, getattr(error, "errno", errno.EINVAL)), (IDLE, 0))
        else:
            _report(channel, (STARTED, child.pid))
            _reap(channel, child)
        prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _start(command: SupervisedCommand, received: list[int]) -> "subprocess.Popen[bytes]":
    """Start the command with the `received` descriptors, and close them however that ends."""
    with ExitStack() as opened:
        moved, free = [], max(command.keep, default=2) + 1
        try:
            for descriptor in received:  # Out of the way of the numbers that are wanted.
                moved.append(fcntl.fcntl(descriptor, fcntl.F_DUPFD, free))
                opened.callback(os.close, moved[-1])
        finally:
            for descriptor in received:
                os.close(descriptor)
        stdin, stdout, stderr, *kept = moved
        for descriptor, number in zip(kept, command.keep, strict=True):
            opened.callback(os.close, os.dup2(descriptor, number))
        _carry(command.mark)
        opened.callback(_carry, command.mark + SUPERVISING)
        return subprocess.Popen(
            command.argv,
            executable=command.program,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            cwd=command.folder,
            env=command.environment,
            pass_fds=command.keep,
            start_new_session=True,
            preexec_fn=_take_terminal if command.on_terminal else None,
        )


def _reap(channel: socket.socket, child: "subprocess.Popen[bytes]") -> None:
    """Wait until no process is left. The usual end, with no orphan, is reported in one piece."""
    reports: list[tuple[int, int]] = []
    with suppress(ChildProcessError):
        while True:
            pid, status = os.waitpid(-1, os.WNOHANG if reports else 0)
            if not pid:
                _report(channel, reports.pop())
            elif pid == child.pid and child.returncode is None:
                child.returncode = code = os.waitstatus_to_exitcode(status)
                reports.append((ENDED, code if code >= 0 else 128 - code))
    _report(channel, *reports, (IDLE, 0))


def _end_all(*_: object) -> None:
    """Kill every descendant, and exit. A child that dies hands its own to this process."""
    with suppress(OSError):
        while True:
            with open(f"/proc/self/task/{os.getpid()}/children") as children:
                for child in children.read().split():
                    os.kill(int(child), signal.SIGKILL)
            os.wait()
    os._exit(0)


def _report(channel: socket.socket, *reports: tuple[int, int]) -> None:
    with suppress(OSError):  # The daemon has gone. The next one looks for what is left.
        channel.sendall(b"".join(REPORT.pack(*report) for report in reports))


def _carry(mark: int) -> None:
    """Set this process's mark, which the processes that it starts inherit."""
    if sys.platform == "linux":
        with suppress(ValueError):  # A hard limit is in the way. The variable remains.
            resource.setrlimit(RLIMIT_LOCKS, (mark, resource.getrlimit(RLIMIT_LOCKS)[1]))


def _take_terminal() -> None:
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)


def _load_prctl() -> Callable[[int, int], object]:
    if sys.platform == "linux":
        import ctypes

        prctl = ctypes.CDLL(None).prctl
        prctl.argtypes = [ctypes.c_int, *[ctypes.c_ulong] * 4]
        return lambda option, value: prctl(option, value, 0, 0, 0)
    return lambda option, value: None


def _main() -> None:
    # A command's `kill $PPID` must not end this. It would inherit a signal that was ignored.
    for name in ("HUP", "INT", "QUIT", "TERM", "USR1", "USR2"):
        signal.signal(signal.Signals[f"SIG{name}"], lambda *_: None)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # Supervisors leave no zombies.
    prctl, daemon = _load_prctl(), socket.socket(fileno=0)
    while handed := socket.recv_fds(daemon, 1, 1)[1]:
        with suppress(OSError):  # The daemon sees that socket end.
            if not os.fork():
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                os.dup2(handed[0], daemon.fileno())  # No command wants that number for its own.
                os.close(handed[0])
                with suppress(OSError):
                    _supervise(daemon, prctl)
                os._exit(0)
        os.close(handed[0])


if __name__ == "__main__":
    _main()
