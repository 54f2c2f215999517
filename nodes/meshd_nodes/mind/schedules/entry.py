"""A schedule as it is stored, and each change that it can go through, with no I/O and no clock."""

import hashlib
import re
import time
from typing import Final, Self

from attrs import evolve, frozen

from meshd_nodes.timing import next_due
from meshd_protocol.workflows.schedules import Firing, Plan, ScheduleState

_SLIGHT: Final = 3 * 3600  # cron, too, takes a larger change of the clock for a correction.


@frozen
class Orders:
    """What a firing does, where, and with whose rights."""

    plan: Plan
    owner: str
    devices: list[str]

    def handed_over(self, old: str, new: str) -> Self:
        devices = dict.fromkeys(new if each == old else each for each in self.devices)
        return evolve(self, devices=[*devices], owner=new if self.owner == old else self.owner)


@frozen
class StoredSchedule:
    """A plan with its owner and its progress. Each method returns a changed copy."""

    id: str  # Of the request that added it.
    plan: Plan
    owner: str
    devices: list[str]  # Keys, so that neither a new name nor a new tag can redirect it.
    added: int
    due: int  # The first time that has not been fired.
    paused: bool = False
    stopped: str = ""  # Why it can never fire again.
    fired: int = 0
    firing: bool = False
    last: str = ""
    trouble: str = ""  # What its firing waits for, or why the last one failed.
    changed: float | None = None
    untold: bool = False  # No person has heard of that change.
    rewinds: int = 0  # How often `due` has moved back. A time that comes again needs a new id.
    former: int = 0  # `due` before the last of those, until it fires.
    begun_with: Orders | None = None  # Those of the open firing, after an edit.

    @property
    def state(self) -> ScheduleState:
        if self.stopped:
            return "stopped"
        if self.fired == self.plan.runs and not self.firing:
            return "finished"
        return "paused" if self.paused else "active"

    @property
    def next(self) -> int | None:
        return self.due if self.state == "active" and self.fired != self.plan.runs else None

    @property
    def wakes(self) -> int | None:
        """When the timer must act. Never during a firing, so that firings do not overlap."""
        return None if self.firing else self.next

    @property
    def problem(self) -> str:
        unheard = "saw a change, and could tell nobody." if self.untold else ""
        return self.stopped or ("" if self.paused else self.trouble) or unheard

    @property
    def orders(self) -> Orders:
        """Those of the open firing. After a crash it is done again, and must then be the same."""
        return self.begun_with or Orders(self.plan, self.owner, self.devices)

    def begin(self, now: float) -> tuple[Self, Firing]:
        """Begin a firing. One firing stands for all the times up to `now`."""
        name = re.sub(r"[^\w.-]", "_", self.plan.name, flags=re.ASCII)
        seed = f"{self.id} {self.rewinds}" if self.rewinds else self.id  # A name can be used again.
        mark = hashlib.sha256(seed.encode()).hexdigest()[:6]
        id = f"{name}.{mark}.{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime(self.due))}"
        due = next_due(self.plan, self.added, now)
        return evolve(self, due=due, fired=self.fired + 1, former=0), Firing(id, self.due, now)

    def rewound(self, now: float) -> Self:
        """After the clock was set back, it goes on from `now`.

        A slight change does not bring back the one time that has just fired.
        """
        due = next_due(self.plan, self.added, now)
        has_just_fired = due - now < _SLIGHT and next_due(self.plan, self.added, due) >= self.due
        return self if due >= self.due or has_just_fired else self._due_at(due)

    def restored(self, now: float) -> Self | None:
        """Undo `rewound` if the clock was only behind for a while, as after a boot. Or None."""
        if now - self.due > _SLIGHT and next_due(self.plan, self.added, now) == self.former:
            return evolve(self, due=self.former, former=0)
        return None

    def after(self, firing: Firing) -> Self:
        """With the state of `firing`. A failure stays in view while the next one merely runs."""
        trouble = "" if firing.state == "succeeded" else self.trouble
        if firing.reason:
            how = "waits" if firing.ended is None else f"had a firing that ended as {firing.state}"
            trouble = f"{how}: {firing.reason}"
        elif trouble.startswith("waits"):
            trouble = ""
        entry = evolve(self, firing=firing.ended is None, last=firing.state, trouble=trouble)
        return entry if entry.firing else evolve(entry, begun_with=None)

    def resumed(self, now: float) -> Self:
        """No longer paused. What fell due during the pause is not made up for."""
        return evolve(self._due_at(next_due(self.plan, self.added, now)), paused=False)

    def edited(self, plan: Plan, devices: list[str], now: float) -> Self:
        """With another plan. It keeps its next time, unless its times change or had run out."""
        old, begun_with = self.plan, self.orders if self.firing else None
        entry = evolve(self, plan=plan, devices=devices, begun_with=begun_with)
        if (plan.cron, plan.zone, plan.every) != (old.cron, old.zone, old.every):
            entry = evolve(entry, added=int(now))
        elif self.fired != old.runs:
            return entry
        return evolve(entry._due_at(next_due(plan, entry.added, now)), former=0)

    def without(self, device: str, name: str) -> Self:
        """After `device` was unpaired. It stops if that was its owner or its only Hand."""
        left = [each for each in self.devices if each != device]
        ends = self.state != "finished" and (device == self.owner or self.devices == [device])
        stopped = f"has stopped, because {name} was unpaired." if ends else self.stopped
        return evolve(self, devices=left, stopped=stopped)

    def handed_over(self, old: str, new: str) -> Self:
        """After the device `old` has got the key `new`, or was replaced by that device."""
        now = Orders(self.plan, self.owner, self.devices).handed_over(old, new)
        begun_with = self.begun_with and self.begun_with.handed_over(old, new)
        return evolve(self, devices=now.devices, owner=now.owner, begun_with=begun_with)

    def _due_at(self, due: int) -> Self:
        if due >= self.due:
            return evolve(self, due=due)
        return evolve(self, due=due, rewinds=self.rewinds + 1, former=self.due)
