"""The schedules of the open Mind."""

import time
from collections.abc import Iterator
from functools import partial
from typing import Any, Final

from rich.text import Text

from meshd_nodes.client.asynchronous import AsyncMesh
from meshd_nodes.face.chat.choices import Row
from meshd_nodes.face.chat.sheet import Key, Listing, Sheet
from meshd_nodes.face.chat.storage import OpenConversation
from meshd_nodes.face.text.schedules import detail_lines
from meshd_protocol.text import one_line
from meshd_protocol.wire.convert import structure
from meshd_protocol.workflows.schedules import ScheduleDetail
from meshd_protocol.workflows.schedules import Schedules as Listed

_MARKS: Final = {"active": ("● ", "green"), "paused": ("○ ", "yellow")}


class SchedulesPanel(Listing):
    heading = "Schedules"

    async def fetch(self, mesh: AsyncMesh, place: OpenConversation) -> list[dict[str, Any]]:
        structure(reply := await mesh.request("schedule.list", {}, place.mind), Listed)
        return sorted(reply["schedules"], key=lambda each: not each["problem"])

    def rows(self) -> Iterator[Row]:
        yield from self.failure_rows()
        for each in self.listed:
            mark = ("✗ ", "red") if each["problem"] else _MARKS.get(each["state"], ("○ ", "dim"))
            about = each["when"] if each["state"] == "active" else each["state"]
            line = Text.assemble(mark, one_line(each["name"]), (one_line(f" {about}"), "dim"))
            yield Row(each["name"], line, partial(self._open, self.chat.place.mind, each["name"]))

    def _open(self, mind: str, name: str) -> None:
        async def read(mesh: AsyncMesh) -> str:
            detail = await mesh.request("schedule.show", {"name": name, "seen": True}, mind)
            structure(detail, ScheduleDetail)
            return "\n".join(detail_lines(detail, _moment))

        async def change(verb: str, mesh: AsyncMesh) -> str:
            detail = await mesh.request(f"schedule.{verb}", {"name": name}, mind)
            return f"It is {structure(detail, ScheduleDetail).schedule.state}."

        keys = {verb[0]: Key(verb, partial(change, verb)) for verb in ("pause", "resume")}
        self.app.push_screen(Sheet(self.chat, "Schedule", read, keys))


def _moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))
