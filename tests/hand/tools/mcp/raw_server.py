"""An MCP server without the SDK, which can therefore break the protocol."""

import json
import os
import sys
import time

NAMES = ("chatty", "mangled", "endless", "shapeless", "huge_number", "error", "deaf", "quiet")
NAMES += ("large",)


def answer(request, **body):
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **body}), flush=True)


print("Welcome to raw 1.0\nListening on {stdio}...", end="", flush=True)
while (gate := os.environ.get("GATE")) and not os.path.exists(gate):
    open(f"{gate}.reached", "w").close()
    time.sleep(0.02)
for request in map(json.loads, sys.stdin):
    params = request.get("params", {})
    if request["method"] == "initialize":
        info = {"name": "raw", "version": "1"}
        answer(
            request,
            result={"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": info},
        )
    elif request["method"] == "tools/list":  # One to a page.
        index = int(params.get("cursor", 0))
        more = {"nextCursor": str(index + 1)} if index + 1 < len(NAMES) else {}
        schema = {"type": "object", "properties": {"size": {"type": "integer"}}}
        tool = {"name": NAMES[index], "inputSchema": schema}
        answer(request, result={"tools": [tool], **more})
    elif request["method"] == "tools/call":
        with open(os.environ["DIARY"], "a") as diary:
            print("raw", params["name"], file=diary)
        match params["name"]:
            case "chatty":
                os.write(1, b'debugging\n\xff\xfe\n{"level": "info"}\n{"id": 1} 50%\r')
                answer(request, result={"content": [{"type": "text", "text": "fine\x1b[2J"}]})
            case "mangled":
                print('{"jsonrpc": "2.0", "id": ', end="")
                answer(request, result={"content": []})
            case "endless":
                while True:
                    os.write(1, b"x" * 65536)
            case "large":
                text = {"type": "text", "text": "x" * params["arguments"]["size"]}
                answer(request, result={"content": [text]})
            case "shapeless":
                answer(request, result={"content": 7})
            case "huge_number":
                answer(request, result={"content": [], "structuredContent": {"n": 10**30}})
            case "error":
                answer(request, error={"code": -32603, "message": "no luck"})
            case "deaf":
                os.close(1)
