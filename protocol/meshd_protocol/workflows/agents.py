"""Other agents as workers: programs on a Hand that speak the Agent Client Protocol."""

from collections.abc import Mapping, Sequence
from typing import Final, Literal

from attrs import frozen

from meshd_protocol.conversation.requests import Send
from meshd_protocol.messages.runs import ToolInfo
from meshd_protocol.tools import Reach, argument, confinement
from meshd_protocol.workflows.specs import Place

PREFIX: Final = "agent."  # Of an agent's tool.


@frozen
class AgentStep:
    """Start a coding agent on the run's streams, or have a later step of one judged."""

    text: str = argument("The task, or what the agent asks to do.")
    step: Literal["start", "prompt", "permission"] = argument(
        "Only `start` runs anything.", default="start"
    )
    cwd: str = argument("The working folder. The default is the first shared folder.", default="")
    within: str = confinement()


@frozen
class Agent:
    """A coding agent that a device's owner has set up."""

    device: str
    name: str


@frozen
class Agents:
    """The agents of the Hands that a Mind has reached."""

    agents: list[Agent]


@frozen
class AskAgent:
    """Starts a conversation whose input goes to an agent at `place`, with no model between."""

    send: Send
    agent: str
    place: Place


def agents_in(offers: Mapping[str, Sequence[ToolInfo]]) -> list[Agent]:
    """The agents among each device's tools."""
    return [
        Agent(device, tool.name.removeprefix(PREFIX))
        for device, tools in offers.items()
        for tool in tools
        if tool.name.startswith(PREFIX) and tool.reach == Reach.COMMAND.value
    ]


def agent_of(tool: str) -> str:
    """The name of the agent that a tool stands for. Empty for any other tool."""
    return tool.removeprefix(PREFIX) if tool.startswith(PREFIX) else ""
