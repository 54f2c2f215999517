"""A turn that tries a task several times, or that applies one of the results."""

import posixpath
from functools import partial
from itertools import cycle
from typing import Final

from attrs import evolve

from meshd_nodes.client.reports import Outcome
from meshd_nodes.mesh.peers import Peers
from meshd_nodes.mind.approvals.permission import Purpose
from meshd_nodes.mind.hands.runs import Runs
from meshd_nodes.mind.log.registry import ConversationRegistry, conversation_id
from meshd_nodes.mind.log.store import Store
from meshd_nodes.mind.turns.loops import Loops
from meshd_nodes.mind.turns.subtask import Subtasks
from meshd_nodes.mind.turns.turn import Turn
from meshd_nodes.mind.workflows.calls import command, failure, make_call, own_step, plan, task_of
from meshd_nodes.mind.workflows.candidates import trees
from meshd_nodes.mind.workflows.candidates.apply import Applier
from meshd_nodes.mind.workflows.candidates.attempts import Attempts
from meshd_nodes.mind.workflows.candidates.patches import SavedDiff
from meshd_nodes.mind.workflows.places import pinned
from meshd_nodes.mind.workflows.relay import Relay
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.text import size_text
from meshd_protocol.workflows.candidates import Candidate, standing_of
from meshd_protocol.workflows.missions import CheckOutcome
from meshd_protocol.workflows.specs import Place, WorkflowSpec

_LARGEST_DIFF: Final = 8 * 1024 * 1024
_INSTRUCTIONS: Final = (
    "This folder is your own copy of a repository, and others try the same task in theirs. You can "
    "write nothing outside it. What you leave in it is saved as a diff. End with a short report."
)


class CandidatesTurn:
    """One turn of a trial. It first tidies up after earlier turns, and then serves its input.

    That is an order to apply or collect, or else a task: each candidate tries it in its own tree.
    """

    def __init__(
        self,
        peers: Peers,
        store: Store,
        conversations: ConversationRegistry,
        runs: Runs,
        loops: Loops,
        subtasks: Subtasks,
        turn: Turn,
        spec: WorkflowSpec,
    ) -> None:
        self._peers = peers
        self._store = store
        self._conversations = conversations
        self._runs = runs
        self._loops = loops
        self._subtasks = subtasks
        self._turn = turn
        self._spec = spec
        self._log = Attempts(store, turn.conversation)
        self._applier = Applier(peers, runs, turn, self._log)

    async def run(self) -> None:
        orders = self._log.orders
        task = task_of(self._store, self._turn.conversation, lambda input: input not in orders)
        finished = await self._finish_applying()
        problems = await self._collect_leftovers()
        if not (order := orders.get(self._turn.input.message)):
            await self._try(task)
        elif order.apply:
            if order.place or order.apply not in finished:
                await self._applier.apply(order)
        elif problems:
            raise problems[0]
        elif not finished:
            self._turn.say("Every diff is saved, and no working tree is left.")

    async def _finish_applying(self) -> list[int]:
        """Finish each apply that was cut short. Returns the numbers of those now applied."""
        finished = []
        for candidate in [*self._log.candidates.values()]:
            paired = candidate.applying and self._peers.get(candidate.applying.place.key)
            if paired and await self._applier.settle(candidate):
                finished.append(candidate.number)
        return finished

    async def _collect_leftovers(self) -> list[MeshError]:
        """Save the diffs and remove the trees that a stop or a crash has left."""
        problems = []
        for candidate in [*self._log.candidates.values()]:
            if candidate.state == "working":
                candidate = self._log.record(candidate, state="cancelled")
            try:
                if candidate.scratch:
                    candidate = evolve(
                        candidate, place=pinned(self._peers, self._turn.context, candidate.place)
                    )
                    await self._remove(await self._save(candidate))
            except MeshError as error:
                problems.append(self._note(candidate.number, error))
        return problems

    async def _try(self, task: str) -> None:
        places = [pinned(self._peers, self._turn.context, place) for place in self._spec.places]
        first = len(self._log.candidates) + 1
        numbers = range(first, first + self._spec.count)
        problems: list[MeshError] = []

        async def attempt(name: str) -> None:
            try:
                await self._attempt(fresh[name], name, relay)
            except MeshError as error:
                problems.append(self._note(fresh[name].number, error))

        fresh, id = {}, self._turn.conversation.id
        for number, place in zip(numbers, cycle(places), strict=False):
            candidate = Candidate(number, place, scratch=trees.scratch_of(id, number))
            fresh[f"candidate {number}"] = self._log.record(candidate)
        relay = Relay(self._store, self._subtasks, self._turn, task)
        await relay.run(fresh, attempt)
        tried = [self._log.candidates[number] for number in numbers]
        compare = f"To compare them: `meshd candidates show {id}`"
        self._turn.say("\n".join([*map(_line, tried), "", compare]))
        if problems and not any(each.state == "succeeded" and each.files for each in tried):
            raise problems[0]

    async def _attempt(self, candidate: Candidate, name: str, relay: Relay) -> None:
        turn, record = self._turn, self._log.record
        line = trees.prepare(candidate.scratch)
        _, made = await own_step(turn.calls, candidate.place, line, f"make the tree of {name}")
        if made.state != "succeeded":
            if made.state == "failed":
                await self._remove(candidate)
            elif made.state in ("rejected", "expired", "unreachable"):
                record(candidate, scratch="")
            if "Not a valid object name HEAD" in made.stderr:
                raise MeshError(Code.INVALID, f"{candidate.place} has no commit yet. Make one.")
            raise failure(made, "make its working tree")
        planned = plan("subtask", about=name, candidate=str(candidate.number))
        subtask = conversation_id(planned.id)
        candidate = record(candidate, base=made.stdout.partition("\n")[0], subtask=subtask)
        tree = _tree(candidate)
        spec = WorkflowSpec(
            place=tree, instructions=_INSTRUCTIONS, devices=[tree.device], confined=True, part=name
        )
        worked = await make_call(turn.calls, planned, partial(relay.subtask, name, spec=spec))
        candidate = await self._save(record(candidate, report=worked.body))
        for line in self._spec.checks:
            planned = command(tree, line, within=tree.folder, about=f"check {name}: {line}")
            ran = await make_call(turn.calls, planned, purpose=Purpose(f"It is a check of {name}."))
            candidate = record(candidate, checks=[*candidate.checks, _check(line, planned.id, ran)])
        state = worked.state if worked.state in ("succeeded", "cancelled") else "failed"
        await self._remove(record(candidate, state=state))
        if state != "succeeded":
            raise failure(worked, "finish the task")

    async def _save(self, candidate: Candidate) -> Candidate:
        """Save the candidate's diff in the log and on the disk, unless that is done."""
        if candidate.files is not None or not candidate.base:
            return candidate
        place = candidate.place
        subtask = self._conversations.open(candidate.subtask)
        await self._loops.stop(subtask, "meshd")  # Its background runs.
        line = trees.capture(candidate.scratch, candidate.base)  # git obeys what is in the tree.
        about = f"save the diff of candidate {candidate.number}"
        scratch = posixpath.dirname(_tree(candidate).folder)
        run, outcome = await own_step(self._turn.calls, place, line, about, 1024, within=scratch)
        if outcome.state != "succeeded":
            raise failure(outcome, "save its diff")
        printed = await self._runs.page(place.device, run, "stdout", 0, _LARGEST_DIFF)
        if len(printed) > _LARGEST_DIFF:
            raise MeshError(
                Code.TOO_LARGE,
                f"Its diff is over {size_text(_LARGEST_DIFF)}, so its tree is kept. Delete what "
                "does not belong in it, and use `meshd candidates collect`.",
            )
        if not printed.endswith(f"{trees.END}\n".encode()):
            raise MeshError(Code.GAP, "Only a part of its diff arrived, so its tree is kept.")
        saved = self._log.record(candidate, printed, files=SavedDiff(printed).changes, problem="")
        await self._store.database.synced()  # Before the only other copy is deleted.
        return saved

    async def _remove(self, candidate: Candidate) -> None:
        about = f"remove the tree of candidate {candidate.number}"
        _, outcome = await own_step(
            self._turn.calls, candidate.place, trees.remove(candidate.scratch), about
        )
        if outcome.state != "succeeded":
            raise failure(outcome, "remove its working tree")
        self._log.record(candidate, scratch="")

    def _note(self, number: int, error: MeshError) -> MeshError:
        candidate = self._log.candidates[number]
        state = "failed" if candidate.state == "working" else candidate.state
        self._log.record(candidate, state=state, problem=error.message[:2000])
        return MeshError(error.code, f"Candidate {number}: {error}")


def _tree(candidate: Candidate) -> Place:
    place = candidate.place
    return evolve(place, folder=posixpath.join(place.folder, trees.tree_in(candidate.scratch)))


def _check(line: str, run: str, ran: Outcome) -> CheckOutcome:
    if ran.state == "succeeded":
        return CheckOutcome(line, "passed", run)
    text = ran.error.message if ran.error else f"[{ran.standing}]\n{ran.output}"
    return CheckOutcome(
        line, "failed" if ran.state in ("failed", "timed_out") else "unchecked", run, text
    )


def _line(candidate: Candidate) -> str:
    facts = [
        standing_of(candidate),
        "no diff" if candidate.files is None else f"files changed: {len(candidate.files)}",
    ]
    if checks := candidate.checks:
        facts.append(f"{sum(c.standing == 'passed' for c in checks)} of {len(checks)} checks pass")
    return f"- Candidate {candidate.number} on {candidate.place.device}: {', '.join(facts)}"
