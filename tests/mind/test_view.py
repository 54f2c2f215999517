"""However a subscription is cut up, resumed or slowed, the view comes to the same."""

from functools import reduce

from attrs import evolve
from hypothesis import given
from hypothesis import strategies as st

from meshd_nodes.client.reports import Clip, page_text
from meshd_nodes.face.text.blocks import settled_length
from meshd_nodes.face.view import ModelAnswer, ToolUse, View, apply
from meshd_protocol.conversation import events
from meshd_protocol.conversation.events import read
from meshd_protocol.messages.runs import ToolInfo
from meshd_protocol.model_tools import model_tools


def log(steps):
    plain = [events.Created(mode="normal", sender="me"), events.Started(message="turn")]
    for number, text in enumerate(steps):
        call = events.Planned(f"call{number}", "run", "study", {"command": "ls"})
        plain.append(events.Reply(message=f"reply{number}", text=text, calls=[call]))
        plain.append(events.Result(message=call.id, tool="run", state="succeeded", text=text))
    return [evolve(event, seq=seq) for seq, event in enumerate(plain, start=1)]


@given(st.lists(st.text(max_size=9), max_size=6), st.data())
def test_repeats_and_deltas_do_not_change_the_end(steps, data):
    noisy, stored = [], log(steps)
    for event in stored:
        if isinstance(event, events.Reply):
            cuts = data.draw(st.lists(st.integers(0, len(event.text)), max_size=3))
            noisy += [events.Delta(message=event.message, text=event.text[:cut]) for cut in cuts]
        noisy += [event, *stored[data.draw(st.integers(0, event.seq)) : event.seq]]
    calm, shaken = reduce(apply, stored, View()), reduce(apply, noisy, View())
    assert (shaken.items, shaken.head) == (calm.items, calm.head)
    assert [item.text for item in calm.items if isinstance(item, ModelAnswer)] == [
        *filter(None, steps)
    ]
    assert [read(events.write(event)) for event in stored] == stored


def test_applying_leaves_the_old_view_as_it_was_across_pages():
    *most, last = log(["a"] * 200)
    before = reduce(apply, most, View())
    after = apply(before, last)
    assert (before.items[-1].state, after.items[-1].state) == ("planned", "succeeded")
    assert after.changed == (after.items[-1],) and len(after.items) == 400
    late = events.Progress(message="call0", tool="run", state="lost", seq=last.seq + 1)
    assert apply(after, late).find(ToolUse, "call0").state == "lost"


def test_an_event_of_a_newer_mind_is_skipped():
    view = apply(View(), read({"type": "hologram", "seq": 1, "size": 3}))
    assert (view.head.seq, view.items) == (1, [])


@given(st.binary(max_size=300), st.integers(1, 50), st.integers(20, 200))
def test_a_clip_is_bounded_however_its_bytes_come(data, piece, limit):
    clip = Clip(limit)
    for start in range(0, len(data), piece):
        clip.add(data[start : start + piece])
    text = clip.text("id", limit)
    assert text == Clip(limit, data).text("id", limit) and len(text.encode()) <= limit + 100


@given(st.text(min_size=1, max_size=60), st.integers(8, 20))
def test_a_page_ends_between_characters(text, limit):
    page = page_text("id", 0, text.encode(), limit).partition("]\n")[2]
    assert page and text.startswith(page)


def test_markdown_is_settled_only_between_blocks():
    code = "```\none\n\ntwo\n```\n\n"
    assert settled_length("Intro\n\n" + code[:-5]) == len("Intro\n\n")
    assert settled_length(code + "Next") == len(code)
    assert settled_length("- item\n\n  more") == 0


def test_tools_get_distinct_names_that_providers_accept_and_keep_their_own_device():
    schema = {"type": "object", "properties": {"device": {"type": "string"}}}
    names = ("home.on", "home__on", "a b" * 40)
    infos = [ToolInfo(name, "", schema, "named") for name in names]
    tools = model_tools({"pi": [*infos, ToolInfo("copy", "", {}, "read", streams=True)]})
    assert {tool.tool for tool in tools.values()} == set(names)
    assert all(name.isidentifier() and len(name) <= 64 for name in tools)
    assert tools["home__on"].route({"mesh_device": "PI", "device": "lamp"}) == (
        "pi",
        {"device": "lamp"},
    )


def test_a_delegation_is_summed_up_by_its_task():
    args = {"device": "study", "agent": "coder", "task": "Fix it"}
    assert ToolUse("id", "turn", "delegate", "", args).summary == "Fix it"
