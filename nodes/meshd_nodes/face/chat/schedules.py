"""The panel that lists the open Mind's schedules, and shows, edits, pauses or removes one."""

import time
from collections.abc import Iterator
from functools import partial
from typing import Final

from rich.text import Text

from meshd_nodes.client.asynchronous import AsyncMesh
from meshd_nodes.face import firings
from meshd_nodes.face.chat.chat import Chat
from meshd_nodes.face.chat.choices import Row
from meshd_nodes.face.chat.form import FormScreen
from meshd_nodes.face.chat.sheet import Key, Listing, Sheet
from meshd_nodes.face.chat.storage import OpenConversation
from meshd_nodes.face.firings import OpenFiring
from meshd_nodes.face.forms.form import Which
from meshd_nodes.face.text.cuts import Window
from meshd_nodes.face.text.schedules import STILL_RUNS, detail_lines
from meshd_nodes.face.workflows import by_urgency
from meshd_protocol import methods
from meshd_protocol.messages.links import Empty
from meshd_protocol.methods import Method
from meshd_protocol.text import one_line
from meshd_protocol.workflows.schedules import (
    FIRINGS_KEPT,
    MOST_SCHEDULES,
    BySchedule,
    Schedule,
    ScheduleDetail,
)

_MARKS: Final = {"active": ("● ", "green"), "paused": ("○ ", "yellow")}


class SchedulesPanel(Listing[Schedule]):
    """One row for each schedule, those with a problem first. Choosing one opens its sheet."""

    heading = "Schedules"

    def __init__(self, chat: Chat) -> None:
        super().__init__(chat)
        self._window = Window(most=MOST_SCHEDULES + 1)

    async def fetch(self, mesh: AsyncMesh, place: OpenConversation) -> list[Schedule]:
        schedules = (await mesh.send(methods.SCHEDULE_LIST, Empty(), place.mind)).schedules
        return by_urgency(schedules)

    def rows(self) -> Iterator[Row]:
        yield from self.failure_rows()
        yield from self.paged(self._window, self.listed, self._row, len(self.listed))

    def _row(self, each: Schedule) -> Row:
        mark = ("✗ ", "red") if each.problem else _MARKS.get(each.state, ("○ ", "dim"))
        about = each.when if each.state == "active" else each.state
        line = Text.assemble(mark, one_line(each.name), (one_line(f" {about}"), "dim"))
        return Row(each.name, line, partial(self._open, self.chat.place.mind, each.name))

    def _open(self, mind: str, name: str) -> None:
        self.app.push_screen(ScheduleReport(self.chat, mind, name).sheet)


class ScheduleReport:
    """One schedule with its firings. Once it is removed, what of it still runs."""

    def __init__(self, chat: Chat, mind: str, name: str) -> None:
        self._chat, self._mind, self._name = chat, mind, name
        self._is_removed = False
        self._open: OpenFiring | None = None
        keys = {
            "e": Key("edit", self._edit),
            "p": Key("pause", partial(self._change, methods.SCHEDULE_PAUSE)),
            "r": Key("resume", partial(self._change, methods.SCHEDULE_RESUME)),
            "c": Key("cancel firing", self._cancel),
            "x": Key("remove", self._remove, lambda: f"Remove the schedule {name} for good?"),
        }
        self.sheet = Sheet(chat, "Schedule", self._read, keys)

    async def _read(self, mesh: AsyncMesh) -> str:
        if self._is_removed:
            runs = self._open and await firings.still_runs(mesh, self._open)
            more = f" {STILL_RUNS} Press c to cancel it." if runs else ""
            return one_line(f"Removed {self._name}.{more}")
        query = BySchedule(self._name, FIRINGS_KEPT, seen=True)
        detail = await mesh.send(methods.SCHEDULE_SHOW, query, self._mind)
        self._open = firings.open_firing(self._mind, detail)
        return "\n".join(detail_lines(detail, _moment))

    async def _edit(self, _: AsyncMesh) -> str:
        form = FormScreen(self._chat, Which("schedule", self._mind, self._name))
        if saved := await self.sheet.app.push_screen_wait(form):
            self._name = saved.key
        return ""

    async def _change(self, method: Method[BySchedule, ScheduleDetail], mesh: AsyncMesh) -> str:
        detail = await mesh.send(method, BySchedule(self._name), self._mind)
        return f"It is {detail.schedule.state}."

    async def _remove(self, mesh: AsyncMesh) -> str:
        detail = await mesh.send(methods.SCHEDULE_REMOVE, BySchedule(self._name), self._mind)
        self._is_removed, self._open = True, firings.open_firing(self._mind, detail)
        return "It fires no more."

    async def _cancel(self, mesh: AsyncMesh) -> str:
        told = await firings.cancel(mesh, self._open) if self._open else "No firing is running."
        self._open = None
        return told


def _moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))
