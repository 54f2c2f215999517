"""Skills: folders with a SKILL.md. The model sees their names, and loads one when it needs it."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Final, NamedTuple

import trio
from attrs import frozen

from meshd_nodes.client.reports import Outcome
from meshd_nodes.mind.context.turn import TurnContext
from meshd_nodes.mind.tools.calls import Offers, OwnCall, OwnTool
from meshd_nodes.settings.reader import MOST_LEVELS, MOST_MIB, TOO_DEEP, read_text, refusal
from meshd_protocol.errors import Code, MeshError, nearest
from meshd_protocol.tools import argument

_FRONT_MATTER: Final = re.compile(r"\s*---[ \t]*\n(.*?)\n---[ \t]*(?:\n|\Z)", re.DOTALL)
_LONGEST_DESCRIPTION: Final = 1024
_PARSED: Final = 32 * 1024  # Of the front matter. Each turn parses it, and PyYAML is slow.
_LISTED: Final = 100
_OTHER_FILE_MIB: Final = 4


class Skill(NamedTuple):
    folder: Path
    description: str


@frozen
class LoadSkill:
    """Load the instructions of a skill, or another of its files."""

    name: str = argument("The skill's name.")
    file: str = argument("A path within the skill's folder.", default="")


def skill_tool(skills: dict[str, Skill]) -> OwnTool[LoadSkill]:
    """The `load_skill` tool for these skills. Without any, it is not offered."""

    async def perform(arguments: LoadSkill, use: OwnCall) -> Outcome:
        wanted = (skills, arguments.name, arguments.file)
        return use.text(await trio.to_thread.run_sync(load_skill, *wanted, abandon_on_cancel=True))

    def offer(turn: TurnContext, offers: Offers) -> str | None:
        if not skills:
            return None
        lines = (f"- {name}: {skill.description}" for name, skill in skills.items())
        return "\n".join(["Skills. Load one before you do what it covers:", *lines])

    return OwnTool("load_skill", LoadSkill, perform, offer)


def find_skills(folders: Iterable[str]) -> dict[str, Skill]:
    """The skills in these folders, by name. Where two have the same name, the first wins."""
    skills: dict[str, Skill] = {}
    for folder in map(os.path.expanduser, folders):
        for name in sorted(_names_in(folder)):
            if name not in skills and os.path.lexists(file := Path(folder, name, "SKILL.md")):
                try:
                    description = description_of(_read(file), str(file))
                except MeshError as error:
                    description = unusable(error)
                skills[name] = Skill(file.parent, description)
    return skills


def unusable(error: MeshError) -> str:
    """In place of a description. One skill that is broken must not fail the turn."""
    return f"(cannot be loaded: {error})"


def load_skill(skills: dict[str, Skill], name: str, file: str) -> str:
    """A skill's SKILL.md, or another `file` of it. Hidden files and those outside are refused."""
    if name not in skills:
        raise MeshError(Code.NOT_FOUND, f"There is no skill '{name:.70}'.{nearest(name, skills)}")
    folder = skills[name].folder.resolve()
    if not file:
        others = sorted(each for each in islice(_files(folder), _LISTED) if each != "SKILL.md")
        text = _read(path := folder / "SKILL.md")
        description_of(text, str(path))  # What is listed as broken is refused here too.
        return f"{text}\n[Its other files: {', '.join(others)}]" if others else text
    if "\0" in file or not (path := Path(os.path.realpath(folder / file))).is_relative_to(folder):
        raise MeshError(Code.DENIED, f"'{file:.200}' is not in the folder of the skill {name}.")
    if any(part.startswith(".") for part in path.relative_to(folder).parts):
        raise MeshError(Code.DENIED, f"'{file:.200}' is hidden, and no part of the skill {name}.")
    return _read(path, MOST_MIB if path.name == "SKILL.md" else _OTHER_FILE_MIB)


def _names_in(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def _files(folder: Path) -> Iterator[str]:
    """Without hidden ones: `.env` and `.git/config` are where a skill's keys are."""
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(each for each in folders if not each.startswith("."))
        shown = (each for each in sorted(names) if not each.startswith("."))
        yield from (str(Path(parent, each).relative_to(folder)) for each in shown)


def _read(path: Path, mib: int = MOST_MIB) -> str:
    if (text := read_text(str(path), Code.INVALID, mib=mib)) is None:
        raise MeshError(Code.NOT_FOUND, f"There is no file {path}.")
    return text


def description_of(text: str, path: str) -> str:
    """A skill's description: its front matter's, or else its first line of text.

    Raises if the front matter is nested too deeply.
    """
    import yaml

    description = None
    if found := _FRONT_MATTER.match(text):
        # People write `description: Use when: ...`, which is not valid YAML.
        line = re.search(r"^description:(.*)", found[1], re.MULTILINE)
        description, text = line and line[1], text[found.end() :]
        with suppress(yaml.YAMLError, ValueError, OverflowError):  # Also an escape out of range.
            description = _top_level_texts(found[1], path).get("description")
    if not (description and description.strip()):
        description = text.strip().partition("\n")[0].lstrip("# ")
    return " ".join(description.split())[:_LONGEST_DESCRIPTION]


def _top_level_texts(front_matter: str, path: str) -> dict[str, str]:
    """From the parser's events, so that nothing recurses and no alias is expanded."""
    import yaml

    depth, items, anchored = 0, [], {}
    for event in yaml.parse(front_matter[:_PARSED], yaml.BaseLoader):
        if isinstance(event, yaml.ScalarEvent) and event.anchor:
            anchored[event.anchor] = event.value
        if isinstance(event, yaml.NodeEvent) and depth == 1:
            items.append(getattr(event, "value", anchored.get(event.anchor or "", "")))
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > MOST_LEVELS:
            raise refusal(path, Code.INVALID, TOO_DEEP)
    return dict(zip(items[::2], items[1::2], strict=False))
