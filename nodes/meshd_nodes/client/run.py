"""Following a run, with no I/O: its output and input, resumed by offset after a dropped link."""

import os
import time
from typing import Any, Final

from meshd_nodes.client.outcome import Done, Output, Progress
from meshd_nodes.client.session import Exchange, Session
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.text import size_text
from meshd_protocol.wire.codec import unpack
from meshd_protocol.wire.frames import ACK, DATA, NOTE, POSITION
from meshd_protocol.wire.splitter import Bytes
from meshd_protocol.wire.streams import (
    ACK_STEP,
    REDRAW,
    STDERR,
    STDIN,
    STDOUT,
    WINDOW,
    Acknowledger,
    Receiver,
    Retained,
    Sender,
)

_NAMES: Final = {STDOUT: "stdout", STDERR: "stderr"}
_SCREEN_STEP: Final = 8 * 1024  # The Hand paces a screen by its ACKs.


def new_id() -> str:
    """A fresh id for a call or for input."""
    # The time comes first, so that new ids land at one end of the journal's index.
    return f"{int(time.time()):x}{os.urandom(7).hex()}"


class FollowedRun(Exchange):
    """The exchange that follows one run, and attaches again by itself after a dropped link.

    Its events are the run's `Progress` and `Output`, each byte once and in order. Output is
    acknowledged only once it has been taken, and input is kept until the Hand has used it.
    """

    def __init__(self, session: Session, peer: str, id: str, watch: dict[str, Any]) -> None:
        """`watch` holds fields of `meshd_protocol.messages.runs.Watch`. Nothing is sent yet."""
        super().__init__(session)
        self.peer = peer
        self.id = id
        self.missed = 0  # Bytes of output that the Hand no longer had.
        self._watch = watch
        starts = dict(zip(_NAMES, watch.get("offsets", ()), strict=False))
        self._receivers = {lane: Receiver(start) for lane, start in starts.items()}
        step = _SCREEN_STEP if watch.get("screen") else ACK_STEP
        self._acknowledgers = {
            lane: Acknowledger(lane, starts.get(lane, 0), step) for lane in _NAMES
        }
        self._redrawn = False
        self._used: dict[int, int] = {}  # For each lane, where the last event taken ends.
        self._input = Retained()  # Written, and not yet acknowledged.
        self._input_sender: Sender | None = None  # None until the Hand asks for input.
        self._input_ended = False

    def submit(self, tool: str, args: dict[str, Any], **options: bool | str) -> None:
        """Send the call, and follow its run. `options` are other fields of `Submit`."""
        call = {"peer": self.peer, "id": self.id, "tool": tool, "args": args}
        self.open("call.submit", {**call, "watch": self._watch, **options})

    def resume(self) -> None:
        """Follow a call that was sent before, from where its output has got to."""
        watch = self._watch
        if "offsets" in watch or self._redrawn:
            offsets = [self._receivers.get(lane, Receiver()).received for lane in _NAMES]
            watch = {**watch, "offsets": offsets}
        self._input_sender = None
        self.open("call.resume", {"peer": self.peer, "id": self.id, "watch": watch})

    def hear(self, kind: int, payload: memoryview) -> None:
        if kind == NOTE:
            status = unpack(payload)
            self.events.append(Progress(**{k: status[k] for k in Progress._fields if k in status}))
            return
        lane, offset = POSITION.unpack_from(payload)
        if kind == DATA and lane in _NAMES:
            self._receive_output(lane, offset, payload[POSITION.size :])
        elif kind == DATA and lane == REDRAW and self._watch.get("screen"):
            self._receivers[STDOUT], self._redrawn = Receiver(offset), True
            self.events.append(("redraw", STDOUT, offset, payload[POSITION.size :]))
        elif kind == ACK and lane == STDIN:
            if self._input_sender is None:  # A channel's first ACK says where to start.
                self._input.drop_before(offset)
                self._input_sender = Sender(self.emit, STDIN, self._input.start)
            self._input_sender.acknowledge(offset)
            self._input.drop_before(self._input_sender.acknowledged)  # Never what is unsent.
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
        if not self.finished:
            for lane, used in self._used.items():
                self._acknowledgers[lane].report(self.emit, used, at_once=not self.events)
        return super().has_news()

    def take(self) -> Output | Progress | None:
        event = super().take()
        if event is None or isinstance(event, Progress):
            return event
        name, lane, self._used[lane], data = event
        return Output(name, bytes(data))

    def wants_input(self) -> bool:
        """True when a write would not pile up, or would not matter any more."""
        return self.finished or (self._input_sender is not None and len(self._input) < WINDOW)

    def write(self, data: Bytes) -> None:
        """Add to the run's input. It never waits, so ask `wants_input` first."""
        if not self.finished:
            self._input.append(data if isinstance(data, bytes) else bytes(data))
            self._send_input()

    def end_input(self) -> None:
        self._input_ended = True
        self._send_input()

    def done(self) -> Done:
        """The outcome, once it has finished. A gap in the output is reported as its error.

        Raises if no run came of the request, or if nothing more can be learnt of it.
        """
        status = self.result()
        done = Done(self.id, self.peer, status)
        missed = self.missed
        if "sizes" in status and self._watch.get("output", True) and "offsets" in self._watch:
            sizes = zip(_NAMES, status["sizes"], strict=False)
            missed += sum(max(0, size - self._receivers[lane].received) for lane, size in sizes)
        if self.missed or (missed and not done.error):
            gap = (
                f"The output has a gap: {self.peer} no longer has {size_text(missed)} of it "
                "(limits.run_output_mib, all_output_mib and output_days)."
            )
            own = done.error
            done.error = MeshError(own.code, f"{own} {gap}") if own else MeshError(Code.GAP, gap)
        return done

    def _receive_output(self, lane: int, offset: int, data: memoryview) -> None:
        if lane not in self._receivers:  # The Hand was left to choose where to start.
            self._receivers[lane] = Receiver(offset)
        receiver = self._receivers[lane]
        self.missed += receiver.skip_to(offset)
        receiver.receive(offset, data)
        self.events.append((_NAMES[lane], lane, receiver.received, receiver.unread.pop()))

    def _send_input(self) -> None:
        sender = self._input_sender
        if sender is None or self.finished:
            return
        while sender.room and sender.sent < self._input.end:
            sender.send(self._input.at(sender.sent))
        if self._input_ended and sender.sent == self._input.end:
            sender.end()


def new_watch(*, holds: bool = True, **fields: Any) -> dict[str, Any]:
    """The fields of a `Watch` from the start of the output.

    With `holds`, the Hand keeps all output until this reader has had it.
    """
    watch = {"offsets": [0, 0], "reader": os.urandom(8).hex() if holds else "", **fields}
    return {key: value for key, value in watch.items() if value is not None}
