"""Choosing a conversation's model, beside the message box."""

from typing import Final

from meshd_nodes.face.web.markup import Content, h
from meshd_nodes.face.web.screen import Screen
from meshd_protocol import methods
from meshd_protocol.messages.links import Empty

_INTERVAL: Final = 10.0


class ModelPicker:
    """Fills the slot `models` if there is a choice. The browser sends it with the next input."""

    def __init__(self, screen: Screen, mind: str) -> None:
        self._screen = screen
        self._mind = mind
        self._names: list[str] = []
        self._chosen = ""
        if screen.operator:
            screen.poll("models", self._fetch, every=_INTERVAL)

    def show(self, chosen: str) -> None:
        """Start from the model that the conversation has."""
        if chosen != self._chosen:
            self._chosen = chosen
            self._screen.fill("models", self._draw)

    async def _fetch(self) -> Content:
        listed = await self._screen.mesh.send(methods.MIND_MODELS, Empty(), self._mind)
        self._names = [each.name for each in listed.models]
        return self._draw()

    def _draw(self) -> Content:
        if not self._names or not (self._chosen or self._names[1:]):
            return None
        current = h("option", self._chosen or f"{self._names[0]} (default)", value="")
        names = (name for name in self._names if name != self._chosen)
        others = [h("option", name, value=name, id=f"pick-{name.encode().hex()}") for name in names]
        # A new id gives a new element, which forgets what was picked in the old one.
        id = f"model-{self._chosen.encode().hex()}"
        return h("select", current, others, name="model", id=id, aria_label="Model")
