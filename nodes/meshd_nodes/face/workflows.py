"""Listing and removing a Mind's workflows, for the chat and the web page alike."""

from collections.abc import Mapping, Sequence
from typing import Final, Literal, NamedTuple, get_args

from meshd_nodes.client.asynchronous import AsyncMesh
from meshd_nodes.face.text.workflows import (
    mission_checks,
    parts_text,
    place_text,
    state_of,
    team_text,
    trial_text,
)
from meshd_protocol import methods
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.links import Empty
from meshd_protocol.workflows.candidates import Trial
from meshd_protocol.workflows.missions import Mission
from meshd_protocol.workflows.projects import Named
from meshd_protocol.workflows.schedules import Schedule
from meshd_protocol.workflows.specs import ListWork, Member, Project, Team
from meshd_protocol.workflows.teams import TeamRun, TeamRuns

WorkflowKind = Literal["mission", "candidates", "team_run", "project", "team", "agent"]
KINDS: Final[tuple[WorkflowKind, ...]] = get_args(WorkflowKind)


class Offer(NamedTuple):
    """A form that a row or a section opens."""

    label: str
    form: str
    key: str = ""  # In the chat.


class WorkflowRow(NamedTuple):
    """A conversation of long work to look at, or a project, team or agent to give a task."""

    kind: WorkflowKind
    key: str  # A conversation's id, a name, or DEVICE:NAME for an agent.
    title: str
    about: str
    state: str = ""  # Only a conversation has one.
    updated: float = 0.0
    runs: bool = False
    facts: Sequence[tuple[str, str]] = ()
    offers: Sequence[Offer] = ()

    @property
    def removal(self) -> str:
        """What to ask before it is removed. Empty if it is no project or team."""
        stays = {"project": "files and conversations", "team": "conversations"}.get(self.kind, "")
        return stays and f"Remove the {self.kind} {self.title}? Its {stays} stay."


class WorkflowSection(NamedTuple):
    kind: WorkflowKind
    heading: str
    about: str  # For as long as it has no row.
    rows: list[WorkflowRow]
    new: str = ""  # The label of the form that adds a row, which is named as the kind is.
    more: int = 0  # Rows that were not fetched.


async def list_workflows(
    mesh: AsyncMesh, mind: str, limits: Mapping[WorkflowKind, int]
) -> list[WorkflowSection]:
    """The sections, with what runs first in each. That of teams at work needs a row."""
    missions = await mesh.send(methods.MISSION_LIST, ListWork(limits["mission"]), mind)
    trials = await mesh.send(methods.CANDIDATES_LIST, ListWork(limits["candidates"]), mind)
    runs = await _team_runs(mesh, mind, limits["team_run"])
    projects = (await mesh.send(methods.PROJECT_LIST, Empty(), mind)).projects
    teams = (await mesh.send(methods.TEAM_LIST, Empty(), mind)).teams
    agents = (await mesh.send(methods.AGENT_LIST, Empty(), mind)).agents
    sections = [
        WorkflowSection(
            "mission",
            "Missions",
            "A mission works on a goal until its checks pass.",
            [_work_row("mission", each, mission_checks(each)) for each in missions.missions],
            "New mission",
            missions.more,
        ),
        WorkflowSection(
            "candidates",
            "Candidates",
            "Try a task several times at once, and apply the best diff.",
            [_work_row("candidates", each, trial_text(each)) for each in trials.trials],
            "New candidates",
            trials.more,
        ),
        WorkflowSection(
            "team_run",
            "Teams at work",
            "",
            [_work_row("team_run", each, parts_text(each)) for each in runs.runs],
            more=runs.more,
        ),
        WorkflowSection(
            "project",
            "Projects",
            "A project is a folder with its instructions, skills and documents.",
            [*map(_project_row, projects)],
            "New project",
        ),
        WorkflowSection(
            "team",
            "Teams",
            "A team is named agents that work on one task, in order.",
            [*map(_team_row, teams)],
            "New team",
        ),
        WorkflowSection(
            "agent",
            "Agents",
            "A Hand's owner offers one with [agents.NAME] in its config.toml.",
            [_agent_row(each.device, each.name) for each in agents],
        ),
    ]
    for section in sections:
        section.rows.sort(key=lambda row: not row.runs)
    return [each for each in sections if each.rows or each.about]


async def remove(mesh: AsyncMesh, mind: str, kind: WorkflowKind, name: str) -> str:
    """Forget a project or a team. Returns what to tell the person."""
    if kind == "team":
        await mesh.send(methods.TEAM_REMOVE, Named(name), mind)
    else:
        await mesh.send(methods.PROJECT_REMOVE, Named(name), mind)
    return f"Removed {name}."


def by_urgency(schedules: list[Schedule]) -> list[Schedule]:
    """Those that are firing or have a problem come first, so that no list leaves them out."""
    return sorted(schedules, key=lambda s: not (s.problem or s.last in ("running", "waiting")))


async def _team_runs(mesh: AsyncMesh, mind: str, limit: int) -> TeamRuns:
    try:
        return await mesh.send(methods.TEAM_RUNS, ListWork(limit), mind)
    except MeshError as error:
        if error.code != Code.UNKNOWN_METHOD:  # As from 0.1.0.
            raise
        return TeamRuns([])


def _work_row(kind: WorkflowKind, work: Mission | Trial | TeamRun, about: str) -> WorkflowRow:
    state = state_of(work)
    runs = work.state in ("running", "pausing", "stopping")
    return WorkflowRow(kind, work.id, work.title, about, state, work.updated, runs)


def _project_row(project: Project) -> WorkflowRow:
    facts = [
        ("Instructions", project.instructions),
        ("Documents", ", ".join(project.documents)),
        ("Skills", ", ".join(project.skills)),
    ]
    search = [Offer("Search", "project-search", "s")] if project.documents else []
    offers = [Offer("Ask", "project-task", "t"), *search, Offer("Edit", "project", "e")]
    name, about = project.name, place_text(project.place)
    return WorkflowRow("project", name, name, about, facts=facts, offers=offers)


def _team_row(team: Team) -> WorkflowRow:
    facts = [(name, _member_text(member)) for name, member in team.agents.items()]
    offers = [Offer("Give a task", "team-task", "t"), Offer("Edit", "team", "e")]
    return WorkflowRow("team", team.name, team.name, team_text(team), facts=facts, offers=offers)


def _member_text(member: Member) -> str:
    devices = ", ".join(member.devices)
    lines = (
        member.instructions,
        member.model and f"Model: {member.model}",
        devices and f"On: {devices}",
    )
    return "\n".join(filter(None, lines))


def _agent_row(device: str, name: str) -> WorkflowRow:
    offers = [Offer("Give a task", "agent-task", "t")]
    return WorkflowRow("agent", f"{device}:{name}", name, f"on {device}", offers=offers)
