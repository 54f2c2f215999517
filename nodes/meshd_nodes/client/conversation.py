"""Talking to a Mind, with no I/O: requests that outlast a dropped link, and subscriptions.

Most code uses these through a driver's `send_until_answered`, and through `events.Events`.
"""

from typing import Any

from meshd_nodes.client.session import Exchange, Session
from meshd_protocol.errors import Code, MeshError, ProtocolError
from meshd_protocol.wire.codec import unpack
from meshd_protocol.wire.frames import DATA, POSITION
from meshd_protocol.wire.splitter import Splitter
from meshd_protocol.wire.streams import EVENT_LENGTH, LONGEST_EVENT, STDOUT, Acknowledger, Receiver


class RetriedRequest(Exchange):
    """A request that is safe to repeat, sent until it is answered.

    It fails as `unreachable` only if it was never sent. After that, a dropped link gives the
    event `{"type": "link", "stale": True}`, and the same with False when the link is back.
    """

    def __init__(
        self,
        session: Session,
        method: str,
        body: dict[str, Any],
        mind: str = "",
        *,
        reached: bool = False,
    ) -> None:
        """With `reached`, it waits for a Mind that is out of reach from the start."""
        super().__init__(session)
        self.mind = mind or "local"
        self.stale = False
        self._method, self._body = method, body
        self._reaching = False  # The open request is `peer.reach`, not the one to repeat.
        if reached or self.mind == "local":
            self._send()
        else:
            self._reach(wait=False)

    def finish(self, reply: Any) -> None:
        if not self._reaching:
            super().finish(reply)
            return
        self._reaching = False
        self._tell(stale=False)
        self._send()

    def fail(self, error: MeshError) -> None:
        if self._reaching or error.code not in (Code.LINK_LOST, Code.UNREACHABLE):
            super().fail(error)
        else:
            self._tell(stale=True)
            self._reach(wait=True)

    def _send(self) -> None:
        self.open(self._method, self._body, self.mind)

    def _reach(self, *, wait: bool) -> None:
        self._reaching = True
        self.open("peer.reach", {"peer": self.mind, "wait": wait})

    def _tell(self, *, stale: bool) -> None:
        if stale != self.stale:
            self.stale = stale
            self.events.append(self._link_event())

    def _link_event(self) -> dict[str, Any]:
        return {"type": "link", "stale": self.stale}


class Subscription(RetriedRequest):
    """A conversation's events as plain values, each stored one once and in order.

    `fields` are those of the request `Subscribe`. The Mind sends no more than a window ahead of
    what has been taken.
    """

    def __init__(self, session: Session, conversation: str, mind: str = "", **fields: Any) -> None:
        self.conversation = conversation
        self.seq: int = fields.get("after", 0)  # Of the last event that has arrived.
        body = {"conversation": conversation, **fields}
        self._start_stream()
        super().__init__(session, "conversation.subscribe", body, mind)

    def hear(self, kind: int, payload: memoryview) -> None:
        if kind != DATA:
            return
        try:
            self._receiver.receive(POSITION.unpack_from(payload)[1], payload[POSITION.size :])
            for piece in self._splitter.feed(self._receiver.unread.pop()):
                event = unpack(piece)
                self.conversation, self.seq = event["conversation"], event["seq"]
                self.events.append(event)
                self._body.update(conversation=self.conversation, after=self.seq, last=None)
        except (MeshError, ProtocolError, LookupError, TypeError):
            self.abandon()
            Exchange.fail(self, MeshError(Code.INVALID, f"{self.mind} sent a malformed event."))

    def has_news(self) -> bool:
        if not (self.events or self.finished or self._reaching):
            self._acknowledger.report(self.emit, self._receiver.received)
        return super().has_news()

    def _send(self) -> None:
        self._start_stream()
        super()._send()

    def _start_stream(self) -> None:
        """Offsets start at 0 each time that the request is sent."""
        self._receiver = Receiver()
        self._acknowledger = Acknowledger(STDOUT)
        self._splitter = Splitter(EVENT_LENGTH, LONGEST_EVENT)

    def _link_event(self) -> dict[str, Any]:
        return {**super()._link_event(), "conversation": self.conversation, "seq": self.seq}
