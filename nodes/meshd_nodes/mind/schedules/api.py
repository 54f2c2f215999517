"""The answers to Faces about schedules, and who may see and change which."""

import os
import time
from collections.abc import Container, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from typing import Final

import trio
from attrs import evolve

from meshd_nodes.mesh.node import Node
from meshd_nodes.mesh.peers import Peer
from meshd_nodes.mesh.rpc.connection import ServerChannel
from meshd_nodes.mesh.rpc.dispatch import Dispatcher
from meshd_nodes.mind.schedules.clock import Clock
from meshd_nodes.mind.schedules.commands import rehearse, sent_runs
from meshd_nodes.mind.schedules.entry import StoredSchedule
from meshd_nodes.mind.schedules.firing import FiringTask
from meshd_nodes.mind.schedules.questions import Questions
from meshd_nodes.mind.schedules.store import MIGRATIONS, ScheduleStore
from meshd_nodes.mind.turns.intake import Intake
from meshd_nodes.storage.database import Database
from meshd_nodes.timing import in_words, next_due
from meshd_protocol import methods, tools
from meshd_protocol.conversation.events import UNFINISHED
from meshd_protocol.conversation.state import title_from
from meshd_protocol.crypto.digests import summary
from meshd_protocol.errors import Code, MeshError, changed_elsewhere, nearest
from meshd_protocol.messages.links import Empty
from meshd_protocol.messages.runs import Call, Job, Stop
from meshd_protocol.text import one_line, well_formed
from meshd_protocol.wire.codec import canonical
from meshd_protocol.wire.convert import structure, unstructure
from meshd_protocol.workflows.schedules import (
    MOST_SCHEDULES,
    AddSchedule,
    ByFiring,
    BySchedule,
    EditSchedule,
    FiringStanding,
    Plan,
    Schedule,
    ScheduleDetail,
    Schedules,
)

_LARGEST_PLAN: Final = 64 * 1024
_PROBLEMS_SHOWN: Final = 10
_LONGEST_PROBLEM: Final = 500


class ScheduleApi:
    """The `schedule.*` methods. Until there is a schedule, it has no file and no timer."""

    def __init__(
        self,
        node: Node,
        intake: Intake,
        questions: Questions,
        nursery: trio.Nursery,
        resources: ExitStack,
    ) -> None:
        self._node = node
        self._intake = intake
        self._questions = questions
        self._nursery = nursery
        self._resources = resources
        self._own = node.device.id
        self._path = node.device.home.path("schedules.db")
        self._started: Clock | None = None

    def serve(self, dispatcher: Dispatcher) -> None:
        dispatcher.serve(methods.SCHEDULE_ADD, self.add)
        dispatcher.serve(methods.SCHEDULE_EDIT, self.edit)
        dispatcher.serve(methods.SCHEDULE_SHOW, self.show)
        dispatcher.serve(methods.SCHEDULE_PAUSE, self.pause)
        dispatcher.serve(methods.SCHEDULE_RESUME, self.resume)
        dispatcher.serve(methods.SCHEDULE_REMOVE, self.remove)
        dispatcher.serve(methods.SCHEDULE_LIST, self.list_all)
        dispatcher.serve(methods.SCHEDULE_FIRING, self.firing)
        dispatcher.serve(methods.SCHEDULE_CANCEL, self.cancel)

    def start(self) -> None:
        """Start firing, if there are schedules. `problems` tells if that has failed."""
        if os.path.exists(self._path):
            with suppress(MeshError):
                self._clock()

    def stop(self) -> None:
        if self._started:
            self._started.stop()

    def _clock(self) -> Clock:
        """The timer. The first call opens the store and starts it."""
        if self._started is None:
            node = self._node
            database = Database(self._path, MIGRATIONS, disk=node.device.disk)
            store = ScheduleStore(self._resources.enter_context(closing(database)))
            for device in {each for e in store.all() for each in (e.owner, *e.devices)}:
                if not (heir := node.peers.heir(device)):  # A crash cut its unpairing short.
                    self._stop_peer(store, device)
                elif heir.id != device:
                    _hand_over(store, device, heir.id)
            self._started = Clock(node, store, self._questions, self._nursery)
            node.roster.on_replace.append(partial(_hand_over, store))
            node.on_unpair.append(partial(self._stop_peer, store))
        return self._started

    @property
    def _store(self) -> ScheduleStore:
        return self._clock().store

    def problems(self) -> list[str]:
        """What keeps schedules from firing or has made them fail, in lines for the owner."""
        try:
            return self._problems() if os.path.exists(self._path) else []
        except MeshError as error:
            return [f"No schedule can fire. {error}"]

    def _problems(self) -> list[str]:
        troubled = self._store.troubled()
        lines = [
            one_line(f"The schedule {entry.plan.name} {_problem(entry)}")
            for entry in troubled[:_PROBLEMS_SHOWN]
        ]
        if troubled:
            more = len(troubled) - len(lines)
            rest = f"And {more} more: `meshd schedule list`. " if more else ""
            name = "NAME" if troubled[1:] else troubled[0].plan.name
            lines.append(f"{rest}For details: meshd schedule show {name}")
        return [*filter(None, [self._clock().problem]), *lines]

    def writers(self) -> dict[str, list[str]]:
        """For each conversation, the names of the schedules that may still write into it."""
        found: dict[str, list[str]] = {}
        for entry in self._writers():
            found.setdefault(entry.plan.conversation, []).append(entry.plan.name)
        return found

    def stop_writers(self, conversations: Container[str]) -> None:
        for entry in self._writers():
            if entry.plan.conversation in conversations:
                self._save(evolve(entry, stopped="has stopped, because its conversation is gone."))

    def _writers(self) -> list[StoredSchedule]:
        entries = self._store.all() if os.path.exists(self._path) else []
        return [e for e in entries if e.plan.conversation and e.state in ("active", "paused")]

    async def list_all(self, _: Empty, channel: ServerChannel) -> Schedules:
        return Schedules(self._listed(channel) if os.path.exists(self._path) else [])

    def _listed(self, channel: ServerChannel) -> list[Schedule]:
        return [
            self._summary(each) for each in self._store.all() if self._may_see(each.plan, channel)
        ]

    async def add(self, request: AddSchedule, channel: ServerChannel) -> ScheduleDetail:
        if entry := self._added_before(request, channel):
            return await self._detail(entry)
        plan, devices, warnings = await self._checked(request.plan, channel)
        if not (entry := self._added_before(request, channel)):  # The Hands took their time.
            now = time.time()
            due = next_due(plan, int(now), now)
            entry = StoredSchedule(request.id, plan, channel.caller.device, devices, int(now), due)
            self._save(entry)
        return evolve(await self._detail(entry), warnings=warnings)

    async def edit(self, request: EditSchedule, channel: ServerChannel) -> ScheduleDetail:
        before = request.before
        name = before.name if self._store.named(before.name) else request.plan.name  # A repeat.
        entry = self._to_change(name, channel)
        kept = entry.devices if request.plan.target == entry.plan.target else []
        plan, devices, warnings = await self._checked(request.plan, channel, kept)
        entry = self._to_change(name, channel)  # The Hands took their time.
        if entry.plan != plan:
            self._require_editable(entry, before, plan)
            if kept:
                devices = entry.devices
            # It fires with its owner's rights, and what it does was checked with the caller's.
            owner = entry.owner if _does_the_same(before, plan) else channel.caller.device
            entry = evolve(entry.edited(plan, devices, time.time()), owner=owner)
            same = (plan.args, plan.monitor) == (before.args, before.monitor)
            self._store.revise(entry, same_command=same)
            self._clock().changes.announce()
        return evolve(await self._detail(entry), warnings=warnings)

    async def show(self, request: BySchedule, channel: ServerChannel) -> ScheduleDetail:
        entry = self._find(request.name, channel)
        if request.seen and entry.untold:
            with suppress(MeshError):
                self._save(entry := evolve(entry, untold=False))
        return await self._detail(entry, request.firings)

    async def pause(self, request: BySchedule, channel: ServerChannel) -> ScheduleDetail:
        self._save(entry := evolve(self._to_change(request.name, channel), paused=True))
        return await self._detail(entry, request.firings)

    async def resume(self, request: BySchedule, channel: ServerChannel) -> ScheduleDetail:
        entry = self._to_change(request.name, channel)
        if entry.state in ("finished", "stopped"):
            why = entry.stopped or "has had all its runs."
            remedy = "Remove it and add it anew."
            raise MeshError(Code.INVALID, f"The schedule {entry.plan.name} {why} {remedy}")
        if entry.paused:
            self._save(entry := entry.resumed(time.time()))
        return await self._detail(entry, request.firings)

    async def remove(self, request: BySchedule, channel: ServerChannel) -> ScheduleDetail:
        entry = self._to_change(request.name, channel)
        firings = self._store.firings(entry, request.firings)
        self._store.remove(entry)
        self._clock().forget(entry)
        return evolve(await self._detail(entry), firings=firings)

    async def firing(self, request: ByFiring, channel: ServerChannel) -> FiringStanding:
        id = request.id
        work = self._task(id, channel) or await self._open_runs(id, channel)
        return FiringStanding(bool(work or self._questions.unanswered_in(id)))

    async def cancel(self, request: ByFiring, channel: ServerChannel) -> FiringStanding:
        id, who = request.id, self._node.peers.name_of(channel.caller.device)
        before = await self.firing(request, channel)
        if task := self._task(id, channel):
            await task.cancel(who)
            await self._store.database.synced()
        # What it has started outlives a schedule that is removed.
        for job in await self._open_runs(id, channel):
            await self._clock().mesh.send(methods.CALL_STOP, Stop(job.peer, id))
        await self._questions.cancel(id, who)
        return before

    def _task(self, id: str, channel: ServerChannel) -> FiringTask | None:
        task = self._started.tasks.get(id) if self._started else None
        return task if task and self._may_see(task.orders.plan, channel) else None

    async def _open_runs(self, id: str, channel: ServerChannel) -> list[Job]:
        if not self._started or channel.caller.device != self._own:
            return []
        jobs = await sent_runs(self._started.mesh, id)
        return [job for job in jobs if job.status.state in UNFINISHED]

    async def _checked(
        self, plan: Plan, channel: ServerChannel, kept: Sequence[str] = ()
    ) -> tuple[Plan, list[str], list[str]]:
        """The plan as it is to be stored, its Hands' keys, and warnings. Raises if it cannot fire.

        The keys of `kept` stand for its target, whatever that names by now.
        """
        hands, warnings = [], []
        if len(canonical(unstructure(plan))) > _LARGEST_PLAN:
            raise MeshError(Code.TOO_LARGE, "A schedule can hold 64 KiB. Put the rest in a file.")
        next_due(plan, 0, time.time())
        if plan.target:
            hands = self._hands(evolve(plan, target=",".join(kept) or plan.target), channel)
            warnings = await self._rehearse(plan, hands)
        if plan.ask:
            conversation = self._intake.check(plan.conversation, plan.mode, plan.model, channel)
            plan = evolve(plan, ask=well_formed(plan.ask), conversation=conversation)
        return plan, [self._node.peers.named(hand.id).id for hand in hands], warnings

    def _require_editable(self, entry: StoredSchedule, before: Plan, plan: Plan) -> None:
        it = f"The schedule {before.name}"
        if entry.plan != before:
            raise changed_elsewhere(it)
        if entry.stopped:
            raise MeshError(Code.INVALID, f"{it} {entry.stopped} Remove it and add it anew.")
        if before.target and not plan.target:  # Other devices would see what its command did.
            remedy = "For a question alone, add another schedule."
            raise MeshError(Code.INVALID, f"{it} must keep a command. {remedy}")
        if (other := self._store.named(plan.name)) and other.id != entry.id:
            raise MeshError(Code.CONFLICT, f"Another schedule has the name {plan.name}.")
        if plan.runs and plan.runs < entry.fired:
            remedy = f"Allow {entry.fired} or more, or pause it."
            raise MeshError(Code.INVALID, f"{it} has had more than {plan.runs} firings. {remedy}")

    def _added_before(self, request: AddSchedule, channel: ServerChannel) -> StoredSchedule | None:
        """The schedule that this request has already added. Raises if it cannot be added."""
        entry = self._store.with_id(request.id) or self._store.named(request.plan.name)
        if entry is None:
            if self._store.count() >= MOST_SCHEDULES:
                raise MeshError(
                    Code.BUSY, f"A Mind keeps {MOST_SCHEDULES:,} schedules. Remove some."
                )
            return None
        plan = entry.plan
        same = well_formed(request.plan.ask) == plan.ask and plan == evolve(
            request.plan, ask=plan.ask, conversation=plan.conversation
        )
        if same and (entry.id, entry.owner) == (request.id, channel.caller.device):
            return entry
        taken = f"name {request.plan.name}" if entry.id != request.id else f"id '{request.id}'"
        raise MeshError(
            Code.CONFLICT, f"Another schedule has the {taken}. Remove that one, or choose anew."
        )

    def _hands(self, plan: Plan, channel: ServerChannel) -> list[Peer]:
        if channel.caller.device != self._own:
            # It would be signed as this device's own, and so go beyond what the operator may do.
            raise MeshError(
                Code.DENIED,
                f"Only {self._node.device.name} itself can schedule a command there. Leave out "
                "--mind, so that it runs with your own device's access.",
            )
        if structure(plan.args, tools.Run, closed=True).stdin != "closed":
            raise MeshError(Code.INVALID, "A scheduled command has stdin closed.")
        return self._node.peers.targets(plan.target)

    async def _rehearse(self, plan: Plan, hands: list[Peer]) -> list[str]:
        """Ask each Hand whether it would run the command. Raises a refusal, returns warnings."""
        answers: dict[str, str | MeshError] = {}

        async def ask(hand: Peer) -> None:
            try:
                answers[hand.id] = await rehearse(self._node, hand, plan.args)
            except MeshError as refusal:
                answers[hand.id] = refusal

        async with trio.open_nursery() as asking:
            for hand in hands:
                asking.start_soon(ask, hand)
        warnings: list[str] = []
        for hand in hands:
            if isinstance(answer := answers[hand.id], MeshError):
                raise answer
            warnings += filter(None, [answer])
        return warnings

    def _stop_peer(self, store: ScheduleStore, device: str) -> None:
        with suppress(MeshError):  # Unsaved, its firings are refused until the next start.
            for entry in store.all():
                if device in (entry.owner, *entry.devices):
                    store.save(entry.without(device, self._node.peers.name_of(device)))

    def _may_see(self, plan: Plan, channel: ServerChannel) -> bool:
        """A grant is to conversations. The owner's commands and their output are no part of it."""
        return channel.caller.device == self._own or not plan.target

    def _find(self, name: str, channel: ServerChannel) -> StoredSchedule:
        if (entry := self._store.named(name)) and self._may_see(entry.plan, channel):
            return entry
        hint = nearest(name, (each.name for each in self._listed(channel)))
        raise MeshError(
            Code.NOT_FOUND,
            f"{self._node.device.name} has no schedule '{name:.70}'."
            + (hint or " `meshd schedule list` shows them."),
        )

    def _to_change(self, name: str, channel: ServerChannel) -> StoredSchedule:
        entry = self._find(name, channel)
        if channel.caller.device not in (self._own, entry.owner):
            owner = self._node.peers.name_of(entry.owner)
            raise MeshError(Code.DENIED, f"{owner} added that schedule. Change it there.")
        return entry

    def _save(self, entry: StoredSchedule) -> None:
        self._store.save(entry)
        self._clock().changes.announce()

    async def _detail(self, entry: StoredSchedule, firings: int = 0) -> ScheduleDetail:
        found = self._store.firings(entry, firings)
        await self._store.database.synced()
        return ScheduleDetail(self._summary(entry), entry.plan, found, [])

    def _summary(self, entry: StoredSchedule) -> Schedule:
        plan, name_of = entry.plan, self._node.peers.name_of
        what = asking = f"ask: {title_from(plan.ask)}"
        if plan.target:
            where = ",".join(map(name_of, entry.devices)) or plan.target
            what = f"{where}: {summary(Call('-', 'run', plan.args))}"
            what += f", then {asking}" if plan.ask else ""
        return Schedule(
            name=plan.name,
            state=entry.state,
            when=in_words(plan),
            what=what,
            monitor=plan.monitor,
            owner=name_of(entry.owner),
            fired=entry.fired,
            runs=plan.runs,
            next=entry.next,
            last=entry.last,
            changed=entry.changed,
            problem=_problem(entry),
        )


def _hand_over(store: ScheduleStore, old: str, new: str) -> None:
    with suppress(MeshError):  # Unsaved, it is done at the next start.
        for entry in store.all():
            if old in (entry.owner, *entry.devices):
                store.save(entry.handed_over(old, new))


def _does_the_same(before: Plan, plan: Plan) -> bool:
    """Whether they differ at most in their names and their times."""
    retimed = evolve(before, cron=plan.cron, zone=plan.zone, every=plan.every, runs=plan.runs)
    return evolve(retimed, name=plan.name) == plan


def _problem(entry: StoredSchedule) -> str:
    return " ".join(entry.problem.split())[:_LONGEST_PROBLEM]
