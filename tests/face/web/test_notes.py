"""Typing and dictating notes on a phone, with Chromium's own microphone, which beeps."""

import io
import re
import wave
from contextlib import closing

import pytest
from playwright.sync_api import expect

from tests.browsers import Web, chromium, new_context
from tests.scripted_model import ScriptedModel, Stall
from tests.scripted_whisper import ScriptedWhisper

pytestmark = pytest.mark.needs("chromium-headless-shell")
expect.set_options(timeout=45_000)
MICROPHONE = ("--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream")


def test_dictation_outlasts_a_cut_link_a_reload_and_a_stop(new_device):
    desk = new_device("desk")
    with (
        ScriptedModel() as model,
        ScriptedWhisper() as whisper,
        closing(Web(desk)) as web,
        chromium(*MICROPHONE) as browser,
    ):
        model.install(desk.state)
        model.otherwise = "Summed <b>up</b>"
        page = web.enter(new_context(browser, viewport={"width": 390, "height": 844}))
        page.set_default_timeout(45_000)
        notes, microphone = page.locator(".jotted p"), page.get_by_role("button", name="Dictate")
        page.goto(f"{web.url}#/notes")
        page.get_by_label("Title").fill("Kitchen")
        page.keyboard.press("Enter")
        page.get_by_label("Note", exact=True).fill("<i>Tiles</i>")
        page.keyboard.press("Enter")
        expect(page.locator("#summary")).to_contain_text("Summed <b>up</b>")

        whisper.script(hearing := Stall())
        page.route("**/upload/*", lambda route: route.abort())
        microphone.click()
        expect(page.locator("#no-server p")).to_be_visible()
        whisper.install(desk.state)
        page.locator(".recording", has_text=re.compile("0:(0[2-9]|[1-9])")).wait_for()
        page.reload()
        expect(page.locator("#dictation")).to_contain_text(re.compile("waits? in this browser"))
        page.get_by_label("Note", exact=True).fill("Taps")
        page.keyboard.press("Enter")
        expect(page.locator("#unsent")).to_contain_text("Taps")
        page.unroute("**/upload/*")
        expect(page.locator("#backlog")).to_contain_text("Transcribing")
        expect(page.locator("#dictation")).to_be_empty()
        with wave.open(io.BytesIO(hearing.reached.wait(30) and whisper.requests[0]["file"])) as wav:
            assert (wav.getnchannels(), wav.getframerate()) == (1, 16000)
            assert wav.getnframes() > 8000

        expect(notes.last).to_have_text("Taps")
        microphone.dblclick()
        expect(page.locator("#ignored")).to_contain_text("pressed twice")
        page.locator(".recording", has_not_text="0:00").wait_for()
        page.get_by_role("button", name="Stop").click()
        expect(microphone).to_have_attribute("aria-pressed", "false")
        page.wait_for_function("() => !JSON.stringify(localStorage).includes('dictated')")
        page.get_by_role("button", name="Resume").wait_for()
        assert whisper.closed.wait(30)
        assert len(whisper.requests) == 1
        page.get_by_role("button", name="Resume").click()
        expect(page.locator("#backlog")).to_have_text("")
        assert [text for text in notes.all_inner_texts() if text != "Taps"] == [
            "<i>Tiles</i>",
            *["Heard."] * (len(whisper.requests) - 1),
        ]

        with page.expect_download() as saved:
            page.get_by_role("link", name="Export").click()
        assert saved.value.suggested_filename == "Kitchen.md"
        assert saved.value.path().read_text() == desk.cli("notes", "show", "last").stdout
        page.get_by_role("button", name="Mission").click()
        assert "- <i>Tiles</i>\n- Heard." in page.get_by_label("Goal").input_value()
        page.get_by_label("Goal").fill("Tile it")
        page.get_by_role("link", name="Back").click()
        page.get_by_role("link", name="Edit").first.click()
        expect(page.get_by_label("Note", exact=True)).to_have_value("<i>Tiles</i>")
        page.get_by_label("Note", exact=True).fill("Slate")
        page.get_by_role("button", name="Save").click()
        expect(notes.first).to_have_text("Slate")
        page.get_by_role("button", name="Mission").click()
        expect(page.get_by_label("Goal")).to_have_value("Tile it")
        expect(page.locator("#form")).to_contain_text("before its source changed")
