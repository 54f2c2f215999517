"""Calls and reasoning that a server leaves in the text."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from meshd_nodes.mind.models import Message, Prompt, ToolCall, ToolResult, ToolSpec
from meshd_nodes.mind.models.chat_format import ChatDraft
from tests.mind.models.asker import HELLO, answered, called
from tests.scripted_model import Call, Raw, Say, Think, chunk

TYPES = {"path": {"type": "string"}, "line": {"type": "integer"}}
LOOK = ToolSpec("look", "", {"type": "object", "properties": TYPES})
ARGUMENTS = '{"path": "12", "line": 3}'
CALL = f'{{"name": "look", "arguments": {ARGUMENTS}}}'
TAGGED = f"<tool_call>\n{CALL}\n</tool_call>"
XML = "<function=look>\n<parameter=path>\n12\n</parameter>\n<parameter=line>\n3\n</parameter>\n"
# The text, what is left of it, and how many calls it has.
REPLIES = [
    (TAGGED, "", 1),
    (f"Let me see.\n\n{TAGGED}\n{TAGGED}\n", "Let me see.", 2),
    (f"```\ncode\n```\n<tool_call>{CALL}", "```\ncode\n```", 1),
    (f"\n{CALL}", "", 1),
    (f"<|python_tag|>{CALL.replace('arguments', 'parameters')}; {CALL}", "", 2),
    (f"[TOOL_CALLS][{CALL}, {CALL}]", "", 2),
    (f"[TOOL_CALLS]look[ARGS]{ARGUMENTS}", "", 1),
    (f"<function=look>{ARGUMENTS}</function>", "", 1),
    (f"So:\n{XML}</function>\n</tool_call>", "So:", 1),
    (f"<think>\nPerhaps\n{TAGGED}\n</think>\n\nNo need.", "No need.", 0),
    (f" [THINK]Hm.[/THINK]{TAGGED}", "", 1),
    *(
        (text, text, 0)
        for text in (
            f"Like this:\n```\n{TAGGED}\n```",
            f"Like this:\n````md\n```\n{TAGGED}",
            f"Like this:\n\n    {CALL}",
            f"Like this:\n{CALL}",
            f"> <tool_call>{CALL}</tool_call>",
            f"Write `<tool_call>{CALL}</tool_call>`",
            TAGGED.replace("look", "other"),
            '{"name": "look", "age": 3}',
            "The tags are <think> and\n</think>\nin Qwen.",
            "  <b>Bold</b>\n[1] a\n<",
        )
    ),
]


def read(pieces, *messages):
    shown = []
    draft = ChatDraft("", shown.append)
    for piece in pieces:
        draft.read(chunk(content=piece))
    draft.read(chunk("stop"))
    return draft.reply(Prompt("", messages, [LOOK]), 0, 0), "".join(shown)


@given(st.integers(1, 40))
def test_markup_is_taken_out_wherever_the_stream_is_split(size):
    for text, left, calls in REPLIES:
        reply, shown = read(text[at : at + size] for at in range(0, len(text), size))
        assert (reply.message.text, shown.rstrip()) == (left, left)
        assert called(reply) == [("look", json.loads(ARGUMENTS))] * calls


def test_reasoning_whose_opening_tag_was_in_the_template_is_no_part_of_the_answer():
    text = "Hm.\n</think>\n\nFour."
    assert read([text])[0].message.text == "Four."
    assert read([text], Message("user", f"Repeat: {text}"))[0].message.text == text


@pytest.mark.parametrize("file", [TAGGED, json.dumps(TAGGED), CALL.replace(": ", ":"), XML])
@pytest.mark.parametrize("text", [TAGGED, CALL, f"```json\n{CALL}\n```"])
def test_a_call_that_the_model_was_shown_is_only_quoted(file, text):
    asking = Message("assistant", calls=[ToolCall("a", "look", "{}")])
    for shown in (Message("user", file), Message("user", results=[ToolResult("a", file)])):
        reply, streamed = read([text], HELLO, asking, shown)
        assert (reply.message.text, streamed, called(reply)) == (text, text, [])


@pytest.mark.parametrize(
    "file", ['{"name": "look", "type": "text"}', '{"name": "look-up", "parameters": {}}']
)
def test_a_file_that_only_has_a_tools_name_is_no_call_to_quote(file):
    assert called(read([TAGGED], Message("user", file))[0]) == [("look", json.loads(ARGUMENTS))]


async def test_a_call_from_the_text_goes_back_as_a_call(ask, model):
    model.script(TAGGED, "Done.", Say(TAGGED, finish="length"))
    await ask("openai", *answered((await ask("openai")).message))
    assert (model.requests[1].answers, model.requests[1].results) == ([], ["ok"])
    assert not called(await ask("openai"))


@pytest.mark.parametrize(
    "text", [f"```json\n{CALL}\n```", f"<tool_call>{CALL[:-1]}", XML, f"{TAGGED}\nIs how."]
)
async def test_a_doubtful_call_is_sent_back_once_and_never_run(ask, model, text):
    model.script(text, Call("look", path="a"), text, text)
    assert called(await ask("openai")) == [("look", {"path": "a"})]
    assert "nothing ran" in model.requests[1].said[-1]
    reply = await ask("openai")
    assert (called(reply), reply.message.text, "".join(ask.shown)) == ([], text, text)


async def test_a_reply_that_has_lost_its_answer_is_tried_again(ask, model):
    model.script(Think("Hm."), "<think>It never ends", Say(finish="tool_calls"), "Four.")
    assert ((await ask("openai")).message.text, len(ask.retries)) == ("Four.", 3)


async def test_content_may_be_a_list(ask, model):
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}
    parts = [thinking], [{"type": "text", "text": "Four"}], "."
    model.script(Say(*(Raw(chunk(content=part)) for part in parts)))
    assert (await ask("openai")).message.text == "".join(ask.shown) == "Four."


@pytest.mark.parametrize("provider", ["gemini", "anthropic"])
@pytest.mark.parametrize("reason", ["function_call_filter: MALFORMED_FUNCTION_CALL", "novel"])
async def test_no_unknown_finish_reason_counts_as_done(ask, model, provider, reason):
    model.script(Say(finish=reason), "Whole.")
    assert (await ask(provider)).message.text == "Whole."
    model.otherwise = Say(Call("look"), finish=reason)
    assert reason in (await ask.error(provider)).message


async def test_once_a_model_has_started_in_a_thought_none_is_streamed_again(ask, model):
    model.script(*["Hm.\n</think>\n\nFour."] * 2, "Five.")
    await ask("openai")
    for answer in ("Four.", "Five."):
        assert (await ask("openai")).message.text == "".join(ask.shown) == answer
