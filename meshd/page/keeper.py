"""Keeping the page's server running. It is a process of its own, so the daemon stays small."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from typing import Final

import trio
from attrs import asdict

from meshd.logs import log
from meshd.page.settings import WebSettings
from meshd_nodes.changes import Changes
from meshd_nodes.home import Home
from meshd_protocol.errors import Code, MeshError

_FIRST_PAUSE: Final = 1.0
_LONGEST_PAUSE: Final = 30.0


class PageKeeper:
    """Serves the page as `settings` say, and tries again for as long as that fails.

    `former` is the server of the daemon that was in this process before a restart.
    """

    active = 0

    def __init__(self, settings: WebSettings, former: int, nursery: trio.Nursery) -> None:
        self.pid = former  # Of the child that has yet to be waited for.
        self._settings = settings
        self._nursery = nursery
        self._keeping = trio.CancelScope()
        self._one_server = trio.Lock()
        self._serving = False
        self._failure: MeshError | None = None
        self._changes = Changes()

    async def start(self) -> None:
        self._keeping, self._serving, self._failure = trio.CancelScope(), False, None
        self._nursery.start_soon(self._keep, self._settings, self._keeping)

    async def stop(self) -> None:
        self._keeping.cancel()
        async with self._one_server:
            pass

    async def apply(self, settings: WebSettings) -> None:
        """Return once the page is served so, or no longer is. Raises what is in the way."""
        if settings != self._settings or not self._serving:
            self._settings = settings
            self._keeping.cancel()
            await self.start()
        await self._changes.until(lambda: self._serving or self._failure or not self._is_wanted)
        if self._failure:
            raise MeshError(self._failure.code, self._failure.message)

    async def problem(self) -> str:
        return f"The web page is not served. {self._failure}" if self._failure else ""

    def url(self, home: Home) -> str:
        """Where the page is served. Empty if it is not."""
        if not self._serving:
            return ""
        from meshd_nodes.face.web.address import last_published

        published = last_published(home)
        return published.url if published else ""

    @property
    def _is_wanted(self) -> bool:
        return bool(self._settings.listen or self.pid)

    async def _keep(self, settings: WebSettings, scope: trio.CancelScope) -> None:
        with scope:
            async with self._one_server:
                if self.pid:  # The restart has closed its stdin, so it is ending.
                    with suppress(ChildProcessError):
                        await trio.to_thread.run_sync(os.waitpid, self.pid, 0)
                    self.pid = 0
                self._changes.announce()
                pause = _FIRST_PAUSE
                while settings.listen:
                    failure = await self._serve(settings)
                    if failure and not self._failure:
                        log.warning("no web page", cause=failure.message)
                    self._serving, self._failure = False, failure
                    self._changes.announce()
                    await trio.sleep(pause)
                    pause = min(2 * pause, _LONGEST_PAUSE) if failure else _FIRST_PAUSE

    async def _serve(self, settings: WebSettings) -> MeshError | None:
        """Run one server to its end. None if it ended only to be started again."""
        command = [sys.executable, "-P", "-m", "meshd.page", json.dumps(asdict(settings))]
        try:
            child = await trio.lowlevel.open_process(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE
            )
        except OSError as error:
            return MeshError(Code.FAILED, f"Its server cannot be started: {error}.")
        assert child.stdin and child.stdout
        self.pid = child.pid
        try:
            report = b""
            while not report.endswith(b"\n") and (more := await child.stdout.receive_some()):
                report += more
            if report.endswith(b"\n"):
                if problem := json.loads(report):
                    return MeshError(**problem)
                self._serving, self._failure = True, None
                self._changes.announce()
            if status := await child.wait():
                return MeshError(Code.FAILED, f"Its server ended with {status}. See crash.log.")
            return None
        finally:
            child.kill()
            with trio.CancelScope(shield=True):
                await child.wait()
                await child.stdin.aclose()
                await child.stdout.aclose()
            self.pid = 0
