"""Telling a person that a card is no longer the one that they began to read."""

from typing import Final

from meshd_protocol.crypto.digests import terms, without_basis
from meshd_protocol.messages.approvals import Pending

_NOTICE: Final = "This has changed since it was first shown. Read it again."


class CardChanges:
    """What one page or chat first showed of each call."""

    def __init__(self) -> None:
        self._first: dict[str, tuple[str, str]] = {}

    def notice(self, device: str, pending: Pending) -> str:
        """For a card that is about to be shown. Empty if its content is what it first was."""
        shown = terms(device, pending)
        first = self._first.setdefault(without_basis(shown), (shown, pending.preview))
        return "" if first == (shown, pending.preview) else _NOTICE
