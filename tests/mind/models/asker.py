"""Asking the scripted model as a turn does."""

import pytest
from attrs import evolve

from meshd_nodes.mind.models import (
    Message,
    Models,
    Prompt,
    StoredMessage,
    ToolResult,
    ToolSpec,
)
from meshd_protocol.errors import MeshError
from meshd_protocol.wire.convert import decode, encode

HELLO = Message("user", "Hello")
LOOK = ToolSpec("look", "Look at a file.", {"type": "object", "properties": {}})


class Asker:
    """Keeps the text that a Face would show."""

    def __init__(self, home, model):
        self.home, self.model, self.models = home, model, Models(home)
        self.shown, self.retries, self.tools = [], [], [LOOK]

    async def __call__(self, provider, *messages, **settings):
        self.shown.clear()
        prompt = Prompt("Be brief.", messages or [HELLO], self.tools)
        settings = self.model.settings(provider, **settings)
        return await self.models.reply(settings, prompt, self.shown.append, self._retry)

    async def error(self, *arguments, **settings):
        with pytest.raises(MeshError) as caught:
            await self(*arguments, **settings)
        assert caught.value.message.isprintable()
        return caught.value

    def _retry(self, reason):
        self.retries.append(reason)
        self.shown.clear()


def answered(message):
    """The history after a message's calls, as it comes back from storage."""
    results = Message("user", results=[ToolResult(call.id, "ok") for call in message.calls])
    return [evolve(HELLO), decode(encode(message.stored()), StoredMessage).message(), results]


def called(reply):
    return [(call.name, call.parsed()) for call in reply.message.calls]
