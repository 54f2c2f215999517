"""One open page, as the server sees it: what its slots should hold, and the tasks that fill them.

A slot has only a latest content, which is drawn when the browser is ready for it. So a slow
browser skips frames, and nothing piles up for it.
"""

from collections.abc import Awaitable, Callable
from typing import Any, Final, TypeAlias
from weakref import WeakSet

import anyio
from anyio.abc import TaskGroup
from attrs import Factory, frozen

from meshd_nodes.client.asynchronous import AsyncMesh
from meshd_nodes.face.polling import Absences, Poll, Poller
from meshd_nodes.face.text.card_changes import CardChanges
from meshd_nodes.face.web.markup import Content, Html, render
from meshd_nodes.face.web.parts import problem
from meshd_nodes.face.web.passes import Pass, Passes
from meshd_nodes.home import Home
from meshd_protocol import methods
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.links import Empty

Drawing: TypeAlias = "Content | Callable[[], Content]"
Patch: TypeAlias = tuple[str, str, str]  # A slot, an entry of it or "" for all of it, and HTML.
_POLL_INTERVAL: Final = 1.0
_RETRY: Final = 1.0


@frozen
class Location:
    """What the address bar asks for."""

    page: str
    parameters: dict[str, str] = Factory(dict)


class WebSite:
    """What all the open pages share."""

    def __init__(self, home: Home) -> None:
        self.home = home
        self.passes = Passes(home)
        self.closing = False
        self.keys: dict[str, str] = {}  # By browser, to sign its downloads.
        self.last_heard: dict[tuple[str, str], Any] = {}  # By question and device.
        self.pollers: WeakSet[Poller] = WeakSet()  # One for each open page.

    def refresh(self) -> None:
        """Have every open page repeat its queries now."""
        for poller in self.pollers:
            poller.hurry()


class Screen:
    """What a page's `show` draws on. Its tasks and its connection end with the browser's stream."""

    def __init__(
        self, site: WebSite, browser: Pass, location: Location, mesh: AsyncMesh, tasks: TaskGroup
    ) -> None:
        self.site = site
        self.location = location
        self.browser = browser
        self.operator = browser.rights == "operator"
        self.mesh = mesh
        self.changes = CardChanges()
        self.returned: list[str] = []  # Devices that are back, which the browser is yet to hear.
        self._tasks = tasks
        self._due: dict[str, dict[str, Drawing]] = {}
        self._sent: dict[str, str] = {}
        self._news = anyio.Event()
        self._poller = Poller()
        self._poller.start(tasks)
        site.pollers.add(self._poller)
        self._return = anyio.Event()
        self._absences = Absences(self._came_back)
        self._poller.add(Poll(self._look_at_links, lambda: None, 2 * _POLL_INTERVAL))

    def fill(self, slot: str, drawing: Drawing) -> None:
        """Replace all that a slot holds. A function is called only when a frame is sent."""
        self._due[slot] = {"": drawing}
        self._news.set()

    def put(self, slot: str, entry: str, drawing: Drawing) -> None:
        """Change the slot's element with the id `entry`, or add it at the end."""
        self._due.setdefault(slot, {})[entry] = drawing
        self._news.set()

    def poll(
        self, slot: str, draw: Callable[[], Awaitable[Content]], every: float = _POLL_INTERVAL
    ) -> None:
        """Keep a `live` slot filled with the outcome of a query."""

        async def fetch() -> Html:
            return render(await draw())

        def show() -> None:
            if poll.failure:
                self._show_failure(slot, poll.failure)
            else:
                self.fill(slot, poll.value)
                self.mended(slot)

        poll = self._poller.add(Poll(fetch, show, every))

    def follow(self, slot: str, work: Callable[[], Awaitable[None]]) -> None:
        """Run `work` until it returns. If it fails, the slot keeps what it had, under the cause."""

        async def retry() -> None:
            while True:
                try:
                    return await work()
                except MeshError as error:
                    self._show_failure(slot, error)
                await anyio.sleep(_RETRY)

        self._tasks.start_soon(retry)

    def mended(self, slot: str) -> None:
        """Take away the failure that is shown above a slot."""
        self.fill(f"{slot}-problem", None)

    async def next_return(self) -> None:
        """Wait until a device that is out of reach has come back."""
        await self._return.wait()

    async def patches(self, timeout: float) -> list[Patch]:
        """Wait up to `timeout` for changes, and return what the browser has to apply."""
        with anyio.move_on_after(timeout):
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

    async def _look_at_links(self) -> None:
        peers = (await self.mesh.send(methods.PEERS, Empty())).peers
        self._absences.hear({peer.name: peer.online for peer in peers})

    def _came_back(self, name: str) -> None:
        self.returned.append(name)
        self._poller.hurry()  # Or a slow one's failure would outlast its cause.
        self._news.set()
        self._return.set()
        self._return = anyio.Event()

    def _show_failure(self, slot: str, error: MeshError) -> None:
        if error.code == Code.NO_DAEMON:
            raise error  # The browser opens a new stream, which finds the next daemon.
        self.fill(f"{slot}-problem", problem(error.message))
