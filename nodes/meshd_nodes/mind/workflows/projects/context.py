"""What a folder and a project add to a model's kit. All of it is read on the Hand, each turn."""

import json
import posixpath
from functools import partial
from typing import TYPE_CHECKING, Final

import trio
from attrs import evolve, frozen

from meshd_nodes.client.reports import Outcome
from meshd_nodes.mind.tools.own_tools import Use
from meshd_nodes.mind.tools.skills import description_of, unusable
from meshd_nodes.mind.tools.toolset import Extras
from meshd_nodes.mind.workflows.calls import read
from meshd_nodes.mind.workflows.projects.documents import search
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.tools import argument
from meshd_protocol.workflows.specs import Place, Project, WorkflowSpec

if TYPE_CHECKING:
    from meshd_nodes.mind.turns.turn import Turn

_LONGEST_GUIDE: Final = 32 * 1024
_MOST_SKILLS: Final = 100


@frozen
class SearchDocuments:
    """Search the project's documents. It gives the best lines, with their files."""

    words: str = argument("A few words, or the starts of words.")

    async def perform(self, use: Use) -> Outcome:
        project = use.turn.extras.project
        assert project
        found = await search(project, self.words, partial(read, use.turn, project.place.device))
        lines = [f"{each.path}:{each.line}: {each.text}" for each in found.passages]
        lines += ["[Not all was searched. Use rarer words, or grep.]"] * found.partial
        return use.text("\n".join(lines) or "Nothing matches.")


async def extras_for(turn: "Turn", brief: WorkflowSpec) -> Extras:
    """A subtask's brief adds to what its parent has."""
    extras, told = turn.extras, []
    if place := brief.place:
        extras = evolve(extras, place=place, within=place.folder if brief.confined else "")
        if guide := await _start_of(turn, place, "AGENTS.md"):
            told.append(f"The folder's AGENTS.md:\n{guide}")
    if project := brief.project:
        told += [project.instructions, await _skills(turn, project)]
        tools = {"search_documents": SearchDocuments} if project.documents else {}
        extras = evolve(extras, project=project, tools={**extras.tools, **tools})
    if brief.devices:
        reaches_project = extras.place and extras.place.device in brief.devices
        extras = evolve(extras if reaches_project else Extras(), devices=brief.devices)
    return evolve(extras, instructions=[*extras.instructions, *told, brief.instructions])


async def _start_of(turn: "Turn", place: Place, name: str) -> str:
    """Empty if there is no such file."""
    path = posixpath.join(place.folder, name)
    try:
        page = await read(turn, place.device, "read_file", path=path, max_bytes=_LONGEST_GUIDE)
    except MeshError as error:
        if error.code == Code.NOT_FOUND:
            return ""
        raise
    text: str = page["content"].removeprefix("\ufeff").replace("\r\n", "\n")
    if offset := page["next_offset"]:
        text += f"\n[It goes on. Read the rest of {name} from offset={offset}.]"
    return text


async def _skills(turn: "Turn", project: Project) -> str:
    place, lines = project.place, []
    for folder in project.skills:
        path = posixpath.join(place.folder, folder)
        listing = await read(turn, place.device, "list_dir", path=path, limit=_MOST_SKILLS)
        for entry in listing["entries"]:
            file = posixpath.join(folder, entry["name"], "SKILL.md")
            try:
                text = "" if entry["kind"] == "file" else await _start_of(turn, place, file)
                description = await trio.to_thread.run_sync(description_of, text, file)
            except MeshError as error:
                description = unusable(error)
            if description:
                lines.append(f"- {json.dumps(file, ensure_ascii=False)}: {description}")
    heading = "The project's skills. Read one with read_file before you do what it covers:"
    return "\n".join([heading, *lines]) if lines else ""
