"""A coding agent for tests. The last line of each prompt is a shell line, which it asks to run.

With NEEDS_LOGIN it opens no session until it is told to log in.
"""

import asyncio
import os

import acp
from acp import schema

KINDS = ("allow_always", "allow_once", "reject_once")
METHODS = [
    {"id": "browser", "name": "In a browser"},
    {"id": "other", "name": "Another key", "type": "env_var", "vars": [{"name": "OTHER"}]},
    {"id": "key", "name": "A key", "type": "env_var", "vars": [{"name": "KEY"}]},
]


class Coder:
    prompts = 0
    logged_in = "NEEDS_LOGIN" not in os.environ

    def on_connect(self, client):
        self.client = client

    async def initialize(self, protocol_version, **_):
        return {"protocolVersion": protocol_version, "authMethods": METHODS}

    async def authenticate(self, method_id, **_):
        self.logged_in, os.environ["METHOD"] = True, method_id

    async def new_session(self, cwd, **_):
        if not self.logged_in:
            raise acp.RequestError.auth_required()
        assert cwd == os.getcwd()
        return schema.NewSessionResponse(session_id="one")

    async def prompt(self, session_id, prompt, **_):
        self.prompts += 1
        line = prompt[0].text.splitlines()[-1]
        call = {"tool_call_id": "a", "title": "Run a line", "raw_input": {"line": line}}
        await self.tell(schema.ToolCallStart(session_update="tool_call", **call))
        answer = await self.client.request_permission(
            session_id=session_id,
            tool_call=schema.ToolCallUpdate(tool_call_id="a"),
            options=[schema.PermissionOption(option_id=k, name=k, kind=k) for k in KINDS],
        )
        said = answer.outcome.option_id
        if said == "allow_once":
            shell = await asyncio.create_subprocess_shell(line, stdin=-3, stdout=-1, stderr=-2)
            said = (await shell.communicate())[0].decode().strip()
        status = "completed" if answer.outcome.option_id == "allow_once" else "failed"
        end = {"session_update": "tool_call_update", "tool_call_id": "a", "status": status}
        await self.tell(schema.ToolCallProgress(**end))
        for text in (f"Prompt {self.prompts}: ", said):
            content = schema.TextContentBlock(type="text", text=text)
            await self.tell(
                schema.AgentMessageChunk(session_update="agent_message_chunk", content=content)
            )
        return schema.PromptResponse(stop_reason="end_turn")

    async def tell(self, update):
        await self.client.session_update(session_id="one", update=update)


asyncio.run(acp.run_agent(Coder()))
