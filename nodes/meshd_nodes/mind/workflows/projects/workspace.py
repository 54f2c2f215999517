"""What a folder and a project add to a turn. All of it is read on the Hand, each turn."""

import json
import posixpath
from functools import partial
from typing import Final

import trio
from attrs import evolve, frozen

from meshd_nodes.client.reports import Outcome
from meshd_nodes.mesh.peers import Peers
from meshd_nodes.mind.tools.calls import OwnCall, OwnTool, TurnCalls
from meshd_nodes.mind.tools.skills import description_of, unusable
from meshd_nodes.mind.tools.workspace import Workspace
from meshd_nodes.mind.workflows.calls import read
from meshd_nodes.mind.workflows.places import pinned
from meshd_nodes.mind.workflows.projects.documents import search
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.text import well_formed
from meshd_protocol.tools import argument
from meshd_protocol.workflows.specs import Place, Project, WorkflowSpec

_LONGEST_GUIDE: Final = 32 * 1024
_MOST_SKILLS: Final = 100


@frozen
class SearchDocuments:
    """Search the project's documents. It gives the best lines, with their files."""

    words: str = argument("A few words, or the starts of words.")


async def enter_workspace(peers: Peers, calls: TurnCalls, spec: WorkflowSpec) -> WorkflowSpec:
    """Give the turn the spec's folder, instructions, tools and devices.

    A subtask's spec adds to what its parent has. Returns the spec with its device's present name.
    """
    workspace, tools, instructions = calls.workspace, calls.added_tools, []
    if spec.place:
        place = pinned(peers, calls.turn, spec.place)
        spec = evolve(spec, place=place, project=spec.project and evolve(spec.project, place=place))
        workspace = evolve(workspace, place=place, within=place.folder if spec.confined else "")
        if guide := await _start_of(calls, place, "AGENTS.md"):
            instructions.append(f"The folder's AGENTS.md:\n{guide}")
    if project := spec.project:
        instructions += [project.instructions, await _skills(calls, project)]
        if project.documents:
            tool = OwnTool("search_documents", SearchDocuments, partial(_search, project))
            tools = [*tools, tool]
    if spec.devices:
        if not (workspace.place and workspace.place.device in spec.devices):
            workspace, tools = Workspace(), []  # The parent's folder is out of its reach.
        workspace = evolve(workspace, devices=spec.devices)
    instructions = [*workspace.instructions, *instructions, spec.instructions]
    calls.work_in(evolve(workspace, instructions=instructions), tools)
    return spec


async def _search(project: Project, arguments: SearchDocuments, use: OwnCall) -> Outcome:
    found = await search(project, arguments.words, partial(read, use.calls, project.place.device))
    lines = [f"{each.path}:{each.line}: {each.text}" for each in found.passages]
    if found.partial:
        lines.append("[Not all was searched. Use rarer words, or grep.]")
    return use.text("\n".join(lines) or "Nothing matches.")


async def _start_of(calls: TurnCalls, place: Place, name: str) -> str:
    """The start of a text file in the folder. Empty if there is no such file."""
    path = posixpath.join(place.folder, name)
    try:
        page = await read(calls, place.device, "read_file", path=path, max_bytes=_LONGEST_GUIDE)
    except MeshError as error:
        if error.code == Code.NOT_FOUND:
            return ""
        raise
    text = well_formed(page["content"]).removeprefix("\ufeff").replace("\r\n", "\n")
    if offset := page["next_offset"]:
        text += f"\n[It goes on. Read the rest of {name} from offset={offset}.]"
    return text


async def _skills(calls: TurnCalls, project: Project) -> str:
    place, lines = project.place, []
    for folder in project.skills:
        path = posixpath.join(place.folder, folder)
        listing = await read(calls, place.device, "list_dir", path=path, limit=_MOST_SKILLS)
        for entry in listing["entries"]:
            file = posixpath.join(folder, well_formed(entry["name"]), "SKILL.md")
            try:
                text = "" if entry["kind"] == "file" else await _start_of(calls, place, file)
                description = await trio.to_thread.run_sync(description_of, text, file)
            except MeshError as error:
                description = unusable(error)
            if description:
                lines.append(f"- {json.dumps(file, ensure_ascii=False)}: {description}")
    heading = "The project's skills. Read one with read_file before you do what it covers:"
    return "\n".join([heading, *lines]) if lines else ""
