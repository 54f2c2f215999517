"""The forms that add, edit and search a project."""

import posixpath
from collections.abc import Sequence
from typing import ClassVar

from attrs import evolve

from meshd_nodes.face.forms import common
from meshd_nodes.face.forms.fields import Field, Typed, Values, split, toggles
from meshd_nodes.face.forms.form import Accepted, Draft, Editor, Form
from meshd_protocol import methods
from meshd_protocol.errors import MeshError
from meshd_protocol.messages.links import Empty
from meshd_protocol.text import one_line
from meshd_protocol.workflows.projects import EditProject, SearchProject
from meshd_protocol.workflows.specs import Project


class ProjectForm(Editor[Project]):
    noun, record = "project", Project
    aliases: ClassVar = {"folder": "place"}

    async def fields(self, values: Values) -> list[Field]:
        place = values.get("place", "")
        within = await self.lookup.folders(place) if ":" in place else []

        def folders(name: str, help: str) -> Field:
            shown = [each for each in within if not each.startswith(".")]
            options = toggles(values.get(name, ""), shown, "\n")
            return Field(name, name.title(), "text", help, "", options, code=True, steers=True)

        return [
            Field("name", "Name", example="site", code=True),
            await common.place_field(self.lookup, values),
            Field("instructions", "Instructions", "text", "Besides the folder's AGENTS.md."),
            folders("documents", "Folders within it that a model can search, one to a line."),
            folders("skills", "Folders of skills within it, one to a line."),
        ]

    async def stored(self) -> Project:
        listed = await self.request(methods.PROJECT_LIST, Empty())
        return self.among({each.name: each for each in listed.projects})

    def values_of(self, record: Project) -> Values:
        return {
            "name": record.name,
            "place": str(record.place),
            "instructions": record.instructions,
            "documents": "\n".join(record.documents),
            "skills": "\n".join(record.skills),
        }

    def read(self, values: Values, typed: Typed, before: Project | None) -> Project:
        name = typed.line("name", common.NO_NAME)
        place = typed.parsed("place", common.place, common.NO_PLACE)
        if before and place.device == before.place.device:
            place = evolve(place, key=before.place.key)
        project = evolve(before or Project(name, place), name=name, place=place)
        return evolve(
            project,
            instructions=typed.text("instructions"),
            skills=typed.lines("skills") if typed.changed("skills") else project.skills,
            documents=typed.lines("documents") if typed.changed("documents") else project.documents,
        )

    def culprit(self, error: MeshError, values: Values, fields: Sequence[Field]) -> str:
        """The error about a folder within the project quotes the project's own folder too."""
        place = values.get("place", "").strip()
        for name in ("documents", "skills"):
            for folder in split(values.get(name, ""), "\n"):
                if f"{posixpath.join(place, folder)}:" in error.message:
                    return name
        return super().culprit(error, values, fields)

    async def save(self, id: str, record: Project, before: Project | None) -> Accepted:
        saved = await self.request(methods.PROJECT_EDIT, EditProject(record, before))
        return Accepted(f"Saved {saved.name}, at {saved.place}.", "list")


class SearchForm(Form):
    heading = "Search the project {}"
    verb = "Search"

    async def fields(self, values: Values) -> list[Field]:
        return [Field("words", "Words", help="Its documents are searched, with no model.")]

    async def send(self, draft: Draft) -> Accepted:
        words = Typed(draft.values, {}).line("words", "Give a word to look for.")
        found = await self.request(methods.PROJECT_SEARCH, SearchProject(self.key, words))
        lines = [one_line(f"{each.path}:{each.line}: {each.text}") for each in found.passages]
        if found.partial:
            lines.append("Not all was searched: a word is too common, or a file unreadable.")
        return Accepted("\n".join(lines) or "Nothing matches.", "nothing")
