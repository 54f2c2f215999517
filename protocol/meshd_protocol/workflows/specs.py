"""Workflow specs: what makes a conversation more than questions and answers."""

from graphlib import CycleError, TopologicalSorter
from itertools import zip_longest
from typing import Final

from attrs import Factory, frozen

from meshd_protocol.conversation.events import Event
from meshd_protocol.errors import nearest
from meshd_protocol.messages.links import NAME
from meshd_protocol.text import well_formed
from meshd_protocol.wire.convert import ShapeError, require

MOST_CHECKS: Final = 64
_MOST_AGENTS: Final = 32
_LONGEST_TEXT: Final = 64 * 1024


def require_text(text: str, field: str) -> None:
    """Refuse text that is too long, or that cannot be stored as plain UTF-8."""
    require(len(text) <= _LONGEST_TEXT, field, f"is over {_LONGEST_TEXT} characters")
    require("\0" not in text and well_formed(text) == text, field, "is not plain UTF-8 text")


def require_checks(checks: list[str]) -> None:
    """Refuse a list of commands that is too long, or that has an empty one."""
    require(len(checks) <= MOST_CHECKS, "checks", f"cannot be more than {MOST_CHECKS}")
    for check in checks:
        require(check.strip(), "checks", "cannot hold an empty command")
        require_text(check, "checks")


@frozen
class Place:
    """A folder on a device."""

    device: str
    folder: str = "."
    key: str = ""  # The device's id, which the Mind fills in. It counts, and the name does not.

    def __attrs_post_init__(self) -> None:
        require_text(self.folder, "folder")

    def __str__(self) -> str:
        return f"{self.device}:{self.folder}"


def _require_name(name: str, field: str) -> None:
    rule = f"must be up to 63 letters, digits, '.', '-' or '_', which '{name:.70}' is not"
    require(NAME.fullmatch(name), field, rule)


@frozen
class Project:
    """A named place, with the instructions, skills and documents for conversations in it."""

    name: str
    place: Place
    instructions: str = ""
    skills: list[str] = Factory(list)  # Folders within the project's, as `documents` are.
    documents: list[str] = Factory(list)

    def __attrs_post_init__(self) -> None:
        _require_name(self.name, "name")
        require_text(self.instructions, "instructions")
        for field, folders in (("skills", self.skills), ("documents", self.documents)):
            require(len(folders) <= 16, field, "cannot be more than 16 folders")
            outside = (f.startswith(("/", "~")) or ".." in f.split("/") for f in folders)
            require(not any(outside), field, "must be relative paths within the project's folder")


@frozen
class Member:
    """One agent of a team: what it is told, what it may use, and whom it waits for."""

    instructions: str
    model: str = ""  # One that is set on the Mind, or another name at the turn's server.
    window: int = 0  # Of that model, if it differs.
    devices: list[str] = Factory(list)  # With none, all.
    after: list[str] = Factory(list)
    keys: list[str] = Factory(list)  # Of `devices`, as in a `Place`.

    def __attrs_post_init__(self) -> None:
        require_text(self.instructions, "instructions")
        require(self.model.strip() or not self.model, "model", "is blank")
        require(self.window >= 0, "window", "cannot be below 0")
        require(len(self.keys) in (0, len(self.devices)), "keys", "must be one for each device")

    @property
    def places(self) -> list[Place]:
        return [
            Place(name, key=key) for name, key in zip_longest(self.devices, self.keys, fillvalue="")
        ]


@frozen
class Roster:
    """The agents of a team by name, as in a team's file. They never wait in a cycle."""

    agents: dict[str, Member]

    def __attrs_post_init__(self) -> None:
        require(0 < len(self.agents) <= _MOST_AGENTS, "agents", f"must be 1 to {_MOST_AGENTS}")
        for name, member in self.agents.items():
            _require_name(name, "agents")
            for unknown in sorted(set(member.after) - self.agents.keys()):
                complaint = f"{name} comes after '{unknown:.70}', which is not in the team."
                raise ShapeError(
                    ("agents", name, "after"), complaint + nearest(unknown, self.agents)
                )
        try:
            TopologicalSorter({name: each.after for name, each in self.agents.items()}).prepare()
        except CycleError as error:
            cycle = error.args[1][::-1]
            complaint = f"The agents wait in a cycle: {' after '.join(cycle)}. Take one out."
            raise ShapeError(("agents", cycle[0], "after"), complaint) from None


@frozen
class Team(Roster):
    """A roster that is saved under a name."""

    name: str

    def __attrs_post_init__(self) -> None:
        _require_name(self.name, "name")
        super().__attrs_post_init__()


@frozen
class WorkflowSpec:
    """Which workflow runs a conversation's turns, and with what. The wire calls it `brief`."""

    kind: str = "plain"  # A row of the Mind's table of workflows.
    place: Place | None = None  # Where relative paths and commands start on that device.
    checks: list[str] = Factory(list)
    project: Project | None = None
    team: Team | None = None
    instructions: str = ""
    devices: list[str] = Factory(list)  # With none, all.
    places: list[Place] = Factory(list)  # Of candidates.
    count: int = 0
    agent: str = ""
    confined: bool = False  # Its calls write only in `place`.
    part: str = ""  # Who a subtask is within its workflow, such as "candidate 2".


@frozen(kw_only=True)
class SpecSet(Event):
    """The second event of a conversation that has a workflow spec."""

    type = "brief"
    brief: WorkflowSpec


@frozen
class Latest:
    """Asks for the latest conversations of one workflow."""

    limit: int = 50

    def __attrs_post_init__(self) -> None:
        require(0 < self.limit <= 1000, "limit", "must be between 1 and 1000")


@frozen
class ListWork(Latest):
    """Asks for a page of one workflow's conversations. Those that run are all on the first."""

    skip: int = 0  # How many the pages before it have.

    def __attrs_post_init__(self) -> None:
        super().__attrs_post_init__()
        require(self.skip >= 0, "skip", "cannot be below 0")
