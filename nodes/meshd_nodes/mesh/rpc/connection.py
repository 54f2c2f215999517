"""Many requests, both ways, on one wire: the `Connection`, and a channel for each request.

A link and a local client's socket differ only in the handshake that comes before this.

Frames and answers reach callbacks straight from the connection's reader. A task for each hop would
cost more than a small call's own work, so only what has to wait gets one.
"""

from collections.abc import Callable
from itertools import count
from typing import Any, Final, NamedTuple, Self

import structlog
import trio

from meshd_nodes.changes import Changes
from meshd_nodes.mesh.transport.wire import BROKEN, Wire
from meshd_protocol.crypto.records import Records
from meshd_protocol.errors import Code, MeshError, ProtocolError
from meshd_protocol.messages.links import Problem
from meshd_protocol.messages.runs import Origin
from meshd_protocol.methods import Method, Reply, Request
from meshd_protocol.text import size_text
from meshd_protocol.wire import frames
from meshd_protocol.wire.codec import pack
from meshd_protocol.wire.convert import decode, encode, unstructure
from meshd_protocol.wire.frames import ABORT, ERROR, NOTE, OPEN, OVERSIZED, POSITION, REPLY
from meshd_protocol.wire.splitter import Bytes

log = structlog.get_logger()

_MAX_REQUESTS: Final = 16384
_FEW_REQUESTS: Final = 2
_ENOUGH_QUEUED: Final = 2 * 1024**2
_MAX_BACKLOG: Final = 2 * 1024**3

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
    """One request, from either end. Until its answer, both ends may send notes and streams.

    Set `on_frame` to get those of the other end.
    """

    def __init__(self, connection: "Connection", number: int) -> None:
        self.connection = connection
        self.number = number
        self.caller = connection.caller
        self.on_frame: OnFrame = ignore
        self.request: Bytes | None = None  # While the next daemon could serve it from its start.

    def send(self, kind: int, body: Bytes = b"") -> None:
        self.request = None
        self.connection.send(kind, self.number, body)

    def note(self, record: object) -> None:
        """Send a record that is not the answer, such as a change of state."""
        self.send(NOTE, encode(record))

    def stream(self, kind: int, lane: int, offset: int, data: Bytes = b"") -> None:
        """Send a frame of a stream: data, an acknowledgement or its end, at `offset` of `lane`."""
        self.request = None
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
        """Tell the other end that the answer is no longer wanted, unless it has come."""
        if self.connection.asking.pop(self.number, None):
            self.send(ABORT)

    def finish(self, answer: Answer) -> None:
        """Take the answer from the connection, and pass it to `on_answer` and to `reply`."""
        on_answer, self.on_answer, self.on_frame = self.on_answer, ignore, ignore
        self._answer = answer
        on_answer(answer)
        if self._answered:
            self._answered.announce()

    async def reply(self) -> memoryview:
        """Wait for the packed reply. Raises the other end's error, or `link_lost`."""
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
        """End the request with a packed reply or an error.

        Only the first answer counts, so a handler may answer early and then tidy up.
        """
        if self.connection.serving.pop(self.number, None):
            if isinstance(answer, MeshError):
                self.send(ERROR, pack(answer.as_dict()))
            else:
                self.send(REPLY, answer)
            self._end()

    def reply(self, record: object) -> None:
        self.answer(encode(record))

    def abort(self) -> None:
        """End the request without an answer, and cancel its handler."""
        if self.connection.serving.pop(self.number, None):
            if self.scope:
                self.scope.cancel()
            self._end()

    def _end(self) -> None:
        on_end, self.on_end, self.on_frame = self.on_end, ignore, ignore
        on_end()


Dispatch = Callable[[memoryview, ServerChannel], None]


class Connection:
    """Carries the requests of both ends on one wire, which it owns, while `run` runs.

    Each request of the other end goes to `dispatch`. When the connection ends, our open requests
    fail with `link_lost`, theirs are aborted, and the callbacks in `on_close` run. With `records`,
    all is encrypted. The two ends must differ in `dialled`, which keeps their channel numbers
    apart.
    """

    tasks: trio.Nursery  # For the handlers of its requests, while it runs.

    def __init__(
        self,
        wire: Wire,
        caller: Caller,
        dispatch: Dispatch,
        message_limit: int,
        *,
        records: Records | None = None,
        dialled: bool = False,
    ) -> None:
        self.caller = caller
        self.asking: dict[int, ClientChannel] = {}
        self.serving: dict[int, ServerChannel] = {}
        self.on_close: dict[object, Callable[[], None]] = {}
        self.closed = False
        self.heard = -1.0  # When it last read, for whoever watches for silence.
        self.wire = wire
        self._records = records
        self._dispatch = dispatch
        self._limit = message_limit
        self._numbers = count(1 if dialled else 2, 2)
        self._reader = frames.FrameReader(message_limit)
        self._queue = frames.FrameQueue()
        self._unsent = memoryview(b"")
        self._queued = Changes()
        self._stalled: dict[Callable[[], None], None] = {}  # In the order of their turns.
        self._scope = trio.CancelScope()

    async def run(self, unread: bytes = b"", unsent: bytes = b"") -> Exception | None:
        """Serve until the connection ends, and return what broke it, if anything did.

        The arguments are from the last daemon's `hand_over`.
        """
        broken, self._unsent = None, memoryview(unsent)
        try:
            with self._scope:
                async with trio.open_nursery() as self.tasks:
                    self.tasks.start_soon(self._write)
                    try:
                        await self._read(unread)
                    except (*BROKEN, MeshError) as error:
                        broken = error
                    except Exception:  # A bug ends this connection, and no more.
                        log.exception("connection failed")
                    self.close()
            return broken
        finally:
            self.close()
            self.wire.close()
            for channel in list(self.serving.values()):
                channel.abort()
            for tidy in list(self.on_close.values()):
                tidy()

    def close(self) -> None:
        """End the connection, and fail our open requests at once. Queued frames are dropped."""
        self._break()
        while self.asking:
            self.asking.popitem()[1].finish(_link_lost())

    def hand_over(self) -> tuple[bytes, bytes]:
        """What the next daemon must read first and send first, to go on with a client's wire.

        A request is among the first if it can be repeated, and nothing was sent for it. Any other
        fails with `link_lost`, after which a client resumes. The connection stays usable.
        """
        again = frames.FrameQueue()
        for channel in list(self.serving.values()):
            if channel.request is not None:
                again.put(OPEN, channel.number, channel.request)
                continue
            channel.answer(MeshError(Code.LINK_LOST, "meshd has restarted. Try again."))
            if channel.scope:
                channel.scope.cancel()
        self._unsent = memoryview(unsent := bytes(self._unsent) + self._queue.take_all())
        return again.take_all() + self._reader.unfinished(), unsent

    def open(self, method: Method[Request, Any], request: Request) -> ClientChannel:
        """Send a request, and return its channel at once. Raises `link_lost` if this is closed."""
        return self.open_unchecked(method.name, unstructure(request))

    def open_unchecked(self, method: str, body: Any) -> ClientChannel:
        """`open` for a request that is only passed on: the other end checks its body."""
        if self.closed:
            raise _link_lost()
        channel = ClientChannel(self, next(self._numbers))
        self.asking[channel.number] = channel
        channel.send(OPEN, pack([method, body]))
        return channel

    async def request(self, method: Method[Request, Reply], request: Request) -> Reply:
        """Send a request and wait for its reply. Cancelling this aborts the request."""
        with self.open(method, request) as channel:
            return decode(await channel.reply(), method.reply)

    def send(self, kind: int, channel: int, body: Bytes = b"", position: bytes = b"") -> None:
        """Queue a frame, or drop it if the connection is closed.

        It never blocks: windows bound the stream data, and there is one reply for each request.
        """
        if self.closed:
            return
        self._queue.put(kind, channel, body, position)
        if self._queue.size > _MAX_BACKLOG:
            self._break()
        elif kind in (OPEN, REPLY) and not self._is_busy():
            self._send_batch()  # Someone waits for this, so it skips the hop to the writer.
        if self._queue.size or self._unsent:
            self._queued.announce()

    def has_room(self, wake: Callable[[], None]) -> bool:
        """Whether the queue is short enough for more bulk data.

        If it is not, `wake` is called once when it has drained.
        """
        if self._queue.size >= _ENOUGH_QUEUED:
            self._stalled[wake] = None
        return self._queue.size < _ENOUGH_QUEUED and not self.closed

    def _is_busy(self) -> bool:
        """Whether sending is better left to the writer's task.

        Only it wakes the senders that are stalled, and it sends the frames of many requests at
        once.
        """
        requests = len(self.asking) + len(self.serving)
        return bool(self._unsent or self._stalled) or requests > _FEW_REQUESTS

    def _send_batch(self) -> None:
        if not self._unsent:
            batch = self._queue.take()
            self._unsent = memoryview(self._records.seal(batch) if self._records else batch)
        try:
            self._unsent = self._unsent[self.wire.send_some(self._unsent) :] or memoryview(b"")
        except OSError:
            self._break()

    def _break(self) -> None:
        """Mark the connection as closed, and leave the channels' callbacks to `run`.

        Unlike `close`, it is safe in the middle of a send.
        """
        self.closed = True
        self._scope.cancel()

    async def _write(self) -> None:
        while True:
            await self._queued.until(lambda: self._unsent or self._queue.size)
            self._send_batch()
            while self._stalled and self._queue.size < _ENOUGH_QUEUED:
                del self._stalled[wake := next(iter(self._stalled))]
                wake()
            if self._unsent or self._queue.size or self.closed:
                await self.wire.wait_writable()

    async def _read(self, plain: Bytes) -> None:
        while True:
            for kind, number, payload in self._reader.feed(plain):
                if self.closed:
                    return
                if asking := self.asking.get(number):
                    self._hear_answer(asking, kind, payload)
                else:
                    self._hear_request(number, kind, payload)
            data = await self.wire.receive()
            self.heard = trio.current_time()
            plain = self._records.open(data) if self._records else bytes(data)

    def _hear_answer(self, channel: ClientChannel, kind: int, payload: memoryview) -> None:
        if kind not in (REPLY, ERROR, OVERSIZED):
            channel.on_frame(kind, payload)
            return
        del self.asking[channel.number]
        if kind == REPLY:
            channel.finish(payload)
        elif kind == OVERSIZED:
            channel.send(ABORT)
            channel.finish(self._too_large())
        else:
            channel.refused = True
            try:
                channel.finish(decode(payload, Problem).error())
            except MeshError as malformed:
                channel.finish(malformed)

    def _hear_request(self, number: int, kind: int, payload: memoryview) -> None:
        channel = self.serving.get(number)
        if channel and kind == OPEN:
            raise ProtocolError("a channel was opened twice")
        if channel and kind == ABORT:
            channel.abort()
        elif channel:
            channel.on_frame(kind, payload)
        elif kind in (OPEN, OVERSIZED):
            channel = self.serving[number] = ServerChannel(self, number)
            if kind == OVERSIZED:
                channel.answer(self._too_large())
            elif len(self.serving) > _MAX_REQUESTS:
                channel.answer(MeshError(Code.BUSY, f"Over {_MAX_REQUESTS} requests are open."))
            else:
                self._dispatch(payload, channel)

    def _too_large(self) -> MeshError:
        return MeshError(
            Code.TOO_LARGE,
            f"The message is over the limit of {size_text(self._limit)} (limits.message_mib). "
            "Send large data through stdin or with `meshd cp`.",
        )


def _link_lost() -> MeshError:
    return MeshError(Code.LINK_LOST, "The link dropped before the answer came. Try again.")
