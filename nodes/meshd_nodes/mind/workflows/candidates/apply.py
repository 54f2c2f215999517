"""Applying a candidate. Once that has begun to write, it is seen through to its end."""

import posixpath
from base64 import b64encode
from pathlib import PurePosixPath
from typing import Final, NamedTuple

import trio
from attrs import evolve

from meshd_nodes.client.reports import Outcome
from meshd_nodes.mesh.peers import Peers
from meshd_nodes.mind.context.projection import Accepted
from meshd_nodes.mind.hands.runs import Runs
from meshd_nodes.mind.log.conversation import Conversation
from meshd_nodes.mind.log.store import Store
from meshd_nodes.mind.turns.turn import Turn
from meshd_nodes.mind.workflows.calls import command, failure, make_call, plan, read, sandboxed
from meshd_nodes.mind.workflows.candidates import patches, trees
from meshd_nodes.mind.workflows.candidates.attempts import Attempts
from meshd_nodes.mind.workflows.places import pinned
from meshd_protocol.conversation.events import UNFINISHED, Noted, Result
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.text import well_formed
from meshd_protocol.wire.convert import structure
from meshd_protocol.workflows.candidates import Applying, Candidate, Ordered
from meshd_protocol.workflows.specs import Place

_LONGEST_LINE: Final = 120_000  # Linux takes 128 KiB in one argument.
_PAGE: Final = 10_000
_RUN_END_TIMEOUT: Final = 60.0


class _Script(NamedTuple):
    path: str
    data: bytes


class Applier:
    """Applies candidates within one turn, and finishes what an earlier turn left half done."""

    def __init__(self, peers: Peers, store: Store, runs: Runs, turn: Turn, log: Attempts) -> None:
        self._peers = peers
        self._store = store
        self._runs = runs
        self._turn = turn
        self._log = log

    async def apply(self, order: Ordered) -> None:
        """Write the diff into the candidate's folder, or the order's. Raises if that fails."""
        saved, candidate = self._log.saved(order.apply), self._log.candidates[order.apply]
        place = pinned(self._peers, self._turn.context, order.place or candidate.place)
        scratch = trees.scratch_of(self._turn.conversation.id, f"apply-{order.seq}")
        steps = await trio.to_thread.run_sync(saved.apply, scratch)
        line, script = _line_for(steps, posixpath.join(scratch, "apply.sh"))
        planned = command(place, line, sandbox=True, about=f"apply candidate {candidate.number}")
        candidate = self._log.record(candidate, applying=Applying(place, scratch, planned.id))
        sent = await self._send(
            place, "the diff", posixpath.join(scratch, patches.ORDER), saved.order
        )
        if sent.state != "succeeded":
            if sent.state in ("rejected", "expired", "unreachable"):
                self._log.record(candidate, applying=None)
            raise failure(sent, "send the diff")
        await self._send_script(place, script)
        if (outcome := await make_call(self._turn.calls, planned)).state == "succeeded":
            self._conclude(candidate, place)
        elif outcome.state in ("rejected", "expired", "unreachable"):  # So would be the clean-up.
            raise failure(outcome, "apply it")
        elif not await self.settle(candidate):
            error = _not_applied(outcome, place)
            before = " It has been applied before." if candidate.applied else ""
            raise MeshError(error.code, f"{error}{before}")

    async def settle(self, candidate: Candidate) -> bool:
        """Finish or clear away what was left of applying it. True if it is now applied."""
        left = candidate.applying
        assert left
        place, is_applied = pinned(self._peers, self._turn.context, left.place), False
        if _may_have_written(_result(self._store, self._turn.conversation, left.run)):
            await _wait_for_run(self._turn.conversation, left)
            marks = await self._names(place, left.scratch)
            if (is_applied := not marks) and not await self._came_to_its_end(place, left):
                self._log.record(candidate, applying=None)
                raise MeshError(
                    Code.LOST,
                    f"How far candidate {candidate.number} was applied is not known: it was cut "
                    f"short, and {left.scratch} is gone. Look at `git status` in {place}, "
                    "or apply it again.",
                )
            if patches.BEGUN in marks:
                await self._finish(candidate, place, cleared=patches.CLEARED in marks)
                self._conclude(candidate, place)
                return True
        removing = trees.remove(left.scratch, patches.spent(left.scratch))
        removed = await sandboxed(self._turn.calls, place, removing, "clean up")
        if is_applied:
            self._conclude(candidate, place)
        elif removed.state == "succeeded":
            self._log.record(candidate, applying=None)
        return is_applied

    async def _finish(self, candidate: Candidate, place: Place, *, cleared: bool) -> None:
        left = candidate.applying
        assert left
        saved = self._log.saved(candidate.number)
        after = posixpath.join(left.scratch, patches.AFTER)
        staged = {
            str(PurePosixPath(folder, name))
            for folder in saved.folders
            for name in await self._names(place, posixpath.join(after, folder))
        }
        attempt = str(self._turn.conversation.head.seq)
        steps = await trio.to_thread.run_sync(
            lambda: saved.finish(left.scratch, attempt, staged, cleared=cleared)
        )
        line, script = _line_for(steps, posixpath.join(left.scratch, f"{attempt}.sh"))
        await self._send_script(place, script)
        outcome = await sandboxed(self._turn.calls, place, line, "write the rest")
        if outcome.state == "succeeded":
            return
        error = failure(outcome, "write the rest")
        if outcome.state == "failed" and patches.WRITING not in outcome.output:
            changed = _changed(outcome) or "a file that it adds"
            error = MeshError(
                Code.CONFLICT, f"The rest was not written: {changed} changed meanwhile."
            )
        raise MeshError(
            error.code,
            f"It is partly applied to {place}. {error} The files that remain are in {after}. "
            f"To try again: meshd candidates collect {self._turn.conversation.id}",
        )

    async def _came_to_its_end(self, place: Place, left: Applying) -> bool:
        """Whether all was applied. The scratch folder is gone, but a person may have done that."""
        if await self._names(place, patches.spent(left.scratch)):
            return True
        try:
            printed = await self._runs.page(place.device, left.run, "stdout", 0, 1024)
        except MeshError as error:
            if error.code != Code.GAP:
                raise
            return False
        return patches.APPLIED.encode() in printed.splitlines()

    async def _names(self, place: Place, folder: str) -> list[str]:
        """The names in a folder. Empty if there is no such folder."""
        path, names = posixpath.join(place.folder, folder), []
        after: str | None = ""
        try:
            while after is not None:
                page = await read(
                    self._turn.calls, place.device, "list_dir", path=path, after=after, limit=_PAGE
                )
                names += [well_formed(entry["name"]) for entry in page["entries"]]
                after = page.get("next_after")
        except MeshError as error:
            if error.code != Code.NOT_FOUND:
                raise
        return names

    async def _send_script(self, place: Place, script: _Script | None) -> None:
        if (
            script
            and (sent := await self._send(place, "the commands", *script)).state != "succeeded"
        ):
            raise failure(sent, "send the commands that apply it")

    async def _send(self, place: Place, what: str, path: str, data: bytes) -> Outcome:
        args = {"path": posixpath.join(place.folder, path), **_content(data)}
        return await make_call(
            self._turn.calls, plan("write_file", place.device, about=f"send {what}", **args)
        )

    def _conclude(self, candidate: Candidate, place: Place) -> None:
        self._log.record(candidate, applied=True, applying=None, problem="")
        self._turn.say(f"Applied candidate {candidate.number} to {place}. Nothing is committed.")


def after_stop(store: Store, conversation: Conversation) -> None:
    """Say what a stop or a crash left of an apply. If it may be half done, queue the rest."""
    log, turn = Attempts(store, conversation), conversation.head.turn
    order, stored = log.orders.get(turn), store.input(turn)
    candidate = log.candidates.get(order.apply) if order else None
    if not (stored and candidate and (left := candidate.applying)):
        return
    result, name = _result(store, conversation, left.run), f"Candidate {candidate.number}"
    if result and patches.APPLIED in result.text.splitlines():
        log.record(candidate, applied=True, applying=None)
        conversation.append(Noted(text=f"{name} was being written, so all of it is applied."))
    elif not _may_have_written(result):
        conversation.append(Noted(text="Nothing was applied."))
    elif not store.input(id := f"{left.run}-rest"):
        conversation.append(Noted(text=f"{name} may be partly applied. The rest follows."))
        conversation.append(Ordered(message=id))
        text = f"Finish applying candidate {candidate.number}."
        again = evolve(stored[0], message=id, turn="", text=text)
        conversation.append(again, structure(stored[1], Accepted))


def _result(store: Store, conversation: Conversation, run: str) -> Result | None:
    try:
        result, _ = store.pageable(conversation.id, run)
    except MeshError as error:
        if error.code != Code.NOT_FOUND:
            raise
        return None
    return result if isinstance(result, Result) else None


def _may_have_written(result: Result | None) -> bool:
    if result is None:
        return False
    return result.state in ("lost", *UNFINISHED) or patches.WRITING in result.text.splitlines()


async def _wait_for_run(conversation: Conversation, left: Applying) -> None:
    """Wait for the run that applies it. A crash of the Mind does not stop that run."""
    with trio.move_on_after(_RUN_END_TIMEOUT):
        return await conversation.changes.until(
            lambda: all(call.id != left.run for call in conversation.head.calls)
        )
    raise MeshError(
        Code.UNREACHABLE,
        f"{left.place.device} has not said how applying it ended. When it is back: "
        f"meshd candidates collect {conversation.id}",
    )


def _line_for(steps: patches.Steps, path: str) -> tuple[str, _Script | None]:
    """The steps as one line, which rules can check. If they are too long, a script at `path`."""
    if len((line := trees.all_of(*steps)).encode(errors="replace")) <= _LONGEST_LINE:
        return line, None
    text = "".join(f"{step} || exit\n" for step in steps)
    return f". ./{path}", _Script(path, text.encode(errors="surrogateescape"))


def _content(data: bytes) -> dict[str, str]:
    """As text where it is text, so that an approval shows the diff."""
    try:
        return {"content": data.decode()}
    except UnicodeDecodeError:
        return {"content": b64encode(data).decode(), "encoding": "base64"}


def _changed(outcome: Outcome) -> str:
    ends = (": needs update", "exists in working directory")
    said = (line for line in outcome.output.splitlines() if line.endswith(ends))
    return ", ".join(line.removeprefix("error: ").rpartition(": ")[0] for line in said)


def _not_applied(outcome: Outcome, place: Place) -> MeshError:
    said = outcome.output.splitlines() if outcome.state == "failed" else []
    if said[-1:] == [patches.UNCHANGED]:  # `test` fails without a word.
        return MeshError(
            Code.DENIED, f"Nothing was applied: a model may not write some of its files in {place}."
        )
    if patches.MATCHED in said and patches.UNCHANGED not in said:
        return MeshError(
            Code.CONFLICT,
            f"Nothing was applied: a file or folder in {place} is now in the way of one that it "
            "adds. To see which it adds, use `meshd candidates show`.",
        )
    if names := _changed(outcome):
        return MeshError(
            Code.CONFLICT,
            f"Nothing was applied: {names} changed in {place} since the candidate began. "
            "To merge it by hand, use `meshd candidates diff`.",
        )
    return failure(outcome, "apply it, so nothing was changed")
