"""Telling a person that a card is no longer the one that they began to read."""

from typing import Final

from meshd_nodes.face.pending import PendingCall
from meshd_protocol.crypto.digests import without_basis

_NOTICE: Final = "This has changed since it was first shown. Read it again."


class CardChanges:
    """Remembers how one page or chat first showed each pending call."""

    def __init__(self) -> None:
        self._first: dict[str, tuple[str, str]] = {}

    def notice(self, call: PendingCall) -> str:
        """A warning if the call differs from how it was first shown. Otherwise nothing."""
        shown = call.terms, call.pending.preview
        first = self._first.setdefault(without_basis(call.terms), shown)
        return "" if first == shown else _NOTICE
