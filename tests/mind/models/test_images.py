"""Images in requests: their form in each API, and what happens when a server takes fewer."""

from collections.abc import Iterable
from contextlib import aclosing
from itertools import count

import anthropic.types
import openai.types.chat
import openai.types.responses
import pytest
from pydantic import TypeAdapter

from meshd_nodes.home import Home
from meshd_nodes.mind.models import Image, Message, Models, Prompt, Text, ToolCall, ToolResult
from meshd_protocol.conversation.requests import ImageData
from meshd_protocol.errors import MeshError
from tests.scripted_model import Say, Status

SDK_TYPES = {
    "openai": ("messages", openai.types.chat.ChatCompletionMessageParam),
    "responses": ("input", openai.types.responses.ResponseInputItemParam),
    "anthropic": ("messages", anthropic.types.MessageParam),
}
_ids = count()


def image(data, size=1):
    return Image(str(next(_ids)), data, 7500, size, lambda: ImageData("image/png", data.encode()))


def chat(*groups):
    """A conversation with these images in each of its inputs."""
    turns = ([Message("assistant", "Seen."), Message("user", [*it, Text("And?")])] for it in groups)
    return Prompt("", [message for turn in turns for message in turn][1:])


def unrolled(value):
    """Pydantic checks an `Iterable` only as it is read."""
    if isinstance(value, dict):
        return {key: unrolled(each) for key, each in value.items()}
    is_list = isinstance(value, Iterable) and not isinstance(value, str)
    return [*map(unrolled, value)] if is_list else value


@pytest.fixture
async def ask(tmp_path, script):
    async def ask(prompt, provider="openai", **settings):
        settings = script.settings(provider, **settings)
        return await models.reply(settings, prompt, on_retry=ask.retries.append)

    ask.retries = []
    async with aclosing(Models(Home(tmp_path), {})) as models:
        yield ask


@pytest.mark.parametrize("provider", SDK_TYPES)
async def test_images_of_input_and_results_fit_the_types_of_the_sdk(ask, script, provider):
    calls = [ToolCall("c1", "look", "{}"), ToolCall("c2", "look", "{}")]
    results = [ToolResult("c1", "One.", images=[image("b"), image("c")]), ToolResult("c2", "Two.")]
    messages = [
        Message("user", [Text("This:"), image("a"), Text("Compare.")]),
        Message("assistant", "", calls),
        Message("user", results=results),
        Message("user", [image("d")]),
    ]
    script.script("Alike.")
    await ask(Prompt("", messages), provider)
    (request,), (field, kind) = script.requests, SDK_TYPES[provider]
    assert (request.images, request.results) == ([b"a", b"b", b"c", b"d"], ["One.", "Two."])
    judge = TypeAdapter(list[kind])  # It drops a key that the SDK does not know.
    assert unrolled(judge.validate_python(request.body[field])) == request.body[field]


@pytest.mark.parametrize(
    "refusal",
    [
        Status(500, "image input is not supported - hint: you may need to provide the mmproj"),
        Status(400, "this model does not support image input"),
        Status(404, "No endpoints found that support image input"),
        Status(422, "Input should be a valid string"),
        Status(413, body="<html>Request Entity Too Large</html>"),
        Status(500, "can only concatenate str (not list) to str"),
    ],
)
async def test_after_a_refusal_the_model_is_told_in_words(ask, script, refusal):
    script.otherwise = lambda request: refusal if request.images else "I cannot see it."
    prompt = chat([image("a.png")])
    await ask(prompt, attempts=1)
    await ask(prompt)
    assert [len(request.images) for request in script.requests] == [1, 0, 0]
    assert "a.png is not shown: you cannot see images" in script.requests[-1].said[0]
    assert [reason.partition(".")[0] for reason in ask.retries] == ["without images"]


async def test_a_server_that_takes_few_images_gets_the_latest(ask, script):
    too_many = Status(400, "At most 2 image(s) may be provided in one request.")
    script.otherwise = lambda request: too_many if len(request.images) > 2 else "Seen."
    await ask(chat(*([image(name)] for name in "abcde")))
    assert script.requests[-1].images == [b"d", b"e"]
    assert "c is not shown: one request holds only so many" in script.requests[-1].said[2]


async def test_images_are_not_blamed_for_another_failure(ask, script):
    prompt = chat([image("a")])
    script.script(*[Status(400, "Unknown parameter")] * 2, Status(500, "Provisioning", 0), "Seen.")
    with pytest.raises(MeshError, match="Unknown parameter"):
        await ask(prompt)
    await ask(prompt)
    assert [len(request.images) for request in script.requests] == [1, 0, 1, 1]


async def test_an_outage_takes_no_image_out_of_later_requests(ask, script):
    prompt = chat([image("a")])
    script.script(*[Status(500, "Down", 0)] * 3, "Seen.")
    with pytest.raises(MeshError, match="No reply from"):
        await ask(prompt, attempts=2)
    await ask(prompt)
    assert [len(request.images) for request in script.requests] == [1, 1, 0, 1]


async def test_a_model_that_is_set_to_take_none_gets_none(ask, script):
    script.script("I cannot see it.")
    await ask(chat([image("a.png")]), images=False)
    assert script.requests[0].messages[0]["content"].startswith("[meshd: a.png is not shown")


@pytest.mark.parametrize(
    ("groups", "size", "sent"),
    [([1] * 20, 1, 20), ([1] * 21, 1, 13), ([1] * 28, 1, 20), ([1, 20], 1, 20), ([13], 2**20, 12)],
)
async def test_old_images_leave_a_full_request_several_at_a_time(ask, script, groups, size, sent):
    script.script("Seen.")
    names = count()
    prompt = chat(*([image(str(next(names)), size) for _ in range(each)] for each in groups))
    await ask(prompt)
    assert script.requests[0].images == [it.name.encode() for it in prompt.images[-sent:]]


async def test_an_estimate_counts_pixels_and_not_base64(ask, script):
    script.script(Say("Seen.", usage=None))
    assert 95 < (await ask(chat([image("x" * 300_000, 300_000)]))).usage.input < 200
