"""One turn: ask the model, make its calls, and again, until it is done or a budget is spent."""

from functools import cached_property
from typing import TYPE_CHECKING, Final

import structlog
import trio
from attrs import evolve

from meshd_nodes.client.asynchronous import AsyncMesh
from meshd_nodes.client.reports import Outcome
from meshd_nodes.client.run import new_id
from meshd_nodes.mesh.peers import Peer
from meshd_nodes.mind.context.projection import Accepted
from meshd_nodes.mind.context.window import ContextWindow
from meshd_nodes.mind.hands.calls import call_hand
from meshd_nodes.mind.log.conversation import Conversation
from meshd_nodes.mind.models import ContextOverflow, ModelReply, ModelSettings, Prompt
from meshd_nodes.mind.models.settings import NO_MODEL
from meshd_nodes.mind.settings import MindSettings
from meshd_nodes.mind.tools.own_tools import Use
from meshd_nodes.mind.tools.toolset import Extras, Intent, Toolset
from meshd_nodes.mind.turns.outcome import TurnOutcome, end_turn
from meshd_protocol.conversation import events
from meshd_protocol.conversation.requests import Tokens, TurnState
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.links import Problem
from meshd_protocol.wire.convert import structure

if TYPE_CHECKING:
    from meshd_nodes.mind.faculties import Faculties

log = structlog.get_logger()

_LEAST_OUTPUT: Final = 512
_FRAMING: Final = 512  # Room for the lines that mark a result's source and what is left out.
_CUT: Final = {
    "length": "The model's reply was cut off by max_output in model.toml, or by its server.",
    "refused": "The provider's filter refused to let the model reply.",
}


class Turn:
    kit: Toolset
    settings: MindSettings  # As they were when it began.

    def __init__(
        self,
        faculties: "Faculties",
        conversation: Conversation,
        input: events.Input,
        parent: "Turn | None",
    ) -> None:
        self.faculties = faculties
        self.conversation = conversation
        self.input = input
        self._model = self._model_of(input)
        self.root: Turn = parent.root if parent else self
        self.sent: set[str] = set()  # The calls of this step that a Hand may have.
        self.children: list[Conversation] = []
        self.spent = Tokens()  # With its subtasks'.
        self.extras: Extras = parent.extras if parent else Extras()
        self._lineage: list[Turn] = [self, *(parent._lineage if parent else ())]
        self._keys: dict[str, str] = parent._keys if parent else {}
        self._mesh: AsyncMesh | None = None
        self._text = ""

    @property
    def model(self) -> ModelSettings:
        if not self._model:
            raise MeshError(Code.NO_MODEL, NO_MODEL)
        return self._model

    @cached_property
    def _room(self) -> ContextWindow:
        return ContextWindow(self)

    async def run(self) -> None:
        conversation, input = self.conversation, self.input
        conversation.append(events.Started(message=input.message, turn=input.message))
        state, error = TurnState.DONE, None
        with trio.move_on_after(input.seconds) as budget, trio.CancelScope() as stoppable:
            conversation.on_halt = stoppable.cancel
            try:
                await self._work()
            except* Exception as failure:  # Beside a stop, a failure comes in a group.
                error = _explain(failure)
                state = TurnState.EXHAUSTED if error.code == Code.BUDGET else TurnState.FAILED
        conversation.on_halt = lambda: None
        if stoppable.cancel_called:
            state, error = TurnState.STOPPED, None
        elif budget.cancelled_caught:
            state = TurnState.EXHAUSTED
            error = Problem.of(_spent(f"{input.seconds:g} s", "seconds", "--time"))
        try:
            ending = TurnOutcome(state, self._text, error, self.spent, self.sent, self.children)
            await end_turn(self.faculties, conversation, ending)
        finally:
            if self._mesh:
                self._mesh.close()

    def mesh(self) -> AsyncMesh:
        self._mesh = self._mesh or self.faculties.runs.connect(self.root.conversation.id)
        return self._mesh

    def hand(self, name: str) -> Peer:
        """All turn, a name stands for the device that it first stood for."""
        peer = self.faculties.node.peers.named(name)
        if self._keys.setdefault(peer.name.casefold(), peer.id) != peer.id:
            raise MeshError(
                Code.UNKNOWN_PEER,
                f"{peer.name} was unpaired during this turn, and another device now has its name. "
                "Nothing was sent.",
            )
        return peer

    def say(self, text: str) -> None:
        """Reply in the Mind's own words, in a turn that asks no model."""
        self.conversation.append(events.Reply(message=new_id(), text=text))
        self._text = text

    async def ask_aside(
        self, prompt: Prompt, model: ModelSettings | None = None
    ) -> tuple[str, Tokens]:
        """A request that is no part of the conversation, but draws on its budget."""
        self._check_budget()
        reply = await self.faculties.models.reply(model or self.model, prompt)
        usage = self._charge(reply)
        if reply.stop == "refused":
            raise MeshError(Code.MODEL, _CUT[reply.stop])
        return reply.message.text, usage

    async def _work(self) -> None:
        self.settings = self.faculties.settings()
        if not self.input.compact and (brief := self.faculties.store.brief(self.conversation.id)):
            from meshd_nodes.mind.workflows.dispatch import conduct

            return await conduct(self, brief)
        await self.equip(self.extras)
        if self.input.compact:
            if not await self._room.compact(thorough=True):
                self.conversation.append(events.Noted(text="There is nothing to compact."))
            return None
        await self.converse()

    async def equip(self, extras: Extras) -> None:
        """Its subtasks get the same extras."""
        self.extras, depth = extras, len(self._lineage) - 1
        self.kit = await Toolset.gather(self.faculties, depth, extras, with_tools=self.model.tools)

    async def converse(self) -> None:
        """Until the model replies without a call."""
        await self._take_interjections()
        while True:
            if intents := await self._step():
                await self._make_calls(intents)
            if not (await self._take_interjections() or intents):
                return

    async def _take_interjections(self) -> bool:
        taken = False
        for each in self.interjections():
            if await self.faculties.loops.admit(self.conversation, each):
                self.conversation.append(events.Taken(message=each.message))
                taken = True
        return taken

    def interjections(self) -> list[events.Input]:
        """One that was accepted under another mode or model waits for a turn of its own."""
        waiting = (each for each in self.conversation.head.ready if each.interject)
        return [
            each
            for each in waiting
            if each.mode == self.input.mode and self._model_of(each) == self._model
        ]

    def _model_of(self, input: events.Input) -> ModelSettings | None:
        stored = self.faculties.store.input(input.message)
        assert stored
        return structure(stored[1], Accepted).model

    async def _step(self) -> list[Intent]:
        self._check_budget()
        self.conversation.context.catch_up()
        await self._room.make()
        while True:
            try:
                return await self._ask_model()
            except ContextOverflow as overflow:
                await self._room.make_after(overflow)

    async def _ask_model(self) -> list[Intent]:
        conversation, id = self.conversation, new_id()
        inputs = conversation.head.undelivered

        def delivered() -> None:
            if inputs and conversation.head.undelivered:
                conversation.append(events.Delivered(inputs=inputs))

        def on_text(text: str) -> None:
            delivered()
            conversation.stream(id, text)

        def on_retry(reason: str) -> None:
            nonlocal id
            conversation.append(events.Retry(message=id, reason=reason))
            id = new_id()

        prompt = Prompt(self.kit.system, conversation.context.messages(), self.kit.tools)
        try:
            reply = await self.faculties.models.reply(self.model, prompt, on_text, on_retry)
        except ContextOverflow as overflow:
            if id in conversation.drafts:  # Some servers show it only at the end of a reply.
                on_retry(overflow.message)
            raise
        delivered()
        intents = [self.kit.intent(call) for call in reply.message.calls]
        event = events.Reply(
            message=id,
            text=reply.message.text,
            calls=[intent.planned for intent in intents],
            cut="" if reply.stop == "done" else reply.stop,
            usage=self._charge(reply),
            window=self._room.window,
        )
        conversation.append(event, reply.message.stored())
        self._text = event.text
        if event.cut and not intents:
            raise MeshError(Code.MODEL, _CUT[event.cut])
        if not (intents or event.text.strip()):
            conversation.append(events.Noted(text="The model's reply was empty."))
        return intents

    async def _make_calls(self, intents: list[Intent]) -> None:
        # Together the results may take about a quarter of the window.
        most = min(self.settings.tool_output_kib * 1024, self._room.window // len(intents))
        limit = max(_LEAST_OUTPUT, most - _FRAMING)
        finished = [trio.Event() for _ in intents]

        async def make(number: int, intent: Intent) -> None:
            for earlier, event in zip(intents[:number], finished, strict=False):
                if intent.must_follow(earlier):
                    await event.wait()
            outcome = await self.outcome(intent, limit)
            self.conversation.append(outcome.result(intent.planned), whole=outcome.whole)
            self.faculties.runs.watch(self.conversation)
            finished[number].set()

        self.sent.clear()
        self.children.clear()
        async with trio.open_nursery() as calls:
            for number, intent in enumerate(intents[1:], start=1):
                calls.start_soon(make, number, intent)
            await make(0, intents[0])

    async def outcome(self, intent: Intent, limit: int) -> Outcome:
        planned = intent.planned
        await trio.lowlevel.checkpoint_if_cancelled()
        try:
            if intent.refusal:
                raise intent.refusal
            if intent.own:
                return await intent.own.perform(Use(self, planned.id, limit))
            return await call_hand(
                self, planned, limit, harmless=intent.harmless, feeder=intent.feeder
            )
        except MeshError as error:
            if planned.id in self.sent:
                raise  # The end of the turn finds out what became of it.
            refusal = Outcome.refusal(error)
            return evolve(refusal, state="failed") if intent.own else refusal

    def _charge(self, reply: ModelReply) -> Tokens:
        usage = Tokens(reply.usage.input, reply.usage.output, reply.usage.cached)
        for turn in self._lineage:
            turn.spent += usage
        return usage

    def _check_budget(self) -> None:
        if self.root.spent.charged >= (tokens := self.root.input.tokens):
            raise _spent(f"{tokens:,} tokens", "tokens", "--tokens")


def _spent(budget: str, key: str, flag: str) -> MeshError:
    return MeshError(
        Code.BUDGET,
        f"The turn has used its budget of {budget}. Ask it to go on, or raise it with "
        f"`meshd ask {flag}`, or with `{key}` under [mind] in config.toml.",
    )


def _explain(error: BaseException) -> Problem:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, MeshError):
        return Problem.of(error)
    log.error("turn failed", exc_info=error)
    return Problem(Code.INTERNAL, f"The Mind hit a bug ({error!r}). Its log has more.")
