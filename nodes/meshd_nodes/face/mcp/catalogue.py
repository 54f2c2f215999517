"""The tools that an MCP client is offered: those of every Hand, and a few about runs."""

from contextlib import suppress
from typing import Any, Final

import anyio
from attrs import Factory, frozen
from mcp import types

from meshd_nodes.client.asynchronous import AsyncMesh
from meshd_protocol import methods, model_tools, tools
from meshd_protocol.errors import Code, MeshError, nearest
from meshd_protocol.messages.links import Empty
from meshd_protocol.messages.runs import ToolInfo
from meshd_protocol.model_schemas import portable
from meshd_protocol.model_tools import HARMLESS, ModelTool
from meshd_protocol.text import well_formed

_TOOL_LIST_TIMEOUT: Final = 3.0

OWN_TOOLS: Final[dict[str, type]] = {
    "devices": model_tools.Devices,
    "check_run": model_tools.CheckRun,
    "cancel_run": model_tools.CancelRun,
    "read_output": model_tools.ReadOutput,
}

# Many clients list the tools only once, so a Hand that is offline now is taken to have these.
_USUAL: Final = [
    ToolInfo(name, tools.description(kind), tools.schema(kind), reach.value, streams)
    for name, (kind, reach, streams) in tools.TOOLS.items()
    if name not in tools.OPTIONAL
]


@frozen
class HandSummary:
    """What the tool `devices` tells of one Hand."""

    name: str
    online: bool
    tags: list[str] = Factory(list)


class McpCatalogue:
    """The Hands and their tools, as of the last `refresh`."""

    def __init__(self) -> None:
        self.devices: list[HandSummary] = []
        self.tools: dict[str, ModelTool] = {}
        self._offers: dict[str, list[ToolInfo]] = {}

    async def refresh(self, mesh: AsyncMesh) -> None:
        """Ask each Hand that is online. One that does not answer keeps the tools that it had."""

        async def fetch(device: str) -> None:
            with suppress(MeshError), anyio.move_on_after(_TOOL_LIST_TIMEOUT):
                self._offers[device] = (await mesh.send(methods.TOOL_LIST, Empty(), device)).tools

        devices = await _hands(mesh)
        async with anyio.create_task_group() as fetching:
            for device in devices:
                if device.online:
                    fetching.start_soon(fetch, device.name)
        offers = {each.name: self._offers.get(each.name, _USUAL) for each in devices}
        self.devices, self.tools = devices, model_tools.model_tools(offers, OWN_TOOLS)

    def route(self, name: str, arguments: dict[str, Any]) -> tuple[ModelTool, str, dict[str, Any]]:
        """The tool, the device and the Hand's arguments for a client's call."""
        if not (tool := self.tools.get(name)):
            hint = nearest(name, [*self.tools, *OWN_TOOLS])
            raise MeshError(Code.UNKNOWN_TOOL, f"There is no tool '{name:.70}'.{hint}")
        return tool, *tool.route(arguments)

    def listed(self) -> list[types.Tool]:
        own = (
            _tool(name, tools.description(kind), tools.schema(kind), {_own_reach(name)})
            for name, kind in OWN_TOOLS.items()
        )
        of_hands = (
            _tool(tool.name, tool.description, tool.schema, {*tool.reach.values()})
            for tool in self.tools.values()
        )
        return [*of_hands, *own]


async def _hands(mesh: AsyncMesh) -> list[HandSummary]:
    """This device if it is a Hand, and then the paired Hands."""
    own = await mesh.send(methods.STATUS, Empty())
    paired = [peer for peer in (await mesh.send(methods.PEERS, Empty())).peers if peer.paired]
    hands = [
        HandSummary(each.name, each.online, each.tags)
        for each in paired
        if "hand" in each.roles and not each.unaccepted
    ]
    if "hand" in own.roles:
        is_taken = any(peer.name.casefold() == own.name.casefold() for peer in paired)
        hands.insert(
            0, HandSummary("local" if is_taken else own.name, True)
        )  # A peer's label wins.
    return hands


def _own_reach(name: str) -> str:
    return tools.Reach.WRITE.value if name == "cancel_run" else tools.Reach.DEVICE.value


def _tool(name: str, description: str, schema: dict[str, Any], reach: set[str]) -> types.Tool:
    """A tool as MCP lists it. Where Hands differ, its hints are those of the furthest reach."""
    description, schema = portable(description, schema)  # Clients pass them on to a provider.
    reads = reach <= {*HARMLESS}
    hints = types.ToolAnnotations(
        read_only_hint=reads,
        destructive_hint=not reads,
        idempotent_hint=reads,
        open_world_hint=not reach <= {*HARMLESS, tools.Reach.WRITE.value},
    )
    return types.Tool(
        name=name, description=well_formed(description), input_schema=schema, annotations=hints
    )
