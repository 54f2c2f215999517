"""A child process in a job object, with the interface of `posix.process`.

Nothing can leave the job, and Windows kills it when the daemon ends, however that happens.
"""

import os
import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Any, Final

import trio

from meshd_nodes.platforms.windows.names import require_plain_arguments
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.handover import HandedOrigin, HandedProcess, Keep
from meshd_protocol.messages.runs import Signal, Window
from meshd_protocol.tools import Stdin
from meshd_protocol.wire.splitter import Bytes
from meshd_protocol.wire.streams import STDERR, STDOUT

assert sys.platform == "win32"

import _winapi
import msvcrt
from asyncio.windows_utils import pipe

import win32job

PIPE_CAPACITY: Final = 1024 * 1024
_BUFFER: Final = 64 * 1024
_SUSPENDED: Final = 0x4
_KILLED: Final = 137  # What a shell says of SIGKILL.
_KILL_TIMEOUT: Final = 3.0
_jobs: Any = win32job  # Its stubs lack most types.


class Pipe:
    """Our end of a pipe. Windows cannot say that one is readable, so a read is kept under way."""

    def __init__(self, handle: int) -> None:
        self.ended = False
        self.descriptor, self.unwritten = -1, b""  # Only a handover needs these.
        self._handle = handle
        self._pending: _winapi.Overlapped | None = None

    def read_now(self) -> bytes:
        if not (read := self._reading()) or _winapi.WaitForSingleObject(read.event, 0):
            return b""
        self._pending = None
        try:
            read.GetOverlappedResult(True)
        except OSError:
            self.ended = True
            return b""
        return read.getbuffer() or b""

    async def readable(self) -> None:
        await trio.lowlevel.checkpoint()
        if read := self._reading():
            await trio.lowlevel.WaitForSingleObject(read.event)

    async def write(self, data: Bytes) -> None:
        self._pending, _ = _winapi.WriteFile(self._handle, bytes(data), overlapped=True)
        write = self._pending
        await trio.lowlevel.WaitForSingleObject(write.event)
        self._pending = None
        write.GetOverlappedResult(True)

    def close(self) -> None:
        if self._handle:
            if self._pending:
                with suppress(OSError):
                    self._pending.cancel()
                    self._pending.GetOverlappedResult(True)  # Until then its buffer is in use.
            _winapi.CloseHandle(self._handle)
            self._handle, self.ended = 0, True

    def _reading(self) -> _winapi.Overlapped | None:
        if not (self._pending or self.ended):
            try:
                self._pending, _ = _winapi.ReadFile(self._handle, _BUFFER, overlapped=True)
            except OSError:
                self.ended = True
        return self._pending


class Process:
    """A running command, with every process that it starts. See `posix.process.Process`."""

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
        import psutil

        if stdin == "terminal":
            raise MeshError(Code.INVALID, "A Windows Hand has no terminals. Run it without -t.")
        if not program:
            raise MeshError(
                Code.NOT_FOUND,
                "Shell lines on Windows need the bash of Git for Windows (winget install Git.Git)."
                " Or name a program, such as: powershell -Command ...",
            )
        require_plain_arguments(program, argv[1:])
        self.input: Pipe | None = None
        self.outputs: dict[int, Pipe] = {}
        self._job = _jobs.CreateJobObject(None, "")
        self._limit(_jobs.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE)
        with ExitStack() as theirs, ExitStack() as on_failure:
            on_failure.callback(self.close)
            ends = self._connect(stdin, theirs)
            self._child = subprocess.Popen(
                [program, *argv[1:]],
                stdin=ends[0],
                stdout=ends[1],
                stderr=ends[2],
                cwd=folder,
                env={name.upper(): value for name, value in environment.items()},
                # Suspended, so that it starts nothing before it is in the job.
                creationflags=subprocess.CREATE_NO_WINDOW | _SUSPENDED,
            )
            on_failure.callback(self._child.kill)
            self._handle = int(self._child._handle)  # type: ignore[attr-defined]
            _jobs.AssignProcessToJobObject(self._job, self._handle)
            psutil.Process(self._child.pid).resume()
            on_failure.pop_all()

    @classmethod
    def adopt(cls, handed: HandedProcess, mark: int) -> "Process":
        raise NotImplementedError("A daemon on Windows hands nothing over.")

    def hand_over(self, keep: Keep) -> HandedProcess:
        raise NotImplementedError("A daemon on Windows hands nothing over.")

    async def started(self) -> None:
        """It runs as soon as it is made."""

    async def wait(self) -> int:
        if self._child.poll() is None:
            await trio.lowlevel.WaitForSingleObject(self._handle)
        return self._child.wait()

    def read_now(self) -> list[tuple[int, bytes]]:
        return [(lane, data) for lane, pipe in self.outputs.items() if (data := pipe.read_now())]

    def signal(self, name: Signal) -> None:
        """Do nothing: Windows has no signals to pass on."""

    def hang_up(self) -> None:
        """Do nothing, as for any signal."""

    async def kill(self, first: Signal, grace: float) -> set[int]:
        """End the whole job at once: a program without a console cannot be asked to end."""
        _jobs.TerminateJobObject(self._job, _KILLED)
        with trio.move_on_after(_KILL_TIMEOUT):
            while self._members():
                await trio.sleep(0.01)
        return self._members()

    def resize(self, window: Window) -> None:
        pass

    async def end_input(self) -> None:
        if self.input:
            self.input.close()

    def close(self) -> None:
        for end in (self.input, *self.outputs.values()):
            if end:
                end.close()
        self._limit(0)  # A program that ended by itself may leave a daemon running.
        self._job.Close()

    def _members(self) -> set[int]:
        return set(_jobs.QueryInformationJobObject(self._job, _jobs.JobObjectBasicProcessIdList))

    def _limit(self, flags: int) -> None:
        limits = _jobs.QueryInformationJobObject(self._job, _jobs.JobObjectExtendedLimitInformation)
        limits["BasicLimitInformation"]["LimitFlags"] = flags
        _jobs.SetInformationJobObject(self._job, _jobs.JobObjectExtendedLimitInformation, limits)

    def _connect(self, stdin: Stdin, theirs: ExitStack) -> list[int]:
        def lend(handle: int) -> int:
            theirs.callback(os.close, file := msvcrt.open_osfhandle(handle, 0))
            return file

        ends = [subprocess.DEVNULL]
        if stdin == "open":
            reading, writing = pipe(overlapped=(False, True), bufsize=_BUFFER)
            self.input, ends[0] = Pipe(writing), lend(reading)
        for lane in (STDOUT, STDERR):
            reading, writing = pipe(overlapped=(True, False), bufsize=_BUFFER)
            self.outputs[lane] = Pipe(reading)
            ends.append(lend(writing))
        return ends


async def kill_leftovers(mark: int) -> set[int]:
    return set()  # A job object ends with the daemon that made it.


def hand_over_origins(keep: Keep) -> list[HandedOrigin]:
    """Commands have no supervisors here."""
    return []


def adopt_origins(origins: list[HandedOrigin]) -> None:
    assert not origins
