"""A turn that tries a task several times, or that applies one of the results."""

import posixpath
from base64 import b64encode
from itertools import cycle
from typing import TYPE_CHECKING, Final

import trio
from attrs import evolve

from meshd_nodes.client.reports import Outcome
from meshd_nodes.mind.work import trees
from meshd_nodes.mind.work.attempts import Attempts
from meshd_nodes.mind.work.errands import command, errand, failure, plan, task_of
from meshd_nodes.mind.work.places import held
from meshd_nodes.mind.work.team import Assignment
from meshd_protocol.candidates import Candidate, Ordered
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.missions import CheckOutcome
from meshd_protocol.text import size_text
from meshd_protocol.work import Brief, Place

if TYPE_CHECKING:
    from meshd_nodes.mind.turn import Turn

_LARGEST_DIFF: Final = 8 * 1024 * 1024
_CUT_SHORT: Final = ("cancelled", "timed_out", "lost")
_LONGEST_LINE: Final = 100_000  # Linux takes 128 KiB in one argument.
_INSTRUCTIONS: Final = (
    "This folder is your own copy of a repository, and others try the same task in theirs. You can "
    "write nothing outside it. What you leave in it is saved as a diff. End with a short report."
)


class Trying:
    def __init__(self, turn: "Turn", brief: Brief) -> None:
        self._turn = turn
        self._brief = brief
        self._log = Attempts(turn.faculties.store, turn.conversation)

    async def run(self) -> None:
        orders = self._log.orders
        task = task_of(self._turn, lambda input: input not in orders)
        problems = await self._collect_leftovers()
        if not (order := orders.get(self._turn.input.message)):
            await self._try(task)
        elif order.apply:
            await self._apply(order)
        elif problems:
            raise problems[0]
        else:
            self._turn.say("Every diff is saved, and no working tree is left.")

    async def _collect_leftovers(self) -> list[MeshError]:
        """A stop or a crash starts no further command, so it leaves them to the next turn."""
        problems = []
        for candidate in [*self._log.candidates.values()]:
            if candidate.state == "working":
                candidate = self._log.record(candidate, state="cancelled")
            try:
                if candidate.scratch:
                    candidate = evolve(candidate, place=held(self._turn, candidate.place))
                    await self._remove(await self._save(candidate))
            except MeshError as error:
                problems.append(self._note(candidate.number, error))
        return problems

    async def _try(self, task: str) -> None:
        places = [held(self._turn, place) for place in self._brief.places]
        first = len(self._log.candidates) + 1
        numbers = range(first, first + self._brief.count)
        problems: list[MeshError] = []

        async def attempt(candidate: Candidate) -> None:
            try:
                await self._attempt(candidate, task)
            except MeshError as error:
                problems.append(self._note(candidate.number, error))

        async with trio.open_nursery() as attempts:
            for number, place in zip(numbers, cycle(places), strict=False):
                fresh = Candidate(number, place, scratch=self._scratch(number))
                attempts.start_soon(attempt, self._log.record(fresh))
        tried = [self._log.candidates[number] for number in numbers]
        compare = f"To compare them: `meshd candidates show {self._turn.conversation.id}`"
        self._turn.say("\n".join([*map(_line, tried), "", compare]))
        if problems and not any(each.state == "succeeded" and each.files for each in tried):
            raise problems[0]

    async def _attempt(self, candidate: Candidate, task: str) -> None:
        turn, record = self._turn, self._log.record
        made = await self._git(candidate.place, trees.prepare(candidate.scratch))
        if made.state != "succeeded":
            if made.state == "failed":
                await self._remove(candidate)
            elif made.state in ("rejected", "expired", "unreachable"):
                record(candidate, scratch="")
            raise failure(made, "make its working tree")
        planned = plan("subtask", candidate=str(candidate.number))
        subtask = turn.faculties.id_for(planned.id)
        candidate = record(candidate, base=made.body.partition("\n")[0], subtask=subtask)
        tree = _tree(candidate)
        brief = Brief(place=tree, instructions=_INSTRUCTIONS, devices=[tree.device], confined=True)
        worked = await errand(turn, planned, Assignment(task, brief))
        candidate = await self._save(record(candidate, report=worked.body))
        for line in self._brief.checks:
            ran = await errand(turn, planned := command(tree, line, within=tree.folder))
            candidate = record(candidate, checks=[*candidate.checks, _check(line, planned.id, ran)])
        state = worked.state if worked.state in ("succeeded", "cancelled") else "failed"
        await self._remove(record(candidate, state=state))
        if state != "succeeded":
            raise failure(worked, "finish the task")

    async def _save(self, candidate: Candidate) -> Candidate:
        if candidate.files is not None or not candidate.base:
            return candidate
        faculties, place = self._turn.faculties, candidate.place
        subtask = faculties.open(candidate.subtask)
        await faculties.loops.stop(subtask, "meshd")  # Its background runs.
        line = trees.capture(candidate.scratch, candidate.base)  # git obeys what is in the tree.
        planned = command(place, line, sandbox=True, within=_tree(candidate).folder)
        if (outcome := await errand(self._turn, planned, limit=1024)).state != "succeeded":
            raise failure(outcome, "save its diff")
        printed = await faculties.runs.page(place.device, planned.id, "stdout", 0, _LARGEST_DIFF)
        if len(printed) > _LARGEST_DIFF:
            raise MeshError(
                Code.TOO_LARGE,
                f"Its diff is over {size_text(_LARGEST_DIFF)}, so its tree is kept. Delete what "
                "does not belong in it, and use `meshd candidates collect`.",
            )
        if not printed.endswith(f"{trees.END}\n".encode()):
            raise MeshError(Code.GAP, "Only a part of its diff arrived, so its tree is kept.")
        saved = self._log.record(candidate, printed, files=trees.Saved(printed).changes, problem="")
        await faculties.store.database.synced()  # Before the only other copy is deleted.
        return saved

    async def _remove(self, candidate: Candidate) -> None:
        outcome = await self._git(candidate.place, trees.remove(candidate.scratch))
        if outcome.state != "succeeded":
            raise failure(outcome, "remove its working tree")
        self._log.record(candidate, scratch="")

    async def _apply(self, order: Ordered) -> None:
        saved, candidate = self._log.saved(order.apply), self._log.candidates[order.apply]
        place = held(self._turn, order.place or candidate.place)
        scratch = self._scratch(order.seq, "apply-")
        if len((line := saved.apply(scratch)).encode(errors="replace")) > _LONGEST_LINE:
            raise MeshError(
                Code.TOO_LARGE,
                "It changes too many files for one command. Use `meshd candidates diff` and git.",
            )
        path = posixpath.join(place.folder, scratch, "order")
        writing = plan("write_file", place.device, path=path, **_content(saved.order))
        if (outcome := await errand(self._turn, writing)).state != "succeeded":
            raise failure(outcome, "send the diff")
        if (outcome := await self._git(place, line)).state != "succeeded":
            if (
                outcome.state in _CUT_SHORT or trees.WRITABLE in outcome.body
            ):  # It may have begun to write.
                kept = f"If any file was changed, it is as it was in {scratch}/before"
                error = failure(outcome, "apply it")
                raise MeshError(error.code, f"{error} {kept}.")
            await self._git(place, trees.remove(scratch))
            raise _not_applied(outcome, place)
        self._log.record(candidate, applied=True)
        self._turn.say(f"Applied candidate {candidate.number} to {place}. Nothing is committed.")

    async def _git(self, place: Place, line: str) -> Outcome:
        """In the sandbox, even where a rule of the Hand's would let git out of it."""
        return await errand(self._turn, command(place, line, sandbox=True))

    def _scratch(self, number: int, purpose: str = "") -> str:
        return f".meshd-{self._turn.conversation.id}-{purpose}{number}"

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
    text = ran.error.message if ran.error else ran.body
    return CheckOutcome(
        line, "failed" if ran.state in ("failed", "timed_out") else "unchecked", run, text
    )


def _content(data: bytes) -> dict[str, str]:
    """As text where it is text, so that an approval shows the diff."""
    try:
        return {"content": data.decode()}
    except UnicodeDecodeError:
        return {"content": b64encode(data).decode(), "encoding": "base64"}


def _not_applied(outcome: Outcome, place: Place) -> MeshError:
    said = outcome.body.splitlines()
    if trees.UNCHANGED in said:
        return MeshError(
            Code.DENIED, f"Nothing was applied: a model may not write some of its files in {place}."
        )
    if trees.MATCHED in said:
        return MeshError(
            Code.CONFLICT,
            f"Nothing was applied: a file or folder in {place} is now in the way of one that it "
            "adds. To see which it adds, use `meshd candidates show`.",
        )
    if changed := [
        s for s in said if s.endswith((": needs update", "exists in working directory"))
    ]:
        names = ", ".join(each.removeprefix("error: ").rpartition(": ")[0] for each in changed)
        return MeshError(
            Code.CONFLICT,
            f"Nothing was applied: {names} changed in {place} since the candidate began. "
            "To merge it by hand, use `meshd candidates diff`.",
        )
    return failure(outcome, "apply it")


def _line(candidate: Candidate) -> str:
    facts = [
        candidate.state,
        "no diff" if candidate.files is None else f"files changed: {len(candidate.files)}",
    ]
    if checks := candidate.checks:
        facts.append(f"{sum(c.standing == 'passed' for c in checks)} of {len(checks)} checks pass")
    return f"- Candidate {candidate.number} on {candidate.place.device}: {', '.join(facts)}"
