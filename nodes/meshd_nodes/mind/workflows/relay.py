"""Passing a person's interjections on to the subtasks that share a turn's task."""

from collections.abc import Awaitable, Callable, Iterable

import trio

from meshd_nodes.client.reports import Outcome
from meshd_nodes.mind.log.store import Store
from meshd_nodes.mind.models import ModelSettings
from meshd_nodes.mind.tools.calls import OwnCall
from meshd_nodes.mind.turns.subtask import Subtasks
from meshd_nodes.mind.turns.turn import Turn
from meshd_nodes.mind.workflows.calls import words_of
from meshd_protocol.conversation.events import Delivered, Input, Noted, Taken
from meshd_protocol.workflows.specs import WorkflowSpec


class Relay:
    """Runs named workers on one task. Each that has not reported gets what is interjected.

    One at work is told before its next step, and one that begins later finds it in its task.
    What can reach none stays in the queue for the next turn, and a notice says so.
    """

    def __init__(self, store: Store, subtasks: Subtasks, turn: Turn, task: str) -> None:
        self._store = store
        self._subtasks = subtasks
        self._turn = turn
        self._task = [task]
        self._listening: dict[str, OwnCall | None] = {}  # With its call, once it has begun.
        self._names: list[str] = []

    async def run(self, names: Iterable[str], work: Callable[[str], Awaitable[None]]) -> None:
        """Do the `work` of each name at once. It may call `subtask` once."""

        async def work_and_leave(name: str) -> None:
            await work(name)
            self._listening.pop(name, None)

        if self._turn.input.interject:
            self._note("This could join no round, so all begin a new one.")
        self._names = [*names]
        self._listening = dict.fromkeys(self._names)
        async with trio.open_nursery() as relaying:
            relaying.start_soon(self._pass_on)
            async with trio.open_nursery() as working:
                for name in self._names:
                    working.start_soon(work_and_leave, name)
            relaying.cancel_scope.cancel()

    async def subtask(
        self,
        name: str,
        use: OwnCall,
        spec: WorkflowSpec,
        model: ModelSettings | None = None,
        more: Iterable[str] = (),
    ) -> Outcome:
        """Run the task as it is now, followed by the paragraphs of `more`."""
        self._listening[name] = use
        try:
            return await self._subtasks.run(use, "\n\n".join([*self._task, *more]), spec, model)
        finally:
            del self._listening[name]

    async def _pass_on(self) -> None:
        turn, left = self._turn, set[str]()

        def fresh() -> list[Input]:
            ready = turn.conversation.head.ready
            return [each for each in ready if each.interject and each.message not in left]

        while True:
            await turn.conversation.changes.until(fresh)
            input = fresh()[0]
            joins = input in turn.interjections()
            if joins and not await turn.admits(input):
                continue
            if joins and self._listening:
                self._take(input.message)
            else:
                left.add(input.message)
                why = "all have reported" if joins else "it has another mode or model"
                fate = "It gets a new round, unless you take it out of the queue."
                self._note(f"Not passed on, because {why}. {fate}")

    def _take(self, id: str) -> None:
        conversation, words = self._turn.conversation, words_of(self._store, id)
        conversation.append(Taken(message=id))
        self._turn.context.projection.catch_up()  # A review reads the user's words from it.
        self._task += words
        for use in filter(None, self._listening.values()):
            self._subtasks.interject(use, "\n\n".join(words))
        conversation.append(Delivered(inputs=[id]))
        text = f"Passed on to {', '.join(self._listening)}."
        if gone := [name for name in self._names if name not in self._listening]:
            text += f" It came too late for {', '.join(gone)}."
        self._note(text)

    def _note(self, text: str) -> None:
        self._turn.conversation.append(Noted(text=text))
