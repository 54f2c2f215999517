"""`meshd diff` and `meshd undo`, and the same in the chat and on the page."""

import os
import shutil
import signal
from contextlib import closing
from types import SimpleNamespace

import pytest
import trio
from playwright.sync_api import expect

from meshd_nodes.face.chat.storage import OpenConversation
from meshd_nodes.face.mcp.turns import PAUSE, McpTurns
from tests.browsers import Web, chromium, new_context
from tests.devices import eventually, pair
from tests.face.chat.rig import chatting, on_asyncio
from tests.face.mcp.test_mcp import connected
from tests.mind.rig import Mind, sleeper
from tests.policies import set_policy
from tests.scripted_model import Call, ScriptedModel

pytestmark = pytest.mark.needs("bwrap")

HOSTILE = "[bold]m[/] <b>x</b>\x1b[2J"
AS_TEXT = r"+[bold]m[/] <b>x</b>\x1b[2J"
FREE = [{"effect": "allow", "tool": name} for name in ("run", "write_file")]


@pytest.fixture(scope="module")
def model():
    with ScriptedModel() as model:
        yield model


@pytest.fixture
def mind(laptop, study, model):
    set_policy(study, {laptop: "work"}, *FREE)
    shutil.rmtree(study.shared)
    study.shared.mkdir()
    (study.shared / "a").write_text("old\n")
    with Mind(laptop, model) as mind:
        yield mind


def write(path, content, device="study"):
    return Call("write_file", device=device, path=path, content=content)


def turn(mind, model, *calls):
    model.script(*calls, "Done.")
    watch = mind.ask("Change it")
    assert watch.ended()["state"] == "done"
    return watch


def test_turns_are_shown_and_undone_on_every_device(mind, model, laptop, study, new_device):
    pair(laptop, shed := new_device("shed"), "work")
    set_policy(shed, {laptop: "work"}, *FREE)
    helped = (Call("subtask", task="Help"), write("b", "b\n", "shed"), "Helped.")
    watch = turn(mind, model, write("a", f"{HOSTILE}\n"), *helped)
    model.script(Call("start_run", device="study", command=sleeper()), write("c", "c\n"), "Done.")
    watch.say("Serve it")
    watch.ended(2)
    (study.shared / "mine").write_text("While the server runs.")
    last = laptop.json("diff", "last")
    assert [file["path"] for file in last["devices"][0]["files"]] == ["~/shared/c"]
    watch.request("stop")
    first = laptop.cli("diff", watch.id, "--turn", 1, check=True).stdout
    assert f"+++ study:~/shared/a\n@@ -1 +1 @@\n-old\n{AS_TEXT}\n" in first
    assert "shed:~/shared/b" in first and "2 files, +2 -1" in first

    (study.shared / "c").write_text("mine")
    refused = laptop.cli("undo", "last", "--turn", "all")
    assert refused.returncode == 1 and "study:~/shared/c has changed since" in refused.stderr
    assert (shed.shared / "b").exists()
    shed.kill()
    eventually(lambda: not laptop.sees(shed))
    done = laptop.cli("undo", "last", "--turn", "all", "--partial")
    assert done.returncode == 1 and "shed: not undone. It is offline." in done.stdout
    assert "restore  study:~/shared/a" in done.stdout
    assert [(study.shared / name).read_text() for name in "ac"] == ["old\n", "mine"]
    listed = laptop.cli("diff")
    assert listed.returncode == 1 and "shed could not be asked" in listed.stderr
    laptop.request("unpair", {"peer": "shed"})


@pytest.mark.needs("git")
def test_undo_says_what_it_leaves_before_and_after(mind, model, laptop, study):
    line = "git init -q lib; touch lib/file; echo new > a"
    turn(mind, model, Call("run", device="study", command=line))
    (study.shared / "a").write_text("mine")
    plan, outcome = laptop.cli("undo", "last", "--partial", check=True).stdout.split("\nstudy: ")
    assert "leave    study:~/shared/lib/  (it still holds .git)" in plan
    assert "leave    study:~/shared/lib/.git/" in plan and plan.count("delete") == 1
    assert outcome.startswith("1 file undone, 3 left: ") and "lib still holds .git" in outcome
    assert "never writes in .git" in outcome and os.listdir(study.shared / "lib") == [".git"]
    shutil.rmtree(study.shared / "lib")
    again = laptop.cli("undo", "last", "--partial")
    assert again.returncode == 1 and "remains: study:~/shared/a has changed since." in again.stderr


@on_asyncio
async def test_a_silent_hand_is_awaited_by_name_until_its_link_is_lost(
    mind, model, laptop, new_device
):
    pair(laptop, barn := new_device("barn"), "work")
    set_policy(barn, {laptop: "work"}, *FREE)
    place = OpenConversation("local", turn(mind, model, write("a", "a", "barn")).id)
    async with chatting(laptop, place=place, size=(120, 40)) as person:
        await person.sees("Done.")
        os.kill(barn.pid, signal.SIGSTOP)
        try:
            await person.press("f3")
            await person.sees("Waiting for barn…")
        finally:
            barn.kill()
        await person.sees("barn could not be asked. It is offline.")
    laptop.request("unpair", {"peer": "barn"})


async def test_an_mcp_clients_work_is_listed_and_undone(mind, laptop, study):
    async with connected(laptop) as call:
        await call("run", device="study", command="echo new > a")
    (row, *_) = laptop.json("diff")
    assert row["id"].startswith("mcp-") and row["title"] == "MCP client mcp"
    assert laptop.json("undo", "mcp")["results"][0]["changed"] == 1
    assert (study.shared / "a").read_text() == "old\n"
    laptop.cli("undo", row["id"][:8], "--redo", check=True)
    assert (study.shared / "a").read_text() == "new\n"


async def test_only_a_pause_ends_an_mcp_clients_turn(autojump_clock, nursery):
    turns = McpTurns(SimpleNamespace(), "mcp-1")
    nursery.start_soon(turns.end_at_pauses)
    seen = []
    for pause in (1, PAUSE - 1, PAUSE + 1):
        await trio.sleep(pause)
        with turns.request("coder\n"):
            await trio.sleep(10 * PAUSE)
            seen.append(turns.current)
    assert seen == ["1 coder", "1 coder", "2 coder"]


@on_asyncio
async def test_in_the_chat(mind, model, laptop, study):
    place = OpenConversation("local", turn(mind, model, write("a", f"{HOSTILE}\n")).id)
    async with chatting(laptop, place=place, size=(120, 40)) as person:
        await person.sees("Done.")
        await person.press("f3")
        await person.sees("-old", AS_TEXT)
        await person.press("u")
        await person.sees("Undo 1 file on study?")
        await person.press("y")
        await person.sees("study: 1 file undone.", "(undone)")
    assert (study.shared / "a").read_text() == "old\n"


@pytest.mark.needs("chromium-headless-shell")
def test_on_the_page(mind, model, laptop, study):
    turn(mind, model, write("a", f"{HOSTILE}\n"))
    with closing(Web(laptop)) as web, chromium() as browser, closing(new_context(browser)) as tabs:
        tabs.set_default_timeout(45_000)
        page = web.enter(tabs)
        page.get_by_role("link", name="Changes", exact=True).click()
        page.locator("#changes .item").first.click()
        expect(page.locator("pre .added")).to_have_text(AS_TEXT, timeout=45_000)
        page.get_by_role("button", name="Undo").click()
        page.get_by_role("button", name="Yes, undo").click()
        expect(page.get_by_role("button", name="Redo")).to_be_visible(timeout=45_000)
    assert (study.shared / "a").read_text() == "old\n"
