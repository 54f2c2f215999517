"""One open page, as the server sees it: what its slots should hold, and the tasks that fill them.

A slot has only a latest content, which is drawn when the browser is ready for it. So a slow
browser skips frames, and nothing piles up for it.
"""

from collections.abc import Awaitable, Callable
from typing import Any, Final, TypeAlias

import anyio
from anyio.abc import TaskGroup

from meshd_nodes.client.asynchronous import AsyncMesh
from meshd_nodes.face.text.card_changes import CardChanges
from meshd_nodes.face.web.markup import Content, render
from meshd_nodes.face.web.parts import problem
from meshd_nodes.face.web.passes import Pass, Passes
from meshd_nodes.home import Home
from meshd_protocol.errors import Code, MeshError

Drawing: TypeAlias = "Content | Callable[[], Content]"
Patch: TypeAlias = tuple[str, str, str]  # A slot, an entry of it or "" for all of it, and HTML.
_POLL: Final = 1.0


class WebSite:
    """What all the open pages share."""

    def __init__(self, home: Home) -> None:
        self.home = home
        self.passes = Passes(home)
        self.closing = False
        self.keys: dict[str, str] = {}  # By browser, to sign its downloads.
        self.last_heard: dict[tuple[str, str], Any] = {}  # By question and device.
        self._changed: anyio.Event | None = None

    def refresh(self) -> None:
        """Have every page look again now."""
        if self._changed:
            self._changed.set()
        self._changed = None

    async def pause(self, seconds: float) -> None:
        self._changed = self._changed or anyio.Event()
        with anyio.move_on_after(seconds):
            await self._changed.wait()


class Screen:
    def __init__(self, site: WebSite, browser: Pass, mesh: AsyncMesh, tasks: TaskGroup) -> None:
        self.site = site
        self.browser = browser
        self.operator = browser.rights == "operator"
        self.mesh = mesh
        self.changes = CardChanges()
        self._tasks = tasks
        self._due: dict[str, dict[str, Drawing]] = {}
        self._sent: dict[str, str] = {}
        self._news = anyio.Event()

    def fill(self, slot: str, drawing: Drawing) -> None:
        self._due[slot] = {"": drawing}
        self._news.set()

    def put(self, slot: str, entry: str, drawing: Drawing) -> None:
        """Change the slot's element with the id `entry`, or add it at the end."""
        self._due.setdefault(slot, {})[entry] = drawing
        self._news.set()

    def poll(self, slot: str, draw: Callable[[], Awaitable[Content]], every: float = _POLL) -> None:
        """Keep a `live` slot filled with the outcome of a query."""

        async def ask() -> None:
            while True:
                self.fill(slot, await draw())
                self.mended(slot)
                await self.site.pause(every)

        self.follow(slot, ask)

    def follow(self, slot: str, work: Callable[[], Awaitable[None]]) -> None:
        """Run `work` until it returns. If it fails, the slot keeps what it had, under the cause."""

        async def insist() -> None:
            while True:
                try:
                    return await work()
                except MeshError as error:
                    if error.code == Code.NO_DAEMON:
                        raise  # The browser opens a new stream, which finds the next daemon.
                    self.fill(f"{slot}-problem", problem(error.message))
                await self.site.pause(_POLL)

        self._tasks.start_soon(insist)

    def mended(self, slot: str) -> None:
        self.fill(f"{slot}-problem", None)

    async def patches(self, patience: float) -> list[Patch]:
        with anyio.move_on_after(patience):
            await self._news.wait()
        due, self._due, self._news = self._due, {}, anyio.Event()
        patches = []
        for slot, entries in due.items():
            for entry, drawing in entries.items():
                html = render(drawing() if callable(drawing) else drawing)
                if self._sent.pop(slot, None) != html or entry:
                    patches.append((slot, entry, str(html)))
                if not entry:
                    self._sent[slot] = html
        return patches
