"""The servers' tools as tools of the Hand, shown only to those who may use them."""

import json
import re
from collections.abc import Sequence
from typing import Any

import trio

from meshd_nodes.hand.policy.evaluate import Evaluator
from meshd_nodes.hand.runs.run import Run
from meshd_nodes.hand.runs.toolbox import Tool
from meshd_nodes.hand.tools.mcp.server import McpServer
from meshd_nodes.hand.tools.mcp.settings import ServerSettings
from meshd_nodes.mesh.device import Device
from meshd_protocol.errors import MeshError
from meshd_protocol.messages.runs import ToolInfo, Tools
from meshd_protocol.tools import Reach


class OwnTools:
    """The `ToolSource` of all the owner's servers. Their tools are named SERVER.TOOL."""

    def __init__(
        self, settings: dict[str, ServerSettings], device: Device, nursery: trio.Nursery
    ) -> None:
        self._servers = {
            name: McpServer(name, it, device, nursery) for name, it in settings.items()
        }

    async def recover(self) -> None:
        for server in self._servers.values():
            await server.recover()

    def code(self) -> list[str]:
        return [path for server in self._servers.values() for path in server.code()]

    def find(self, name: str) -> Tool | None:
        """The tool, if its name starts with a server's. Only its `check` starts that server."""
        server_name, _, tool = name.partition(".")
        if not (tool and (server := self._servers.get(server_name))):
            return None
        info = ToolInfo(name, "", {}, Reach.NAMED.value)
        return Tool(info, Reach.NAMED, dict, server.perform, check=server.check, preview=_preview)

    async def describe(self, evaluators: Sequence[Evaluator]) -> Tools:
        """The tools that one of `evaluators` would not refuse. A broken server hides no other."""
        tools: list[ToolInfo] = []
        problems: list[str] = []

        async def ask(server: McpServer) -> None:
            try:
                offered = await server.tools(evaluators[0].policy)
            except MeshError as error:
                problems.append(error.message)
            else:
                tools.extend(tool for tool in offered if _may_call(evaluators, tool.name))

        async with trio.open_nursery() as nursery:
            for name, server in self._servers.items():
                if may_use(evaluators, name):
                    nursery.start_soon(ask, server)
        return Tools(sorted(tools, key=lambda tool: tool.name), sorted(problems))


def may_use(evaluators: Sequence[Evaluator], server: str) -> bool:
    """Whether the rules let any tool of `server` through, without asking it for their names.

    If a pattern fits any of its tools, it also fits one that is named like the pattern's own end.
    """
    patterns = {re.sub(r"\[(.).*?]", r"\1", rule.tool) for it in evaluators for rule in it.rules}
    ends = {pattern[start:] for pattern in patterns for start in range(len(pattern))}
    return any(_may_call(evaluators, f"{server}.{end}") for end in ends)


def _may_call(evaluators: Sequence[Evaluator], tool: str) -> bool:
    return any(evaluator.call(tool, Reach.NAMED, None).effect != "deny" for evaluator in evaluators)


async def _preview(run: Run, may_read: bool) -> str:
    arguments: dict[str, Any] = run.arguments
    return json.dumps(arguments, indent=2, ensure_ascii=False)
