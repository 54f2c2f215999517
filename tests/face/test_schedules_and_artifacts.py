"""Schedules and artifacts on the web page and in the chat, which share one furnished Mind."""

import os
from base64 import b64decode
from contextlib import closing

import pytest
from playwright.sync_api import expect

from meshd_nodes.face.chat.schedules import SchedulesPanel
from meshd_nodes.face.chat.storage import OpenConversation
from tests.browsers import Web, chromium
from tests.devices import eventually
from tests.face.chat.rig import chatting, on_asyncio
from tests.mind.rig import Mind
from tests.scripted_model import Call, Say, ScriptedModel

expect.set_options(timeout=45_000)

HOSTILE = "[bold]m[/] <img src=x onerror=alert(1)>\x1b[2J"
AS_TEXT = r"[bold]m[/] <img src=x onerror=alert(1)>\x1b[2J"
PRINTED = HOSTILE.removesuffix("\x1b[2J")  # A log obeys or drops an escape.
FILES = {
    "chart.png": b64decode(
        "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
    ),
    "report é.html": f"Totals\n{HOSTILE}\n".encode(),
    "data.bin": os.urandom(1_500_000),
}


def furnish(device, model):
    """Returns the id of the conversation that has the artifacts."""
    command = {"target": "local", "args": {"argv": ["sh", "-c", 'echo "$0"; exit 3', HOSTILE]}}
    for plan in (
        {"name": "backup", "every": 1, "runs": 1, **command},
        {"name": "web", "cron": "0 3 29 2 *", "zone": "UTC", "monitor": True, **command},
    ):
        device.request("schedule.add", {"id": plan["name"], "plan": plan})
    for name, content in FILES.items():
        (device.home / "Mesh" / name).write_bytes(content)
    model.script(Say(*(Call("deliver", device="local", path=name) for name in FILES)), "Here.")
    with Mind(device, model) as mind:
        watch = mind.ask("Send me the results")
        assert watch.ended() and len(watch.of("artifact")) == len(FILES)
    eventually(lambda: "exit code 3" in str(device.request("status")["problems"]))
    return watch.id


@pytest.fixture(scope="module")
def place(laptop):
    with ScriptedModel() as model:
        return OpenConversation("local", furnish(laptop, model))


@on_asyncio
async def test_in_the_chat_a_schedule_shows_its_failure_as_text_and_can_be_paused(laptop, place):
    async with chatting(laptop, size=(120, 40)) as person:
        await person.click("✗ backup")
        await person.sees(f"| {PRINTED}", "laptop: exit code 3")
        await person.press("escape")
        await person.click("● web")
        await person.sees("active monitor")
        await person.press("p")
        await person.sees("paused monitor")
    assert laptop.request("schedule.show", {"name": "web"})["schedule"]["state"] == "paused"
    laptop.request("schedule.resume", {"name": "web"})


@on_asyncio
async def test_in_the_chat_a_list_that_never_came_shows_its_failure(laptop, monkeypatch):
    async def fetch(_, mesh, place):
        return await mesh.request("schedule.show", {"name": "absent"})

    monkeypatch.setattr(SchedulesPanel, "fetch", fetch)
    async with chatting(laptop, size=(120, 40)) as person:
        await person.sees("Schedules", "absent")


@on_asyncio
async def test_in_the_chat_an_artifact_is_previewed_and_saved_without_replacing_a_file(
    laptop, place, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    async with chatting(laptop, place=place, size=(120, 40)) as person:
        await person.click("report é.html 51")
        await person.sees("Totals", AS_TEXT)
        await person.press("escape")
        await person.click("data.bin 1.4")
        await person.sees("not UTF-8 text")
        await person.press("s")
        await person.sees("Saved ")
        await person.press("s")
        await person.sees("It exists.")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [FILES["data.bin"]]


# These come last: while Playwright is open, its thread can run no other event loop.


@pytest.fixture(scope="module")
def web(laptop, place):
    with closing(Web(laptop)) as web:
        yield web


@pytest.fixture(scope="module")
def page(web):
    with chromium() as browser, closing(browser.new_context()) as context:
        context.set_default_timeout(45_000)
        yield web.enter(context)


def follow(page, *names):
    for name in names:
        page.get_by_role("link", name=name).first.click()


@pytest.mark.needs("chromium-headless-shell")
def test_on_the_page_a_schedule_shows_its_failure_as_text_and_can_be_paused(page, laptop):
    follow(page, "Schedules", "backup")
    expect(page.locator("details[open] pre")).to_have_text(PRINTED)
    expect(page.locator(".card .problem")).to_contain_text("laptop: exit code 3")
    follow(page, "All schedules", "web")
    page.get_by_role("button", name="Pause").click()
    page.get_by_role("button", name="Resume").wait_for()
    assert laptop.request("schedule.show", {"name": "web"})["schedule"]["state"] == "paused"


@pytest.mark.needs("chromium-headless-shell")
def test_on_the_page_a_conversation_links_to_what_it_delivered(page):
    follow(page, "Chat", "Send me the results", "chart.png")
    expect(page.locator("img.delivered")).to_have_js_property("naturalWidth", 1)


@pytest.mark.needs("chromium-headless-shell")
def test_on_the_page_only_an_admitted_browser_gets_an_artifact(page, web, laptop):
    follow(page, "Artifacts", "report")
    expect(page.locator("pre.delivered")).to_contain_text(AS_TEXT)
    follow(page, "All artifacts", "chart")
    expect(page.locator("img.delivered")).to_have_js_property("naturalWidth", 1)
    follow(page, "All artifacts", "data.bin")
    expect(page.locator("main h2")).to_have_text("data.bin")
    with page.expect_download() as coming:
        follow(page, "Download")
    assert coming.value.suggested_filename == "data.bin"
    assert coming.value.path().read_bytes() == FILES["data.bin"]

    def status(path, **headers):
        with web.request(path, **headers) as response:
            return response.read() and response.status

    url = page.get_by_role("link", name="Download").get_attribute("href")
    cookie = "{name}={value}".format(**page.context.cookies()[0])
    assert status(url, cookie=cookie) == 200
    assert status(url) == status(url.replace("&id=", "&id=0"), cookie=cookie) == 403
    for browser in (laptop.state / "web/browsers").iterdir():
        browser.unlink()  # As `meshd web revoke` does.
    assert status(url, cookie=cookie) == 403
