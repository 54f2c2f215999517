"""Which calls wait for approval on this device, and whether an open Face shows them.

The desktop notifier reads this, to tell the owner of the calls that nobody is looking at.
What sends notifications to a phone listens here, for those and for other news.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import trio
from attrs import define, frozen

from meshd_nodes.changes import Changes
from meshd_protocol.messages.approvals import Attend
from meshd_protocol.messages.links import Empty


@define
class PendingNotice:
    """What a desktop notification would say of a call that waits for a person's approval."""

    what: str  # One line for a person.
    scope: str
    waits: Callable[[], bool]
    announced: bool = False


@frozen(eq=False)
class Notice:
    """Something that the owner should hear of, even away from the desk."""

    title: str  # It holds no command, content or secret.
    detail: str  # It may.
    page: str  # The web page that shows it, if any, and with which parameters.
    card: dict[str, str]
    scope: str = ""
    waits: Callable[[], bool] | None = None  # For what needs an answer: whether it still does.
    on_sent: Callable[[], None] = lambda: None


class Attention:
    """The pending calls, and the open Faces.

    A Face with a scope shows only the calls of that scope, and one without shows all. `changes` is
    announced when a call is added or a Face closes.
    """

    def __init__(self) -> None:
        self.changes = Changes()
        self.listeners: list[Callable[[Notice], None]] = []  # They must not raise or wait.
        self._pending: dict[tuple[str, str], PendingNotice] = {}
        self._faces: Counter[str] = Counter()
        self._prune_at = 64  # Answered calls are dropped when there are more than this in all.

    def add(
        self,
        hand: str,
        id: str,
        what: str,
        scope: str,
        waits: Callable[[], bool],
        *,
        has_card: bool = True,
    ) -> None:
        """Note that the call `id` on `hand` waits, for as long as `waits()` is true.

        The Hand, the caller and the Mind may each tell of one call. It counts once.
        """
        known = self._pending.get((hand, id))
        if not (known and known.waits()):
            if len(self._pending) > self._prune_at:
                self._forget_answered()
            self._pending[hand, id] = PendingNotice(what, scope, waits)
            self.changes.announce()
            title = "A call waits for your approval"
            title, page = (
                (title, "approvals") if has_card else (f"{title} in `meshd approvals`", "")
            )
            self.tell(Notice(title, what, page, {"id": id}, scope, waits))

    def tell(self, notice: Notice) -> None:
        for listener in self.listeners:
            listener(notice)

    def is_shown(self, scope: str) -> bool:
        """Whether an open Face shows what waits in `scope`."""
        return bool(self._faces[""] or self._faces[scope])

    def unseen(self) -> list[PendingNotice]:
        """The pending calls that no open Face shows, and that have not been announced."""
        self._forget_answered()
        return [
            call
            for call in self._pending.values()
            if not (call.announced or self.is_shown(call.scope))
        ]

    async def attend(self, request: Attend, _: object) -> Empty:
        """Count the asking Face as open, until it aborts the request or its connection closes."""
        with self.attended(request.scope):
            await trio.sleep_forever()

    @contextmanager
    def attended(self, scope: str) -> Iterator[None]:
        """Inside this block, the calls of `scope` count as shown."""
        self._faces[scope] += 1
        try:
            yield
        finally:
            self._faces -= Counter([scope])
            self.changes.announce()

    def _forget_answered(self) -> None:
        self._pending = {key: call for key, call in self._pending.items() if call.waits()}
        self._prune_at = 2 * len(self._pending) + 64
