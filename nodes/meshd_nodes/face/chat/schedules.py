"""The panel that lists the open Mind's schedules, and shows, pauses or resumes one."""

import time
from collections.abc import Iterator
from functools import partial
from typing import Final

from rich.text import Text

from meshd_nodes.client.asynchronous import AsyncMesh
from meshd_nodes.face.chat.choices import Row
from meshd_nodes.face.chat.sheet import Key, Listing, Sheet
from meshd_nodes.face.chat.storage import OpenConversation
from meshd_nodes.face.text.schedules import detail_lines
from meshd_protocol import methods
from meshd_protocol.messages.links import Empty
from meshd_protocol.methods import Method
from meshd_protocol.text import one_line
from meshd_protocol.workflows.schedules import BySchedule, Schedule, ScheduleDetail

_MARKS: Final = {"active": ("● ", "green"), "paused": ("○ ", "yellow")}


class SchedulesPanel(Listing[Schedule]):
    """One row for each schedule, those with a problem first. Choosing one opens its sheet."""

    heading = "Schedules"

    async def fetch(self, mesh: AsyncMesh, place: OpenConversation) -> list[Schedule]:
        schedules = (await mesh.send(methods.SCHEDULE_LIST, Empty(), place.mind)).schedules
        return sorted(schedules, key=lambda each: not each.problem)

    def rows(self) -> Iterator[Row]:
        yield from self.failure_rows()
        for each in self.listed:
            mark = ("✗ ", "red") if each.problem else _MARKS.get(each.state, ("○ ", "dim"))
            about = each.when if each.state == "active" else each.state
            line = Text.assemble(mark, one_line(each.name), (one_line(f" {about}"), "dim"))
            yield Row(each.name, line, partial(self._open, self.chat.place.mind, each.name))

    def _open(self, mind: str, name: str) -> None:
        async def read(mesh: AsyncMesh) -> str:
            detail = await mesh.send(methods.SCHEDULE_SHOW, BySchedule(name, seen=True), mind)
            return "\n".join(detail_lines(detail, _moment))

        async def change(method: Method[BySchedule, ScheduleDetail], mesh: AsyncMesh) -> str:
            return f"It is {(await mesh.send(method, BySchedule(name), mind)).schedule.state}."

        keys = {
            "p": Key("pause", partial(change, methods.SCHEDULE_PAUSE)),
            "r": Key("resume", partial(change, methods.SCHEDULE_RESUME)),
        }
        self.app.push_screen(Sheet(self.chat, "Schedule", read, keys))


def _moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))
