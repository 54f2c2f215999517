"""Servers that refuse what others take, in the words that their users have reported."""

import json
import re
from itertools import pairwise

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from meshd_nodes.mind.models import Message, Prompt, ToolCall, ToolResult, ToolSpec
from meshd_nodes.mind.models.discovery import described
from meshd_protocol.model_schemas import portable, simplest
from tests.mind.models.asker import HELLO, LOOK, answered
from tests.scripted_model import Call, Cut, Raw, Say, Status, Think


def replies(request):
    return [each for each in request.messages if each["role"] == "assistant"]


def has_odd_ids(request):
    ids = [each["tool_call_id"] for each in request.messages if each["role"] == "tool"]
    return not all(re.fullmatch("[a-zA-Z0-9]{9}", id) for id in ids)


def has_user_after_tool(request):
    return ("tool", "user") in pairwise(each["role"] for each in request.messages)


def lacks_reasoning(request):
    return not all(each.get("reasoning_content") for each in replies(request))


def has(text):
    return lambda request: text.encode() in request.raw


RULES = {
    "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.": has('"max_tokens'),
    "Unrecognized request argument supplied: stream_options": has("stream_options"),
    "Unexpected role 'user' after role 'tool'": has_user_after_tool,
    "conversation roles must alternate user and assistant roles": has_user_after_tool,
    "Tool call id was a.b but must be a-z, A-Z, 0-9, with a length of 9.": has_odd_ids,
    "Tool call IDs should be alphanumeric strings with length 9!": has_odd_ids,
    "Invalid 'messages[2].tool_calls[0].id': string too long.": has_odd_ids,
    "The `reasoning_content` in the thinking mode must be passed back": lacks_reasoning,
    "thinking is enabled but reasoning_content is missing in assistant": lacks_reasoning,
    "property 'reasoning_content' is unsupported": has("reasoning_content"),
    "tools[0].function_declarations[1].parameters.items: missing field.": has('"array"}'),
    "JSON schema conversion failed: Unrecognized schema": has('"array"}'),
}


@pytest.mark.parametrize("words", RULES)
async def test_a_refusal_is_learnt_from_once(ask, model, words):
    ask.tools = [LOOK, ToolSpec("tag", "", {"properties": {"tags": {"type": "array"}}})]
    model.script(Say(Think("Hm."), Call("look")))
    history = answered((await ask("openai")).message)
    history += [
        Message("assistant", calls=[ToolCall("toolu_" + "x" * 60, "look", "{}")]),
        Message("user", results=[ToolResult("toolu_" + "x" * 60, "ok")]),
        Message("user", "Also this."),
    ]
    model.otherwise = lambda request: Status(400, words) if RULES[words](request) else "Fine."
    for _ in range(2):
        assert (await ask("openai", *history, max_output=99)).message.text == "Fine."
    assert (len(model.requests), ask.retries, model.rejected) == (4, [], [])
    last = model.requests[-1]
    assert (last.said, last.results, [*last.tools]) == (
        ["Hello", "Also this."],
        ["ok", "ok"],
        ["look", "tag"],
    )
    assert b'tokens":99' in last.raw


async def test_a_refusal_that_the_change_does_not_mend_is_reported(ask, model):
    model.otherwise = Status(400, "Unexpected role 'user' after role 'tool'")
    assert "Unexpected role" in (await ask.error("openai")).message
    assert len(model.requests) == 2


@pytest.mark.parametrize("provider", ["openai", "responses", "anthropic"])
async def test_branches_at_a_schemas_root_become_one_object(ask, model, provider):
    def branch(kind, key):
        return {"properties": {"by": {"const": kind}, key: {}}, "required": ["by", key]}

    schema = {"anyOf": [branch(1, "id"), {"$ref": "#/$defs/b"}], "$defs": {"b": branch(2, "name")}}
    ask.tools = [LOOK, ToolSpec("find", "Find.", schema)]
    model.script("Fine.")
    await ask(provider)
    sent = model.requests[0].tools
    assert (sent["look"], sent["find"]["required"]) == (LOOK.schema, ["by"])
    by = {"anyOf": [{"const": 1}, {"const": 2}]}
    assert sent["find"]["properties"] == {"by": by, "id": {}, "name": {}}
    assert "anyOf" not in sent["find"]


WORDS = st.sampled_from(
    ["type", "anyOf", "allOf", "$ref", "#", "properties", "required", "items", "array", "object"]
)
JUNK = st.recursive(
    WORDS | st.none() | st.booleans(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4),
    max_leaves=12,
)


@given(st.dictionaries(WORDS, JUNK, max_size=4))
def test_any_schema_becomes_one_that_can_be_sent(schema):
    sent = portable("", schema)[1]
    assert sent["type"] == "object"
    assert not {"anyOf", "allOf", "$ref"} & {*sent}
    simple = simplest(sent, sent)
    assert simplest(simple, simple) == json.loads(json.dumps(simple))


RETRY_INFO = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "41s"}
IN_STREAM = {"code": "rate_limit_exceeded", "message": "Please try again in 14.2s. Visit us."}


@pytest.mark.parametrize(
    ("refusal", "wait"),
    [
        (Status(429, body=[{"error": {"message": "Quota", "details": [RETRY_INFO]}}]), "41.0"),
        (Raw({"error": IN_STREAM}), "14.2"),
        (Status(429, "Please try again in 1m30.5s."), "90.5"),
        (Status(429, "Please try again in 600ms."), "0.6"),
        (Status(429, "Please retry after 20 seconds."), "20.0"),
    ],
)
async def test_a_wait_in_the_body_is_obeyed_and_told(ask, model, refusal, wait):
    model.script(refusal)
    reasons = []
    with trio.CancelScope() as scope:
        stop = lambda reason: (reasons.append(reason), scope.cancel())  # noqa: E731
        await ask.models.reply(model.settings(), Prompt("", [HELLO]), on_retry=stop)
    assert re.fullmatch(f"its rate limit is reached.* The next try is in {wait} s.", reasons[0])


async def test_a_rate_limit_that_stays_is_named(ask, model):
    model.script(Status(429, "Request too large for x (TPM): Limit 30000, Requested 41000."))
    assert (await ask.error("openai")).window == 30000
    model.otherwise = Status(429)
    assert "raise the limit" in (await ask.error("openai")).message


async def test_a_busy_server_is_asked_again_for_its_window(ask, model):
    answers = [Cut(), Status(503), {"default_generation_settings": {"n_ctx": 4096}}]
    model.pages["/props"] = lambda: answers.pop(0)
    found, known = await described(await ask.models.server(model.settings()), model.settings())
    assert (found.window, known) == (4096, True)
