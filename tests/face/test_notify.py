"""Desktop notifications, with a stand-in for notify-send on the daemon's PATH."""

import os
from types import SimpleNamespace

import pytest
import trio

from meshd_nodes.face import notifier
from meshd_nodes.mesh.attention import Attention
from tests.devices import eventually, pair
from tests.face.chat.rig import chatting, on_asyncio
from tests.mind.rig import Mind
from tests.scripted_model import Call, Say, ScriptedModel

STAND_IN = '#!/bin/sh\nprintf "%s\\0" "$@" > "$0.new" && mv "$0.new" "$0.shown"\n'


@pytest.fixture
def desktop(new_device):
    def make(name):
        device = new_device(name, up=False)
        (program := device.home / "notify-send").write_text(STAND_IN)
        program.chmod(0o755)
        device.env["PATH"] = f"{device.home}{os.pathsep}{device.env['PATH']}"
        device.env["DBUS_SESSION_BUS_ADDRESS"] = f"unix:path={device.home}/bus"
        device.shown = device.home / "notify-send.shown"
        return device.up()

    return make


def notification(device):
    eventually(device.shown.exists)
    *_, dashes, title, body = device.shown.read_text().split("\0")[:-1]
    assert (dashes, title) == ("--", "A call waits for your approval")
    return body.splitlines()[0]


@on_asyncio
async def test_the_hand_is_told_in_plain_text_and_the_caller_once_its_chat_closes(desktop):
    laptop, study = desktop("laptop"), desktop("study")
    pair(laptop, study)
    as_text = r"study: write_file &lt;b&gt;$(x)&amp;\\074\\x1b"
    with laptop.connect("model") as agent:
        async with chatting(laptop) as you:
            await you.until(lambda: you.main.chat.polls.devices.value)
            agent.start("study", "write_file", {"path": "<b>$(x)&\\074\x1b", "content": "secret"})
            await you.sees("Approve?")
            await you.until(study.shown.exists)
            assert notification(study) == as_text
            assert not laptop.shown.exists()
        assert notification(laptop) == as_text


def test_a_question_that_no_hand_has_seen_is_announced(desktop):
    desk = desktop("desk")
    with ScriptedModel() as model, Mind(desk, model) as mind:
        model.script(Say(Call("read_file", device="desk", path="a")))
        mind.ask(mode="strict")
        assert notification(desk) == "desk: read_file a"


async def test_each_call_is_announced_once_if_it_still_waits_and_no_face_shows_it(
    nursery, autojump_clock, monkeypatch
):
    async def record(needs):
        shown.append((trio.current_time(), [need.what for need in needs]))

    def need(id, scope=""):
        call = SimpleNamespace(waits=True)
        attention.add("hand", id, id, scope, lambda: call.waits)
        return call

    shown, attention = [], Attention()
    monkeypatch.setattr(notifier, "_notify", record)
    await notifier.Notifier(attention, nursery).start()
    with attention.attended("mine"):
        for id, scope in (("a", ""), ("a", ""), ("b", "other"), ("seen", "mine")):
            need(id, scope)
        quick = need("answered in time")
        await trio.sleep(0.5)
        quick.waits = False
        await trio.sleep(1)
        need("next")
        await trio.sleep(98.5)
    await trio.sleep(100)
    assert shown == [(1, ["a", "b"]), (12, ["next"]), (101, ["seen"])]
