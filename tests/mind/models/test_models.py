"""Replies from a model, over real HTTP, in each provider's format."""

from functools import partial

import pytest
import trio

from meshd_nodes.mind.models import (
    ContextOverflow,
    Message,
    Prompt,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
    Usage,
)
from meshd_nodes.mind.models.keys import store_key
from meshd_nodes.mind.models.settings import SERVICES
from meshd_protocol.errors import MeshError
from meshd_protocol.wire.convert import unstructure
from tests.mind.models.asker import HELLO, LOOK, answered, called
from tests.scripted_model import (
    Call,
    Cut,
    Raw,
    Say,
    ScriptedModel,
    Stall,
    Status,
    Think,
    chunk,
    signature,
)

each_format = pytest.mark.parametrize("provider", ["openai", "responses", "anthropic"])
KEY = "sk-secret-0123456789"


async def happens(event):
    assert await trio.to_thread.run_sync(partial(event.wait, 30))


@each_format
async def test_text_streams_and_is_counted(ask, model, provider):
    model.script(Say("Grüß dich, 世界 🌍", usage=(12, 5)))
    reply = await ask(provider)
    assert ask.shown == ["Grüß ", "dich, ", "世界 ", "🌍"]
    assert (reply.message.role, reply.message.text) == ("assistant", "Grüß dich, 世界 🌍")
    assert (reply.usage, reply.stop) == (Usage(12, 5), "done")
    (request,) = model.requests
    assert (request.system, request.said) == ("Be brief.", ["Hello"])
    assert request.tools == {"look": LOOK.schema}


@each_format
async def test_usage_is_estimated_when_the_server_gives_none(ask, model, provider):
    model.script(Say("word " * 100, usage=None))
    usage = (await ask(provider, Message("user", "word " * 1000))).usage
    assert 1000 < usage.input < 2000
    assert 100 < usage.output < 200


@each_format
async def test_parallel_calls_go_back_beside_their_results(ask, model, provider):
    model.script(Say("Looking.", Call("look", path="a"), Call("look", "")), "Done.")
    reply = await ask(provider)
    assert called(reply) == [("look", {"path": "a"}), ("look", {})]
    await ask(provider, *answered(reply.message))
    assert model.requests[-1].results == ["ok", "ok"]


@each_format
async def test_the_scripted_server_refuses_a_call_without_its_result(ask, model, provider):
    asking = Message("assistant", calls=[ToolCall("a", "look", "{}")])
    await ask.error(provider, HELLO, asking, HELLO)
    await ask.error(provider, HELLO, Message("user", results=[ToolResult("a", "ok")]))
    assert len(model.rejected) == 2


def piece(index=None, id=None, name=None, arguments=None, **more):
    call = {"index": index, "id": id, "function": {"name": name, "arguments": arguments}, **more}
    return Raw(chunk(tool_calls=[{key: value for key, value in call.items() if value is not None}]))


A, B = '{"path": "a"}', '{"path": "b"}'
QUIRKS = {
    "index 0 for all": [piece(0, "x", "look", A), piece(0, "y", "look", B)],
    "no index": [piece(None, "x", "look", A), piece(None, "y", "look", B)],
    "no index or id": [piece(None, "", "look", A), piece(None, "", "look", B)],
    "one id for all": [piece(0, "x", "look", A), piece(1, "x", "look", B)],
    "one id and index": [piece(0, "x", "look", A), piece(0, "x", "look", B)],
    "index 0 in pieces": [
        *(piece(0, "x", "look", ""), piece(0, arguments=A[:5]), piece(0, arguments=A[5:])),
        *(piece(0, "y", "look", ""), piece(0, arguments=B)),
    ],
    "no id, in pieces": [
        *(piece(name="look"), piece(arguments=A), piece(name="look"), piece(arguments=B)),
    ],
    "interleaved": [
        *(piece(0, "x", "look", A[:5]), piece(1, "y", "look", B[:5])),
        *(piece(0, arguments=A[5:]), piece(1, arguments=B[5:])),
    ],
    "interleaved by id": [
        *(piece(0, "x", "look", A[:5]), piece(0, "y", "look", B[:5])),
        *(piece(0, "x", arguments=A[5:]), piece(0, "y", arguments=B[5:])),
    ],
    "name in every piece": [
        *(piece(0, "x", "look", A[:5]), piece(0, "x", "look", A[5:]), piece(0, "x", "look", "")),
        piece(1, "y", "look", B),
    ],
    "arguments as an object": [piece(0, "x", "look", {"path": "a"}), piece(1, "y", "look", B)],
}


@pytest.mark.parametrize("quirk", QUIRKS)
async def test_calls_are_found_and_kept_apart_whatever_the_server_does(ask, model, quirk):
    model.script(Say(*QUIRKS[quirk], finish="stop"))
    reply = await ask("openai")
    assert called(reply) == [("look", {"path": "a"}), ("look", {"path": "b"})]
    assert len({call.id for call in reply.message.calls} - {""}) == 2


async def test_a_conversation_can_move_between_providers(ask, model):
    again = Say(Think("Hm."), piece(0, "functions.look:0", "look", A))
    model.script(again, again, Say(Think("So."), Call("look")), "Done.")
    history = answered((await ask("openai")).message)
    history += answered((await ask("openai", *history)).message)[1:]
    history += answered((await ask("anthropic", *history)).message)[1:]
    await ask("gemini", *history)
    assert [b"Hm." in request.raw for request in model.requests] == [False, True, False, False]
    assert b"So." not in model.requests[-1].raw
    assert model.requests[-1].raw.count(b"skip_thought_signature_validator") == 3


@each_format
async def test_an_untidy_history_is_still_accepted(ask, model, provider):
    model.script("Fine.")
    calls = [ToolCall("a", "look", '{"path": '), ToolCall("b", "é.look" * 20, '{"n": NaN}')]
    await ask(
        provider,
        Message("user", "caf\udce9"),
        Message("assistant", " \n"),
        Message("user", "Again"),
        Message("assistant", "\n", calls),
        Message("user", results=[ToolResult("a", "bad", failed=True)]),
        Message("user", "And this", results=[ToolResult("b", "")]),
    )
    assert model.requests[0].said == ["caf?\n\nAgain", "And this"]
    assert b"NaN" not in model.requests[0].raw


@each_format
async def test_the_parts_of_a_message_are_sent_in_order(ask, model, provider):
    model.script("Fine.")
    await ask(provider, Message("user", [Text("One."), Text("Two.")]))
    assert model.requests[0].said == ["One.\n\nTwo."]


def test_a_reply_is_stored_as_release_0_1_0_stored_it():
    message = Message("assistant", "Hi.", [ToolCall("a", "look", "{}")], [], [Reasoning("s", "{}")])
    assert message.stored().message() == message
    assert unstructure(message.stored()) == {
        "role": "assistant",
        "text": "Hi.",
        "calls": [{"id": "a", "name": "look", "arguments": "{}"}],
        "reasoning": [{"source": "s", "block": "{}"}],
    }


@pytest.mark.parametrize("text", ['{"path": ', "[1]", '{"n": 1e999}', '{"a": "\\ud800"}'])
def test_wrong_arguments_are_an_error_for_the_model(text):
    with pytest.raises(MeshError, match="arguments"):
        ToolCall("a", "look", text).parsed()


async def test_thinking_goes_back_unchanged_and_in_place(ask, model):
    hidden = {"type": "redacted_thinking", "data": "opaque"}
    redacted = Raw({"type": "content_block_start", "index": 9, "content_block": hidden})
    model.script(Say(Think("First é."), "I see.", redacted, Call("look"), Think("B"), Call("look")))
    model.script("Done.")
    reply = await ask("anthropic")
    assert reply.message.text == "".join(ask.shown) == "I see."
    await ask("anthropic", *answered(reply.message))
    blocks = model.requests[-1].messages[1]["content"]
    kinds = ["thinking", "text", "redacted_thinking", "tool_use", "thinking", "tool_use"]
    assert [block["type"] for block in blocks] == kinds
    thought = {"type": "thinking", "thinking": "First é.", "signature": signature("First é.")}
    assert (blocks[0], blocks[2]) == (thought, hidden)


async def test_reasoning_that_is_no_longer_accepted_is_left_out(ask, model):
    model.script(Say(Think("Hm."), Call("look")))
    model.script(Status(400, "messages.1.content.0: Invalid `signature` in `thinking` block"))
    model.script(Say(Think("Anew."), Call("look")), "Ok")
    history = answered((await ask("anthropic")).message)
    history += answered((await ask("anthropic", *history)).message)[1:]
    assert (await ask("anthropic", *history)).message.text == "Ok"
    assert [b"Hm." in request.raw for request in model.requests] == [False, True, False, False]
    assert b"Anew." in model.requests[-1].raw


async def test_openais_items_go_back_with_their_reasoning_ids_and_phase(ask, model):
    model.script(Say(Think("Hm."), "I see.", Think("So."), " More.", Call("look")), "Done.")
    await ask("responses", *answered((await ask("responses")).message))
    body = model.requests[-1].body
    first, said, _, more, call = body["input"][1:-1]
    assert first["encrypted_content"] == signature("Hm.")
    assert [each["content"][0]["text"] for each in (said, more)] == ["I see.", " More."]
    assert (said["phase"], call["name"], body["store"]) == ("commentary", "look", False)
    assert len(model.requests) == 2


async def test_a_failed_response_is_explained(ask, model):
    error = {"code": "context_length_exceeded", "message": "Your input exceeds the window."}
    model.script(Raw({"type": "response.failed", "response": {"error": error}}))
    model.script(Raw({"type": "error", **error}))
    assert [(await ask.error("responses")).code for _ in range(2)] == ["context_full"] * 2


async def test_geminis_signature_goes_back_on_its_call(ask, model):
    signed = {"google": {"thought_signature": "c2ln+/=="}}
    first = piece(None, "", "look", A, extra_content=signed)
    model.script(Say(first, piece(None, "", "look", B), finish="stop"), "Done.")
    await ask("gemini", *answered((await ask("gemini")).message))
    calls = model.requests[-1].messages[2]["tool_calls"]
    assert [call.get("extra_content") for call in calls] == [signed, None]


async def test_openrouters_reasoning_details_go_back_whole(ask, model):
    text = {"type": "reasoning.text", "index": 0, "format": "anthropic-claude-v1"}
    sealed = {"type": "reasoning.encrypted", "index": 1, "data": "opaque"}
    pieces = [{**text, "text": "Let me "}, {**text, "text": "see."}, {**text, "signature": "s"}]
    events = (Raw(chunk(reasoning_details=[each])) for each in (*pieces, sealed))
    model.script(Say(*events, Call("look")), "Done.")
    await ask("openai", *answered((await ask("openai")).message))
    details = model.requests[-1].messages[2]["reasoning_details"]
    assert details == [{**text, "text": "Let me see.", "signature": "s"}, sealed]


async def test_anthropic_is_asked_to_cache_and_cached_tokens_count_as_input(ask, model):
    counts = {"input_tokens": 3, "cache_read_input_tokens": 90, "cache_creation_input_tokens": 7}
    model.script(Say(Raw({"type": "message_delta", "delta": {}, "usage": counts}), usage=(1, 4)))
    assert (await ask("anthropic")).usage == Usage(100, 4, 90, 7)
    body = model.requests[0].body
    assert body["cache_control"] == body["system"][-1]["cache_control"] == {"type": "ephemeral"}


async def test_cached_and_thinking_tokens_are_counted(ask, model):
    counts = {"prompt_tokens": 100, "completion_tokens": 4, "total_tokens": 150}
    usage = {**counts, "prompt_tokens_details": {"cached_tokens": 90}}
    model.script(Say(Raw({"choices": [], "usage": usage}), usage=None))
    assert (await ask("gemini")).usage == Usage(100, 50, 90)


@each_format
@pytest.mark.parametrize("last", ['{"path": "/ho', '{"path": "/"}', ""])
async def test_a_call_that_ran_out_of_room_is_left_out(ask, model, provider, last):
    parts = Call("look", path="a"), Think("Hm."), Call("look", last)
    model.script(Say(*parts, finish="length"), "Done.")
    reply = await ask(provider)
    assert (called(reply), reply.stop) == ([("look", {"path": "a"})], "length")
    assert (await ask(provider, *answered(reply.message))).message.text == "Done."


@each_format
async def test_a_cut_call_is_left_out_even_if_the_server_calls_it_finished(ask, model, provider):
    model.script(Say(Call("look", '{"pa'), usage=(50, 17)))
    reply = await ask(provider, max_output=17)
    assert (called(reply), reply.stop) == ([], "length")


@each_format
async def test_a_refused_reply_has_no_calls(ask, model, provider):
    model.script(Say(Call("look"), finish="refused"))
    reply = await ask(provider)
    assert (called(reply), reply.stop) == ([], "refused")


HALF = ("Half of ", Call("look", path="wrong"))
TROUBLES = {
    "429": lambda: Status(429, retry_after=0),
    "500": lambda: Status(500),
    "529": lambda: Status(529, retry_after="Wed, 21 Oct 2015 07:28:00 GMT"),
    "cut": lambda: Say(*HALF, Cut()),
    "ended early": lambda: Say(*HALF, Cut(clean=True)),
    "stalled": lambda: Say(*HALF, Stall()),
    "silent": Stall,
    "error event": lambda: Say(*HALF, Raw({"type": "error", "error": {"message": "Overloaded"}})),
    "nonsense": lambda: Say(
        *HALF,
        Raw({"type": "response.output_item.done", "choices": [1]}),
        Raw({"type": "message_delta"}),
    ),
}


@each_format
@pytest.mark.parametrize("trouble", TROUBLES)
async def test_a_retry_doubles_neither_text_nor_calls(ask, model, provider, trouble):
    model.script(TROUBLES[trouble]())
    model.otherwise = Say("The whole.", Call("look", path="a"))
    reply = await ask(provider, stall_seconds=0.5 if trouble in ("stalled", "silent") else 60)
    assert reply.message.text == "".join(ask.shown) == "The whole."
    assert called(reply) == [("look", {"path": "a"})]
    assert ask.retries


@each_format
async def test_retries_are_bounded(ask, model, provider):
    model.otherwise = Status(503, "Loading\nmodel \x1b[2J", retry_after=0)
    error = await ask.error(provider)
    assert "503. Loading model \\x1b[2J" in error.message
    assert (len(model.requests), len(ask.retries)) == (5, 4)


@each_format
async def test_a_connection_that_had_closed_is_redialled_quietly_once(ask, model, provider):
    model.script(Cut(), "Hi.", Cut(), Cut())
    assert (await ask(provider, attempts=1)).message.text == "Hi."
    assert "it hung up" in (await ask.error(provider, attempts=1)).message
    assert not ask.retries


async def test_a_prompt_that_the_server_quietly_shortens_is_an_overflow(ask, model):
    long = Message("user", "word " * 5000)
    model.script(Say("A guess.", usage=(17, 2)), Say("It fits.", usage=(5000, 2)))
    assert type(await ask.error("openai", long, window=4096)) is ContextOverflow
    assert not ask.shown
    assert (await ask("openai", long, window=4096)).message.text == "It fits."


async def test_retry_after_is_obeyed(ask, model):
    model.script(Status(429, retry_after=90), "Too soon.")
    with trio.CancelScope() as scope:
        reasons = []
        stop = lambda reason: (reasons.append(reason), scope.cancel())  # noqa: E731
        await ask.models.reply(model.settings(), Prompt("", [HELLO]), on_retry=stop)
    assert "The next try is in 90.0 s" in reasons[0]
    assert len(model.requests) == 1


@pytest.mark.parametrize(
    ("status", "words"),
    [
        (Status(429, retry_after=3600), "wait of 60 minutes"),
        (Status(429, body={"error": {"code": "insufficient_quota"}}), "no credit"),
        (Status(400, body=[{"error": {"message": "Please pass a valid API key"}}]), "needs a key"),
        (Status(400, "x/y is not a valid model ID"), "has no model 'scripted'"),
        (Status(403, "Not in your region"), "(403). Not in your region."),
        (Status(200, headers={"Content-Type": "text/html"}), "is not a model's API"),
    ],
)
async def test_what_a_retry_cannot_mend_fails_at_once(ask, model, status, words):
    model.script(status)
    assert words in (await ask.error("openai")).message
    assert len(model.requests) == 1


@each_format
@pytest.mark.parametrize("streaming", [False, True])
async def test_cancelling_closes_the_request(ask, model, provider, streaming):
    stall = Stall()
    model.script(Say("Some text ", stall) if streaming else stall)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(ask, provider)
        await happens(stall.reached)
        nursery.cancel_scope.cancel()
    await happens(model.requests[0].closed)


@each_format
async def test_many_replies_at_once_do_not_cross(ask, model, provider):
    gate = Stall()
    model.otherwise = lambda request: Say(request.said[0], gate, request.said[0])
    replies = {}

    async def one(number):
        replies[number] = (await ask(provider, Message("user", f"<{number}>"))).message.text

    async with trio.open_nursery() as nursery:
        for number in range(50):
            nursery.start_soon(one, number)
        while len(model.requests) < 50:
            await trio.sleep(0.01)
        gate.release()
    assert replies == {number: f"<{number}>" * 2 for number in range(50)}


@each_format
async def test_an_overflow_is_its_own_error(ask, model, provider):
    model.window = 500
    error = await ask.error(provider, Message("user", "word " * 1000))
    assert (type(error), error.window, len(model.requests)) == (ContextOverflow, 500, 1)


@pytest.mark.parametrize(
    ("error", "window"),
    [
        ({"code": "context_length_exceeded", "message": "Too long"}, 0),
        ({"type": "exceed_context_size_error", "n_prompt_tokens": 3030, "n_ctx": 2048}, 2048),
        ("The input token count (9) exceeds the maximum number of tokens allowed (8).", 8),
        ("The model is loaded with context length of only 4096 tokens", 4096),
    ],
)
async def test_other_servers_overflows_are_recognised(ask, model, error, window):
    model.script(Status(400, body={"error": error}), Raw({"error": error}))
    for _ in range(2):
        failure = await ask.error("openai")
        assert (type(failure), failure.window) == (ContextOverflow, window)


@each_format
async def test_mistakes_in_the_settings_say_how_to_mend_them(ask, model, provider):
    with pytest.raises(MeshError, match=r"No model is set.*meshd model set"):
        ask.models.settings()
    wrong_name = await ask.error(provider, name="scrypted")
    assert "no model 'scrypted'. To choose one, run: meshd model set" in wrong_name.message
    assert "meshd model set --url" in (await ask.error(provider, url=f"{model.root}/x")).message
    model.close()
    assert "Connection refused" in (await ask.error(provider, attempts=1)).message


@each_format
async def test_a_key_can_change_at_any_time_and_is_never_repeated(ask, model, provider, caplog):
    caplog.set_level("DEBUG")
    model.key = KEY
    assert "needs a key" in (await ask.error(provider)).message
    store_key(ask.home, model.url(provider), f"{KEY}-old")
    wrong = await ask.error(provider)
    assert "refused the key. To type one in" in wrong.message
    store_key(ask.home, model.url(provider), KEY)
    model.script(Status(500, f"Bad {KEY}", retry_after=0), Status(400, f"Bad {KEY}"))
    echoed = await ask.error(provider)
    assert "Bad [key]" in echoed.message
    assert "secret" not in f"{wrong} {echoed} {ask.retries} {caplog.text}"


@pytest.mark.parametrize("provider", ["openai", "anthropic", "gemini"])
async def test_a_providers_key_goes_to_no_other_url(ask, model, provider, monkeypatch):
    for service in SERVICES.values():
        monkeypatch.setenv(service.variable, KEY)
        store_key(ask.home, service.url, KEY)
    for name in ("OPENAI_ADMIN_KEY", "OPENAI_ORG_ID", "ANTHROPIC_AUTH_TOKEN"):
        monkeypatch.setenv(name, KEY)
    for maker in ("OPENAI", "ANTHROPIC"):
        monkeypatch.setenv(f"{maker}_CUSTOM_HEADERS", f"Authorization: {KEY}\nX-Gateway: {KEY}")
    model.script("Hi.")
    await ask(provider)
    assert KEY not in str(model.requests[0].headers)
    assert "Authorization" not in model.requests[0].headers


@each_format
async def test_neither_a_redirect_nor_a_proxy_gets_a_local_request(
    ask, model, provider, monkeypatch
):
    with ScriptedModel() as other:
        for name in ("http_proxy", "OPENAI_BASE_URL", "ANTHROPIC_BASE_URL"):
            monkeypatch.setenv(name, other.root)
        monkeypatch.setenv("no_proxy", "")
        model.script(lambda request: Status(307, headers={"Location": other.root + request.path}))
        assert "it answered 307" in (await ask.error(provider)).message
        assert not other.requests


async def test_a_proxy_setting_that_cannot_work_is_named_without_its_password(ask, monkeypatch):
    monkeypatch.setenv("all_proxy", "gopher://me:secret@127.0.0.1:1")
    monkeypatch.setenv("no_proxy", "")
    with pytest.raises(MeshError, match="ALL_PROXY") as caught:
        await ask.models.server(ask.model.settings(url="http://pc.test/v1"))  # Dials nothing.
    assert "secret" not in caught.value.message


@pytest.mark.parametrize(
    ("service", "path"),
    [
        ("openai", "/v1/responses"),
        ("anthropic", "/v1/messages"),
        ("gemini", "/v1/chat/completions"),
        ("openrouter", "/v1/chat/completions"),
    ],
)
async def test_a_service_gets_the_key_in_its_variable(ask, model, monkeypatch, service, path):
    usual = SERVICES[service]
    monkeypatch.setitem(SERVICES, service, usual._replace(url=model.url(usual.provider)))
    monkeypatch.setenv(usual.variable, f" {KEY}\n")
    monkeypatch.delenv(usual.variable.replace("API_KEY", "BASE_URL"), raising=False)
    model.key, model.name = KEY, "anthropic/some-model"
    model.script("Hi.")
    await ask(usual.provider)
    (request,) = model.requests
    assert request.path == path
    assert ("cache_control" in request.body) == (service in ("anthropic", "openrouter"))


@each_format
async def test_one_connection_serves_one_request_after_another(ask, model, provider):
    model.script("One.", Status(429, retry_after=0), "Two.")
    await ask(provider)
    await ask(provider)
    assert len({request.client_port for request in model.requests}) == 1


@pytest.mark.parametrize("afterwards", [Stall, Cut])
async def test_a_reply_is_whole_at_its_done_event_whatever_follows(ask, model, afterwards):
    model.script(Say("Hi.", Raw(chunk("stop")), Raw("[DONE]"), " More.", afterwards()))
    assert (await ask("openai", attempts=1)).message.text == "Hi."


@each_format
async def test_comments_pings_and_a_wrong_label_do_not_disturb_a_stream(ask, model, provider):
    model.content_type = "text/plain; charset=latin-1"
    model.script(Say("One ", Raw(b": wait\r\n\r\nevent: ping\ndata: 1\n\nretry: 5\n\n"), "two."))
    assert (await ask(provider, attempts=1)).message.text == "One two."


async def test_a_stream_is_utf_8_wherever_it_is_split(ask, model):
    model.content_type = "text/event-stream; charset=latin-1"
    event = 'data: {"choices": [{"delta": {"content": "é\u2028🌍"}}]}\r\n\r\n'.encode()
    model.script(Say(*(Raw(bytes([byte])) for byte in event)))
    assert (await ask("openai")).message.text == "é\u2028🌍"


@each_format
async def test_one_event_may_hold_megabytes(ask, model, provider):
    model.script(Call("look", path="a" * 3_000_000))
    assert called(await ask(provider, attempts=1)) == [("look", {"path": "a" * 3_000_000})]


@pytest.mark.parametrize(
    "endless", ["word " * 1000, Raw(b"data: " + b"a" * 9000)], ids=("events", "line")
)
async def test_a_reply_without_end_is_closed(ask, model, monkeypatch, endless):
    monkeypatch.setattr("meshd_nodes.mind.models.server._MAX_STREAM", 8000)
    model.script(Say(endless, Stall()))
    assert "has no end" in (await ask.error("openai")).message
    await happens(model.requests[0].closed)


@each_format
async def test_an_error_event_in_plain_text_is_quoted(ask, model, provider):
    model.script(Raw(b"event: error\ndata: Out of memory\n\n"))
    assert "it failed. Out of memory" in (await ask.error(provider, attempts=1)).message


async def test_a_refusal_counts_even_if_its_body_breaks_off(ask, model):
    model.script(
        Status(429, retry_after=3600, headers={"Content-Length": 999, "Connection": "close"})
    )
    assert "wait of 60 minutes" in (await ask.error("openai")).message


async def test_a_server_elsewhere_is_reached_through_the_proxy(ask, model, monkeypatch):
    with ScriptedModel() as proxy:
        monkeypatch.setenv("http_proxy", proxy.root)
        monkeypatch.setenv("no_proxy", "")
        url = model.url().replace("127.0.0.1", "127.0.0.2")  # On loopback, but not named local.
        await ask.error("openai", url=url, attempts=1)
        assert [request.path for request in proxy.requests] == [f"{url}/chat/completions"]


async def test_no_tools_go_to_a_server_that_has_none(ask, model):
    model.script("Hi.")
    await ask("openai", tools=False)
    assert "tools" not in model.requests[0].body


async def test_a_character_split_between_events_is_whole_in_the_message(ask, model):
    model.script(Say(Raw(chunk(content="\ud83c")), Raw(chunk(content="\udf0d"))))
    assert (await ask("openai")).message.text == "🌍"
    assert "".join(ask.shown).encode()
