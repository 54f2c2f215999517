"""An MCP server whose tool has `anyOf` at the root of its schema, which providers refuse."""

import json
import sys

BY = [{"properties": {key: {"type": "string"}}, "required": [key]} for key in ("id", "name")]
INFO = {"name": "finder", "version": "1"}
RESULTS = {
    "initialize": {"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": INFO},
    "tools/list": {"tools": [{"name": "find", "inputSchema": {"type": "object", "anyOf": BY}}]},
    "tools/call": {"content": [{"type": "text", "text": "Found it."}]},
}

for request in map(json.loads, sys.stdin):
    if "id" in request:
        answer = {"jsonrpc": "2.0", "id": request["id"], "result": RESULTS[request["method"]]}
        print(json.dumps(answer), flush=True)
