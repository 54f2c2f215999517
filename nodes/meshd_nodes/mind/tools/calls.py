"""Making a turn's calls, to Hands and to the Mind's own tools, from approval to result."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Final, Generic, NamedTuple, TypeVar

import trio
from attrs import evolve, frozen

from meshd_nodes.client.asynchronous import AsyncMesh
from meshd_nodes.client.blocks import with_pictures
from meshd_nodes.client.model_calls import ModelCall
from meshd_nodes.client.outcome import Progress
from meshd_nodes.client.reports import Outcome
from meshd_nodes.mind.approvals.permission import NewPermission, Permission, Purpose
from meshd_nodes.mind.context.turn import TurnContext
from meshd_nodes.mind.hands.runs import Runs
from meshd_nodes.mind.log.conversation import Conversation
from meshd_nodes.mind.log.images import keep_images
from meshd_nodes.mind.log.store import Store
from meshd_nodes.mind.models.records import PIXELS_PER_TOKEN
from meshd_nodes.mind.tools.workspace import Workspace
from meshd_protocol import methods
from meshd_protocol.conversation import events
from meshd_protocol.conversation.events import Planned
from meshd_protocol.errors import Code, MeshError, ungrouped
from meshd_protocol.messages.changes import EndRecording
from meshd_protocol.messages.links import Problem
from meshd_protocol.messages.runs import Call, ToolInfo
from meshd_protocol.model_tools import BACKGROUND
from meshd_protocol.text import one_line, well_formed

_END_RECORDING_TIMEOUT: Final = 2.0
_MOST_BLOCKED: Final = 20
Arguments = TypeVar("Arguments")
Offers = Mapping[str, Sequence[ToolInfo]]  # Each Hand's tools, by the name of its device.


class OwnCall(NamedTuple):
    """One call of a tool that the Mind serves itself."""

    calls: "TurnCalls"
    id: str
    limit: int  # Of the result, in bytes.

    @property
    def turn(self) -> TurnContext:
        return self.calls.turn

    def text(self, text: str) -> Outcome:
        """A success with that text, cut to the limit."""
        return Outcome.of_text(self.id, text, self.limit)


Perform = Callable[[OwnCall], Awaitable[Outcome]]


@frozen
class OwnTool(Generic[Arguments]):
    """A tool that the Mind serves itself.

    `arguments` is an attrs class. Its docstring and fields are what the model is shown, and what a
    call is checked against. A `MeshError` from `perform` fails the call, and not the turn.
    `offer` gives None to leave the tool out of a turn, or else text to add to the system prompt.
    """

    name: str
    arguments: type[Arguments]
    perform: Callable[[Arguments, OwnCall], Awaitable[Outcome]]
    offer: Callable[[TurnContext, Offers], str | None] = lambda turn, offers: ""


@frozen
class Intent:
    """A call that is ready to be made: refused, served by the Mind itself, or for a Hand.

    A `harmless` call only reads. With `piped_from`, the run is left going, takes its input from
    that connection, and lasts only as long as it. One that was `sent` before a restart is sent
    again without asking, and so joins its run.
    """

    planned: Planned
    refusal: MeshError | None = None
    own: Perform | None = None
    harmless: bool = False
    piped_from: AsyncMesh | None = None
    sent: bool = False
    for_remedy: str | None = None  # See `Outcome.result`.
    purpose: Purpose | None = None  # Of a workflow's call. An approver takes it for meshd's word.

    def must_follow(self, earlier: "Intent") -> bool:
        """Calls to one device keep their order, unless both only read. Subtasks run at once.

        The Mind's own tools count as calls to every device: most of them can reach any.
        """
        both_subtasks = self.planned.tool == earlier.planned.tool == "subtask"
        apart = both_subtasks or (self.harmless and earlier.harmless)
        devices = {self.planned.device, earlier.planned.device} - {""}
        return len(devices) < 2 and not apart


class TurnCalls:
    """Makes the calls of one turn, and knows which of them a Hand may have.

    A subtask's turn begins with the workspace and the added tools of its `parent`.
    """

    def __init__(
        self,
        store: Store,
        runs: Runs,
        new_permission: NewPermission,
        turn: TurnContext,
        parent: "TurnCalls | None",
    ) -> None:
        self.turn: Final = turn
        self.workspace: Workspace = parent.workspace if parent else Workspace()
        self.added_tools: Sequence[OwnTool[Any]] = parent.added_tools if parent else ()
        self.sent: Final[set[str]] = set()  # The calls of this step that a Hand may have.
        self.subtasks: Final[list[Conversation]] = []  # Those that this step has started.
        # The devices on which the root turn has left a run going.
        self._left_running: set[str] = parent._left_running if parent else set()
        self._blocked: set[str] = parent._blocked if parent else set()  # Told once in a turn.
        self._store = store
        self._runs = runs
        self._new_permission = new_permission
        self._mesh: AsyncMesh | None = None

    def work_in(self, workspace: Workspace, added_tools: Sequence[OwnTool[Any]]) -> None:
        """Set the workspace for all later calls, and for subtasks."""
        self.workspace, self.added_tools = workspace, added_tools

    def add_subtask(self, conversation: Conversation) -> None:
        """The end of the turn will wait for it."""
        self.subtasks.append(conversation)

    def mesh(self) -> AsyncMesh:
        """The turn's connection to this daemon."""
        self._mesh = self._mesh or self._runs.connect(self.turn.root.conversation.id)
        return self._mesh

    def close(self) -> None:
        if self._mesh:
            self._mesh.close()

    async def end_recordings(self) -> None:
        """Have Hands stop counting changes as this turn's, though its runs go on."""
        head = self.turn.conversation.head
        own = {c.device for c in head.calls if c.answered and c.device and c.turn == head.turn}
        async with trio.open_nursery() as ending:
            for device in self._left_running | own if self.turn.root is self.turn else ():
                ending.start_soon(self.end_recording, device)

    async def end_recording(self, device: str, call: str = "") -> None:
        """The same on one device, or for one call. If this fails, the next turn there does it."""
        ending = EndRecording(self.turn.root.conversation.id, call)
        with trio.move_on_after(_END_RECORDING_TIMEOUT), suppress(MeshError):
            await self.mesh().send(methods.RECORDING_END, ending, device)

    def permission(self, device: str, call: Call, purpose: Purpose | None = None) -> Permission:
        spec = self._store.spec(self.turn.conversation.id)
        purpose = purpose or Purpose(f"It comes from {spec.part}." if spec and spec.part else "")
        return self._new_permission(self.turn, device, call, purpose)

    async def make_all(self, intents: list[Intent], limit: int) -> list[Outcome]:
        """Make the calls of one reply, at the same time where that is safe."""
        outcomes: dict[int, Outcome] = {}
        finished = [trio.Event() for _ in intents]

        async def make(number: int, intent: Intent) -> None:
            for earlier, event in zip(intents[:number], finished, strict=False):
                if intent.must_follow(earlier):
                    await event.wait()
            outcomes[number] = await self.make(intent, limit)
            self._runs.watch(self.turn.conversation)
            finished[number].set()

        self.sent.intersection_update(intent.planned.id for intent in intents)
        self.subtasks.clear()
        async with trio.open_nursery() as calls:
            for number, intent in enumerate(intents[1:], start=1):
                calls.start_soon(make, number, intent)
            await make(0, intents[0])
        return [outcomes[number] for number in range(len(intents))]

    async def make(self, intent: Intent, limit: int) -> Outcome:
        """Make a call that a logged reply has planned, and log its result, cut to `limit` bytes.

        If this raises or is cancelled, the end of the turn finds out what became of the call.
        """
        outcome = await self._outcome(intent, limit)
        planned, conversation, images = intent.planned, self.turn.conversation, []
        if outcome.images:  # They get as many tokens as a text of `limit` bytes may take.
            outcome, pictures = await with_pictures(outcome, limit // 3 * PIXELS_PER_TOKEN)
            source = planned.args.get("path") if planned.tool == "read_file" else planned.tool
            name = well_formed(f"{planned.device}:{source}")[-200:]
            named = [(name, picture) for picture in pictures]
            images = keep_images(self._store, conversation.id, planned.id, named)
        result = evolve(outcome.result(planned, intent.for_remedy), images=images)
        conversation.append(result, whole=outcome.whole)
        for text in outcome.blocked[:_MOST_BLOCKED]:
            if text not in self._blocked:
                self._blocked.add(text)
                self.turn.root.conversation.append(events.Noted(text=one_line(text[:1000])))
        return outcome

    async def read(self, planned: Planned) -> Outcome:
        """Make a call that only reads, and log no result. That is in the outcome's `value`."""
        try:
            return await self._call_hand(Intent(planned, harmless=True), limit=1024)
        except* trio.Cancelled:
            self._runs.cancel_soon(planned.device, planned.id)
            raise

    async def _outcome(self, intent: Intent, limit: int) -> Outcome:
        await trio.lowlevel.checkpoint_if_cancelled()
        try:
            if intent.refusal:
                raise intent.refusal
            if intent.own:
                return await intent.own(OwnCall(self, intent.planned.id, limit))
            folder = self.workspace.folder_on(intent.planned.device)
            return await self._call_hand(intent, limit, folder)
        except MeshError as error:
            if intent.planned.id in self.sent:
                raise
            refusal = Outcome.refusal(error)
            return evolve(refusal, state="failed") if intent.own else refusal

    async def _call_hand(self, intent: Intent, limit: int, shown_from: str = "") -> Outcome:
        turn, planned, harmless = self.turn, intent.planned, intent.harmless
        piped = intent.piped_from is not None
        background = planned.tool == BACKGROUND or piped
        tool = "run" if planned.tool == BACKGROUND else planned.tool
        args = self.workspace.confined(tool, planned.args)
        root = turn.root
        call = Call(
            planned.id, tool, args, "model", root.conversation.id, root.input.message, shown_from
        )
        permission = self.permission(planned.device, call, intent.purpose)
        if not intent.sent:
            await permission.before_sending()
        if not harmless:  # Even after a power cut, the log must know of all that may have run.
            await self._store.database.synced()
        await trio.lowlevel.checkpoint_if_cancelled()
        mesh = intent.piped_from or self.mesh()
        self.sent.add(planned.id)
        if background:
            self._left_running.add(planned.device)
        how = {"harmless": harmless, "background": background, "piped": piped}
        with ModelCall.submit(mesh, planned.device, call, limit, **how) as seen:
            seen.on_output = partial(turn.conversation.stream, planned.id, output=True)
            if await _follow(turn.conversation, planned, seen, permission, background):
                hint = f'check_run(id="{planned.id}") shows how it stands.'
                return Outcome("running", f"It goes on in the background. {hint}")
            outcome = seen.outcome()
        if outcome.new_settings:
            new = one_line(", ".join(outcome.new_settings))
            text = f"{planned.device} has new settings that git or an editor would run: {new:.2000}"
            turn.root.conversation.append(events.Noted(text=f"{text}. Look before you use them."))
        if permission.refused_by and outcome.state == "cancelled":
            denial = Problem(Code.DENIED, f"Denied by {permission.refused_by}. Nothing ran.")
            return Outcome("rejected", error=denial)
        return outcome


async def _follow(
    conversation: Conversation,
    planned: Planned,
    seen: ModelCall,
    permission: Permission,
    background: bool,
) -> bool:
    """Record each state, and get the Hand's asks answered. True if it is left running."""
    waits = False

    def record(progress: Progress) -> bool:
        """True when there is something else to do than follow."""
        nonlocal waits
        facts = {"state": progress.state, "reason": progress.reason, "stale": progress.stale}
        where = {"message": planned.id, "tool": planned.tool, "device": planned.device}
        conversation.append(events.Progress(**where, **facts))  # type: ignore[arg-type]
        states.append(progress.state)
        was_waiting, waits = waits, progress.state == "waiting"
        return waits != was_waiting or is_left_running()

    def is_left_running() -> bool:
        return background and states[-1] == "running"

    states = [events.PLANNED]
    going = await seen.until(record)
    while going and not is_left_running():
        with ungrouped():
            async with trio.open_nursery() as asking:
                if waits:
                    asking.start_soon(permission.when_asked)
                going = await seen.until(record)
                asking.cancel_scope.cancel()
    return going
