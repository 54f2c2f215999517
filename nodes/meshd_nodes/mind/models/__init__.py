"""Everything between the Mind's loop and a model, the same for every provider.

    models = Models(home)
    settings = models.settings()  # Holds no key, so it can be stored with an input.
    reply = await models.reply(settings, Prompt(system, messages, tools), on_text, on_retry)

Importing this is cheap: a provider's SDK is loaded by the first request to it.
"""

from meshd_nodes.mind.models.client import Models
from meshd_nodes.mind.models.records import (
    ContextOverflow,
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
