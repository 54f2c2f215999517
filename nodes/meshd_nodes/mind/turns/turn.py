"""The work of one turn: ask the model, make its calls, and again, until it has no more."""

from collections.abc import Awaitable, Callable
from functools import cached_property
from itertools import zip_longest
from typing import Final

from meshd_nodes.client.reports import Outcome
from meshd_nodes.client.run import new_id
from meshd_nodes.mind.context.projection import Accepted
from meshd_nodes.mind.context.turn import CUT_OFF
from meshd_nodes.mind.context.window import ContextWindow
from meshd_nodes.mind.log.conversation import Conversation
from meshd_nodes.mind.log.store import Store
from meshd_nodes.mind.models import ContextOverflow, ModelSettings, StoredMessage
from meshd_nodes.mind.tools.calls import Intent, TurnCalls
from meshd_nodes.mind.tools.toolset import Toolset, Toolsets
from meshd_nodes.mind.turns.failures import Failures
from meshd_protocol.conversation import events
from meshd_protocol.conversation.requests import NO_TOKENS, Tokens
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.handover import HandedTurn
from meshd_protocol.wire.convert import structure

_LEAST_OUTPUT: Final = 512
_FRAMING: Final = 512  # Room for the lines that mark a result's source and what is left out.

# Says whether queued input may join a turn, and drops it from the queue if it never may.
Admit = Callable[[Conversation, events.Input], Awaitable[bool]]


class Turn:
    """One turn at work. A plain one is `equip` and `converse`. A workflow drives it as it likes.

    `TurnRunner` logs its start and its end, and cancels it at a stop or when its time is up.
    """

    def __init__(self, store: Store, toolsets: Toolsets, admit: Admit, calls: TurnCalls) -> None:
        self.calls: Final = calls
        self.context: Final = calls.turn
        self.conversation: Final = calls.turn.conversation
        self.input: Final = calls.turn.input
        self._store = store
        self._toolsets = toolsets
        self._admit = admit
        self._toolset = Toolset(calls.workspace)  # Until `equip`.
        self._text = ""
        self._is_resumed = False

    @property
    def text(self) -> str:
        """The last reply, which is the turn's answer."""
        return self._text

    @cached_property
    def _window(self) -> ContextWindow:
        return ContextWindow(self.context, lambda: self._toolset.size(self.context.projection))

    def adopt(self, handed: HandedTurn) -> None:
        """Go on from where the last daemon was. The first `converse` finishes its step."""
        self._is_resumed = True
        self.context.spent = handed.spent
        self.context.pinned.update(handed.pinned)
        self.calls.sent.update(handed.sent)
        for id in handed.drafts:
            self.conversation.append(events.Retry(message=id, reason="meshd has restarted"))
        for question in self.conversation.head.questions:  # Each call that waits asks anew.
            self.conversation.append(events.Decided(message=question.id))

    def say(self, text: str) -> None:
        """Reply in the Mind's own words, in a turn that asks no model."""
        self.conversation.append(events.Reply(message=new_id(), text=text))
        self._text = text

    async def equip(self, instructions: str = "") -> None:
        """Gather the system prompt and the tools. Subtasks do not get these `instructions`."""
        self._toolset = await self._toolsets.gather(self.calls, instructions)

    async def compact(self) -> None:
        """Summarise all that can be, as a person has asked. Call `equip` first."""
        if not await self._window.compact(thorough=True):
            self.conversation.append(events.Noted(text="There is nothing to compact."))

    async def converse(self) -> None:
        """Ask the model and make its calls, until it replies without one. Call `equip` first."""
        has_answered = self._is_resumed and (await self._finish_step() or self._has_asked())
        if not await self._take_interjections() and has_answered:
            return
        failures = Failures()
        while True:
            intents = await self._step()
            if intents and (warning := failures.note(intents, await self._make_calls(intents))):
                self._tell("The model repeats a call that fails.", warning)
            if await self._take_interjections():
                continue
            if self._has_asked():
                return
            if intents:
                continue
            if not (doubt := failures.doubt(of_any=self._toolset.profile.doubts_any_failure)):
                return
            self._tell("Its last call failed, so the model is asked to check.", doubt, doubts=True)

    def _tell(self, people: str, model: str, *, doubts: bool = False) -> None:
        self.conversation.append(events.Noted(text=people, doubts=doubts), model)

    def _has_asked(self) -> bool:
        return self.conversation.head.inquiry is not None

    async def _finish_step(self) -> bool:
        """Make the calls that have no result yet, under their ids. True if the model was done."""
        self._is_resumed = False
        head, intents = self.conversation.head, []
        unanswered = {call.id for call in head.calls if not call.answered}
        for event, private in self._store.events(head.id, self.input.seq):
            if isinstance(event, events.Reply) and event.turn == head.turn:
                self._text = event.text if private else self._text
                asked = structure(private, StoredMessage).message().calls if private else []
                for planned, call in zip_longest(event.calls, asked):
                    if planned.id in self.calls.sent or not call:
                        intents.append(Intent(planned, sent=planned.id in self.calls.sent))
                    elif planned.id in unanswered:
                        intents.append(self._toolset.intent(call, planned.id))
        if intents := [intent for intent in intents if intent.planned.id in unanswered]:
            await self._make_calls(intents)
        self.context.projection.catch_up()
        return [each.role for each in self.context.projection.messages()[-1:]] == ["assistant"]

    async def _take_interjections(self) -> bool:
        taken = False
        for each in self.interjections():
            if await self.admits(each):
                self.conversation.append(events.Taken(message=each.message))
                taken = True
        return taken

    async def admits(self, input: events.Input) -> bool:
        """Whether queued input may be `Taken` now. If it never may, it is dropped."""
        return await self._admit(self.conversation, input)

    def interjections(self) -> list[events.Input]:
        """The queued input that may join this turn. One with another mode or model may not."""
        waiting = (each for each in self.conversation.head.ready if each.interject)
        return [
            each
            for each in waiting
            if each.mode == self.input.mode and self.context.uses(model_of(self._store, each))
        ]

    async def _step(self) -> list[Intent]:
        self.context.check_budget()
        self.context.projection.catch_up()
        await self._window.fit()
        while True:
            try:
                return await self._ask_model()
            except ContextOverflow as overflow:
                await self._window.fit_after(overflow)

    async def _ask_model(self) -> list[Intent]:
        conversation, id = self.conversation, new_id()
        inputs, void = conversation.head.undelivered, NO_TOKENS

        def delivered() -> None:
            if inputs and conversation.head.undelivered:
                conversation.append(events.Delivered(inputs=inputs))

        def on_text(text: str) -> None:
            delivered()
            conversation.stream(id, text)

        def on_void(usage: Tokens) -> None:
            nonlocal void
            void += usage

        def on_retry(reason: str) -> None:
            nonlocal id, void
            conversation.append(events.Retry(message=id, reason=reason, usage=void))
            id, void = new_id(), NO_TOKENS

        prompt = self._toolset.prompt(self.context.projection)
        try:
            reply, usage = await self.context.ask(prompt, on_text, on_retry, on_void)
        except ContextOverflow as overflow:
            if id in conversation.drafts:  # Some servers show it only at the end of a reply.
                on_retry(overflow.message)
            raise
        delivered()
        intents = [self._toolset.intent(call) for call in reply.message.calls]
        event = events.Reply(
            message=id,
            text=reply.message.text,
            calls=[intent.planned for intent in intents],
            cut="" if reply.stop == "done" else reply.stop,
            usage=usage,
            window=self._window.window,
        )
        conversation.append(event, reply.message.stored())
        self._text = event.text
        if event.cut and not intents:
            raise MeshError(Code.MODEL, CUT_OFF[event.cut])
        if not (intents or event.text.strip()):
            conversation.append(events.Noted(text="The model's reply was empty."))
        return intents

    async def _make_calls(self, intents: list[Intent]) -> list[Outcome]:
        # Together the results may take about a quarter of the window.
        most = min(
            self.context.settings.tool_output_kib * 1024, self._window.window // len(intents)
        )
        return await self.calls.make_all(intents, max(_LEAST_OUTPUT, most - _FRAMING))


def model_of(store: Store, input: events.Input) -> ModelSettings | None:
    """The model that was set when the input was accepted."""
    stored = store.input(input.message)
    assert stored
    return structure(stored[1], Accepted).model
