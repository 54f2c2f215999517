"""Noticing that two daemons have one key, as when both were started from one disk image."""

import math
from typing import Final, NamedTuple

import trio

from meshd_nodes.mesh.transport.dialer import Route
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.links import Problem

_LONGEST_MESSAGE: Final = 1000
_EPOCHS_KEPT: Final = 1024
_GONE_AFTER: Final = 10.0  # Seconds. One that is turned away dials again within 4.
_PROOF: Final = 2  # A daemon that has died can leave one handshake under way, but not two.


class _Sighting(NamedTuple):
    message: str
    until: float

    def error(self) -> MeshError | None:
        return MeshError(Code.CLONE, self.message) if trio.current_time() < self.until else None


class Clones:
    """The epochs in which one peer has been seen.

    A restart brings a new epoch, never an earlier one. So an epoch that keeps coming back, while a
    link to another stands, is a second daemon.
    """

    def __init__(self) -> None:
        self._returns: dict[bytes, int] = {}  # In the order in which they were first seen.
        self._theirs = self._ours = _Sighting("", -math.inf)

    def linked(self, epoch: bytes) -> None:
        self._returns.setdefault(epoch, 0)
        if len(self._returns) > _EPOCHS_KEPT:
            del self._returns[next(iter(self._returns))]

    def refusal(
        self, new: tuple[bytes, Route], standing: tuple[bytes, Route | None]
    ) -> MeshError | None:
        """Take note of a handshake beside a standing link, each given as epoch and route.

        Of two daemons, the one that was seen first gets the link, and the other this refusal.
        """
        epoch, other = new[0], standing[0]
        if epoch == other or epoch not in self._returns:
            return None
        self._returns[epoch] += 1
        if self._returns[epoch] < _PROOF:
            return None
        is_later = next(each for each in self._returns if each in (epoch, other)) == other
        first, later = (standing, new) if is_later else (new, standing)
        cause = (
            f"two daemons have its key ({first[1]}, seen first, and {later[1]}), as after a disk "
            "was copied. Run `meshd rekey --fresh` on the copy, and pair that anew"
        )
        self._theirs = self._sighting(f"it has a clone: {cause}")
        return MeshError(Code.CLONE, f"this device has a clone: {cause}") if is_later else None

    def hear(self, problem: Problem) -> None:
        """Take the peer's word that it has turned away another daemon with this device's key."""
        self._ours = self._sighting(problem.message[:_LONGEST_MESSAGE])

    @property
    def theirs(self) -> MeshError | None:
        return self._theirs.error()

    @property
    def ours(self) -> MeshError | None:
        return self._ours.error()

    def _sighting(self, message: str) -> _Sighting:
        return _Sighting(message, trio.current_time() + _GONE_AFTER)
