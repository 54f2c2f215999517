"""The sheets that report on a mission, on candidates and on a team at work."""

from collections.abc import Callable
from functools import partial
from typing import Any, Final

from textual.app import App

from meshd_nodes.client.asynchronous import AsyncMesh
from meshd_nodes.client.run import new_id
from meshd_nodes.face.candidate_diffs import read_part
from meshd_nodes.face.changes import review_all
from meshd_nodes.face.chat.chat import Chat
from meshd_nodes.face.chat.form import FormScreen
from meshd_nodes.face.chat.sheet import Key, Sheet
from meshd_nodes.face.forms.form import Which
from meshd_nodes.face.forms.tasks import CheckForm
from meshd_nodes.face.text import workflows as text
from meshd_nodes.face.text.changes import report_or_cause
from meshd_protocol import methods
from meshd_protocol.conversation.requests import ByConversation, StopTurn
from meshd_protocol.text import printable, prose
from meshd_protocol.workflows.candidates import Order, Trial, applied_besides
from meshd_protocol.workflows.missions import Amend, RemoveCheck

_NO_CHECK: Final = "First choose a check, with c."


class Report:
    """One conversation's report. `go` opens that conversation, and closes the dialogues."""

    title: str

    def __init__(
        self, app: App[Any], chat: Chat, mind: str, id: str, go: Callable[[str], None]
    ) -> None:
        self._app, self._chat, self._mind, self._id, self._go = app, chat, mind, id, go
        keys = self._keys() | {"o": Key("open", self._open)}
        self.sheet = Sheet(chat, self.title, self._read, keys)

    def _keys(self) -> dict[str, Key]:
        raise NotImplementedError

    async def _read(self, mesh: AsyncMesh) -> str:
        raise NotImplementedError

    async def _diff(self, mesh: AsyncMesh) -> str:
        return report_or_cause(await review_all(mesh, self._mind, self._id, tell=self.sheet.awaits))

    async def _stop(self, verb: str, mesh: AsyncMesh) -> str:
        await mesh.send(methods.MIND_STOP, StopTurn(self._id), self._mind)
        return f"Asked to {verb}."

    async def _fill_in(self, form: str, _: AsyncMesh) -> str:
        await self._app.push_screen_wait(FormScreen(self._chat, Which(form, self._mind, self._id)))
        return ""

    async def _open(self, _: AsyncMesh) -> str:
        self._go(self._id)
        return ""


class _MissionReport(Report):
    title = "Mission"
    _checks: tuple[str, ...] = ()
    _chosen = ""

    def _keys(self) -> dict[str, Key]:
        return {
            "p": Key("pause", partial(self._stop, "pause")),
            "r": Key("resume", self._resume),
            "a": Key("add", partial(self._fill_in, "amend")),
            "c": Key("next check", self._next_check, repeats=True),
            "e": Key("edit it", self._edit),
            "x": Key("remove it", self._remove, question=self._question),
        }

    async def _read(self, mesh: AsyncMesh) -> str:
        mission = await mesh.send(methods.MISSION_SHOW, ByConversation(self._id), self._mind)
        self._checks = tuple(check.command for check in mission.checks)
        return printable(text.mission_report(mission, await self._diff(mesh)))

    async def _resume(self, mesh: AsyncMesh) -> str:
        mission = await mesh.send(methods.MISSION_AMEND, Amend(new_id(), self._id), self._mind)
        return text.mission_standing(mission)

    async def _next_check(self, _: AsyncMesh) -> str:
        if not (checks := self._checks):
            return ""
        index = (checks.index(self._chosen) + 1) % len(checks) if self._chosen in checks else 0
        self._chosen = checks[index]
        return f"Check {index + 1} of {len(checks)}: {self._chosen}"

    def _question(self) -> str:
        return text.check_question(self._chosen) if self._chosen and self._checks[1:] else ""

    async def _edit(self, _: AsyncMesh) -> str:
        if not self._chosen:
            return _NO_CHECK
        which = Which("check", self._mind, self._id)
        await self._app.push_screen_wait(FormScreen(self._chat, which, CheckForm.of(self._chosen)))
        return ""

    async def _remove(self, mesh: AsyncMesh) -> str:
        if not self._chosen:
            return _NO_CHECK
        removal = RemoveCheck(new_id(), self._id, self._chosen)
        mission = await mesh.send(methods.MISSION_REMOVE_CHECK, removal, self._mind)
        self._chosen = ""
        return text.mission_standing(mission)


class _TeamReport(Report):
    title = "Team"

    def _keys(self) -> dict[str, Key]:
        return {"s": Key("stop", partial(self._stop, "stop"))}

    async def _read(self, mesh: AsyncMesh) -> str:
        run = await mesh.send(methods.TEAM_SHOW, ByConversation(self._id), self._mind)
        return printable(text.team_report(run, await self._diff(mesh)))


class _TrialReport(Report):
    title = "Candidates"
    _trial: Trial | None = None
    _shown = 0  # The candidate whose diff is on the sheet.
    _offset = _next = 0  # Of the part of it that is shown, and of the one after.

    def _keys(self) -> dict[str, Key]:
        return {
            "d": Key("next diff", self._next_diff, repeats=True),
            "m": Key("more of it", self._more, repeats=True),
            "a": Key("apply", self._apply, question=self._question),
            "e": Key("elsewhere", partial(self._fill_in, "apply")),
            "c": Key("collect", self._order),
            "s": Key("stop", partial(self._stop, "stop")),
        }

    async def _read(self, mesh: AsyncMesh) -> str:
        self._trial = await mesh.send(methods.CANDIDATES_SHOW, ByConversation(self._id), self._mind)
        if not self._shown:
            return printable(text.trial_report(self._trial))
        part = await read_part(mesh, self._mind, self._id, self._shown, self._offset)
        self._next = part.next
        note = f"{part.note} Press m for the {'next' if part.next else 'first'}."
        return "\n\n".join([note, prose(part.text), note]) if part.note else prose(part.text)

    async def _next_diff(self, _: AsyncMesh) -> str:
        candidates = self._trial.candidates if self._trial else []
        later = (each.number for each in candidates if each.files and each.number > self._shown)
        self._shown, self._offset = next(later, 0), 0
        return f"The diff of candidate {self._shown}." if self._shown else "All the candidates."

    async def _more(self, _: AsyncMesh) -> str:
        self._offset = self._next
        return f"The diff of candidate {self._shown}." if self._shown else "First choose a diff."

    def _question(self) -> str:
        return text.apply_question(self._trial, self._shown) if self._trial and self._shown else ""

    async def _apply(self, mesh: AsyncMesh) -> str:
        if not self._shown:
            return "First choose a diff, with d."
        return await self._order(mesh, self._shown)

    async def _order(self, mesh: AsyncMesh, apply: int = 0) -> str:
        """Apply a candidate, or with 0 collect the diffs, and open the conversation to watch."""
        despite = applied_besides(self._trial, apply) if self._trial else []
        order = Order(new_id(), self._id, apply, despite=despite)
        await mesh.send(methods.CANDIDATES_ORDER, order, self._mind)
        return await self._open(mesh)


REPORTS: Final[dict[str, type[Report]]] = {  # By the kind of a row of the list of work.
    "mission": _MissionReport,
    "candidates": _TrialReport,
    "team_run": _TeamReport,
}
