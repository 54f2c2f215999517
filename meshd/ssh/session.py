"""An SSH session as one run: a command, a shell or SFTP."""

import asyncio
import re
from contextlib import suppress
from typing import Any, Final, get_args

import anyio
import asyncssh

from meshd.ssh.closed_output import ClosedOutputs
from meshd_nodes.client import requests
from meshd_nodes.client.asynchronous import AsyncMesh, AsyncRun
from meshd_nodes.client.notices import RunNotices
from meshd_nodes.client.outcome import Output
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.runs import Signal
from meshd_protocol.text import printable
from meshd_protocol.tools import LOGIN_FOLDER

# ssh sends these unasked. The peer may lack that locale, and has one of its own.
_LOCALE: Final = re.compile(
    "LANG|LANGUAGE|LC_(ALL|CTYPE|COLLATE|MESSAGES|MONETARY|NUMERIC|TIME|ADDRESS|IDENTIFICATION"
    "|MEASUREMENT|NAME|PAPER|TELEPHONE|TERMINAL|TERMINAL_VERSION)"
)
_HANGUP_SECONDS: Final = 3.0
_BROKEN_PIPE: Final = 141
_CLOSED_OUTPUTS: Final = ClosedOutputs()


class Session(asyncssh.SSHServerSession[bytes]):
    """Joins a channel to its run, each at the other's pace. If ssh leaves first, it hangs up."""

    def __init__(self, mesh: AsyncMesh, peer: str, tasks: asyncio.TaskGroup) -> None:
        self._mesh = mesh
        self._peer = peer
        self._tasks = tasks
        self._run: AsyncRun | None = None
        self._window: dict[str, int] | None = None
        self._writable = asyncio.Event()
        self._writable.set()
        self._following: asyncio.Task[None] | None = None
        self._resuming: asyncio.Task[None] | None = None
        self._is_running = False
        self._output_closed = False

    def connection_made(self, chan: asyncssh.SSHServerChannel[bytes]) -> None:
        self._channel = chan
        self._end_watch = _CLOSED_OUTPUTS.watch(chan, self._close_output)

    def connection_lost(self, exc: Exception | None) -> None:
        self._end_watch()
        for task in filter(None, (self._following, self._resuming)):
            task.cancel()
        if self._run and not self._run.exchange.finished:
            self._tasks.create_task(self._hang_up(self._run))

    def pty_requested(
        self, term_type: str, term_size: tuple[int, int, int, int], term_modes: object
    ) -> bool:
        self.terminal_size_changed(*term_size)
        return True

    def terminal_size_changed(self, width: int, height: int, pixwidth: int, pixheight: int) -> None:
        self._window = {"rows": min(height, 65535), "columns": min(width, 65535)}
        self._nudge(window=self._window)

    def shell_requested(self) -> bool:
        return True

    def exec_requested(self, command: str) -> bool:
        return True

    def subsystem_requested(self, subsystem: str) -> bool:
        self._window = None
        return subsystem == "sftp"

    def session_started(self) -> None:
        tool, args = ("sftp", {}) if self._channel.get_subsystem() else ("run", self._arguments())
        how = {"feeds": True, "piped": not self._window, "window": self._window}
        self._run = self._mesh.start(self._peer, tool, args, **how)
        self._following = self._tasks.create_task(self._follow(self._run))

    def data_received(self, data: bytes, datatype: asyncssh.DataType) -> None:
        assert self._run
        self._mesh.act(self._run.exchange.write, data)
        if not self._run.exchange.wants_input():
            self._channel.pause_reading()
            self._resuming = self._tasks.create_task(self._resume_input(self._run))

    def eof_received(self) -> bool:
        if self._run and not self._window:  # A terminal has no end of input, as under sshd.
            self._run.close_stdin()
        return True

    def signal_received(self, signal: str) -> None:
        if signal in get_args(Signal):
            self._nudge(signal=signal)
        elif signal == "KILL" and self._run:
            self._mesh.act(requests.cancel, self._run.exchange)

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    def _arguments(self) -> dict[str, Any]:
        sent = self._channel.get_environment()
        env = {name: value for name, value in sent.items() if not _LOCALE.fullmatch(name)}
        if term := self._channel.get_terminal_type():
            env["TERM"] = term
        line = self._channel.get_command() or requests.LOGIN_SHELL
        return requests.run_arguments(line, shell=True, cwd=LOGIN_FOLDER, env=env)

    def _close_output(self) -> None:
        self._output_closed = True

    def _nudge(self, **change: object) -> None:
        if self._run:
            self._mesh.act(requests.nudge, self._run.exchange, **change)

    async def _resume_input(self, run: AsyncRun) -> None:
        await self._mesh.until(run.exchange.wants_input)
        self._channel.resume_reading()

    async def _follow(self, run: AsyncRun) -> None:
        self._channel.exit(await self._carry_output(run))

    async def _carry_output(self, run: AsyncRun) -> int:
        """Returns the exit status."""
        notices = RunNotices(self._tell)
        try:
            async for event in run:
                self._is_running = isinstance(event, Output) or (
                    event.state == "running" and not event.stale
                )
                if not isinstance(event, Output):
                    notices.tell(run.exchange, event)
                elif event.stream == "stderr":
                    self._channel.write_stderr(event.data)
                elif self._output_closed:
                    return _BROKEN_PIPE
                else:
                    self._channel.write(event.data)
                await self._writable.wait()
            done = run.exchange.done()
            if done.error:
                self._tell(f"meshd: {self._explain(done.error)}")
            return done.exit_status
        except MeshError as error:
            self._tell(f"meshd: {error}")
            return 255
        except BrokenPipeError:  # ssh has closed the channel.
            return _BROKEN_PIPE

    async def _hang_up(self, run: AsyncRun) -> None:
        """Send SIGHUP, which spares tmux and what is under nohup. If the run goes on, cancel it."""
        with suppress(MeshError):
            if self._is_running:
                self._nudge(hangup=True)
                with anyio.move_on_after(_HANGUP_SECONDS):
                    async for _ in run:
                        pass
            if not run.exchange.finished:
                await run.cancel()
        self._mesh.act(run.exchange.abandon)

    def _explain(self, error: MeshError) -> str:
        if error.code == Code.UNKNOWN_TOOL:
            return f"{self._peer} serves no SFTP. Upgrade meshd there, or use `meshd cp`."
        return str(error)

    def _tell(self, text: str) -> None:
        end = "\r\n" if self._window else "\n"
        with suppress(BrokenPipeError):
            self._channel.write_stderr((printable(text) + "\n").replace("\n", end).encode())
