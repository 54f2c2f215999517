"""The scripted model as the vendors' programs need it: lenient, and with Gemini's format too."""

import json
import re
import threading

from tests import scripted_model
from tests.scripted_model import Call, Say, Status

TASK = "Do the scripted task."
_SCHEMA_KEYS = ("input_schema", "parameters", "parametersJsonSchema")


def _dicts(value):
    """Every object in a JSON value, in order."""
    if isinstance(value, dict):
        yield value
        value = [*value.values()]
    for inner in value if isinstance(value, list) else ():
        yield from _dicts(inner)


class Request:
    """A request in any of the four formats."""

    tokens = 100

    def __init__(self, path, headers, raw):
        self.path, self.headers, self.raw = path.partition("?")[0], headers, raw.decode()
        self.body = json.loads(raw)
        self.results = [json.dumps(each) for each in _dicts(self.body) if _is_result(each)]
        self.tools = dict(_tools(self.body.get("tools", ())))

    def tool(self, tool):
        """The name that the program has given a tool of meshd's."""
        names = (name for name in self.tools if re.search(rf"meshd[_/]+{tool}$", name))
        return next(names, f"missing_{tool}")


def _is_result(part):
    is_typed = part.get("type") in ("tool_result", "function_call_output")
    return is_typed or part.get("role") == "tool" or "functionResponse" in part


def _tools(listed, namespace=""):
    for tool in listed:
        if inner := tool.get("functionDeclarations") or tool.get("tools"):
            yield from _tools(inner, f"{tool['name']}/_" if "name" in tool else "")
        elif name := tool.get("function", tool).get("name"):
            schemas = map(tool.get("function", tool).get, _SCHEMA_KEYS)
            yield namespace + name, next(filter(None, schemas), {})


def _gemini_events(say, _):
    parts = [
        {"functionCall": {"name": part.name, "args": json.loads(part.arguments)}}
        if isinstance(part, Call)
        else {"text": part}
        for part in say.parts
    ]
    yield {"candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}]}


def _responses_events(say, request):
    """Codex groups tools in namespaces, which a call names apart, and wants a little more."""
    for event in scripted_model._responses_events(say, request):
        if "/_" in (item := event.get("item", {})).get("name", ""):
            item["namespace"], item["name"] = item["name"].split("/_")
        if response := event.get("response"):
            response["id"] = "resp_1"
            if usage := response.get("usage"):
                usage["total_tokens"] = sum(usage.values())
        yield event


_EVENTS = {
    "/messages": scripted_model._anthropic_events,
    "/chat/completions": scripted_model._openai_events,
    "/responses": _responses_events,
    ":streamGenerateContent": _gemini_events,
}


class VendorModel:
    """Answers the task with `steps`, one after each result. Side requests get a few words.

    A step is a `Call`, a text, or a function of the request that gives one.
    """

    def __init__(self):
        self.steps, self.requests = [], []
        self._server = scripted_model._Server(("127.0.0.1", 0), _Handler)
        self._server.model = self
        self.host = f"127.0.0.1:{self._server.server_port}"
        self.url = f"http://{self.host}"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def answer(self, request):
        if not (request.tools and TASK in request.raw):
            return Say("A title")
        self.requests.append(request)
        step = [*self.steps[len(request.results) :], "All done."][0]
        return Say(step(request) if callable(step) else step)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


class _Handler(scripted_model._Handler):
    def do_GET(self):
        self._send(Status(426))  # Codex then uses no WebSocket.

    def do_POST(self):
        raw = self.rfile.read(int(self.headers["Content-Length"]))
        request = Request(self.path, self.headers, raw)
        if not (events := next((e for end, e in _EVENTS.items() if request.path.endswith(end)), 0)):
            return self._send(Status(404))
        said = events(self.model.answer(request), request)
        body = b"".join(map(scripted_model._encoded, said))
        self._start(200, {"Content-Type": "text/event-stream", "Content-Length": len(body)})
        self.wfile.write(body)
