"""The tools for long work: a task list, and a question to the person.

Both only write an event. A question ends the turn and its answer is the next input, so nothing
waits for it: no budget runs down, and a restart has nothing to resume.
"""

from functools import partial
from typing import Any, Final

from attrs import frozen

from meshd_nodes.client.reports import Outcome
from meshd_nodes.mind.context.turn import TurnContext
from meshd_nodes.mind.log.store import Store
from meshd_nodes.mind.tools.calls import Offers, OwnCall, OwnTool
from meshd_protocol.conversation.events import Inquired, TasksSet
from meshd_protocol.conversation.requests import Inquiry, Tasks
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.text import well_formed
from meshd_protocol.tools import argument
from meshd_protocol.wire.convert import require

_LONGEST_LINE: Final = 200
_LONGEST_QUESTION: Final = 2000
_MOST_TASKS: Final = 40
_MOST_OPTIONS: Final = 6

_ON_TASKS: Final = """\
For work of more than three steps, keep a list with set_tasks. Set it before you begin, and again \
as each task is finished, in the same reply as your next call. A task is done only when you have \
seen it work. The user sees the list, and you keep it when earlier steps are summarised."""
_ON_ASKING: Final = """\
If only the user can decide something, and a wrong guess would cost much, use ask_user. First find \
out what the tools can tell you. Never use it to ask for leave to make a call, or for a secret."""


@frozen
class SetTasks:
    """Replace your task list. Give all of it each time, with one short line for each task."""

    to_do: list[str] = argument("What is left, in order. The first is what you work on now.")
    done: list[str] = argument("What is finished.", factory=list)

    def __attrs_post_init__(self) -> None:
        is_few = len(self.done) + len(self.to_do) <= _MOST_TASKS
        require(is_few, "to_do", f"and 'done' can have {_MOST_TASKS} tasks together. Merge some")
        _require_lines(self.to_do, "to_do")
        _require_lines(self.done, "done")


@frozen
class AskUser:
    """Ask the user one question. That ends your turn, so make no other call beside it."""

    question: str = argument("With what they need to know to answer it.")
    options: list[str] = argument("Likely answers, the best first.", factory=list)

    def __attrs_post_init__(self) -> None:
        fits = self.question.strip() and len(self.question) <= _LONGEST_QUESTION
        require(fits, "question", f"must have 1 to {_LONGEST_QUESTION} characters")
        require(len(self.options) <= _MOST_OPTIONS, "options", f"must be at most {_MOST_OPTIONS}")
        _require_lines(self.options, "options")


def long_work_tools(store: Store) -> list[OwnTool[Any]]:
    return [
        OwnTool("set_tasks", SetTasks, _set_tasks, lambda turn, offers: _ON_TASKS),
        OwnTool("ask_user", AskUser, _ask_user, partial(_offer_asking, store)),
    ]


async def _set_tasks(given: SetTasks, use: OwnCall) -> Outcome:
    tasks = Tasks(_lines(given.done), _lines(given.to_do))
    use.turn.conversation.append(TasksSet(message=use.id, tasks=tasks))
    return use.text(f"Saved: {len(tasks.done)} done, {len(tasks.to_do)} to do.")


async def _ask_user(given: AskUser, use: OwnCall) -> Outcome:
    conversation = use.turn.conversation
    if conversation.head.inquiry:
        raise MeshError(Code.BUSY, "Only your first question was asked. Ask this one afterwards.")
    # A person's message would pass for the answer.
    if any(not (each.compact or each.scheduled) for each in conversation.head.ready):
        raise MeshError(
            Code.BUSY,
            "Not asked: the user has written a message that you have not seen. "
            "End your turn to read it, and ask afterwards if you still must.",
        )
    inquiry = Inquiry(well_formed(given.question.strip()), _lines(given.options))
    conversation.append(Inquired(message=use.id, inquiry=inquiry))
    numbered = " The options were shown numbered from 1." if inquiry.options else ""
    return use.text(f"Asked.{numbered} The user's next message answers it, unless they move on.")


def _offer_asking(store: Store, turn: TurnContext, offers: Offers) -> str | None:
    """Only where a person's answer would come next: in no script, subtask or mission."""
    spec = store.spec(turn.conversation.id)
    is_plain = turn.depth == 0 and (spec is None or spec.kind == "plain")
    return _ON_ASKING if turn.input.attended and is_plain else None


def _require_lines(texts: list[str], name: str) -> None:
    fit = all(text.strip() and len(text) <= _LONGEST_LINE for text in texts)
    require(fit, name, f"must each have 1 to {_LONGEST_LINE} characters")


def _lines(texts: list[str]) -> list[str]:
    return [" ".join(well_formed(text).split()) for text in texts]
