"""Noticing that two daemons have one key, as when both were started from one disk image."""

from typing import Final

import trio

from meshd_nodes.mesh.transport.dialer import Route
from meshd_protocol.errors import Code, MeshError

_EPOCHS_KEPT: Final = 1024
_PROOF: Final = 2  # A daemon that has died can leave one handshake under way, but not two.


class Clones:
    """The epochs in which one peer has been seen.

    A restart brings a new epoch, never an earlier one. So an epoch that keeps coming back, while a
    link to another stands, is a second daemon.
    """

    def __init__(self) -> None:
        self._returns: dict[bytes, int] = {}  # In the order in which they were first seen.
        self._routes = ""
        self._until = 0.0

    def linked(self, epoch: bytes) -> None:
        self._returns.setdefault(epoch, 0)
        if len(self._returns) > _EPOCHS_KEPT:
            del self._returns[next(iter(self._returns))]

    def is_turned_away(
        self, new: tuple[bytes, Route], standing: tuple[bytes, Route | None], seconds: float
    ) -> bool:
        """Take note of a handshake beside a standing link, each given as epoch and route.

        Of two daemons, the one that was seen first gets the link. `problem` then lasts `seconds`.
        """
        epoch, other = new[0], standing[0]
        if epoch == other or epoch not in self._returns:
            return False
        self._returns[epoch] += 1
        if self._returns[epoch] < _PROOF:
            return False
        is_later = next(each for each in self._returns if each in (epoch, other)) == other
        first, later = (standing, new) if is_later else (new, standing)
        self._routes = f"{first[1]}, seen first, and {later[1]}"
        self._until = trio.current_time() + seconds
        return is_later

    def problem(self, name: str) -> MeshError | None:
        """The refusal of calls to the peer, for as long as a second daemon is heard from."""
        return self.error(name) if trio.current_time() < self._until else None

    def error(self, name: str) -> MeshError:
        return MeshError(
            Code.CLONE,
            f"{name} has a clone: two daemons have its key ({self._routes}), as after a disk was "
            "copied. Run `meshd rekey --fresh` on the copy, and pair that anew",
        )
