"""Following a run, with no I/O: its output and input, resumed by offset after a dropped link."""

import os
import time
from typing import Any, Final

from meshd_nodes.client.outcome import Done, Output, Progress
from meshd_nodes.client.session import Exchange, Session
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.text import size_text
from meshd_protocol.wire.codec import unpack
from meshd_protocol.wire.frames import ACK, DATA, END, MAX_CHUNK, NOTE, POSITION
from meshd_protocol.wire.splitter import Bytes
from meshd_protocol.wire.streams import STDERR, STDIN, STDOUT, WINDOW, Retained

_NAMES: Final = {STDOUT: "stdout", STDERR: "stderr"}


def new_id() -> str:
    # The time comes first, so that new ids land at one end of the journal's index.
    return f"{int(time.time()):x}{os.urandom(7).hex()}"


class FollowedRun(Exchange):
    def __init__(self, session: Session, peer: str, id: str, watch: dict[str, Any]) -> None:
        """`watch` holds fields of `meshd_protocol.messages.Watch`."""
        super().__init__(session)
        self.peer = peer
        self.id = id
        self.missed = 0  # Bytes of output that the Hand no longer had.
        self._watch = watch
        self._received = dict(zip(_NAMES, watch.get("offsets", ()), strict=False))
        self._used: dict[int, int] = {}
        self._acked = self._received.copy()
        self._input = Retained()
        self._input_sent: int | None = None  # None until the Hand asks for input.
        self._input_ended = self._end_sent = False

    def submit(self, tool: str, args: dict[str, Any], **options: bool) -> None:
        call = {"peer": self.peer, "id": self.id, "tool": tool, "args": args}
        self.open("call.submit", {**call, "watch": self._watch, **options})

    def resume(self) -> None:
        watch = self._watch
        if "offsets" in watch:
            watch = {**watch, "offsets": [self._received[lane] for lane in _NAMES]}
        self._input_sent, self._end_sent = None, False
        self.open("call.resume", {"peer": self.peer, "id": self.id, "watch": watch})

    def hear(self, kind: int, payload: memoryview) -> None:
        if kind == NOTE:
            status = unpack(payload)
            self.events.append(Progress(**{k: status[k] for k in Progress._fields if k in status}))
            return
        lane, offset = POSITION.unpack_from(payload)
        if kind == DATA and lane in _NAMES:
            data = payload[POSITION.size :]
            expected = self._received.setdefault(lane, offset)
            self.missed += max(0, offset - expected)
            self._received[lane] = max(expected, offset + len(data))
            self.events.append((lane, self._received[lane], data[max(0, expected - offset) :]))
        elif kind == ACK and lane == STDIN:
            self._input.drop_before(offset)
            self._input_sent = max(self._input_sent or 0, self._input.start)
            self._send_input()

    def fail(self, error: MeshError) -> None:
        if error.code == Code.LINK_LOST:
            self.resume()
        elif error.code == Code.NO_DAEMON:
            hint = f"The run may go on. To learn how it ends: meshd wait {self.id}"
            super().fail(MeshError(error.code, f"{error} {hint}"))
        else:
            super().fail(error)

    def has_news(self) -> bool:
        for lane, used in self._used.items():
            behind = used - self._acked.get(lane, 0)
            if not self.finished and behind > (WINDOW // 8 if self.events else 0):
                self._acked[lane] = used
                self.session.outgoing.put(ACK, self.number, position=POSITION.pack(lane, used))
        return super().has_news()

    def take(self) -> Output | Progress | None:
        event = super().take()
        if event is None or isinstance(event, Progress):
            return event
        lane, self._used[event[0]], data = event
        return Output(_NAMES[lane], bytes(data))

    def wants_input(self) -> bool:
        """True when a write would not pile up, or would not matter any more."""
        return self.finished or (self._input_sent is not None and len(self._input) < WINDOW)

    def write(self, data: Bytes) -> None:
        if not self.finished:
            self._input.append(data if isinstance(data, bytes) else bytes(data))
            self._send_input()

    def end_input(self) -> None:
        self._input_ended = True
        self._send_input()

    def done(self) -> Done:
        """Raises if no run came of the request, or nothing more can be learnt of it."""
        status = self.result()
        done = Done(self.id, self.peer, status)
        missed = self.missed
        if "sizes" in status and self._watch.get("output", True) and "offsets" in self._watch:
            sizes = zip(_NAMES, status["sizes"], strict=False)
            missed += sum(max(0, size - self._received[lane]) for lane, size in sizes)
        if self.missed or (missed and not done.error):
            gap = (
                f"The output has a gap: {self.peer} no longer has {size_text(missed)} of it "
                "(limits.run_output_mib, all_output_mib and output_days)."
            )
            own = done.error
            done.error = MeshError(own.code, f"{own} {gap}") if own else MeshError(Code.GAP, gap)
        return done

    def _send_input(self) -> None:
        if self._input_sent is None or self.finished:
            return
        put, limit = self.session.outgoing.put, self._input.start + WINDOW
        while chunk := self._input.at(self._input_sent)[: min(MAX_CHUNK, limit - self._input_sent)]:
            put(DATA, self.number, chunk, POSITION.pack(STDIN, self._input_sent))
            self._input_sent += len(chunk)
        if self._input_ended and not self._end_sent and self._input_sent == self._input.end:
            self._end_sent = True
            put(END, self.number, position=POSITION.pack(STDIN, self._input_sent))


def watching(*, holds: bool = True, **fields: Any) -> dict[str, Any]:
    """From the start of the output, which the Hand holds for this reader unless told not to."""
    watch = {"offsets": [0, 0], "reader": os.urandom(8).hex() if holds else "", **fields}
    return {key: value for key, value in watch.items() if value is not None}
