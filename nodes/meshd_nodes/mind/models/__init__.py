"""Asking a language model, in the same way whoever provides it.

    models = Models(home)
    settings = models.settings()  # Holds no key, so it can be stored with an input.
    reply = await models.reply(settings, Prompt(system, messages, tools), on_text, on_retry)

A request goes from `client` (retries) to `server` (HTTP), in the words of one of the three
`*_format` files. Servers' oddities are in `quirks` for a request, `markup` for a reply and
`failures` for a refusal. `model_file` holds the models that are set. `choice`, `discovery` and
`probe` serve `meshd model set`.

Importing this is cheap: the HTTP library is loaded by the first request.
"""

from meshd_nodes.mind.models.client import Models
from meshd_nodes.mind.models.records import (
    ContextOverflow,
    Image,
    Message,
    ModelReply,
    Prompt,
    Reasoning,
    StoredMessage,
    Text,
    ToolCall,
    ToolResult,
    ToolSpec,
    Usage,
)
from meshd_nodes.mind.models.settings import ModelSettings

__all__ = [
    "ContextOverflow",
    "Image",
    "Message",
    "ModelReply",
    "ModelSettings",
    "Models",
    "Prompt",
    "Reasoning",
    "StoredMessage",
    "Text",
    "ToolCall",
    "ToolResult",
    "ToolSpec",
    "Usage",
]
