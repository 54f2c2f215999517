"""What really happened to a call, and whether what its users were told agrees with that."""

import trio

from meshd_protocol.states import TERMINAL
from meshd_protocol.wire.streams import STDERR, STDOUT
from tests.simulation.programs import lane_of, pieces_of

ONCE = "nothing runs twice"
ONE_STATE = "each run has one true terminal state"
ARRIVES = "each result arrives"
EXACT = "output is exact"
STOP = "nothing starts after a stop"
DECIDES = "the Hand decides"


class Truth:
    def __init__(self, world, name, job):
        self.name = name
        self.job = job
        self.pieces = pieces_of(name, job.pieces, job.piece_size)
        self.starts = 0
        self.alive = self.finished = False
        self.printed = {STDOUT: b"", STDERR: b""}
        self.stop_was_asked = self.was_printed = False
        self.barred = False  # A user has been told that it will not start.
        self.outcome = None  # The first terminal state that anyone was told.
        self._world = world
        self._laptop, self._study = world.machines.values()

    def require(self, holds, promise, *details):
        self._world.require(holds, promise, self.name, *details)

    @property
    def is_known(self):
        """An id that a client made up is gone after a power cut, unless it was printed."""
        return self.job.chosen_id or self.was_printed or not self._laptop.power_cuts

    def stop_was_stored(self):
        """From now on it may start only if the Hand has it, or it is on its way there."""
        life = self._study.life
        if life and not life.over:
            on_its_way = any(wire.is_receiving for wire in life.wires)
            if on_its_way or (life.hand and life.hand.active):
                return
        self.barred = True

    def begin(self):
        self.starts += 1
        self.alive = True
        # A read is never synced on either side, so it is new to both once both have lost power.
        forgotten = all(machine.power_cuts for machine in self._world.machines.values())
        if self.job.program == "read" and forgotten:
            return self
        self.require(self.starts == 1, ONCE)
        self.require(not self.barred, STOP, f"at {trio.current_time():.3f}")
        self.require(self.job.program != "rm", DECIDES)
        return self

    def told(self, state):
        """Check a state that has reached a user."""
        if state not in TERMINAL:
            return
        self.barred = True
        study, program = self._study, self.job.program
        # A terminal state is reported before it is synced, so a power cut can take it back.
        # The caller keeps what it heard, unless it went down too or the result is gone.
        unrecorded = study.power_cuts or (study.full_until and study.crashes and not self.starts)
        result_is_gone = "lost" in (state, self.outcome) and self.finished
        taken_back = unrecorded and (self._laptop.crashes or result_is_gone)
        is_first = self.outcome in (None, state) or self._is_forgotten()
        self.require(is_first or taken_back, ONE_STATE, self.outcome, "and then", state)
        self.outcome = self.outcome or state
        is_true = {
            "succeeded": self.finished and program != "fail",
            "failed": self.finished and program == "fail",
            "cancelled": (self.stop_was_asked or program == "cat") and not self.alive,
            "rejected": not self.starts and (program == "rm" or study.full_until),
            "expired": not self.starts and study.crashes,
            "lost": study.crashes,
        }
        promise = ARRIVES if state == "lost" else ONE_STATE
        self.require(is_true.get(state) or self._is_forgotten(), promise, "it was not", state)

    def received(self, streams, done):
        """Check the output that one reader has had from the start, and the result."""
        has_gap = done.error is not None and done.state not in ("cancelled", "rejected")
        has_gap |= "has a gap" in str(done.error)
        self.require(not has_gap or self._study.crashes, EXACT, done.error)
        if has_gap or done.state not in ("succeeded", "failed", "cancelled"):
            return
        if done.state == "cancelled" and self._study.power_cuts:
            return
        self.require(streams == self.printed, EXACT, "it differs from what was printed")
        if done.state == "cancelled":
            return
        if self.job.program == "read":
            self.require(done.result == {"text": self.name}, ARRIVES, done.result)
        else:
            self.require(streams == self._whole_output(), EXACT, "it is not whole")

    def _is_forgotten(self):
        """What never had a side effect may be decided afresh once no disk remembers it."""
        harmless = self.job.program == "read" or not self.starts
        return harmless and all(machine.power_cuts for machine in self._world.machines.values())

    def _whole_output(self):
        streams = {STDOUT: b"", STDERR: b""}
        for number, piece in enumerate(self.pieces):
            streams[STDOUT if self.job.program == "cat" else lane_of(number)] += piece
        return streams
