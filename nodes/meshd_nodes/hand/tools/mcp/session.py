"""MCP with one server process. This imports the SDK, which is slow and large.

The SDK's own stdio transport would hold a line of any length, and lose track of processes that
leave their group. So its session runs over the pipes of a `Process`.
"""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from typing import Any, Final, NoReturn

import anyio
import mcp.types as types
import structlog
import trio
from mcp import ClientSession
from mcp.shared.exceptions import ConnectionClosedError, MCPError
from mcp.shared.message import SessionMessage

from meshd_nodes.hand.tools.mcp.arguments import validate
from meshd_nodes.hand.tools.mcp.long_lines import END_KEPT, answered_id
from meshd_nodes.platforms.children import Pipe, Process
from meshd_protocol import RELEASE
from meshd_protocol.errors import Code, MeshError, nearest
from meshd_protocol.messages.runs import ToolInfo
from meshd_protocol.text import one_line, size_text
from meshd_protocol.tools import Reach
from meshd_protocol.wire.codec import canonical
from meshd_protocol.wire.streams import STDERR, STDOUT

log = structlog.get_logger()

_OUTPUT_KEPT: Final = 400
_MOST_TOOLS: Final = 1000
_MOST_STARTS: Final = 8  # Objects in a line that are tried as its message.
_MOST_SKIPPED: Final = 16  # Times the longest line. After that, a line is taken to have no end.
_TOO_LARGE: Final = -31413  # The code of the error that stands in for an answer which was skipped.
_SETTLE_SECONDS: Final = 0.5  # For an exit status and the last output to catch up with each other.


class ServerFault(MeshError):
    """The server can no longer be used. The message goes on from the server's name."""

    def __init__(self, what: str) -> None:
        super().__init__(Code.FAILED, what)


class McpSession:
    """The client's side of MCP with one process. Its methods work while `run` does."""

    def __init__(self, name: str, process: Process, longest_line: int) -> None:
        self.tools: dict[str, ToolInfo] = {}
        self._name = name
        self._process = process
        self._longest_line = longest_line
        self._said = b""
        self._changed = trio.Event()
        self._heard, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
        self._outgoing, self._to_say = anyio.create_memory_object_stream[SessionMessage]()
        self._client = ClientSession(
            incoming,
            self._outgoing,
            client_info=types.Implementation(name="meshd", version=RELEASE),
            message_handler=self._notice,
            validate_tool_results=False,  # The call has run by then, so its result must arrive.
        )

    @property
    def last_output(self) -> str:
        said = one_line(" ".join(self._said.decode(errors="replace").split()))
        return f" It last printed: {said}" if said else ""

    async def run(self, ready: Callable[[], None]) -> NoReturn:
        """Speak to the server until cancelled, or raise `ServerFault` when it fails.

        `ready` is called each time that `tools` has been filled.
        """
        async with trio.open_nursery() as pumps, self._client:
            pumps.start_soon(self._read_stdout, self._process.outputs[STDOUT])
            pumps.start_soon(self._read_stderr, self._process.outputs[STDERR])
            pumps.start_soon(self._write_stdin)
            pumps.start_soon(self._watch)
            try:
                await self._client.initialize()
            except MCPError:  # Some older servers exit on discovery, so it comes second.
                await self._client.discover()
            while True:
                self._changed = trio.Event()
                self.tools = await self._list()
                ready()
                await self._changed.wait()
        raise ServerFault("ended")

    def hang_up(self) -> None:
        """Close the server's input, once it has all that was sent so far."""
        self._outgoing.close()

    async def check(self, tool: str, args: dict[str, Any]) -> None:
        if tool not in self.tools:
            complaint = f"The server '{self._name}' has no tool called '{tool:.200}'."
            raise MeshError(Code.UNKNOWN_TOOL, complaint + nearest(tool, self.tools))
        await trio.to_thread.run_sync(
            validate, tool, self.tools[tool].schema, args, abandon_on_cancel=True
        )

    async def call(self, tool: str, args: dict[str, Any]) -> dict[str, Any] | None:
        """Call a tool once, and return its result, or None if the server went away.

        A cancel is passed on to the server. The SDK's `Client` would send a call again for some
        answers. Its session never does.
        """
        try:
            answer = await self._client.call_tool(tool.partition(".")[2], args)
        except ConnectionClosedError:
            return None
        except MCPError as error:
            if error.code == _TOO_LARGE:
                advice = "It may have had its effect. Ask it for less."
                message = f"{tool} ran, but {error.message:.200}. {advice}"
                raise MeshError(Code.TOO_LARGE, message) from None
            raise MeshError(Code.FAILED, f"{tool} failed: {error.message:.4000}") from None
        except (ValueError, RuntimeError):
            raise MeshError(
                Code.LOST,
                f"{tool} answered with something other than a result, so nobody knows what it "
                "did. It was not called again.",
            ) from None
        blocks = [
            b.model_dump(mode="json", by_alias=True, exclude_none=True) for b in answer.content
        ]
        if answer.is_error:
            said = "\n".join(block["text"] for block in blocks if "text" in block)
            raise MeshError(Code.FAILED, f"{tool} failed: {said or 'it gave no reason.':.4000}")
        result = {"content": blocks, "structured": answer.structured_content}
        if _can_be_sent(result):
            return {key: value for key, value in result.items() if value is not None}
        return {"content": [{"type": "text", "text": answer.model_dump_json(exclude_none=True)}]}

    async def _list(self) -> dict[str, ToolInfo]:
        tools, cursor = {}, None
        for _ in range(_MOST_TOOLS):
            page = await self._client.list_tools(params=types.PaginatedRequestParams(cursor=cursor))
            for tool in page.tools:
                name, schema = f"{self._name}.{tool.name}", tool.input_schema
                if _can_be_sent(schema):
                    tools[name] = ToolInfo(name, tool.description or "", schema, Reach.NAMED.value)
                else:
                    log.warning("tool left out: its schema cannot be sent", tool=name)
            if len(tools) > _MOST_TOOLS:
                break
            if not (cursor := page.next_cursor):
                return tools
        raise ServerFault(f"lists more than {_MOST_TOOLS} tools or pages")

    async def _notice(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._changed.set()

    async def _read_stdout(self, pipe: Pipe) -> None:
        line, skipped = bytearray(), 0
        while not pipe.ended:
            await pipe.readable()
            *ends, rest = pipe.read_now().split(b"\n")
            for end in ends:
                line += end
                if skipped or len(line) > self._longest_line:
                    await self._fail_answered(bytes(line[:END_KEPT]), bytes(line[-END_KEPT:]))
                else:
                    await self._hear(bytes(line))
                line, skipped = bytearray(), 0
            line += rest
            if len(line) + skipped > self._longest_line:
                skipped += len(line) - 2 * END_KEPT
                del line[END_KEPT:-END_KEPT]
            if skipped > (most := _MOST_SKIPPED * self._longest_line):
                raise ServerFault(f"sent a line of over {size_text(most)}")
        self._remember(bytes(line))
        await trio.sleep(2 * _SETTLE_SECONDS)
        raise ServerFault("closed its output")

    async def _fail_answered(self, start: bytes, end: bytes) -> None:
        """Fail the request that a line over the limit answers, if any."""
        if (id := answered_id(start, end)) is not None:
            why = f"its answer is over {size_text(self._longest_line)} (limits.message_mib)"
            error = types.ErrorData(code=_TOO_LARGE, message=why)
            failed = types.JSONRPCError(jsonrpc="2.0", id=id, error=error)
            await self._heard.send(SessionMessage(failed))

    async def _hear(self, line: bytes) -> None:
        start = _message_start(line)
        self._remember(line[:start])
        line = line[start:]
        try:
            message = types.jsonrpc_message_adapter.validate_json(line, by_name=False)
        except ValueError:
            self._remember(line + b"\n")
            # A banner or a stray print does no harm. A mangled message may have been an answer.
            if b'"jsonrpc"' in line:
                raise ServerFault("sent a message that is not valid MCP") from None
            await trio.lowlevel.checkpoint()
        else:
            await self._heard.send(SessionMessage(message))

    async def _read_stderr(self, pipe: Pipe) -> None:
        while not pipe.ended:
            await pipe.readable()
            self._remember(pipe.read_now())

    def _remember(self, printed: bytes) -> None:
        self._said = (self._said + printed[-_OUTPUT_KEPT:])[-_OUTPUT_KEPT:]

    async def _write_stdin(self) -> None:
        assert self._process.input
        with suppress(OSError):
            async for each in self._to_say:
                text = each.message.model_dump_json(by_alias=True, exclude_unset=True)
                await self._process.input.write(text.encode() + b"\n")
            await self._process.end_input()
            await trio.sleep_forever()
        await trio.sleep(2 * _SETTLE_SECONDS)
        raise ServerFault("closed its input")

    async def _watch(self) -> None:
        status = await self._process.wait()
        await trio.sleep(_SETTLE_SECONDS)
        raise ServerFault(f"exited with status {status}")


def _message_start(line: bytes) -> int:
    """Where a line's message begins, after a banner or the like that had no line end.

    It is the object that closes at the end of the line.
    """
    if b'"jsonrpc"' in line:
        text, decoder = line.decode("latin-1").rstrip(), json.JSONDecoder()
        for start in islice(re.finditer(r'{\s*"', text), _MOST_STARTS):
            if '"jsonrpc"' in text[: start.start()]:
                break  # That was a message too, and is mangled.
            with suppress(ValueError, RecursionError):
                if decoder.raw_decode(text, start.start())[1] == len(text):
                    return start.start()
    return 0


def _can_be_sent(value: object) -> bool:
    """Whether a message of ours can carry it. JSON has larger numbers and deeper nesting."""
    try:
        canonical([[[[value]]]])  # As deep as it lies in a reply.
    except MeshError:
        return False
    return True
