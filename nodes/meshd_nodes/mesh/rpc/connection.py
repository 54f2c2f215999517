"""Many requests, both ways, on one wire. A link and a local client differ only in handshake."""

from collections.abc import Callable
from itertools import count
from typing import Any, Final

import structlog
import trio

from meshd_nodes.changes import Changes
from meshd_nodes.mesh.rpc.channels import Caller, ClientChannel, ServerChannel
from meshd_nodes.mesh.transport.wire import BROKEN, Wire
from meshd_protocol.crypto.records import Records
from meshd_protocol.errors import Code, MeshError, ProtocolError
from meshd_protocol.messages.links import Problem
from meshd_protocol.methods import Method, Reply, Request
from meshd_protocol.text import size_text
from meshd_protocol.wire import frames
from meshd_protocol.wire.codec import pack
from meshd_protocol.wire.convert import decode, unstructure
from meshd_protocol.wire.frames import ABORT, ERROR, OPEN, OVERSIZED, REPLY
from meshd_protocol.wire.splitter import Bytes

log = structlog.get_logger()

_MAX_REQUESTS: Final = 16384
_FEW_REQUESTS: Final = 2
_ENOUGH_QUEUED: Final = 2 * 1024**2
_MAX_BACKLOG: Final = 2 * 1024**3


Dispatch = Callable[[memoryview, ServerChannel], None]


class Connection:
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
        self._wire = wire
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

    async def run(self) -> Exception | None:
        """Serve until the connection ends, and return what broke it, if anything did."""
        broken = None
        try:
            with self._scope:
                async with trio.open_nursery() as self.tasks:
                    self.tasks.start_soon(self._write)
                    try:
                        await self._read()
                    except (*BROKEN, MeshError) as error:
                        broken = error
                    except Exception:  # A bug ends this connection, and no more.
                        log.exception("connection failed")
                    self.close()
            return broken
        finally:
            self.close()
            self._wire.close()
            for channel in list(self.serving.values()):
                channel.abort()
            for tidy in list(self.on_close.values()):
                tidy()

    def close(self) -> None:
        self._break()
        while self.asking:
            self.asking.popitem()[1].finish(_link_lost())

    def open(self, method: str, body: Any) -> ClientChannel:
        if self.closed:
            raise _link_lost()
        channel = ClientChannel(self, next(self._numbers))
        self.asking[channel.number] = channel
        channel.send(OPEN, pack([method, body]))
        return channel

    async def request(self, method: Method[Request, Reply], request: Request) -> Reply:
        with self.open(method.name, unstructure(request)) as channel:
            return decode(await channel.reply(), method.reply)

    def send(self, kind: int, channel: int, body: Bytes = b"", position: bytes = b"") -> None:
        """Never blocks: windows bound the stream data, and there is one reply for each request."""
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
        """For data that can as well wait where it is. If not, `wake` is called when there is."""
        if self._queue.size >= _ENOUGH_QUEUED:
            self._stalled[wake] = None
        return self._queue.size < _ENOUGH_QUEUED and not self.closed

    def _is_busy(self) -> bool:
        """Only the writer wakes the stalled, and it sends the frames of many requests at once."""
        requests = len(self.asking) + len(self.serving)
        return bool(self._unsent or self._stalled) or requests > _FEW_REQUESTS

    def _send_batch(self) -> None:
        if not self._unsent:
            batch = self._queue.take()
            self._unsent = memoryview(self._records.seal(batch) if self._records else batch)
        try:
            self._unsent = self._unsent[self._wire.send_some(self._unsent) :] or memoryview(b"")
        except OSError:
            self._break()

    def _break(self) -> None:
        """Safe in the middle of a send: the channels' callbacks run later, from `run`."""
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
                await self._wire.wait_writable()

    async def _read(self) -> None:
        while True:
            data = await self._wire.receive()
            self.heard = trio.current_time()
            plain = self._records.open(data) if self._records else bytes(data)
            for kind, number, payload in self._reader.feed(plain):
                if self.closed:
                    return
                if asking := self.asking.get(number):
                    self._hear_answer(asking, kind, payload)
                else:
                    self._hear_request(number, kind, payload)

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
