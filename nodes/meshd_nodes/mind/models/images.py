"""Which images of a prompt are sent. For each that is not, the model is told why."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Final

from attrs import evolve

from meshd_nodes.images import MOST_IMAGES
from meshd_nodes.limits import MIB
from meshd_nodes.mind.models.failures import ImagesRefused, ImagesSuspected
from meshd_nodes.mind.models.records import Image, Message, ModelReply, Prompt, Text
from meshd_nodes.mind.models.settings import ModelSettings

_MOST_BYTES: Final = 12 * MIB  # In base64 that is 16, and Gemini takes a request of 20 MB.
_STEP: Final = 8  # Old images go this many at a time, since each change voids a provider's cache.

_TAKES_NONE: Final = "you cannot see images here. Tell the user so, and do not guess what it shows"
_TOO_MANY: Final = "one request holds only so many images. Read it again if you need it"


class ImageSender:
    """Asks a model with as many of a prompt's images as it takes, the latest first.

    Servers word a refusal in many ways, so the test is whether the request passes with fewer. A
    refusal is remembered for those images alone: the next one may be fine, or the server changed.
    """

    def __init__(self) -> None:
        self._refused: dict[str, dict[str, str]] = {}  # Why, by source and image.

    async def send(
        self,
        settings: ModelSettings,
        prompt: Prompt,
        ask: Callable[[ModelSettings, Prompt], Awaitable[ModelReply]],
        on_retry: Callable[[str], object],
    ) -> ModelReply:
        if not (images := prompt.images):
            return await ask(settings, prompt)
        refused = dict(self._refused.get(settings.source, {}))
        if settings.images:
            left_out = dict.fromkeys(_beyond_limits(prompt), _TOO_MANY)
        else:
            left_out = {image.id: _TAKES_NONE for image in images}
        while True:
            reasons = left_out | refused
            fewer = evolve(prompt, messages=[_without(each, reasons) for each in prompt.messages])
            try:
                reply = await ask(settings, fewer)
            except ImagesRefused as refusal:
                if isinstance(refusal, ImagesSuspected):
                    # To wait for a server that is down would blame the images once it is back.
                    settings = evolve(settings, attempts=1)
                sent = fewer.images
                kept = len(sent) // 2
                refused |= {image.id: _TOO_MANY for image in sent[: len(sent) - kept]}
                if not kept:
                    refused = dict.fromkeys(refused, _TAKES_NONE)
                how = f"with only the last {kept} of its images" if kept else "without images"
                on_retry(f"{how}. {refusal}")
            else:
                self._refused.setdefault(settings.source, {}).update(refused)
                return reply


def _beyond_limits(prompt: Prompt) -> list[str]:
    """The ids of the oldest images, without which the others fit one request."""
    images = prompt.images
    count = max(0, len(images) - MOST_IMAGES)
    while sum(image.size for image in images[count:]) > _MOST_BYTES:
        count += 1
    latest = next(each.images for each in reversed(prompt.messages) if each.images)
    count = max(count, min(count + -count % _STEP, len(images) - len(latest)))
    return [image.id for image in images[:count]]


def _without(message: Message, reasons: Mapping[str, str]) -> Message:
    """The message with words in place of the images that have a reason."""
    if not any(image.id in reasons for image in message.images):
        return message
    message.encodings.clear()  # They hold the images.

    def words(image: Image) -> str:
        return f"[meshd: {image.name} is not shown: {reasons[image.id]}.]"

    results = [
        evolve(
            result,
            text="\n".join([result.text, *(words(it) for it in result.images if it.id in reasons)]),
            images=[image for image in result.images if image.id not in reasons],
        )
        for result in message.results
    ]
    content = [
        Text(words(part)) if isinstance(part, Image) and part.id in reasons else part
        for part in message.content
    ]
    return evolve(message, content=content, results=results)
