"""The tools for devices, runs and notes, which the Mind serves itself.

To add one, declare its arguments, write its method, and list both in `BasicTools.all`.
"""

import json
from typing import Any, Final

from attrs import frozen

from meshd_nodes.client.reports import Outcome, page_text
from meshd_nodes.mind.hands.catalogue import Catalogue
from meshd_nodes.mind.hands.runs import Runs
from meshd_nodes.mind.log.store import Store
from meshd_nodes.mind.tools.calls import OwnCall, OwnTool
from meshd_protocol.conversation.events import Result
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.model_tools import BACKGROUND, CancelRun, CheckRun, Devices, ReadOutput
from meshd_protocol.text import well_formed
from meshd_protocol.tools import argument
from meshd_protocol.wire.convert import require

_LONGEST_NOTE: Final = 16 * 1024


@frozen
class SaveNote:
    """Save a fact for later conversations. It replaces a note with the same title."""

    title: str = argument("A few words.")
    text: str = argument("Empty text deletes the note.")

    def __attrs_post_init__(self) -> None:
        require(0 < len(self.title.strip()) <= 200, "title", "must have 1 to 200 characters")
        require(len(self.text) <= _LONGEST_NOTE, "text", f"is over {_LONGEST_NOTE} characters")


@frozen
class SearchNotes:
    """Search the notes that were saved in any conversation."""

    words: str = argument("With none, the latest notes.", default="")


class BasicTools:
    """The code of those tools. Each reaches only the runs of the conversation that calls it."""

    def __init__(self, store: Store, catalogue: Catalogue, runs: Runs) -> None:
        self._store = store
        self._catalogue = catalogue
        self._runs = runs

    def all(self) -> list[OwnTool[Any]]:
        return [
            OwnTool[Devices]("devices", Devices, self._devices),
            OwnTool[CheckRun]("check_run", CheckRun, self._check_run),
            OwnTool[CancelRun]("cancel_run", CancelRun, self._cancel_run),
            OwnTool[ReadOutput]("read_output", ReadOutput, self._read_output),
            OwnTool[SaveNote]("save_note", SaveNote, self._save_note),
            OwnTool[SearchNotes]("search_notes", SearchNotes, self._search_notes),
        ]

    async def _devices(self, _: Devices, use: OwnCall) -> Outcome:
        devices = [
            {"name": hand.name, "online": self._catalogue.is_online(hand)}
            | ({"tags": hand.tags} if hand.tags else {})
            for hand in self._catalogue.hands()
        ]
        return use.text(json.dumps(devices, ensure_ascii=False))

    async def _check_run(self, run: CheckRun, use: OwnCall) -> Outcome:
        device = self._device_of(run.id, use)
        seen = await self._runs.look(device, run.id, use.limit, run.wait)
        error = seen.error.message if seen.error else ""
        lines = (f"[run on {device}: {seen.standing}]", error, seen.body)
        return Outcome("succeeded", "\n".join(filter(None, lines)), blocked=seen.blocked)

    async def _cancel_run(self, run: CancelRun, use: OwnCall) -> Outcome:
        await self._runs.cancel(self._device_of(run.id, use), run.id)
        return await self._check_run(CheckRun(run.id, self._runs.time_to_stop), use)

    async def _read_output(self, page: ReadOutput, use: OwnCall) -> Outcome:
        event, whole = self._store.pageable(use.turn.conversation.id, well_formed(page.id))
        if whole is None and isinstance(event, Result) and event.tool in ("run", BACKGROUND):
            device = self._device_of(page.id, use)
            data = await self._runs.page(device, page.id, page.stream, page.offset, use.limit)
        else:
            data = (whole or event.text.encode())[page.offset : page.offset + use.limit + 1]
        return Outcome("succeeded", page_text(page.id, page.offset, data, use.limit))

    async def _save_note(self, note: SaveNote, use: OwnCall) -> Outcome:
        self._store.save_note(well_formed(note.title.strip()), well_formed(note.text))
        return use.text("Saved." if note.text else "Deleted.")

    async def _search_notes(self, search: SearchNotes, use: OwnCall) -> Outcome:
        notes = self._store.search_notes(search.words, limit=10)
        found = "\n\n".join(f"# {title}\n{text}" for title, text in notes)
        return use.text(found or "No note matches.")

    def _device_of(self, run: str, use: OwnCall) -> str:
        event, _ = self._store.pageable(use.turn.conversation.id, well_formed(run))
        if not (isinstance(event, Result) and event.device):
            raise MeshError(Code.INVALID, f"'{run}' is not a run on a device.")
        return event.device
