"""The table of workflows. To add one, write its module and give it a row here."""

from collections.abc import Callable
from functools import partial

import trio

from meshd_nodes.mesh.peers import Peers
from meshd_nodes.mesh.rpc.dispatch import Dispatcher
from meshd_nodes.mind.hands.catalogue import Catalogue
from meshd_nodes.mind.hands.deny_rules import DenyRules
from meshd_nodes.mind.hands.runs import Runs
from meshd_nodes.mind.log.registry import ConversationRegistry
from meshd_nodes.mind.log.store import Store
from meshd_nodes.mind.turns.intake import Intake
from meshd_nodes.mind.turns.loops import Loops
from meshd_nodes.mind.turns.subtask import Subtasks
from meshd_nodes.mind.turns.turn import Turn
from meshd_nodes.mind.turns.workflow import RunTurn, Workflow
from meshd_nodes.mind.workflows.agents.api import AgentApi
from meshd_nodes.mind.workflows.agents.delegate import Delegation
from meshd_nodes.mind.workflows.agents.worker import Workers
from meshd_nodes.mind.workflows.candidates.api import CandidatesApi
from meshd_nodes.mind.workflows.candidates.apply import after_stop
from meshd_nodes.mind.workflows.candidates.turn import CandidatesTurn
from meshd_nodes.mind.workflows.mission.api import MissionApi
from meshd_nodes.mind.workflows.mission.turn import run_mission
from meshd_nodes.mind.workflows.notes.api import NotesApi
from meshd_nodes.mind.workflows.notes.turn import NotesTurn, Transcribe, take_queue
from meshd_nodes.mind.workflows.projects.api import ProjectApi
from meshd_nodes.mind.workflows.projects.workspace import enter_workspace
from meshd_nodes.mind.workflows.reader import Reader
from meshd_nodes.mind.workflows.specs import Specs
from meshd_nodes.mind.workflows.teams.api import TeamApi
from meshd_nodes.mind.workflows.teams.runs import TeamRunApi
from meshd_nodes.mind.workflows.teams.turn import run_team
from meshd_protocol.workflows.specs import WorkflowSpec


def workflow_table(
    peers: Peers,
    store: Store,
    conversations: ConversationRegistry,
    catalogue: Catalogue,
    runs: Runs,
    rules: DenyRules,
    loops: Loops,
    intake: Intake,
    subtasks: Subtasks,
    transcribe: Transcribe,
    check_transcription: Callable[[], object],
    nursery: trio.Nursery,
) -> dict[str, Workflow]:
    """Every workflow, by the `kind` in its spec."""
    reader = Reader(peers, runs, rules)
    specs = Specs(store, conversations, intake, reader)
    workers = Workers(runs, nursery)
    delegation = Delegation(peers, store, rules, workers)

    def in_workspace(run: RunTurn) -> RunTurn:
        """`run`, after the turn has been given the spec's folder, project and devices."""

        async def enter_and_run(turn: Turn, spec: WorkflowSpec) -> None:
            await run(turn, await enter_workspace(peers, turn.calls, spec))

        return enter_and_run

    async def run_plain(turn: Turn, spec: WorkflowSpec) -> None:
        await turn.equip()
        await turn.converse()

    async def run_candidates(turn: Turn, spec: WorkflowSpec) -> None:
        await CandidatesTurn(peers, store, conversations, runs, loops, subtasks, turn, spec).run()

    def serve_teams(dispatcher: Dispatcher) -> None:
        TeamApi(peers, store, specs).serve(dispatcher)
        TeamRunApi(store, conversations, specs).serve(dispatcher)

    return {
        "plain": Workflow(  # A question in a project, or another workflow's subtask.
            run=in_workspace(run_plain),
            serve=ProjectApi(peers, store, catalogue, reader, specs).serve,
            resumable=True,
        ),
        "mission": Workflow(
            run=in_workspace(partial(run_mission, store, runs, workers)),
            serve=MissionApi(peers, store, conversations, intake, reader, specs).serve,
            resumable=True,
        ),
        "team": Workflow(
            run=in_workspace(partial(run_team, peers, store, subtasks)),
            serve=serve_teams,
        ),
        "candidates": Workflow(
            run=in_workspace(run_candidates),
            serve=CandidatesApi(peers, store, intake, reader, specs).serve,
            after_stop=partial(after_stop, store),
        ),
        "notes": Workflow(
            run=lambda turn, _: NotesTurn(store, transcribe, turn).run(),
            serve=NotesApi(store, conversations, intake, specs, check_transcription).serve,
            after_stop=take_queue,
            needs_model=False,
            resumable=True,
            converses=False,
        ),
        "agent": Workflow(
            run=delegation.run,  # An agent reads its folder's AGENTS.md by itself.
            serve=AgentApi(catalogue, reader, specs).serve,
            tools=[delegation.tool],
            needs_model=False,
        ),
    }
