"""The form that adds or edits a team.

An agent's fields are named SLOT/FIELD. A stored agent's slot is its name as it was read, so two
people's changes meet at the same agent. SLOT/in says whether it is in the team.
"""

from collections.abc import Sequence
from itertools import count
from typing import ClassVar

from attrs import evolve

from meshd_nodes.face.forms import common
from meshd_nodes.face.forms.fields import (
    Field,
    Option,
    Typed,
    Values,
    split,
    toggles,
    whole_number,
    wrong,
)
from meshd_nodes.face.forms.form import Accepted, Editor
from meshd_protocol import methods
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.links import NAME, Empty
from meshd_protocol.wire.convert import ShapeError
from meshd_protocol.workflows.projects import EditTeam
from meshd_protocol.workflows.specs import Member, Team


class TeamForm(Editor[Team]):
    noun, record = "team", Team
    blank: ClassVar = {"+1/in": "yes"}

    async def fields(self, values: Values) -> list[Field]:
        models, hands = await self.lookup.models(), await self.lookup.hands()
        names = _names(values)
        fields = [Field("name", "Name", example="docs", code=True)]
        for number, slot in enumerate(names, 1):
            others = [name for each, name in names.items() if name and each != slot]
            own = _agent_fields(number, _within(values, slot), others, hands, models)
            fields += (evolve(each, name=f"{slot}/{each.name}") for each in own)
        free = next(name for number in count(1) if (name := f"+{number}/in") not in values)
        return [*fields, Field(free, "", "button", options=[Option("yes", "Add an agent")])]

    async def stored(self) -> Team:
        listed = await self.request(methods.TEAM_LIST, Empty())
        return self.among({each.name: each for each in listed.teams})

    def values_of(self, record: Team) -> Values:
        values = {"name": record.name}
        for name, member in record.agents.items():
            own = {
                "in": "yes",
                "name": name,
                "instructions": member.instructions,
                "after": ", ".join(member.after),
                "devices": ", ".join(member.devices),
                "model": member.model,
                "window": str(member.window or ""),
            }
            values |= {f"{name}/{field}": value for field, value in own.items()}
        return values

    def read(self, values: Values, typed: Typed, before: Team | None) -> Team:
        team, agents = typed.line("name", common.NO_NAME), dict[str, Member]()
        for slot, name in _names(values).items():
            if not NAME.fullmatch(name):
                raise wrong(f"{slot}/name", common.NO_NAME)
            if name in agents:
                raise wrong(f"{slot}/name", f"Another agent is called {name}. Choose anew.")
            agents[name] = _member(typed, slot, before.agents.get(slot) if before else None)
        if not agents:
            raise MeshError(Code.INVALID, "A team needs an agent. Add one.")
        return Team(agents, team)

    def culprit(self, error: MeshError, values: Values, fields: Sequence[Field]) -> str:
        if isinstance(error, ShapeError) and error.location[2:]:
            slots = {name: slot for slot, name in _names(values).items()}
            return f"{slots[str(error.location[1])]}/{error.location[2]}"
        return super().culprit(error, values, fields)

    async def save(self, id: str, record: Team, before: Team | None) -> Accepted:
        saved = await self.request(methods.TEAM_EDIT, EditTeam(record, before))
        return Accepted(f"Saved {saved.name}.", "list")


def _names(values: Values) -> dict[str, str]:
    """The name that each agent has now, by its slot."""
    slots = (key.removesuffix("/in") for key in values if key.endswith("/in") and values[key])
    return {slot: values.get(f"{slot}/name", "").strip() for slot in slots}


def _within(values: Values, slot: str) -> Values:
    return {field: values.get(f"{slot}/{field}", "") for field in ("after", "devices")}


def _agent_fields(
    number: int, values: Values, others: list[str], hands: list[str], models: list[str]
) -> list[Field]:
    def names(name: str, label: str, help: str, known: list[str]) -> Field:
        options = toggles(values[name], known)
        return Field(name, label, help=help, options=options, code=True, steers=True)

    offered = [*map(Option, models, models)]
    return [
        Field("heading", f"Agent {number}", "heading"),
        Field("name", "Its name", example="writer", code=True, steers=True),
        Field("instructions", "Instructions", "text"),
        names("after", "After", "The agents whose reports it waits for.", others),
        evolve(names("devices", "Devices", "With none, it may use all.", hands), rare=True),
        Field("model", "Model", example="The team's", options=offered, code=True, rare=True),
        Field("window", "Window", help="That model's, if it differs.", code=True, rare=True),
        Field("in", "", "button", options=[Option("", f"Take out agent {number}")]),
    ]


def _member(typed: Typed, slot: str, before: Member | None) -> Member:
    before = before or Member("")
    keys = {place.device: place.key for place in before.places}
    devices = split(typed.line(f"{slot}/devices"), ",")
    window = typed.optional(f"{slot}/window", whole_number) or 0
    try:
        return evolve(
            before,
            instructions=typed.text(f"{slot}/instructions"),
            model=typed.line(f"{slot}/model"),
            window=window,
            devices=devices,
            after=split(typed.line(f"{slot}/after"), ","),
            keys=[keys.get(name, "") for name in devices],
        )
    except ShapeError as error:
        raise wrong(f"{slot}/{error.location[-1]}", error.message) from None
