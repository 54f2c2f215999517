"""Listing and starting a Mind's workflows, for the chat and the web page alike."""

from typing import Literal, NamedTuple

from meshd_nodes.client.asynchronous import AsyncMesh
from meshd_nodes.face.text.states import work_state
from meshd_nodes.face.text.workflows import (
    mission_checks,
    parts_text,
    place_text,
    team_text,
    trial_text,
)
from meshd_protocol import methods
from meshd_protocol.conversation.requests import Saved, Send
from meshd_protocol.messages.links import Empty
from meshd_protocol.workflows.agents import AskAgent
from meshd_protocol.workflows.candidates import Trial
from meshd_protocol.workflows.missions import Mission
from meshd_protocol.workflows.projects import AskProject, RunTeam
from meshd_protocol.workflows.specs import ListWork, Place
from meshd_protocol.workflows.teams import TeamRun

WorkflowKind = Literal["mission", "candidates", "team_run", "project", "team", "agent"]


class WorkflowRow(NamedTuple):
    """A mission or a set of candidates to look at, or a project, team or agent to give a task."""

    kind: WorkflowKind
    key: str  # A conversation's id, a name, or DEVICE:NAME for an agent.
    title: str
    about: str
    state: str = ""  # Only a conversation has one.
    updated: float = 0.0


class WorkflowSection(NamedTuple):
    kind: WorkflowKind
    heading: str
    how_to_add: str
    rows: list[WorkflowRow]


async def list_workflows(mesh: AsyncMesh, mind: str) -> list[WorkflowSection]:
    """One section for each kind, also if it is empty."""
    missions = [
        _conversation_row("mission", each, mission_checks(each))
        for each in (await mesh.send(methods.MISSION_LIST, ListWork(), mind)).missions
    ]
    trials = [
        _conversation_row("candidates", each, trial_text(each))
        for each in (await mesh.send(methods.CANDIDATES_LIST, ListWork(), mind)).trials
    ]
    runs = [
        _conversation_row("team_run", each, parts_text(each))
        for each in (await mesh.send(methods.TEAM_RUNS, ListWork(), mind)).runs
    ]
    projects = [
        WorkflowRow("project", each.name, each.name, place_text(each.place))
        for each in (await mesh.send(methods.PROJECT_LIST, Empty(), mind)).projects
    ]
    teams = [
        WorkflowRow("team", each.name, each.name, team_text(each))
        for each in (await mesh.send(methods.TEAM_LIST, Empty(), mind)).teams
    ]
    agents = [
        WorkflowRow("agent", f"{each.device}:{each.name}", each.name, f"on {each.device}")
        for each in (await mesh.send(methods.AGENT_LIST, Empty(), mind)).agents
    ]
    return [
        WorkflowSection("mission", "Missions", "meshd mission start", missions),
        WorkflowSection("candidates", "Candidates", "meshd candidates try", trials),
        WorkflowSection("team_run", "Teams at work", "meshd team run", runs),
        WorkflowSection("project", "Projects", "meshd project add", projects),
        WorkflowSection("team", "Teams", "meshd team add", teams),
        WorkflowSection("agent", "Agents", "[agents.NAME] in a Hand's config.toml", agents),
    ]


async def give_task(
    mesh: AsyncMesh, mind: str, kind: WorkflowKind, key: str, task: Send, folder: str = ""
) -> Saved:
    """Start a conversation with the project, team or agent of a row. An agent works in `folder`."""
    if kind == "agent":
        device, _, name = key.partition(":")
        place = Place(device, folder.strip() or ".")
        return await mesh.send(methods.AGENT_ASK, AskAgent(task, name, place), mind)
    if kind == "team":
        return await mesh.send(methods.TEAM_RUN, RunTeam(task, key), mind)
    return await mesh.send(methods.PROJECT_ASK, AskProject(task, key), mind)


def _conversation_row(
    kind: WorkflowKind, work: Mission | Trial | TeamRun, about: str
) -> WorkflowRow:
    state = work_state(work.state, work.questions)
    return WorkflowRow(kind, work.id, work.title, about, state, work.updated)
