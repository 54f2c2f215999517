"""The choices that forms offer: devices, folders, projects, models and conversations."""

import posixpath
import time
from contextlib import suppress
from typing import Final, TypeAlias

import anyio

from meshd_nodes.client.asynchronous import AsyncMesh
from meshd_nodes.face.forms.fields import Option
from meshd_nodes.face.text.values import device_and_folder
from meshd_protocol import methods
from meshd_protocol.conversation.requests import ListConversations
from meshd_protocol.errors import MeshError
from meshd_protocol.messages.links import Empty
from meshd_protocol.methods import Method, Reply, Request
from meshd_protocol.workflows.projects import Browse
from meshd_protocol.workflows.specs import Place

# When each folder was listed, and what it held. A Hand audits each listing, so no key press asks.
Listings: TypeAlias = dict[tuple[str, Place], tuple[float, list[str]]]
_FRESH: Final = 30.0
_PATIENCE: Final = 4.0  # For all that one drawing of a form asks.
_MOST_SUGGESTED: Final = 40


class Lookup:
    """Asks one Mind, for one drawing of a form. What it cannot learn in time is not offered."""

    def __init__(self, mesh: AsyncMesh, mind: str, listings: Listings) -> None:
        self.mesh = mesh
        self.mind = mind
        self._listings = listings
        self._deadline = time.monotonic() + _PATIENCE

    async def ask(self, method: Method[Request, Reply], request: Request) -> Reply | None:
        with anyio.move_on_after(self._deadline - time.monotonic()), suppress(MeshError):
            return await self.mesh.send(method, request, self.mind)
        return None

    async def models(self) -> list[str]:
        """The default comes first."""
        found = await self.ask(methods.MIND_MODELS, Empty())
        return [each.name for each in found.models] if found else []

    async def projects(self) -> list[Option]:
        found = await self.ask(methods.PROJECT_LIST, Empty())
        return [Option(p.name, f"{p.name} ({p.place})") for p in found.projects] if found else []

    async def conversations(self) -> list[Option]:
        found = await self.ask(methods.MIND_LIST, ListConversations())
        return [Option(c.id, c.title or c.id) for c in found.conversations] if found else []

    async def hands(self) -> list[str]:
        """By the names that the Mind has for them."""
        found = await self.ask(methods.PLACE_LIST, Browse())
        return found.names if found else []

    async def places(self, typed: str) -> list[Option]:
        """What `PEER:FOLDER` can go on with: a device, or the next folder down."""
        device, colon, path = typed.strip().partition(":")
        if not colon:
            hands = await self.hands()
            return [Option(f"{name}:", name) for name in _starting(hands, device) or hands]
        return [Option(f"{device}:{value}", name) for value, name in await self.paths(device, path)]

    async def paths(self, device: str, typed: str) -> list[Option]:
        """The folders within `typed` if that is one, or else those that begin as it does."""
        parent, stem = posixpath.split(typed.strip())
        names = await self.folders(f"{device}:{parent}")
        if stem in (*names, "."):
            parent, stem = posixpath.join(parent, stem).removeprefix("./"), ""
            names = await self.folders(f"{device}:{parent}")
        parent = "" if parent == "." else parent
        return [Option(posixpath.join(parent, name), name) for name in _starting(names, stem)]

    async def folders(self, typed: str) -> list[str]:
        """The names of the folders in `PEER:FOLDER`."""
        try:
            key = self.mind, Place(*device_and_folder(typed.strip()))
        except (ValueError, MeshError):
            return []
        listings, now = self._listings, time.monotonic()
        for old in [each for each, (when, _) in listings.items() if now - when > _FRESH]:
            del listings[old]
        if key not in listings:
            found = await self.ask(methods.PLACE_LIST, Browse(key[1]))
            listings[key] = now, found.names if found else []
        return listings[key][1]


def _starting(names: list[str], stem: str) -> list[str]:
    shown = (name for name in names if stem or not name.startswith("."))
    return [name for name in shown if name.lower().startswith(stem.lower())][:_MOST_SUGGESTED]
