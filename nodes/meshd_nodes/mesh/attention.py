"""The calls that wait for a person on this device, and the Faces through which one is looking."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import trio
from attrs import define

from meshd_nodes.changes import Changes
from meshd_protocol.messages.approvals import Attend
from meshd_protocol.messages.links import Empty


@define
class Need:
    what: str
    scope: str
    waits: Callable[[], bool]
    announced: bool = False


class Attention:
    def __init__(self) -> None:
        self.changes = Changes()
        self._needs: dict[tuple[str, str], Need] = {}
        self._faces: Counter[str] = Counter()
        self._crowd = 64

    def need(self, hand: str, id: str, what: str, scope: str, waits: Callable[[], bool]) -> None:
        """The Hand, the caller and the Mind may each tell of one call. It counts once."""
        known = self._needs.get((hand, id))
        if not (known and known.waits()):
            if len(self._needs) > self._crowd:
                self._forget_the_answered()
            self._needs[hand, id] = Need(what, scope, waits)
            self.changes.announce()

    def unseen(self) -> list[Need]:
        """Those that no open Face shows, and that have not been announced."""
        self._forget_the_answered()
        return [
            need
            for need in self._needs.values()
            if not (need.announced or self._faces[""] or self._faces[need.scope])
        ]

    async def attend(self, request: Attend, _: object) -> Empty:
        """It lasts until the Face abandons the request, or its connection closes."""
        with self.attended(request.scope):
            await trio.sleep_forever()

    @contextmanager
    def attended(self, scope: str) -> Iterator[None]:
        self._faces[scope] += 1
        try:
            yield
        finally:
            self._faces -= Counter([scope])
            self.changes.announce()

    def _forget_the_answered(self) -> None:
        self._needs = {key: need for key, need in self._needs.items() if need.waits()}
        self._crowd = 2 * len(self._needs) + 64
