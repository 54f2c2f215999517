"""Notifications for a phone: through Apprise to a stand-in, and their timing on a virtual clock."""

import socket
import time
from contextlib import closing
from types import SimpleNamespace

import pytest
import trio

from meshd.push import message
from meshd.push.__main__ import send
from meshd.push.pusher import Pusher
from meshd.push.settings import PUSH_FILE, PushSettings
from meshd_nodes.home import Home
from meshd_nodes.mesh.attention import Attention, Notice
from meshd_nodes.mesh.calls.outbox import Erasure
from meshd_nodes.mind.turns.news import tell_of_end
from meshd_protocol.conversation.requests import TurnState
from meshd_protocol.conversation.state import Head
from meshd_protocol.errors import Code, MeshError
from tests.devices import eventually
from tests.mind.rig import Mind
from tests.ntfy import TOPIC, Ntfy
from tests.scripted_model import Call, ScriptedModel

PAGE = "https://page.test/"


def test_each_event_arrives_with_its_link_and_no_secret_even_after_an_outage(laptop):
    with closing(Ntfy()) as ntfy, ScriptedModel() as model, Mind(laptop, model) as mind:
        given = ("notify", "set", "--page", f"{PAGE}#enter=private")
        printed = laptop.cli(*given, input=f"\ufeff{ntfy.address}\r\n", check=True).stdout
        assert ntfy.next()["topic"] == TOPIC
        assert (laptop.state / "notify.json").stat().st_mode & 0o077 == 0

        ntfy.status = 503
        model.script(Call("read_file", device="laptop", path="private"))
        call = mind.ask("private", mode="strict").question().id
        model.script(Call("ask_user", question="private?"))
        asking = mind.ask("private", attended=True)
        command = {"target": "local", "args": {"command": "echo private $(date +%N); exit 3"}}
        plan = {"name": "disk", "every": 1, "runs": 2, "monitor": True, **command}
        laptop.request("schedule.add", {"id": "disk", "plan": plan})

        def problems():
            return " ".join(laptop.request("status")["problems"])

        eventually(lambda: "status 503" in problems())
        shown = printed + problems()
        ntfy.status, body = 200, ""
        while "saw a change" not in body:
            body += (sent := ntfy.next())["message"] + "\n\n"
            assert sent["click"] == sent["message"].splitlines()[1]
        assert sorted(body.strip().split("\n\n")) == [
            f"A call waits for your approval.\n{PAGE}#/approvals?id={call}",
            f"A model waits for your answer.\n{PAGE}#/chat?mind=laptop&id={asking.id}",
            f"The monitor disk saw a change.\n{PAGE}#/schedules?mind=laptop&name=disk",
            f"The schedule disk has failed.\n{PAGE}#/schedules?mind=laptop&name=disk",
        ]
        eventually(lambda: "notification" not in problems())
        assert TOPIC not in shown + (laptop.state / "meshd.log").read_text()


@pytest.mark.parametrize(
    ("kind", "head", "told"),
    [
        ("mission", {"state": TurnState.FAILED}, ["A mission has failed"]),
        ("mission", {"state": TurnState.STOPPED}, []),
        ("long", {"state": TurnState.DONE}, ["A long turn has ended"]),
        ("long", {"state": TurnState.DONE, "root": "parent"}, []),
        ("short", {"state": TurnState.DONE}, []),
        ("scheduled", {"state": TurnState.DONE}, []),
    ],
)
def test_which_ends_of_turns_are_told(kind, head, told):
    at = time.time() - (61 if kind in ("long", "scheduled") else 0)
    asked = SimpleNamespace(at=at, scheduled=kind == "scheduled")
    store = SimpleNamespace(spec=lambda _: SimpleNamespace(kind=kind), input=lambda _: (asked,))
    attention, notices = Attention(), []
    attention.listeners.append(notices.append)
    tell_of_end(attention, store, SimpleNamespace(head=Head("talk", **head)))
    assert [notice.title for notice in notices if notice.scope == "talk"] == told


@pytest.fixture
async def phone(tmp_path, nursery, monkeypatch):
    """A pusher whose messages, with their details, gather in `got` unless it is `down`."""

    async def deliver(settings, sent):
        if phone.down:
            raise MeshError(Code.FAILED, "It is down.")
        phone.got.append((round(trio.current_time()), sent.body))

    phone = SimpleNamespace(
        home=Home(tmp_path), name="desk", attention=Attention(), got=[], down=False
    )
    monkeypatch.setattr(message, "deliver", deliver)
    PUSH_FILE.save(phone.home, PushSettings("ntfy://topic", details=True))
    phone.pusher = Pusher(phone, nursery)
    await phone.pusher.start()
    return phone


async def test_what_an_open_face_shows_is_sent_only_if_nobody_answers(phone, autojump_clock):
    waiting = {"left", "answered"}
    with phone.attention.attended(""):
        for id in waiting:
            phone.attention.add("hand", id, f"{id}\x1b", "", lambda id=id: id in waiting)
        await trio.sleep(20)
        waiting.remove("answered")
        await trio.sleep(600)
    assert phone.got == [(30, "A call waits for your approval.\nleft\\x1b")]


async def test_an_outage_keeps_news_and_drops_what_was_answered_meanwhile(phone, autojump_clock):
    phone.down, told = True, []
    phone.attention.add("hand", "id", "", "", lambda: phone.down)
    phone.attention.tell(Notice("News", "", "chat", {}, on_sent=lambda: told.append(1)))
    phone.attention.tell(Notice("Deleted since", "", "chat", {}, "talk"))
    await trio.sleep(3600)
    await phone.pusher.erase(Erasure({"talk"}, set()))
    assert "It is down." in await phone.pusher.problem() and not told
    phone.down = False
    await trio.sleep(3600)
    assert [body for _, body in phone.got] == ["News."] and told == [1]
    assert not await phone.pusher.problem()


@pytest.mark.parametrize("letter", ["a", "😀", "\u202e", "\udcff"])
def test_a_backlog_is_short_enough_for_a_service_and_starts_with_what_waits(tmp_path, letter):
    news = [Notice("News", letter * 1000, "chat", {})] * 9
    waiting = Notice("A call waits", letter * 1000, "approvals", {}, waits=lambda: True)
    settings = PushSettings("ntfy://topic", details=True, page=PAGE)
    sent = message.compose(Home(tmp_path), settings, "desk", [*news, waiting])
    assert sent.body.startswith("A call waits") and sent.link == f"{PAGE}#/approvals"
    assert 400 < len(sent.body.encode()) < 1024


async def test_a_flood_becomes_one_short_message_a_minute(phone, autojump_clock):
    for _ in range(600):
        phone.attention.tell(Notice("News", "", "chat", {}))
        await trio.sleep(1)
    assert len(phone.got) < 21 and phone.got[-1][1].endswith("And 55 more.")


def test_a_service_that_takes_no_connection_is_told_from_one_that_refuses():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"ntfy://127.0.0.1:{closed.getsockname()[1]}/{TOPIC}"
        assert send(address, "Title", "Body", "").startswith("No connection")
