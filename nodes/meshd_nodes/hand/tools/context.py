"""What a Hand gives to the functions that make its tools."""

from collections.abc import Awaitable, Callable
from functools import cached_property

import trio
from attrs import define

from meshd_nodes.hand.changes.recorder import Recorder
from meshd_nodes.hand.network.access import Gate
from meshd_nodes.hand.runs.run import Run
from meshd_nodes.hand.runs.toolbox import Tool
from meshd_nodes.hand.sandbox.homes import Homes
from meshd_nodes.hand.tools.commands.commands import Commands
from meshd_nodes.hand.tools.file_changes import FileChanges
from meshd_nodes.mesh.device import Device
from meshd_nodes.mesh.forwards.forwards import Forwards


@define
class ToolContext:
    """The device, and the parts that several tools share. Each is made when a tool first asks."""

    device: Device
    _homes: Homes
    _nursery: trio.Nursery
    forwards: Forwards
    recorder: Recorder
    reconsider: Callable[[Run], Awaitable[None]]  # See `Admission.reconsider`.
    gate: Gate

    @cached_property
    def commands(self) -> Commands:
        return Commands(self.device, self._homes, self.gate, self._nursery)

    @cached_property
    def file_changes(self) -> FileChanges:
        return FileChanges(self.device.message_limit)


ToolFactory = Callable[[ToolContext], Tool]
