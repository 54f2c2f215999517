"""One request on a connection, from the asking end and from the serving end.

Frames and answers reach callbacks straight from the connection's reader. A task for each hop would
cost more than a small call's own work, so only what has to wait gets one.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, Self

import trio

from meshd_nodes.changes import Changes
from meshd_protocol.errors import MeshError
from meshd_protocol.messages.runs import Origin
from meshd_protocol.wire.codec import pack
from meshd_protocol.wire.convert import encode
from meshd_protocol.wire.frames import ABORT, ERROR, NOTE, POSITION, REPLY
from meshd_protocol.wire.splitter import Bytes

if TYPE_CHECKING:
    from meshd_nodes.mesh.rpc.connection import Connection

Answer = memoryview | MeshError
OnFrame = Callable[[int, memoryview], None]


def ignore(*_: object) -> None:
    pass


class Caller(NamedTuple):
    """Who is at the other end: a paired device, or a client on the local socket."""

    device: str
    local: bool = False
    origin: Origin = "direct"
    scope: str = ""


class Channel:
    """`on_frame` gets the notes and stream frames that the other end sends."""

    def __init__(self, connection: "Connection", number: int) -> None:
        self.connection = connection
        self.number = number
        self.caller = connection.caller
        self.on_frame: OnFrame = ignore

    def send(self, kind: int, body: Bytes = b"") -> None:
        self.connection.send(kind, self.number, body)

    def note(self, record: object) -> None:
        self.send(NOTE, encode(record))

    def stream(self, kind: int, lane: int, offset: int, data: Bytes = b"") -> None:
        self.connection.send(kind, self.number, data, POSITION.pack(lane, offset))


class ClientChannel(Channel):
    """A request of ours. Leaving its `with` block before the reply aborts it."""

    def __init__(self, connection: "Connection", number: int) -> None:
        super().__init__(connection, number)
        self.refused = False  # The other end answered with an error.
        self.on_answer: Callable[[Answer], None] = ignore
        self._answer: Answer | None = None
        self._answered: Changes | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.abort()

    def abort(self) -> None:
        if self.connection.asking.pop(self.number, None):
            self.send(ABORT)

    def finish(self, answer: Answer) -> None:
        on_answer, self.on_answer, self.on_frame = self.on_answer, ignore, ignore
        self._answer = answer
        on_answer(answer)
        if self._answered:
            self._answered.announce()

    async def reply(self) -> memoryview:
        self._answered = Changes()
        while self._answer is None:
            await self._answered.next()
        if isinstance(self._answer, MeshError):
            raise self._answer
        return self._answer


class ServerChannel(Channel):
    """A request of theirs. `on_end` runs once: after its answer, its abort or the link's end."""

    def __init__(self, connection: "Connection", number: int) -> None:
        super().__init__(connection, number)
        self.on_end: Callable[[], None] = ignore
        self.scope: trio.CancelScope | None = None  # Of its handler's task, if it has one.

    def answer(self, answer: Bytes | MeshError) -> None:
        """Only the first answer counts, so a handler may answer early and then tidy up."""
        if self.connection.serving.pop(self.number, None):
            if isinstance(answer, MeshError):
                self.send(ERROR, pack(answer.as_dict()))
            else:
                self.send(REPLY, answer)
            self._end()

    def reply(self, record: object) -> None:
        self.answer(encode(record))

    def abort(self) -> None:
        if self.connection.serving.pop(self.number, None):
            if self.scope:
                self.scope.cancel()
            self._end()

    def _end(self) -> None:
        on_end, self.on_end, self.on_frame = self.on_end, ignore, ignore
        on_end()
