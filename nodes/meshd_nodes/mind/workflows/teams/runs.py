"""The `team.runs` and `team.show` methods: how each agent's part stands, read from the log."""

from functools import partial

from attrs import evolve

from meshd_nodes.mesh.rpc.connection import ServerChannel
from meshd_nodes.mesh.rpc.dispatch import Dispatcher
from meshd_nodes.mind.log.registry import ConversationRegistry
from meshd_nodes.mind.log.store import Store
from meshd_nodes.mind.workflows.specs import Specs
from meshd_protocol import methods
from meshd_protocol.conversation import events
from meshd_protocol.conversation.requests import ByConversation, TurnState
from meshd_protocol.workflows.specs import ListWork
from meshd_protocol.workflows.teams import Part, Reported, TeamRun, TeamRuns


class TeamRunApi:
    """Reports the conversations of teams."""

    def __init__(self, store: Store, conversations: ConversationRegistry, specs: Specs) -> None:
        self._store = store
        self._conversations = conversations
        self._specs = specs

    def serve(self, dispatcher: Dispatcher) -> None:
        dispatcher.serve(methods.TEAM_RUNS, self.list)
        dispatcher.serve(methods.TEAM_SHOW, self.show)

    async def list(self, request: ListWork, _: ServerChannel) -> TeamRuns:
        return TeamRuns(*await self._specs.page("team", request, partial(self._report, short=True)))

    async def show(self, request: ByConversation, _: ServerChannel) -> TeamRun:
        return self._report(self._specs.find(request.conversation, "team").id)

    def _report(self, id: str, *, short: bool = False) -> TeamRun:
        head, spec = self._conversations.head(id), self._store.spec(id)
        assert spec and spec.team
        state = TurnState.RUNNING if head.ready and not head.in_turn else head.state
        unbegun = "queued" if state is TurnState.RUNNING else "skipped"
        fresh = {name: Part(name, unbegun, each.after) for name, each in spec.team.agents.items()}
        parts, agents, error = fresh, dict[str, str](), None
        for event, _ in self._store.events(id, 0):
            name = agents.get(event.message)
            match event:
                case events.Reply(calls=[call]) if call.tool == "subtask":
                    agents[call.id] = call.args["agent"]
                case events.Started() if not self._compacts(event):
                    parts, error = dict(fresh), None
                case events.Progress() if name:
                    subtask = event.subtask or parts[name].subtask
                    parts[name] = evolve(parts[name], state=event.state, subtask=subtask)
                    if isinstance(event, events.Result) and not short:
                        parts[name] = evolve(parts[name], error=event.error)
                case Reported() if name:
                    report = "" if short else event.report
                    parts[name] = evolve(parts[name], effects=event.effects, report=report)
                case events.Ended():
                    error = event.error
        facts = (id, head.title, spec.team.name, state, head.updated, head.spent)
        return TeamRun(*facts, [*parts.values()], len(head.questions), error)

    def _compacts(self, started: events.Started) -> bool:
        stored = self._store.input(started.message)
        return bool(stored and stored[0].compact)
