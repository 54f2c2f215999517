"""The forms that start or steer a conversation: missions, candidates, and tasks for others."""

from typing import ClassVar, Final

from meshd_nodes.face.forms import common
from meshd_nodes.face.forms.fields import (
    Field,
    Option,
    Typed,
    Values,
    choice,
    split,
    whole_number,
)
from meshd_nodes.face.forms.form import Accepted, Draft, Form
from meshd_protocol import methods
from meshd_protocol.conversation.requests import ByConversation
from meshd_protocol.workflows.agents import AskAgent
from meshd_protocol.workflows.candidates import Order, Try, applied_besides, default_count
from meshd_protocol.workflows.missions import Amend, RemoveCheck, StartMission
from meshd_protocol.workflows.projects import AskProject, RunTeam
from meshd_protocol.workflows.specs import Place

_TASK: Final = Field("text", "Task", "text")


class MissionForm(Form):
    heading = "New mission"
    aliases: ClassVar = {"folder": "place"}

    async def fields(self, values: Values) -> list[Field]:
        lookup = self.lookup
        return [
            Field("text", "Goal", "text", example="Make the tests pass"),
            *await common.project_fields(lookup, values),
            *([] if values.get("project") else [await common.place_field(lookup, values)]),
            common.checks_field("It goes on until these pass."),
            *await common.turn_fields(lookup, values),
        ]

    async def send(self, draft: Draft) -> Accepted:
        typed = Typed(draft.values, {})
        send, project = common.first_input(draft.id, typed), typed.line("project")
        place = None if project else typed.parsed("place", common.place, common.NO_PLACE)
        checks = typed.lines("checks", "A mission needs a check, such as: make test")
        request = StartMission(send=send, checks=checks, place=place, project=project)
        saved = await self.request(methods.MISSION_START, request)
        return Accepted("The mission has started.", "mission", saved.conversation)


class AmendForm(Form):
    heading = "Add to the mission"
    verb = "Add"

    async def fields(self, values: Values) -> list[Field]:
        help = "A paused mission stays paused, and any other goes on."
        return [Field("text", "Requirement", "text", help), common.checks_field("")]

    async def send(self, draft: Draft) -> Accepted:
        typed = Typed(draft.values, {})
        checks = typed.lines("checks")
        text = typed.text("text", "" if checks else "Give a requirement in words, or a check.")
        mission = await self.request(methods.MISSION_AMEND, Amend(draft.id, self.key, text, checks))
        return Accepted("Added.", "mission", mission.id)


class CheckForm(Form):
    """Replaces the check that it is given, or else the mission's first."""

    heading = "Replace a check"
    verb = "Replace"
    aliases: ClassVar = {"checks": "instead"}

    @staticmethod
    def of(check: str) -> Values:
        return {"check": check, "instead": check}

    @classmethod
    def continues(cls, draft: Draft, given: Values) -> bool:
        return given.get("check") in (None, draft.values.get("check"))

    async def begin(self, given: Values) -> Draft:
        if "check" not in given:
            mission = await self.request(methods.MISSION_SHOW, ByConversation(self.key))
            given = self.of(mission.checks[0].command)
        return await super().begin(given)

    async def fields(self, values: Values) -> list[Field]:
        help = "All the lines are one check, which must exit with 0."
        return [
            Field("check", "Now", "note", values.get("check", "")),
            Field("instead", "New check", "text", help, code=True),
        ]

    async def send(self, draft: Draft) -> Accepted:
        check = draft.values.get("check", "")
        instead = Typed(draft.values, self.of(check)).line("instead", "Give the check to run.")
        removal = RemoveCheck(draft.id, self.key, check, instead)
        mission = await self.request(methods.MISSION_REMOVE_CHECK, removal)
        return Accepted("Replaced.", "mission", mission.id)


class CandidatesForm(Form):
    heading = "New candidates"
    aliases: ClassVar = {"folder": "places"}

    async def fields(self, values: Values) -> list[Field]:
        earlier, newline, last = values.get("places", "").rpartition("\n")
        options = [
            Option(earlier + newline + v, name) for v, name in await self.lookup.places(last)
        ]
        help = "A git repository. With one on each line, the candidates go to each in turn."
        usual = str(default_count(len(split(values.get("places", ""), "\n"))))
        return [
            _TASK,
            Field(
                "places", "Folder", "text", help, "device:folder", options, code=True, steers=True
            ),
            Field("count", "Number of candidates", example=usual, code=True),
            common.checks_field("They are run on each candidate."),
            *await common.turn_fields(self.lookup, values),
        ]

    async def send(self, draft: Draft) -> Accepted:
        typed = Typed(draft.values, {})
        send = common.first_input(draft.id, typed)
        places = typed.parsed("places", _places, common.NO_PLACE)
        count = typed.optional("count", whole_number) or default_count(len(places))
        request = Try(send, places, count, typed.lines("checks"))
        saved = await self.request(methods.CANDIDATES_START, request)
        return Accepted("The candidates have started.", "candidates", saved.conversation)


class ApplyForm(Form):
    heading = "Apply a candidate elsewhere"
    verb = "Apply"
    aliases: ClassVar = {"folder": "place"}

    async def fields(self, values: Values) -> list[Field]:
        trial = await self.lookup.ask(methods.CANDIDATES_SHOW, ByConversation(self.key))
        numbers = [str(each.number) for each in trial.candidates if each.files] if trial else []
        options = [Option("", "Choose one"), *map(Option, numbers, numbers)]
        help = "Another git repository. The candidate's diff changes the files there."
        place = await common.place_field(self.lookup, values, help)
        fields = [choice("apply", "Candidate", values, options), place]
        if trial and (applied := applied_besides(trial, 0)):
            named = ",".join(map(str, applied))
            ways = [Option("", "Apply no other"), Option(named, f"Apply it as well as {named}")]
            fields.append(choice("despite", "Already applied", values, ways))
        return fields

    async def send(self, draft: Draft) -> Accepted:
        typed = Typed(draft.values, {})
        number = typed.parsed("apply", whole_number, "Choose a candidate.")
        place = typed.parsed("place", common.place, common.NO_PLACE)
        despite = typed.parsed("despite", lambda text: [*map(whole_number, split(text, ","))])
        order = Order(draft.id, self.key, number, place, despite)
        saved = await self.request(methods.CANDIDATES_ORDER, order)
        return Accepted("", "conversation", saved.conversation)


class ProjectTaskForm(Form):
    heading = "Ask in the project {}"

    async def fields(self, values: Values) -> list[Field]:
        return [_TASK, *await common.turn_fields(self.lookup, values)]

    async def send(self, draft: Draft) -> Accepted:
        send = common.first_input(draft.id, Typed(draft.values, {}))
        saved = await self.request(methods.PROJECT_ASK, AskProject(send, self.key))
        return Accepted("", "conversation", saved.conversation)


class TeamTaskForm(Form):
    heading = "A task for the team {}"

    async def fields(self, values: Values) -> list[Field]:
        project = await common.project_fields(self.lookup, values)
        return [_TASK, *project, *await common.turn_fields(self.lookup, values)]

    async def send(self, draft: Draft) -> Accepted:
        typed = Typed(draft.values, {})
        request = RunTeam(common.first_input(draft.id, typed), self.key, typed.line("project"))
        saved = await self.request(methods.TEAM_RUN, request)
        return Accepted("", "conversation", saved.conversation)


class AgentTaskForm(Form):
    """Its key is DEVICE:NAME."""

    heading = "A task for the agent {}"

    async def fields(self, values: Values) -> list[Field]:
        options = await self.lookup.paths(self.key.partition(":")[0], values.get("folder", ""))
        help = "The default is the first shared folder."
        folder = Field("folder", "Folder", help=help, options=options, code=True, steers=True)
        return [_TASK, folder, common.mode_field(values), *common.BUDGET]

    async def send(self, draft: Draft) -> Accepted:
        typed, (device, _, name) = Typed(draft.values, {}), self.key.partition(":")
        place = Place(device, typed.line("folder") or ".")
        request = AskAgent(common.first_input(draft.id, typed), name, place)
        saved = await self.request(methods.AGENT_ASK, request)
        return Accepted("", "conversation", saved.conversation)


def _places(text: str) -> list[Place]:
    return [*map(common.place, split(text, "\n"))]
