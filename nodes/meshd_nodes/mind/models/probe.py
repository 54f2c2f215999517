"""Trying a model before it is set: does it answer, can it call tools, how large is its window?"""

from typing import Final, Literal

from attrs import evolve, frozen

from meshd_nodes.mind.models.client import Models
from meshd_nodes.mind.models.discovery import described
from meshd_nodes.mind.models.failures import NeedsResponses, ToolsRefused
from meshd_nodes.mind.models.records import Message, Prompt, ToolSpec
from meshd_nodes.mind.models.settings import ModelSettings

Calling = Literal["works", "unused", "dropped", "refused"]

# The tool is long and the question short, so the count of prompt tokens shows whether the tool
# reached the model. That tells a server that drops tools from a model that ignores them.
_PADDING: Final = 300
_PROMPT: Final = Prompt(
    "",
    [Message("user", "Call the tool `confirm` with the word ready. Say nothing else.")],
    [
        ToolSpec(
            "confirm",
            "Confirm with one word. Ignore this padding:" + " pad" * _PADDING,
            {"type": "object", "properties": {"word": {"type": "string"}}, "required": ["word"]},
        )
    ],
)


@frozen
class ProbeResult:
    """The settings with what was learnt of the model, and what became of the trial's tool."""

    settings: ModelSettings
    calling: Calling
    window_is_known: bool


async def probe(models: Models, settings: ModelSettings) -> ProbeResult:
    """Ask the model for one tool call. Raises a MeshError if it does not answer."""
    try:
        calling = await _calling(models, settings)
    except NeedsResponses:
        settings = evolve(settings, responses=True)
        calling = await _calling(models, settings)
    # Only now: a local server knows the window once the model is loaded.
    settings, known = await described(await models.server(settings), settings)
    return ProbeResult(evolve(settings, tools=calling in ("works", "unused")), calling, known)


async def _calling(models: Models, settings: ModelSettings) -> Calling:
    trial = evolve(settings, tools=True, max_output=1024, attempts=2)
    try:
        reply = await models.reply(trial, _PROMPT)
    except ToolsRefused:
        await models.reply(evolve(trial, tools=False, max_output=16), _PROMPT)
        return "refused"
    if reply.message.calls:
        return "works"
    return "dropped" if reply.usage.input < _PADDING else "unused"
