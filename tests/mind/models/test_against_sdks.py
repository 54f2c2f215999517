"""OpenAI's and Anthropic's own libraries, as independent judges of meshd and the scripted server.

They are told the same thing as meshd in their own words, and must send the same request. They must
also read the scripted server's replies, on which every other test of a model relies.
"""

from contextlib import aclosing

import anthropic
import openai
import pytest
import trio

from meshd_nodes.home import Home
from meshd_nodes.mind.models import Message, Models, Prompt, ToolCall, ToolResult, ToolSpec
from meshd_nodes.mind.models.settings import SERVICES
from tests.scripted_model import Call, Say, ScriptedModel, Status, Think, overflow, signature

KEY = "sk-secret-0123456789"
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
ARGUMENTS = '{"path": "a"}'
PROMPT = Prompt(
    "Be brief.",
    [
        Message("user", "Grüß dich"),
        Message("assistant", "Looking.", [ToolCall("c1", "look", ARGUMENTS)]),
        Message("user", "Go on.", results=[ToolResult("c1", "A page.")]),
    ],
    [ToolSpec("look", "Look at a file.", SCHEMA)],
)
LOOK = {"name": "look", "description": "Look at a file."}
CALL = {"name": "look", "arguments": ARGUMENTS}
CACHE = {"type": "ephemeral"}


def with_chat(model):
    with openai.OpenAI(api_key=KEY, base_url=model.url(), max_retries=0) as client:
        calls = [{"id": "c1", "type": "function", "function": CALL}]
        with client.chat.completions.stream(
            model=model.name,
            max_tokens=100,
            stream_options={"include_usage": True},
            tools=[{"type": "function", "function": {**LOOK, "parameters": SCHEMA}}],
            messages=[
                {"role": "system", "content": "Be brief."},
                {"role": "user", "content": "Grüß dich"},
                {"role": "assistant", "content": "Looking.", "tool_calls": calls},
                {"role": "tool", "tool_call_id": "c1", "content": "A page."},
                {"role": "user", "content": "Go on."},
            ],
        ) as stream:
            return stream.get_final_completion()


def with_responses(model):
    with (
        openai.OpenAI(api_key=KEY, base_url=model.url(), max_retries=0) as client,
        client.responses.stream(
            model=model.name,
            max_output_tokens=100,
            store=False,
            instructions="Be brief.",
            tools=[{"type": "function", **LOOK, "parameters": SCHEMA, "strict": False}],
            input=[
                {"type": "message", "role": "user", "content": "Grüß dich"},
                {"type": "message", "role": "assistant", "content": "Looking."},
                {"type": "function_call", "call_id": "c1", **CALL},
                {"type": "function_call_output", "call_id": "c1", "output": "A page."},
                {"type": "message", "role": "user", "content": "Go on."},
            ],
        ) as stream,
    ):
        return stream.get_final_response()


def with_messages(model):
    use = {"type": "tool_use", "id": "c1", "name": "look", "input": {"path": "a"}}
    result = {"type": "tool_result", "tool_use_id": "c1", "content": "A page.", "is_error": False}
    with (
        anthropic.Anthropic(api_key=KEY, base_url=model.root, max_retries=0) as client,
        client.messages.stream(
            model=model.name,
            max_tokens=100,
            cache_control=CACHE,
            system=[{"type": "text", "text": "Be brief.", "cache_control": CACHE}],
            tools=[{**LOOK, "input_schema": SCHEMA}],
            messages=[
                {"role": "user", "content": [{"type": "text", "text": "Grüß dich"}]},
                {"role": "assistant", "content": [{"type": "text", "text": "Looking."}, use]},
                {"role": "user", "content": [result, {"type": "text", "text": "Go on."}]},
            ],
        ) as stream,
    ):
        return stream.get_final_message()


SDKS = {"openai": with_chat, "responses": with_responses, "anthropic": with_messages}
REPLY = Say(Think("Let me see."), "Grüß dich, 世界.", Call("look", path="b"), usage=(12, 5))


@pytest.fixture
def model():
    with ScriptedModel(key=KEY) as model:
        yield model


async def both_requests(tmp_path, model, provider):
    model.script("Hi.", "Hi.")
    settings = model.settings(provider, max_output=100)
    async with aclosing(Models(Home(tmp_path), {settings.base_url: KEY})) as models:
        await models.reply(settings, PROMPT)
    await trio.to_thread.run_sync(SDKS[provider], model)
    return model.requests


def essential_headers(request):
    """All but the body's length and what a client says about itself."""
    headers = {name.lower(): value for name, value in request.headers.items()}
    own = ("content-length", "user-agent", "x-stainless-")
    return {name: value for name, value in headers.items() if not name.startswith(own)}


@pytest.mark.parametrize("provider", SDKS)
async def test_meshd_sends_what_the_sdk_sends(tmp_path, model, provider):
    ours, theirs = await both_requests(tmp_path, model, provider)  # Only a POST is recorded.
    assert (ours.path, ours.body) == (theirs.path, theirs.body)
    assert essential_headers(ours) == essential_headers(theirs)


@pytest.mark.parametrize(("service", "provider"), [("openai", "responses"), ("anthropic",) * 2])
async def test_a_service_gets_the_headers_that_its_sdk_takes_from_the_environment(
    tmp_path, model, monkeypatch, service, provider
):
    monkeypatch.setitem(SERVICES, service, SERVICES[service]._replace(url=model.url(provider)))
    monkeypatch.setenv("OPENAI_ORG_ID", "org-1")
    monkeypatch.setenv("OPENAI_PROJECT_ID", "project-1")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: openai\nNo colon\n X-Time :12:30")
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "X-Team: anthropic\nanthropic-beta: a,b")
    ours, theirs = await both_requests(tmp_path, model, provider)
    assert essential_headers(ours) == essential_headers(theirs)
    assert ours.headers["X-Team"] == service


def test_openais_sdk_reads_a_scripted_completion(model):
    model.script(REPLY)
    completion = with_chat(model)
    (choice,) = completion.choices
    (call,) = choice.message.tool_calls
    assert (choice.message.content, choice.finish_reason) == ("Grüß dich, 世界.", "tool_calls")
    assert (call.function.name, call.function.arguments) == ("look", '{"path": "b"}')
    assert (completion.usage.prompt_tokens, completion.usage.completion_tokens) == (12, 5)


def test_openais_sdk_reads_a_scripted_response(model):
    model.script(REPLY)
    response = with_responses(model)
    thought, _, call = response.output
    assert thought.encrypted_content == signature("Let me see.")
    assert (response.output_text, response.status) == ("Grüß dich, 世界.", "completed")
    assert (call.name, call.arguments) == ("look", '{"path": "b"}')
    assert (response.usage.input_tokens, response.usage.output_tokens) == (12, 5)


def test_anthropics_sdk_reads_a_scripted_message(model):
    model.script(REPLY)
    message = with_messages(model)
    thought, said, call = message.content
    assert (thought.thinking, thought.signature) == ("Let me see.", signature("Let me see."))
    assert (said.text, message.stop_reason) == ("Grüß dich, 世界.", "tool_use")
    assert (call.name, call.input) == ("look", {"path": "b"})
    assert (message.usage.input_tokens, message.usage.output_tokens) == (12, 5)


@pytest.mark.parametrize("provider", SDKS)
def test_the_sdk_reads_a_scripted_refusal(model, provider):
    sdk = anthropic if provider == "anthropic" else openai
    model.script(Status(429, "Slow down", retry_after=7), overflow)
    with pytest.raises(sdk.RateLimitError, match="Slow down") as caught:
        SDKS[provider](model)
    assert caught.value.response.headers["retry-after"] == "7"
    with pytest.raises(sdk.BadRequestError, match="1000"):
        SDKS[provider](model)
