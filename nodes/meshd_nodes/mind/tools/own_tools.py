"""The tools that the Mind serves itself. Each class is a declaration and its code."""

import json
from typing import TYPE_CHECKING, Final, NamedTuple, Protocol

import trio
from attrs import frozen

from meshd_nodes.client.reports import Outcome, page_text
from meshd_nodes.mind.artifacts.deliver import Deliver
from meshd_nodes.mind.tools.skills import load_skill
from meshd_nodes.mind.tools.subtask import run_subtask
from meshd_protocol import model_tools
from meshd_protocol.conversation.events import Result
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.model_tools import BACKGROUND
from meshd_protocol.text import well_formed
from meshd_protocol.tools import argument
from meshd_protocol.wire.convert import require

if TYPE_CHECKING:
    from meshd_nodes.mind.turns.turn import Turn

_LONGEST_NOTE: Final = 16 * 1024


class Use(NamedTuple):
    turn: "Turn"
    id: str
    limit: int  # Of the result, in bytes.

    def text(self, text: str) -> Outcome:
        return Outcome.of_text(self.id, text, self.limit)

    def device_of(self, run: str) -> str:
        event, _ = self.turn.faculties.store.pageable(self.turn.conversation.id, well_formed(run))
        if not (isinstance(event, Result) and event.device):
            raise MeshError(Code.INVALID, f"'{run}' is not a run on a device.")
        return event.device


class OwnTool(Protocol):
    async def perform(self, use: Use) -> Outcome: ...


@frozen
class Devices(model_tools.Devices):
    async def perform(self, use: Use) -> Outcome:
        faculties = use.turn.faculties
        devices = [
            {"name": hand.name, "online": bool(faculties.node.links.standing(hand))}
            | ({"tags": hand.tags} if hand.tags else {})
            for hand in faculties.catalogue.hands()
        ]
        return use.text(json.dumps(devices, ensure_ascii=False))


@frozen
class CheckRun(model_tools.CheckRun):
    async def perform(self, use: Use) -> Outcome:
        device = use.device_of(self.id)
        seen = await use.turn.faculties.runs.look(device, self.id, use.limit, self.wait)
        lines = (
            f"[run on {device}: {seen.standing}]",
            seen.error.message if seen.error else "",
            seen.body,
        )
        return Outcome("succeeded", "\n".join(filter(None, lines)))


@frozen
class CancelRun(model_tools.CancelRun):
    async def perform(self, use: Use) -> Outcome:
        faculties = use.turn.faculties
        await faculties.runs.cancel(use.device_of(self.id), self.id)
        return await CheckRun(self.id, faculties.time_to_stop).perform(use)


@frozen
class ReadOutput(model_tools.ReadOutput):
    async def perform(self, use: Use) -> Outcome:
        faculties = use.turn.faculties
        event, whole = faculties.store.pageable(use.turn.conversation.id, well_formed(self.id))
        if whole is None and isinstance(event, Result) and event.tool in ("run", BACKGROUND):
            page = (self.stream, self.offset, use.limit)
            data = await faculties.runs.page(use.device_of(self.id), self.id, *page)
        else:
            data = (whole or event.text.encode())[self.offset : self.offset + use.limit + 1]
        return Outcome("succeeded", page_text(self.id, self.offset, data, use.limit))


@frozen
class Subtask:
    """Hand a job to a helper with the same tools and an empty history, and get its report."""

    task: str = argument("All that the helper needs to know, and what to report.")

    def __attrs_post_init__(self) -> None:
        require(self.task.strip(), "task", "is empty")

    async def perform(self, use: Use) -> Outcome:
        return await run_subtask(use.turn, use.id, well_formed(self.task), use.limit)


@frozen
class SaveNote:
    """Save a fact for later conversations. It replaces a note with the same title."""

    title: str = argument("A few words.")
    text: str = argument("Empty text deletes the note.")

    def __attrs_post_init__(self) -> None:
        require(0 < len(self.title.strip()) <= 200, "title", "must have 1 to 200 characters")
        require(len(self.text) <= _LONGEST_NOTE, "text", f"is over {_LONGEST_NOTE} characters")

    async def perform(self, use: Use) -> Outcome:
        use.turn.faculties.store.save_note(well_formed(self.title.strip()), well_formed(self.text))
        return use.text("Saved." if self.text else "Deleted.")


@frozen
class SearchNotes:
    """Search the notes that were saved in any conversation."""

    words: str = argument("With none, the latest notes.", default="")

    async def perform(self, use: Use) -> Outcome:
        notes = use.turn.faculties.store.search_notes(self.words, limit=10)
        found = "\n\n".join(f"# {title}\n{text}" for title, text in notes)
        return use.text(found or "No note matches.")


@frozen
class LoadSkill:
    """Load the instructions of a skill, or another of its files."""

    name: str = argument("The skill's name.")
    file: str = argument("A path within the skill's folder.", default="")

    async def perform(self, use: Use) -> Outcome:
        wanted = (use.turn.kit.skills, self.name, self.file)
        return use.text(await trio.to_thread.run_sync(load_skill, *wanted, abandon_on_cancel=True))


OWN_TOOLS: Final[dict[str, type[OwnTool]]] = {
    "devices": Devices,
    "check_run": CheckRun,
    "cancel_run": CancelRun,
    "read_output": ReadOutput,
    "deliver": Deliver,
    "subtask": Subtask,
    "save_note": SaveNote,
    "search_notes": SearchNotes,
    "load_skill": LoadSkill,
}
