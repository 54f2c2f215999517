"""A client's end of the local socket, with no I/O. A driver moves its bytes.

Requests and replies are plain values here: the daemon validates them, and loading the record
classes would cost a command more than its call.
"""

from collections import deque
from functools import partial
from itertools import count
from typing import Any, Final

from meshd_protocol.errors import Code, MeshError
from meshd_protocol.wire.codec import pack, unpack
from meshd_protocol.wire.frames import (
    ABORT,
    ERROR,
    NOTE,
    OPEN,
    POSITION,
    REPLY,
    FrameQueue,
    FrameReader,
)
from meshd_protocol.wire.splitter import Bytes
from meshd_protocol.wire.streams import Emit

# These name a device in their field `peer`.
_ADDRESSED: Final = ("call.submit", "call.resume", "call.stop", "forward.open", "peer.reach")


class Session:
    """All the open requests of one connection to the daemon.

    A driver sends what is in `outgoing`, and passes what it reads to `receive`. It is not thread-
    safe: change it through the driver's `act`.
    """

    def __init__(self) -> None:
        self.outgoing = FrameQueue()
        self.pins: dict[str, str] = {}  # What is sent in place of a device's name. See `Pin`.
        self._reader = FrameReader(message_limit=2**40)  # Our own daemon applies the limit.
        self._numbers = count(1, 2)
        self._open: dict[int, Exchange] = {}
        self._failure: MeshError | None = None

    def open(self, exchange: "Exchange", method: str, body: object, device: str = "") -> int:
        """Queue a request, and return its channel's number. With no daemon, it fails at once."""
        if self.pins and method in _ADDRESSED and isinstance(body, dict):
            body = {**body, "peer": self.pins.get(body["peer"], body["peer"])}
        device = self.pins.get(device, device)
        request = pack([method, body, device] if device else [method, body])
        number = next(self._numbers)
        if self._failure:
            exchange.fail(self._failure)
        else:
            self._open[number] = exchange
            self.outgoing.put(OPEN, number, request)
        return number

    def stream(self, number: int, kind: int, lane: int, offset: int, data: Bytes) -> None:
        """Queue a DATA, END or ACK frame on the channel `number`."""
        self.outgoing.put(kind, number, data, POSITION.pack(lane, offset))

    def abort(self, number: int) -> None:
        """Give up the request on the channel `number`, if it is still open."""
        if self._open.pop(number, None):
            self.outgoing.put(ABORT, number)

    def receive(self, data: Bytes) -> None:
        """Pass each frame to its exchange. Empty `data` fails all: the daemon has gone."""
        if not data:
            self._failure = MeshError(Code.NO_DAEMON, "This device's daemon has stopped.")
            while self._open:
                self._open.popitem()[1].fail(self._failure)
        for kind, number, payload in self._reader.feed(data):
            exchange = self._open.get(number)
            if exchange is None:
                continue
            if kind == REPLY:
                self._open.pop(number).finish(unpack(payload))
            elif kind == ERROR:
                problem = unpack(payload)
                self._open.pop(number).fail(MeshError(problem["code"], problem["message"]))
            else:
                exchange.hear(kind, payload)


class Exchange:
    """One request and what has come of it: `events` first, and then a `reply` or an `error`.

    The session calls `hear`, `finish` and `fail`, which subclasses extend. Its user waits for
    `has_news`, and then calls `take` or `result`.
    """

    def __init__(self, session: Session) -> None:
        self.session = session
        self.number = 0
        self.events: deque[Any] = deque()
        self.finished = False
        self.reply: Any = None
        self.error: MeshError | None = None

    def open(self, method: str, body: object, device: str = "") -> None:
        self.number = self.session.open(self, method, body, device)

    @property
    def emit(self) -> Emit:
        """Queues stream frames on the channel that is open now."""
        return partial(self.session.stream, self.number)

    def hear(self, kind: int, payload: memoryview) -> None:
        """Take in a frame that came before the reply."""
        if kind == NOTE:
            self.events.append(unpack(payload))

    def finish(self, reply: Any) -> None:
        self.finished, self.reply = True, reply

    def fail(self, error: MeshError) -> None:
        self.finished, self.error = True, error

    def has_news(self) -> bool:
        """Whether `take` has an event or the end. Asking says that the last event is dealt with."""
        return self.finished or bool(self.events)

    def take(self) -> Any:
        """The next event, or None at the end."""
        return self.events.popleft() if self.events else None

    def result(self) -> Any:
        """The reply of a finished exchange. Raises its error if it failed."""
        if self.error:
            raise self.error
        return self.reply

    def abandon(self) -> None:
        """Stop listening, and tell the daemon so. A run that it follows goes on."""
        self.session.abort(self.number)


class Pin(Exchange):
    """Has the session keep to the devices that `target` stands for now, even if they are renamed.

    It is for a session that does one job. Nobody need wait for its reply, which is a `Targets`.
    """

    def __init__(self, session: Session, target: str) -> None:
        super().__init__(session)
        self._target = target
        self.open("targets", {"peer": target})

    def finish(self, reply: Any) -> None:
        names = reply["peers"] if is_group(self._target) else [self._target]
        for name, id in zip(names, reply.get("ids", ()), strict=False):  # 0.1.0 gives no ids.
            self.session.pins.setdefault(name, f"id:{id}")
        super().finish(reply)


def is_group(target: str) -> bool:
    return "," in target or "@" in target
