"""What a Hand gives to the functions that make its tools."""

from collections.abc import Callable
from functools import cached_property

import trio
from attrs import define

from meshd_nodes.hand.runs.toolbox import Tool
from meshd_nodes.hand.sandbox.homes import Homes
from meshd_nodes.hand.tools.run import Commands
from meshd_nodes.hand.tools.write_file import Writer
from meshd_nodes.mesh.device import Device


@define
class ToolContext:
    """The device, and the parts that several tools share. Each is made when a tool first asks."""

    device: Device
    _homes: Homes
    _nursery: trio.Nursery

    @cached_property
    def commands(self) -> Commands:
        return Commands(self.device, self._homes, self._nursery)

    @cached_property
    def writer(self) -> Writer:
        return Writer(self.device.message_limit)


ToolFactory = Callable[[ToolContext], Tool]
