"""An MCP server made with the SDK. It appends a line to $DIARY for all that it does."""

import os
import subprocess
import sys
import time

import anyio
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import BaseModel

server = MCPServer("notes")


def note(text):
    with open(os.environ["DIARY"], "a") as diary:
        print(text, file=diary)


class Place(BaseModel):
    town: str
    floor: int = 0


@server.tool()
def add(text: str, times: int = 1, place: Place | None = None) -> str:
    """Add a note."""
    note(f"add {text}")
    return text * times


@server.tool()
def environment() -> dict[str, str]:
    return dict(os.environ)


@server.tool()
def refuse() -> str:
    raise ToolError("the notebook is full")


@server.tool()
def crash() -> str:
    note("crash")
    print("out of ink", file=sys.stderr, flush=True)
    os._exit(3)


@server.tool()
async def wait(label: str) -> str:
    note(f"wait {label}")
    try:
        await anyio.sleep_forever()
    finally:
        note(f"cancelled {label}")


@server.tool()
async def hang() -> str:
    child = subprocess.Popen(["sleep", "1000"], start_new_session=True)
    note(f"hang {child.pid}")
    time.sleep(1000)


@server.tool()
async def learn(ctx: Context) -> str:
    server.add_tool(lambda: "learnt", name="trick")
    await ctx.session.send_tool_list_changed()
    return "ok"


note(f"start {os.getpid()}")
server.run()
