"""A model for tests: an HTTP server on loopback that answers from a script.

It speaks OpenAI's and Anthropic's streaming formats, and refuses requests that they refuse. The
provider "responses" stands for OpenAI's Responses API, and "openai" for Chat Completions.

    model = ScriptedModel()                 # close() or `with` ends it
    model.install(laptop.state)             # writes model.toml; provider="anthropic", window=...
    model.script(
        Say("Looking.", Call("read_file", device="study", path="a"), Call("info")),
        Status(429, retry_after=0),
        Say("Half an ans", Cut()),
        Say("Before ", gate := Stall(), "after."),  # gate.reached.wait(); gate.release()
        lambda request: f"It says {request.results[-1]}",
        "Plain text is a whole reply.",
    )
    model.otherwise = "For every request after the script."
    model.requests[-1].said, .results, .system, .tools, .body, .closed.wait()
"""

import json
import re
import select
import socket
import threading
import zlib
from base64 import b64decode
from collections import deque
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count, pairwise
from pathlib import Path

from meshd_nodes.home import Home
from meshd_nodes.mind.hands.overviews import END, HEADING
from meshd_nodes.mind.models import ModelSettings
from meshd_nodes.mind.models.model_file import save

_numbers = count(1)
_IMAGE = re.compile(rb'(?:;base64,|"image/\w+", ?"data": ?")([^"]*)')
_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")


class Call:
    """A tool call. Text in place of the keywords is sent as its arguments, valid or not."""

    def __init__(self, name, text=None, /, **arguments):
        self.name = name
        self.arguments = json.dumps(arguments) if text is None else text


class Think:
    """A reasoning block. The server signs it, and refuses it if it comes back changed."""

    def __init__(self, text):
        self.text = text


class Stall:
    """Silence, until `release()` or until the client closes the request."""

    def __init__(self):
        self.reached = threading.Event()
        self.released = threading.Event()
        self.release = self.released.set


class Cut:
    """The connection drops. With `clean`, the HTTP body ends properly but the reply does not."""

    def __init__(self, clean=False):
        self.clean = clean


class Raw:
    """One event, sent as it is. Bytes go into the stream with nothing around them."""

    def __init__(self, event):
        self.event = event


class Say:
    """A reply made of text, Call, Think, Stall, Cut and Raw parts. Text is sent word by word.

    `finish` is "length", "refused" or a provider's own word. `usage` is (input, output), or None
    for none; by default a token is four bytes of the request, or one event of the reply.
    """

    def __init__(self, *parts, finish=None, usage="counted"):
        self.parts, self.finish, self.usage = parts, finish, usage


class Status:
    """An HTTP error. `body` replaces the provider's usual one."""

    def __init__(self, code, message="Scripted failure", retry_after=None, body=None, headers=()):
        self.code, self.message, self.body, self.headers = code, message, body, dict(headers)
        if retry_after is not None:
            self.headers["Retry-After"] = str(retry_after)


class Request:
    """A POST that the server got, with the same views of it in every format."""

    def __init__(self, path, headers, raw, client_port):
        self.path, self.headers, self.raw, self.client_port = path, headers, raw, client_port
        self.body = json.loads(raw)
        self.anthropic = path.endswith("/messages")
        self.responses = path.endswith("/responses")
        self.messages = self.body.get("messages") or _as_chat(self.body)
        self.images = [*map(b64decode, _IMAGE.findall(raw))]  # In order, in every format.
        self.tokens = len(_IMAGE.sub(b"", raw)) // 4 + 500 * len(self.images)
        self.closed = threading.Event()  # The client hung up before the reply's end.

    @property
    def system(self):
        return _text(self.body.get("system", "")) + "".join(self._texts("system"))

    @property
    def said(self):
        """The texts of the user's messages, without the overview."""
        texts = (
            text.removeprefix(self.overview).removeprefix("\n\n") for text in self._texts("user")
        )
        return [text for text in texts if text]

    @property
    def overview(self):
        """What the first message tells of the Hands."""
        first = "".join(self._texts("user")[:1])
        return "".join(first.partition(END)[:2]) if first.startswith(HEADING) else ""

    @property
    def answers(self):
        return self._texts("assistant")

    @property
    def results(self):
        """The texts of the tool results."""
        blocks = (block for message in self.messages for block in _blocks(message))
        return self._texts("tool") + [_text(b["content"]) for b in blocks if "tool_use_id" in b]

    @property
    def tools(self):
        """Each tool's schema, by its name."""
        tools = (tool.get("function", tool) for tool in self.body.get("tools", ()))
        return {tool["name"]: tool.get("parameters", tool.get("input_schema")) for tool in tools}

    def _texts(self, role):
        texts = (_text(each.get("content")) for each in self.messages if each["role"] == role)
        return [text for text in texts if text]


def _as_chat(body):
    """A request to the Responses API, as the messages of Chat Completions."""
    messages = [{"role": "system", "content": body.get("instructions", "")}]
    for item in body.get("input", ()):
        if item["type"] == "message":
            messages.append({"role": item["role"], "content": _text(item["content"])})
        elif item["type"] == "function_call_output":
            answer = {"tool_call_id": item["call_id"], "content": item["output"]}
            messages.append({"role": "tool", **answer})
        elif item["type"] == "function_call":
            if messages[-1]["role"] != "assistant":
                messages.append({"role": "assistant"})
            call = {"id": item["call_id"], "function": item}
            messages[-1].setdefault("tool_calls", []).append(call)
    return messages


def _blocks(message):
    content = message.get("content")
    return content if isinstance(content, list) else [{"type": "text", "text": content or ""}]


def _text(content):
    return "".join(block.get("text", "") for block in _blocks({"content": content}))


def signature(thought):
    return f"signed:{thought[::-1]}"


def _tool_faults(request):
    if request.body.get("tools") == [] and not request.anthropic:
        yield "'tools' is an empty array"
    if len(request.tools) != len(request.body.get("tools", ())):
        yield "tool names must be unique"
    for name, schema in request.tools.items():
        if not _NAME.fullmatch(name) or schema.get("type") != "object":
            yield f"tool {name} has an invalid name or schema"
    if not request.messages or request.messages[-1]["role"] not in ("user", "tool"):
        yield "the conversation must end with a user message or a tool result"
    if re.search(r"[\ud800-\udfff]", json.dumps(request.body, ensure_ascii=False)):
        yield "the body is not valid JSON: no low surrogate in string"


def _openai_faults(request):
    waiting = set()
    for message in request.messages:
        if message["role"] == "tool":
            if message["tool_call_id"] not in waiting:
                yield "a 'tool' message must answer a preceding message with 'tool_calls'"
            if not (request.responses or isinstance(message["content"], str)):
                yield "a 'tool' message can hold only text"
            waiting.discard(message["tool_call_id"])
            continue
        if waiting:
            break
        calls = message.get("tool_calls")
        if calls == [] or not (calls or isinstance(message.get("content"), str | list)):
            yield "a message needs 'content' or 'tool_calls'"
        waiting = {call["id"] for call in calls or ()}
        for call in calls or ():
            if not _NAME.fullmatch(call["function"]["name"]):
                yield "a call's name does not match the pattern"
            try:
                json.loads(call["function"]["arguments"])
            except ValueError:
                yield "invalid tool call arguments"  # As Ollama and vLLM do.
    if waiting:
        yield f"these tool_call_ids have no response messages: {sorted(waiting)}"


def _responses_faults(request):
    items = request.body["input"]
    for item, following in pairwise([*items, {}]):
        if item["type"] == "reasoning":
            if item["encrypted_content"] != signature(item["summary"][0]["text"]):
                yield "invalid_encrypted_content"
            if "id" not in following:
                yield f"Item '{item['id']}' was provided without its required following item"
    yield from _openai_faults(request)


def _anthropic_faults(request):
    if "max_tokens" not in request.body or "anthropic-version" not in request.headers:
        yield "max_tokens and anthropic-version are required"
    if request.raw.count(b'"cache_control":') > 4:
        yield "at most 4 blocks may have cache_control"
    waiting, seen = set(), set()
    for message in request.messages:
        blocks = _blocks(message)
        if message["role"] not in ("user", "assistant") or not blocks:
            yield "a message needs content, and the role user or assistant"
        elif blocks[-1]["type"].endswith("thinking"):
            yield "the final block in an assistant message cannot be `thinking`"
        answered = message["role"] == "user"
        for block in blocks:
            if block["type"] == "tool_result":
                if block["tool_use_id"] not in waiting:
                    yield "a `tool_result` must have a `tool_use` in the previous message"
                waiting.discard(block["tool_use_id"])
            elif waiting and (answered or block is blocks[0]):
                yield f"`tool_use` ids without `tool_result` immediately after: {sorted(waiting)}"
            elif block["type"] == "text" and not block["text"].strip():
                yield "text content blocks must contain non-whitespace text"
            elif block["type"] == "thinking" and block["signature"] != signature(block["thinking"]):
                yield "Invalid `signature` in `thinking` block"
            elif block["type"] == "tool_use":
                if block["id"] in seen or not re.fullmatch(r"[a-zA-Z0-9_-]+", block["id"]):
                    yield "`tool_use` ids must be unique, and match the pattern"
                if not _NAME.fullmatch(block["name"]):
                    yield "a call's name does not match the pattern"
                if not isinstance(block["input"], dict):
                    yield "`input` should be a valid dictionary"
                waiting.add(block["id"])
                seen.add(block["id"])
    if waiting:
        yield f"`tool_use` ids without `tool_result` immediately after: {sorted(waiting)}"


def _words(text):
    return re.findall(r"\S+\s*|\s+", text)


def _halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def _usage(say, request):
    words = sum(len(_words(part)) if isinstance(part, str) else 3 for part in say.parts)
    return (request.tokens, words) if say.usage == "counted" else say.usage


def chunk(finish=None, **delta):
    """An event in OpenAI's format."""
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    return {"id": "chatcmpl-1", "object": "chat.completion.chunk", "choices": [choice]}


def _openai_events(say, request):
    calls = 0
    yield chunk(role="assistant", content="")
    for part in say.parts:
        if isinstance(part, str):
            yield from (chunk(content=word) for word in _words(part))
        elif isinstance(part, Think):
            yield from (chunk(reasoning_content=word) for word in _words(part.text))
        elif isinstance(part, Call):
            start = {"id": f"call_{next(_numbers)}", "type": "function", "index": calls}
            yield chunk(tool_calls=[{**start, "function": {"name": part.name, "arguments": ""}}])
            for half in _halves(part.arguments):
                yield chunk(tool_calls=[{"index": calls, "function": {"arguments": half}}])
            calls += 1
        else:
            yield part
    finish = {None: "tool_calls" if calls else "stop", "refused": "content_filter"}
    yield chunk(finish.get(say.finish, say.finish))
    usage = _usage(say, request)
    if usage and request.body.get("stream_options", {}).get("include_usage"):
        counts = {"prompt_tokens": usage[0], "completion_tokens": usage[1]}
        yield {**chunk(), "choices": [], "usage": {**counts, "total_tokens": sum(usage)}}
    yield "[DONE]"


def _responses_events(say, request):
    output = []
    yield {"type": "response.created", "response": {"status": "in_progress", "output": []}}
    for part in say.parts:
        number, place = next(_numbers), {"output_index": len(output)}
        if isinstance(part, str):
            text = {"type": "output_text", "text": "", "annotations": []}
            start = {"type": "message", "role": "assistant", "phase": "commentary", "content": []}
            end = {"content": [{**text, "text": part}]}
            place["content_index"] = 0
            events = [{"type": "response.content_part.added", "part": text}]
            events += ({"type": "response.output_text.delta", "delta": w} for w in _words(part))
        elif isinstance(part, Think):
            start = {"type": "reasoning", "summary": []}
            end = {"encrypted_content": signature(part.text)}
            end["summary"] = [{"type": "summary_text", "text": part.text}]
            events = []
        elif isinstance(part, Call):
            start = {"type": "function_call", "call_id": f"call_{number}", "name": part.name}
            start["arguments"] = ""
            end = {"arguments": part.arguments}
            events = [{"type": "response.function_call_arguments.delta", "delta": part.arguments}]
        else:
            yield part
            continue
        start["id"] = f"item_{number}"
        output.append(start | end)
        yield {"type": "response.output_item.added", "item": start, **place}
        yield from ({**event, "item_id": start["id"], **place} for event in events)
        yield {"type": "response.output_item.done", "item": output[-1], **place}
    used, made = _usage(say, request) or (0, 0)
    response = {"status": "completed", "output": output}
    response["usage"] = {"input_tokens": used, "output_tokens": made}
    if reason := {"length": "max_output_tokens", "refused": "content_filter"}.get(say.finish):
        response |= {"status": "incomplete", "incomplete_details": {"reason": reason}}
    yield {"type": f"response.{response['status']}", "response": response}


def _anthropic_events(say, request):
    used, made = _usage(say, request) or (0, 0)
    message = {"id": "msg_1", "type": "message", "role": "assistant", "content": []}
    yield {"type": "message_start", "message": {**message, "usage": {"input_tokens": used}}}
    yield {"type": "ping"}
    for index, part in enumerate(say.parts):
        if isinstance(part, str):
            block = {"type": "text", "text": ""}
            deltas = [{"type": "text_delta", "text": word} for word in _words(part)]
        elif isinstance(part, Think):
            block = {"type": "thinking", "thinking": "", "signature": ""}
            deltas = [{"type": "thinking_delta", "thinking": word} for word in _words(part.text)]
            deltas.append({"type": "signature_delta", "signature": signature(part.text)})
        elif isinstance(part, Call):
            call_id = f"toolu_{next(_numbers)}"
            block = {"type": "tool_use", "id": call_id, "name": part.name, "input": {}}
            halves = _halves(part.arguments)
            deltas = [{"type": "input_json_delta", "partial_json": half} for half in halves]
        else:
            yield part
            continue
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield from ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
        yield {"type": "content_block_stop", "index": index}
    usual = "tool_use" if any(isinstance(part, Call) for part in say.parts) else "end_turn"
    reason = {None: usual, "length": "max_tokens", "refused": "refusal"}.get(say.finish, say.finish)
    usage = {"output_tokens": made}
    yield {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}
    yield {"type": "message_stop"}


_FORMATS = {
    "/v1/chat/completions": (_openai_faults, _openai_events),
    "/v1/responses": (_responses_faults, _responses_events),
    "/v1/messages": (_anthropic_faults, _anthropic_events),
}


class ScriptedModel:
    def __init__(self, *, name="scripted", key=None, window=None, port=0, tls=None):
        """With a `key` it refuses any other. With a `window` it refuses longer prompts.

        With `tls`, a context for localhost, it is like a public service: HTTPS, with gzip.
        """
        self.tls = tls
        self.name, self.key, self.window = name, key, window
        self.other_names = []
        self.content_type = "text/event-stream"
        self.requests = []  # With those that it refused.
        self.rejected = []  # Why each malformed request was refused.
        self.otherwise = Status(400, "The script has no more replies")
        self.pages = {"/v1/models": {"data": [{"id": name}]}}  # What GET serves, or a function.
        self._script = deque()
        self._ended = threading.Event()
        self._server = _Server(("127.0.0.1", port), _Handler)
        self._server.model = self
        self.root = f"http://127.0.0.1:{self._server.server_port}"
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
            self.root = f"https://localhost:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def script(self, *replies):
        """Add replies: each is text, a part of Say, Say, Status, or a function that gives one."""
        self._script.extend(replies)

    def reset(self):
        self._script.clear()
        self.requests.clear()
        self.rejected.clear()

    def url(self, provider="openai"):
        return self.root if provider == "anthropic" else f"{self.root}/v1"

    def settings(self, provider="openai", **more):
        return ModelSettings(**self._settings(provider, more))

    def install(self, state, provider="openai", **more):
        """Make this the model of the device whose state is in that folder."""
        lines = (f"{k} = {json.dumps(v)}\n" for k, v in self._settings(provider, more).items())
        Path(state, "model.toml").write_text("".join(lines))

    def add(self, state, name, provider="openai", **more):
        """Serve a model of that name too, and set it beside that device's default."""
        self.other_names.append(name)
        save(Home(state), self.settings(provider, name=name, **more), default=False)

    def close(self):
        self._ended.set()
        self._server.shutdown()
        self._server.server_close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def _settings(self, provider, more):
        if provider == "responses":
            provider, more = "openai", {"responses": True, **more}
        window = {"window": self.window or 128_000}
        return {"provider": provider, "name": self.name, "url": self.url(provider)} | window | more

    def _answer(self, request):
        self.requests.append(request)
        if request.path not in _FORMATS:
            return Status(404, "Not Found")
        if (name := request.body.get("model")) not in (self.name, *self.other_names):
            return Status(404, f"model: {name}" if request.anthropic else f"{name} does not exist")
        faults = _FORMATS[request.path][0](request)
        if fault := next(_tool_faults(request), None) or next(faults, None):
            self.rejected.append(fault)
            return Status(400, fault)
        if self.window and request.tokens > self.window:
            return overflow(request, self.window)
        try:
            reply = self._script.popleft()
        except IndexError:
            reply = self.otherwise
        reply = reply(request) if callable(reply) else reply
        return reply if isinstance(reply, Say | Status | Stall | Cut) else Say(reply)


def overflow(request, window=1000):
    """The provider's refusal of a prompt that is too long. It can stand in a script."""
    if request.anthropic:
        return Status(400, f"prompt is too long: {request.tokens} tokens > {window} maximum")
    return Status(400, f"This model's maximum context length is {window} tokens.")


def _encoded(event):
    kind = f"event: {event['type']}\n" if "type" in event else ""
    return f"{kind}data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode()


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        self.model = self.server.model
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self):
        page = self.model.pages.get(self.path.partition("?")[0])
        page = page() if callable(page) else page
        if isinstance(page, Cut):
            raise ConnectionError
        if isinstance(page, Status):
            return self._send(page)
        return self._send(self._wrong_key() or Status(404 if page is None else 200, body=page))

    def do_POST(self):
        raw = self.rfile.read(length := int(self.headers["Content-Length"]))
        if len(raw) < length or self.model._ended.is_set():
            raise ConnectionError
        request = Request(self.path, self.headers, raw, self.client_address[1])
        if reply := self._wrong_key():
            self.model.requests.append(request)
        try:
            reply = reply or self.model._answer(request)
            if isinstance(reply, Cut):  # By itself, either comes before even the headers.
                self.close_connection = True
                return
            if isinstance(reply, Stall):
                self._stall(reply)
                reply = Say("Released.")
            self._send(reply) if isinstance(reply, Status) else self._stream(reply, request)
        except ConnectionError:
            request.closed.set()
            raise

    def _wrong_key(self):
        given = self.headers.get("Authorization", "").removeprefix("Bearer ")
        if self.model.key and given != self.model.key:
            return Status(401, f"Incorrect API key provided: {given}")
        return None

    def _send(self, status):
        error = {"type": "error", "error": {"type": "error", "message": status.message}}
        body = json.dumps(error if status.body is None else status.body).encode()
        headers = {"Content-Type": "application/json", "Content-Length": len(body)}
        self._start(status.code, headers | status.headers)
        self.wfile.write(body)

    def _start(self, code, headers):
        self.send_response(code)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def _stream(self, say, request):
        headers = {"Content-Type": self.model.content_type, "Transfer-Encoding": "chunked"}
        gzip = self.model.tls and zlib.compressobj(wbits=31)
        self._start(200, headers | ({"Content-Encoding": "gzip"} if gzip else {}))
        for event in _FORMATS[request.path][1](say, request):
            if isinstance(event, Stall):
                self._stall(event)
            elif isinstance(event, Cut):
                if event.clean:
                    break
                self.close_connection = True
                return
            else:
                event = event.event if isinstance(event, Raw) else event
                data = event if isinstance(event, bytes) else _encoded(event)
                self._chunk(gzip.compress(data) + gzip.flush(zlib.Z_SYNC_FLUSH) if gzip else data)
        if gzip:
            self._chunk(gzip.flush())
        self._chunk(b"")

    def _chunk(self, data):
        self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))

    def _stall(self, stall):
        stall.reached.set()
        while not stall.released.is_set():
            readable = select.select([self.connection], [], [], 0.005)[0]
            hung_up = readable and not self.connection.recv(1, socket.MSG_PEEK)
            if hung_up or self.model._ended.is_set():
                raise ConnectionError
