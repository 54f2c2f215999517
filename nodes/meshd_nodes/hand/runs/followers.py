"""Sending a run's state and output to one reader, and taking its input."""

from functools import partial
from typing import Final

import trio
from attrs import evolve

from meshd_nodes.changes import Changes
from meshd_nodes.hand.output.output import LANES, RunOutput
from meshd_nodes.hand.output.pace import Pace
from meshd_nodes.hand.output.screen import Screen
from meshd_nodes.hand.runs.run import Run
from meshd_nodes.mesh.rpc.connection import ServerChannel
from meshd_protocol.messages.runs import Nudge, Status, Watch, Window
from meshd_protocol.states import State
from meshd_protocol.wire.frames import ACK, DATA, END, POSITION
from meshd_protocol.wire.streams import REDRAW, STDIN, STDOUT, Acknowledger, Sender

_QUIET_START: Final = 0.02
_LONGEST_BACKLOG: Final = 256 * 1024  # A screen that is further behind is drawn anew.
_LONGEST_FRAME: Final = 32 * 1024  # For a screen, whose ACKs must come often.
_RESIZE_NOTICED: Final = 0.2


class Followers:
    """Sends runs to those who follow them.

    A follower gets no note of a run's state in its first moments. Most calls end by then, and their
    reply is all that needs sending.
    """

    def __init__(self, nursery: trio.Nursery) -> None:
        self._quiet: dict[_Follower, float] = {}  # Until when. The earliest comes first.
        self._added = Changes()
        self._nursery = nursery
        nursery.start_soon(self._end_quiet_starts)

    def follow(self, run: Run, watch: Watch, channel: ServerChannel) -> None:
        """Send on `channel` what `watch` asks for, and then the reply. Returns at once."""
        if run.ended and not any(run.output.sizes):
            _reply(run, watch, channel, run.status())
            return
        if watch.screen and watch.output:
            _ScreenFollower(run, watch, channel, self._quiet, self._nursery).start()
        else:
            _Follower(run, watch, channel, self._quiet).start()
        self._added.announce()

    async def _end_quiet_starts(self) -> None:
        while True:
            await self._added.next()
            await trio.sleep(_QUIET_START)
            while self._quiet:
                await self._end_earliest()

    async def _end_earliest(self) -> None:
        """End the earliest quiet start, or wait until it is due.

        This is apart from the endless loop, whose variables would keep a run and its result alive.
        """
        follower, until = next(iter(self._quiet.items()))
        if until > trio.current_time():
            await trio.sleep_until(until)
        else:
            del self._quiet[follower]
            follower.advance()


class _Follower:
    """One channel that follows one run. It has no task: each change of the run calls `advance`."""

    def __init__(
        self, run: Run, watch: Watch, channel: ServerChannel, quiet: dict["_Follower", float]
    ) -> None:
        self._quiet = quiet
        self._run = run
        self._watch = watch
        self._channel = channel
        self._used = list(watch.offsets or run.output.delivered)  # The output holds on to this.
        self._senders = [
            Sender(channel.stream, lane, start)
            for lane, start in zip(LANES, self._used, strict=True)
        ]
        self._ends = run.output.sizes if watch.until == "now" else None
        self._input_acks = Acknowledger(STDIN, start=None)  # The first one asks for input.
        self._over = False
        self._told: tuple[State, str] | None = None

    def start(self) -> None:
        """Start following. It sends no notes until `Followers` takes it out of `_quiet`."""
        run, watch = self._run, self._watch
        self._quiet[self] = trio.current_time() + _QUIET_START
        self._channel.on_frame, self._channel.on_end = self._hear, self._leave
        if watch.reader:
            run.output.hold(watch.reader, self._used)
        if watch.feeds and run.input.claim(watch.reader) and watch.window:
            run.input.nudge(Nudge(run.call.id, window=watch.window))
        run.changes.listeners.append(self.advance)
        self.advance()

    def advance(self) -> None:
        """Send whatever is due now: output, a note of the state, or the reply."""
        if self._over:
            return
        run, watch = self._run, self._watch
        ends = self._ends if self._ends and not run.ended else run.output.sizes
        has_all = not watch.output or self._send_output(ends)
        if watch.until == "start":
            is_due = run.ended or run.state is not State.QUEUED or bool(run.reason)
        else:
            is_due = has_all and (run.ended or watch.until == "now")
        if is_due:
            self._over = True
            status = run.status()
            if watch.until == "now" and not watch.output:  # So that a reader can skip to the end.
                status = evolve(status, sizes=ends if any(ends) else [])
            _reply(run, watch, self._channel, status)
            return
        if self not in self._quiet:
            self._tell_state()
        if self._is_writer():
            self._input_acks.report(self._channel.stream, run.input.stdin.unread.start)

    def _tell_state(self) -> None:
        run = self._run
        if not (run.ended or self._told == (run.state, run.reason)):
            self._told = (run.state, run.reason)
            self._channel.note(run.status())

    def _send_output(self, ends: list[int]) -> bool:
        """Send what the windows allow, in the order in which it came. True when all is sent."""
        while due := self._run.output.order.next([each.sent for each in self._senders], ends):
            lane, before = due
            sender = self._senders[LANES.index(lane)]
            # On a slow link, the output of many runs waits in their spools, not in memory.
            if not (sender.room and self._channel.connection.has_room(self.advance)):
                return False
            self._send_chunk(lane, sender, before)
        return True

    def _send_chunk(self, lane: int, sender: Sender, before: int) -> None:
        sender.send_chunk(*self._run.output.spools[lane].read(sender.sent, before))

    def _acknowledge(self, index: int, offset: int) -> None:
        self._senders[index].acknowledge(offset)
        self._used[index] = self._senders[index].acknowledged

    def _leave(self) -> None:
        has_all, self._over = self._over and self._run.ended and self._watch.output, True
        self._quiet.pop(self, None)
        self._run.changes.listeners.remove(self.advance)
        if self._watch.reader:
            self._run.output.release(self._watch.reader, has_all=has_all)

    def _is_writer(self) -> bool:
        return self._watch.feeds and self._run.input.is_writer(self._watch.reader)

    def _hear(self, kind: int, payload: memoryview) -> None:
        if kind not in (DATA, END, ACK):
            return
        lane, offset = POSITION.unpack_from(payload)
        if kind == ACK and lane in LANES:
            self._acknowledge(LANES.index(lane), offset)
        elif lane == STDIN and self._is_writer():
            if kind == DATA:
                self._run.input.stdin.receive(offset, payload[POSITION.size :])
            elif kind == END:
                self._run.input.stdin.end(offset)
        self._run.changes.announce()


class _ScreenFollower(_Follower):
    """A follower whose output a person watches, so that it must never be far behind.

    The program writes no faster than the newest of them draws. If the run has a terminal, one that
    takes it over or has fallen behind gets a redraw in place of what it has missed.
    """

    def __init__(
        self,
        run: Run,
        watch: Watch,
        channel: ServerChannel,
        quiet: dict[_Follower, float],
        nursery: trio.Nursery,
    ) -> None:
        super().__init__(run, watch, channel, quiet)
        self._nursery = nursery
        self._paces = [Pace(start) for start in self._used]
        self._needs_redraw = watch.offsets is None
        self._is_smudged = False
        # A program must not stand still while a long backlog is drawn, which no redraw replaces.
        backlog = sum(run.output.sizes) - sum(self._used)
        self._is_catching_up = not run.output.screen and backlog > _LONGEST_BACKLOG

    def start(self) -> None:
        output = self._run.output
        output.keeps_up = self._keeps_up
        if output.screen:
            # After a dropped link, the reader has written its notices over the program's screen.
            self._is_smudged = self._watch.reader in output.skipping
            output.skipping.add(self._watch.reader)
        super().start()

    def _keeps_up(self) -> bool:
        lanes = zip(self._senders, self._run.output.sizes, strict=True)
        has_all = all(sender.room and sender.sent >= end for sender, end in lanes)
        self._is_catching_up = self._is_catching_up and not has_all
        return has_all or self._is_catching_up

    def _send_output(self, ends: list[int]) -> bool:
        for sender, pace in zip(self._senders, self._paces, strict=True):
            sender.window = pace.window(trio.current_time())
        screen, stdout = self._run.output.screen, self._senders[0]
        if screen:  # The reader goes into raw mode first, for the terminal's answers and Ctrl-C.
            self._tell_state()
        if screen and (self._needs_redraw or ends[0] - stdout.sent > _LONGEST_BACKLOG):
            if not (stdout.room and self._channel.connection.has_room(self.advance)):
                return False
            if not screen.read_on():  # It has a whole spool to read, and others must get a turn.
                trio.lowlevel.current_trio_token().run_sync_soon(self.advance, idempotent=True)
                return False
            self._redraw(screen)
        if screen and self._is_smudged and screen.read_on():
            self._is_smudged = False
            if screen.is_full_screen and self._is_writer():
                self._nursery.start_soon(_have_it_drawn_whole, self._run)
        return super()._send_output(ends)

    def _redraw(self, screen: Screen) -> None:
        redraw = screen.redraw((self._watch.window or self._run.input.window).rows)
        self._channel.stream(DATA, REDRAW, redraw.offset, redraw.data)
        self._senders[0] = Sender(
            self._channel.stream, STDOUT, redraw.offset, self._senders[0].window
        )
        self._paces[0], self._needs_redraw = Pace(redraw.offset), False
        self._is_smudged = False
        if redraw.partial and self._is_writer():
            self._nursery.start_soon(_have_it_drawn_whole, self._run)

    def _send_chunk(self, lane: int, sender: Sender, before: int) -> None:
        offset, data = self._run.output.spools[lane].read(sender.sent, before)
        sender.send_chunk(offset, data[: min(sender.room, _LONGEST_FRAME)])
        self._paces[LANES.index(lane)].sent(sender.sent, trio.current_time())

    def _acknowledge(self, index: int, offset: int) -> None:
        super()._acknowledge(index, offset)
        self._paces[index].acknowledged(self._used[index], trio.current_time())

    def _leave(self) -> None:
        super()._leave()
        if self._run.output.keeps_up == self._keeps_up:
            self._run.output.keeps_up = None
            self._run.changes.announce()


async def _have_it_drawn_whole(run: Run) -> None:
    """Change the terminal's size and back. For less, curses draws only what it thinks is new."""
    window = run.input.window
    other = Window(window.rows % 65535 + 1, window.columns)
    run.input.nudge(Nudge(run.call.id, window=other))
    await trio.sleep(_RESIZE_NOTICED)
    if run.input.window == other:
        run.input.nudge(Nudge(run.call.id, window=window))


def _reply(run: Run, watch: Watch, channel: ServerChannel, status: Status) -> None:
    channel.reply(status)
    if status.result is not None and watch.reader and run.output.result_is_awaited:
        _release_once_sent(run.output, channel)


def _release_once_sent(output: RunOutput, channel: ServerChannel) -> None:
    """Let a large result expire once its reply has left the queue.

    A reply that stays in the queue of a dead link will be asked for again.
    """
    if channel.connection.has_room(partial(_release_once_sent, output, channel)):
        output.release_result()
