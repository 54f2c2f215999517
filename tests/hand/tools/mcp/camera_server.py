"""An MCP server whose one tool returns the image that its command line gives in hexadecimal."""

import json
import sys
from base64 import b64encode

DATA = b64encode(bytes.fromhex(sys.argv[1])).decode()
RESULTS = {
    "initialize": {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "serverInfo": {"name": "camera", "version": "1"},
    },
    "tools/list": {"tools": [{"name": "shoot", "inputSchema": {"type": "object"}}]},
    "tools/call": {
        "content": [
            {"type": "text", "text": "Click."},
            {"type": "image", "mimeType": "image/png", "data": DATA},
            {"type": "audio", "mimeType": "audio/wav", "data": "AAAA"},
            {"type": "resource", "resource": {"uri": "a:b", "mimeType": "image/png", "blob": "A"}},
        ],
        "structuredContent": {"shot": DATA},
    },
}

print("Camera ready", end="")
for request in map(json.loads, sys.stdin):
    if "id" in request:
        answer = {"result": RESULTS[request["method"]], "jsonrpc": "2.0", "id": request["id"]}
        print(json.dumps(answer), flush=True)
