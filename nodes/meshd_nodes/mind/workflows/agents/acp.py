"""The client's side of the Agent Client Protocol: JSON-RPC lines on a run's streams."""

import json
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from itertools import count
from typing import Any, Final, NamedTuple

import trio
from acp import PROTOCOL_VERSION, schema
from pydantic import BaseModel, ValidationError

from meshd_nodes.client.asynchronous import AsyncRun
from meshd_nodes.client.outcome import Output
from meshd_nodes.mind.workflows.agents.login import AUTH_REQUIRED, Methods, Setup
from meshd_nodes.mind.workflows.agents.permission_text import in_words
from meshd_nodes.mind.workflows.agents.steps import Step, Steps, has_ended, step_line
from meshd_protocol import RELEASE
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.text import size_text, well_formed

_LONGEST_LINE: Final = 16 * 1024 * 1024
_NOTE: Final = re.compile(rb"(?m)^meshd: .{1,500}")
_NOTES_KEPT: Final = 20
_CATCH_UP_TIMEOUT: Final = 5.0
_ERRORS_KEPT: Final = 1000
_NO_SUCH_METHOD: Final = {"code": -32601, "message": "Method not found"}


class Listener(NamedTuple):
    """Hears an agent's text and its steps, and says whether it may take one.

    `does` gets a step's title when it begins, and `did` one line about it when it is over.
    """

    says: Callable[[str], None]
    does: Callable[[str], None]
    did: Callable[[str], None]
    may: Callable[[str], Awaitable[bool]]


class _NoLogin(MeshError):
    """The agent refuses a request because it is not logged in."""


class AcpSession:
    """One session with an agent that runs on a Hand. Call `open`, and then `prompt`.

    It offers the agent no files and no terminal, so all that the agent does happens in its sandbox.
    """

    def __init__(self, run: AsyncRun, errors_size: Callable[[], Awaitable[int]]) -> None:
        """`errors_size` asks the Hand how much the run has written to stderr."""
        self._run = run
        self._errors_size = errors_size
        self._errors_read = 0
        self._numbers = count()
        self._unread = bytearray()
        self._errors = b""
        self._notes: list[str] = []  # The Hand's lines among those, until someone listens.
        self._listener: Listener | None = None
        self._id = ""
        self._steps = Steps()
        self._methods = Methods()

    async def open(self) -> None:
        try:
            setup = Setup.model_validate(await self._receive())
        except ValidationError:
            raise MeshError(Code.INVALID, "Its Hand did not say how it is set up.") from None
        client = schema.Implementation(name="meshd", version=RELEASE)
        hello = schema.InitializeRequest(protocol_version=PROTOCOL_VERSION, client_info=client)
        offer = await self._request("initialize", hello)
        if (version := offer.get("protocolVersion")) != PROTOCOL_VERSION:
            raise MeshError(
                Code.VERSION, f"It speaks version {version!r:.20} of ACP, not {PROTOCOL_VERSION}."
            )
        self._methods = Methods.read(offer.get("authMethods"))
        try:
            await self._begin(setup.cwd, setup.auth)
        except _NoLogin:  # Only now, since logging in may replace a login that it has.
            if setup.auth or not (method := self._methods.with_variables(setup.variables)):
                raise
            await self._begin(setup.cwd, method)

    async def _begin(self, folder: str, method: str) -> None:
        if method:
            await self._request("authenticate", schema.AuthenticateRequest(method_id=method))
        new = schema.NewSessionRequest(cwd=folder, mcp_servers=[])
        self._id = str((await self._request("session/new", new)).get("sessionId"))

    async def prompt(self, text: str, listener: Listener) -> str:
        """Give the agent a task, and wait until it stops. Returns ACP's reason for that."""
        said = schema.TextContentBlock(type="text", text=text)
        request = schema.PromptRequest(session_id=self._id, prompt=[said])
        try:
            result = await self._request("session/prompt", request, listener)
            await self._catch_up()
            return str(result.get("stopReason"))
        finally:
            for step in self._steps.abandon():
                listener.did(step_line(step))

    async def _request(
        self, method: str, params: BaseModel, listener: Listener | None = None
    ) -> dict[str, Any]:
        self._listener = listener
        self._pass_notes_on()
        await self._send(id=(number := next(self._numbers)), method=method, params=_plain(params))
        while "method" in (message := await self._receive()) or message.get("id") != number:
            if message.get("method") == "session/update":
                self._hear(message.get("params"), listener)
            elif "method" in message and "id" in message:
                await self._send(id=message["id"], **await self._answer(message, listener))
        if isinstance(result := message.get("result"), dict):
            return result
        if "result" in message and method == "authenticate":  # Some answer with null.
            return {}
        error = message.get("error")
        said = f"It refused {method}: {well_formed(json.dumps(error, ensure_ascii=False)):.1000}"
        code = error.get("code") if isinstance(error, dict) else None
        if code == AUTH_REQUIRED or method == "authenticate":
            raise _NoLogin(Code.FAILED, f"{said}\n{self._methods.remedy}")
        raise MeshError(Code.FAILED, said)

    def _hear(self, params: object, listener: Listener | None) -> None:
        with suppress(ValidationError):  # Perhaps a newer kind of update.
            update = schema.SessionNotification.model_validate(params).update
            if listener and isinstance(update, schema.ToolCallStart):
                listener.does(well_formed(update.title))
            if isinstance(update, schema.ToolCallStart | schema.ToolCallProgress):
                self._learn(update, listener)
            elif listener and isinstance(update, schema.AgentMessageChunk):
                listener.says(well_formed(getattr(update.content, "text", "")))

    async def _answer(self, message: dict[str, Any], listener: Listener | None) -> dict[str, Any]:
        if message["method"] != "session/request_permission":
            return {"error": _NO_SUCH_METHOD}
        outcome = {"outcome": "cancelled"}
        with suppress(ValidationError):
            request = schema.RequestPermissionRequest.model_validate(message.get("params"))
            # Never "always": the next time must be asked for, too.
            options = {option.kind: option.option_id for option in request.options}
            call = self._learn(request.tool_call, listener)
            what = await trio.to_thread.run_sync(in_words, call, abandon_on_cancel=True)
            allowed = what and "allow_once" in options and listener and await listener.may(what)
            if chosen := options.get("allow_once" if allowed else "reject_once"):
                outcome = {"outcome": "selected", "optionId": chosen}
        return {"result": {"outcome": outcome}}

    def _learn(
        self, call: schema.ToolCall | schema.ToolCallUpdate, listener: Listener | None
    ) -> Step:
        step = self._steps.learn(_plain(call))
        if listener and has_ended(step):
            listener.did(step_line(step))
        return step

    async def _send(self, **message: object) -> None:
        await self._run.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    async def _receive(self) -> dict[str, Any]:
        while True:
            with suppress(ValueError, RecursionError):  # Some agents log to stdout.
                if isinstance(message := json.loads(await self._line()), dict):
                    return message

    async def _line(self) -> bytearray:
        searched = 0
        while (end := self._unread.find(b"\n", searched)) < 0:
            if (searched := len(self._unread)) > _LONGEST_LINE:
                raise MeshError(Code.TOO_LARGE, f"It sent a line over {size_text(_LONGEST_LINE)}.")
            await self._read()
        line = self._unread[:end]
        del self._unread[: end + 1]
        return line

    async def _read(self) -> None:
        if (event := await anext(self._run, None)) is None:
            raise self._ended()
        if self._run.exchange.missed:
            raise MeshError(Code.GAP, "A part of its output was lost.")
        if isinstance(event, Output) and event.stream == "stdout":
            self._unread += event.data
        elif isinstance(event, Output):
            self._errors_read += len(event.data)
            self._errors = (self._errors + event.data)[-_ERRORS_KEPT:]
            self._notes += (it.decode(errors="replace") for it in _NOTE.findall(event.data))
            self._pass_notes_on()

    async def _catch_up(self) -> None:
        """Hear the Hand's notes so far. The streams travel apart, so a reply can overtake them."""
        with trio.move_on_after(_CATCH_UP_TIMEOUT), suppress(MeshError):
            size = await self._errors_size()
            while self._errors_read < size and len(self._unread) < _LONGEST_LINE:
                await self._read()

    def _pass_notes_on(self) -> None:
        """Such as that a host was blocked, which the agent may only retry in silence."""
        del self._notes[:-_NOTES_KEPT]
        while self._listener and self._notes:
            self._listener.says(f"\n{self._notes.pop(0)}\n")

    def _ended(self) -> MeshError:
        done = self._run.exchange.done()
        said = self._errors.decode(errors="replace").strip()
        return done.error or MeshError(
            Code.FAILED, f"It ended with exit code {done.exit_code}. {said}".strip()
        )


def _plain(record: BaseModel) -> dict[str, Any]:
    """Not in the JSON mode, which fails on deep nesting and on half a surrogate pair in a key."""
    return record.model_dump(by_alias=True, exclude_none=True)
