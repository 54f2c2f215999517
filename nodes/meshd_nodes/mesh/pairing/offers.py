"""The pairing codes that this device has shown, open or lately closed."""

from collections.abc import Callable, Collection
from typing import Final

from attrs import Factory, define

from meshd_nodes.changes import Changes
from meshd_nodes.mesh.peers import Peer
from meshd_protocol.crypto.pairing import ATTEMPTS, PairingCode
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.admin import GrantChange
from meshd_protocol.messages.links import Card

EXPIRED: Final = "has expired"
USED: Final = "was already used"
WITHDRAWN: Final = "was withdrawn"
GUESSED_AT: Final = "is dead after three wrong attempts"
_MOST_OPEN: Final = 32
_MOST_KEPT: Final = 64


@define
class Offer:
    """One code that this device shows, with the grant that it gives and the attempts at it."""

    code: PairingCode
    grant: GrantChange
    started: int = 0
    failed: int = 0
    closed: str = ""  # Why, as the end of a sentence.
    joiner: tuple[Peer, Card] | MeshError | None = None  # Or why it could not be stored.
    changes: Changes = Factory(Changes)


def closed_error(number: int, why: str) -> MeshError:
    return MeshError(
        Code.EXPIRED if why == EXPIRED else Code.BAD_CODE,
        f"The code that starts with {number} {why}. Run `meshd pair` for a new one.",
    )


class Offers:
    """The codes by their numbers. A closed one is kept, to tell a late joiner why it is closed.

    After each change, `advertise` gets the numbers of the open codes and of the closed ones.
    """

    def __init__(self, advertise: Callable[[list[int], list[int]], None]) -> None:
        self._offers: dict[int, Offer] = {}
        self._advertise = advertise

    def __bool__(self) -> bool:
        return bool(self._offers)

    def open(self, grant: GrantChange, nearby_numbers: Collection[int]) -> Offer:
        """Draw a new code, with a number that is in use neither here nor nearby."""
        if len(self._numbers(closed=False)) >= _MOST_OPEN:
            raise MeshError(Code.BUSY, f"{_MOST_OPEN} codes are open already. Use or stop one.")
        if len(self._offers) >= _MOST_KEPT:
            del self._offers[self._numbers(closed=True)[0]]
        offer = Offer(PairingCode.draw({*self._offers, *nearby_numbers}), grant)
        self._offers[offer.code.number] = offer
        self._publish()
        return offer

    def attempt(self, number: int) -> Offer:
        """Count an attempt at a code, and return its offer. Raises if it takes no more.

        An attempt counts when it starts, so that guesses made at once get no more than guesses in
        turn.
        """
        offer = self._offers.get(number)
        if offer is None:
            raise closed_error(number, "is not one that this device shows")
        if offer.closed or offer.started >= ATTEMPTS:
            raise closed_error(number, offer.closed or GUESSED_AT)
        offer.started += 1
        return offer

    def fail(self, offer: Offer) -> None:
        """Count an attempt as failed. The last one that is allowed closes the offer."""
        offer.failed += 1
        if offer.failed >= ATTEMPTS:
            self.close(offer, GUESSED_AT)

    def close(self, offer: Offer, why: str) -> None:
        """Close an offer. Only the first reason counts."""
        if not offer.closed:
            offer.closed = why
            offer.changes.announce()
            self._publish()

    def _numbers(self, *, closed: bool) -> list[int]:
        return [number for number, offer in self._offers.items() if bool(offer.closed) == closed]

    def _publish(self) -> None:
        self._advertise(self._numbers(closed=False), self._numbers(closed=True))
