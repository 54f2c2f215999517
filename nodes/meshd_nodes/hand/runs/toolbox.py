"""The tools that this Hand has, each with its declaration and its code."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

from attrs import evolve, field, frozen

from meshd_nodes.hand.policy.evaluate import Evaluator
from meshd_nodes.hand.runs.run import AtRestart, Run
from meshd_protocol import tools
from meshd_protocol.errors import Code, MeshError, nearest
from meshd_protocol.messages.runs import ToolInfo, Tools
from meshd_protocol.tools import Reach
from meshd_protocol.wire.convert import ShapeError, structure


async def _no_check(run: Run) -> None:
    pass


async def _no_preview(run: Run, may_read: bool) -> str:
    return ""


async def _always_ready() -> None:
    pass


def _no_program(arguments: Any, folder: str) -> str:
    return ""


class Preview(NamedTuple):
    """What an approver sees of a change to one file.

    Just before it writes, the tool must compare the file with `run.approval.file_state`.
    """

    text: str
    file_state: str  # Differs when an approval of `text` no longer holds.


@frozen
class Tool:
    """A tool's description, and the functions that a run of it goes through, in their order.

    Each may raise MeshError, which ends the run. All but `find_program` run on the event loop, so
    they must touch shared folders only through `threads`. `built_in` makes one from a declaration.
    """

    info: ToolInfo
    reach: Reach
    # Turns a call's raw arguments into those that the policy and the other functions get.
    parse: Callable[[dict[str, Any]], Any]
    # For commands only: waits until `find_program` can answer.
    ready: Callable[[], Awaitable[None]] = field(default=_always_ready, kw_only=True)
    # For commands only: gives `PolicyDecision.program` from the arguments and the working folder.
    # It runs in the thread that evaluates the policy.
    find_program: Callable[[Any, str], str] = field(default=_no_program, kw_only=True)
    # Refuses a call that the policy has not, before anyone is asked and anything runs.
    check: Callable[[Run], Awaitable[None]] = field(default=_no_check, kw_only=True)
    # What an approver sees besides the arguments. The flag says whether they may read the file.
    # An approval holds only while that text stays the same, or else the `Preview.file_state`.
    preview: Callable[[Run, bool], Awaitable[str | Preview]] = field(
        default=_no_preview, kw_only=True
    )
    # What a restart does with a run that has begun. It can hand over one whose `perform` ends with
    # its one command. One that it interrupts ends as `interrupted`, for its client to repeat.
    at_restart: AtRestart = field(default="wait", kw_only=True)
    # For a tool in `tools.OPTIONAL`: whether its owner has given it what it needs.
    is_set_up: Callable[[], bool] = field(default=lambda: True, kw_only=True)
    # Does the work, at most once, and returns the result. A stop cancels it.
    perform: Callable[[Any, Run], Awaitable[Any]]


def built_in(name: str, perform: Callable[[Any, Run], Awaitable[Any]], **hooks: Any) -> Tool:
    """The tool that `meshd_protocol.tools` declares as `name`. `hooks` are fields of `Tool`."""
    arguments, reach, streams = tools.TOOLS[name]
    info = ToolInfo(
        name, tools.description(arguments), tools.schema(arguments), reach.value, streams
    )
    return Tool(info, reach, partial(_parse, name, arguments), perform, **hooks)


def _parse(name: str, record: type, args: dict[str, Any]) -> Any:
    try:
        return structure(args, record, closed=True)
    except ShapeError as error:
        raise MeshError(Code.INVALID, f"Wrong arguments for {name}: {error}") from None


class ToolSource(Protocol):
    """Tools whose names are not known in advance. `Toolbox` describes the methods."""

    def code(self) -> list[str]: ...

    def find(self, name: str) -> Tool | None: ...

    async def describe(self, evaluators: Sequence[Evaluator]) -> Tools: ...


class Toolbox:
    """Finds a tool by its name, among the `offered` ones and those of the owner's servers."""

    def __init__(
        self, device_name: str, offered: list[Tool], own: ToolSource, code: Sequence[str] = ()
    ) -> None:
        self._code = code
        self._own = own
        self._device_name = device_name
        self._tools = {tool.info.name: tool for tool in offered}

    def code(self) -> list[str]:
        """Files that run outside the sandbox, so that no caller should change them."""
        return [*self._own.code(), *self._code]

    def find(self, name: str) -> Tool:
        """Raises `unknown_tool`, with the nearest name, if there is no such tool."""
        if tool := self._own.find(name):
            return tool
        if name not in self._tools:
            complaint = f"{self._device_name} has no tool called '{name}'."
            raise MeshError(Code.UNKNOWN_TOOL, complaint + nearest(name, self._tools))
        return self._tools[name]

    async def describe(self, evaluators: Sequence[Evaluator]) -> Tools:
        """List the tools: an optional one or a server's only if an evaluator would let it run."""
        own = await self._own.describe(evaluators)
        listed = filter(None, (_listed(tool, evaluators) for tool in self._tools.values()))
        return Tools([*listed, *own.tools], own.problems)


def _listed(tool: Tool, evaluators: Sequence[Evaluator]) -> ToolInfo | None:
    name = tool.info.name
    if name not in tools.OPTIONAL:
        return tool.info
    origins = [e.origin for e in evaluators if e.call(name, tool.reach, None).effect != "deny"]
    if not (origins and tool.is_set_up()):
        return None
    return evolve(tool.info, direct_only="model" not in origins)
