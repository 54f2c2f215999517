"""A conversation on the page of `phone`, which is only a Face. Its Mind is behind a proxy."""

import re
from contextlib import closing

import pytest
from playwright.sync_api import expect

from tests.browsers import Web, chromium, new_context
from tests.devices import eventually
from tests.face.only import face_of, long_conversation
from tests.mind.rig import Mind
from tests.pictures import PLACE, opened, photo
from tests.scripted_model import Call, Say, ScriptedModel, Stall, Status

pytestmark = pytest.mark.needs("chromium-headless-shell")
expect.set_options(timeout=45_000)

_GIVE = """([type, name, text]) => {
    const data = new DataTransfer(), how = { bubbles: true, cancelable: true };
    data.items.add(new File([text], name));
    document.body.dispatchEvent(type === "paste"
        ? new ClipboardEvent(type, { ...how, clipboardData: data })
        : new DragEvent(type, { ...how, dataTransfer: data }));
}"""

_KEPT = """async () => {
    const shelf = await new Promise((done) => indexedDB.open("meshd").onsuccess = done);
    const counting = shelf.target.result.transaction("shelf").objectStore("shelf").count();
    await new Promise((done) => counting.onsuccess = done);
    return [counting.result, JSON.stringify([{ ...localStorage }, { ...sessionStorage }])];
}"""


@pytest.fixture(scope="module")
def phone(module_device, laptop):
    with face_of(laptop, module_device) as phone:
        yield phone


@pytest.fixture(scope="module")
def model(laptop):
    with ScriptedModel() as model:
        model.install(laptop.state, window=1_000_000)
        model.add(laptop.state, "large")
        yield model


@pytest.fixture(scope="module")
def tab(phone):
    """One for all the tests, since loading the page costs more than most of them."""
    size = {"viewport": {"width": 390, "height": 844}, "has_touch": True, "is_mobile": True}
    with chromium() as browser, closing(Web(phone)) as web:
        context = new_context(browser, base_url=web.url, **size)
        context.set_default_timeout(45_000)
        yield web.enter(context)
        context.close()


@pytest.fixture
def page(tab, phone, laptop, model):
    model.reset()
    phone.proxy.heal()
    eventually(lambda: phone.sees(laptop))
    faults = []
    tab.on("pageerror", note := lambda error: faults.append(error))
    tab.goto("/#/chat?mind=laptop")
    expect(tab.locator("#head")).to_have_text("New conversation on laptop")
    yield tab
    tab.remove_listener("pageerror", note)
    assert faults == model.rejected == []


def tap(page, name):
    page.get_by_role("button", name=name, exact=True).tap()


def say(page, text):
    page.get_by_label("Message").fill(text)
    page.locator("#send").tap()


def choose(page, name, data):
    with page.expect_file_chooser() as choosing:
        tap(page, "Attach files")
    choosing.value.set_files({"name": name, "mimeType": "", "buffer": data})


def test_a_device_that_is_no_mind_says_how_to_get_one_and_then_opens_on_it(page, phone, laptop):
    laptop.grant(phone, face="none")
    page.goto("/#/chat")
    expect(page.locator(".mindless")).to_contain_text("meshd grant phone --face operator")
    expect(page.get_by_label("Message")).to_be_hidden()
    laptop.grant(phone, face="operator")
    expect(page.locator("#head")).to_have_text("New conversation on laptop")
    page.goto("/#/artifacts")
    expect(page).to_have_url(re.compile(r"artifacts\?mind=laptop"))


def test_files_and_choices_outlast_reloads_and_a_cut_link_and_arrive_once(page, phone, model):
    model.script("Seen.")
    page.route("**/upload/chat.convert", lambda route: route.abort())
    choose(page, "cat.jpg", photo((2016, 1512)))
    expect(page.locator(".attachment")).to_contain_text("Trying again")
    page.get_by_label("Mode", exact=True).select_option("strict")
    page.get_by_label("Model").select_option("large")
    page.get_by_label("Message").fill("What is this?")
    page.unroute("**/upload/chat.convert")
    page.reload()
    expect(page.get_by_role("img", name="cat.jpg")).to_be_visible()
    expect(page.get_by_label("Mode", exact=True)).to_have_value("strict")
    page.evaluate(_GIVE, ["paste", "pasted.txt", "From the clipboard"])
    page.evaluate(_GIVE, ["drop", "unwanted.txt", "Not this"])
    tap(page, "Remove unwanted.txt")

    def lose_the_reply(route):
        route.fetch()
        route.abort()

    page.route("**/upload/chat.send", lose_the_reply, times=1)
    with page.expect_event("requestfailed", lambda request: "chat.send" in request.url):
        page.locator("#send").dblclick()
    phone.proxy.cut()
    page.reload()
    phone.proxy.heal()
    expect(page.locator("#transcript .answer")).to_have_text("Seen.")
    expect(page.locator(".said")).to_contain_text(["What is this?phone · attached pasted.txt"])
    expect(page.locator(".said img")).to_have_js_property("naturalHeight", 1662)
    expect(page.get_by_label("Mode", exact=True)).to_have_value("strict")
    expect(page.locator(".attachment, .queued")).to_have_count(0)
    (request,) = model.requests
    (sent,) = request.images
    red, _, blue = opened(sent).getpixel((900, 10))
    assert blue > 200 > red and PLACE not in sent and request.body["model"] == "large"
    assert "From the clipboard" in str(request.body) and "Not this" not in str(request.body)


def test_a_file_that_cannot_go_is_refused_before_the_message_is_sent(page, model):
    choose(page, "a.zip", b"PK\0\xff")
    page.evaluate(f"({_GIVE})(['drop', 'film.mp4', new Uint8Array(33 << 20)])")
    causes = ["is not text, an image or a PDF", "over 32 MiB"]
    expect(page.locator(".attachment.problem")).to_contain_text(causes)
    say(page, "Look")
    expect(page.locator("#toast")).to_contain_text("First remove the file")
    expect(page.get_by_label("Message")).to_have_value("Look")
    tap(page, "Remove a.zip")
    tap(page, "Remove film.mp4")
    expect(page.locator(".attachment")).to_have_count(0)
    assert model.requests == []


def test_a_hanging_model_is_named_and_timed_and_a_failed_turn_is_retried_once(page, model):
    model.script(Say(gate := Stall(), Call("devices")), Status(400), "Short.", "Long.")
    say(page, "Which devices?")
    expect(page.locator("#working")).to_have_text(re.compile(r"Waiting for \S+ to answer · .*\d s"))
    say(page, "word " * 200 + "THE END")
    expect(page.locator("#queue").get_by_text("THE END")).to_be_hidden()
    page.locator("#queue summary", has_text="more characters").tap()
    expect(page.locator("#queue").get_by_text("THE END")).to_be_visible()
    tap(page, "Remove")
    page.locator("#confirm-yes").tap()
    expect(page.locator("#queue")).to_be_empty()
    gate.release()
    expect(page.locator("#head .badge")).to_have_text("failed")
    page.locator("#retry").evaluate("button => { button.click(); button.click() }")
    expect(page.locator("#transcript .answer")).to_have_text("Short.")
    expect(page.locator(".said p")).to_have_text(["Which devices?", re.compile("^Go on")])
    expect(page.locator("#retry, .working, .queued")).to_have_count(0)


def test_no_approver_can_only_deny_and_a_deletion_leaves_no_draft(page, phone, laptop, model):
    model.script(Call("write_file", device="laptop", path="a", content=""), "Refused.")
    laptop.grant(phone, approver=False)
    say(page, "Write")
    expect(page.locator("#questions")).to_contain_text("not an approver there. Answer it on laptop")
    expect(page.locator("#questions button")).to_have_text(["Deny"])
    page.get_by_label("Message").fill("A secret")
    choose(page, "secret.txt", b"Hush")
    expect(page.locator(".attachment")).to_contain_text(" of text")
    tap(page, "Deny")
    expect(page.locator("#transcript .answer")).to_have_text("Refused.")
    id, (files, kept) = page.url.partition("id=")[2], page.evaluate(_KEPT)
    assert files == 1 and "A secret" in kept and id in kept
    page.locator("#head h1 a").tap()
    tap(page, "Delete")
    page.locator("#confirm-yes").tap()
    expect(page.locator("#head")).to_have_text("New conversation on laptop")
    eventually(lambda: page.evaluate(_KEPT)[0] == 0)
    assert not re.search(f"secret|{id}", page.evaluate(_KEPT)[1])


def test_an_old_match_opens_without_all_that_follows_it(page, laptop, model):
    with Mind(laptop) as mind:
        long_conversation(mind, model, steps=2)
    tap(page, "Conversations")
    page.locator("#find").fill("needle")
    page.keyboard.press("Enter")
    page.get_by_role("link", name="is here").tap()
    expect(page.locator("[data-match]")).to_contain_text("needle")
    expect(page.locator("[data-match]")).to_be_in_viewport()
    expect(page.locator("#transcript")).not_to_contain_text("Finished.")
    page.get_by_role("link", name="Show later").tap()
    expect(page.locator("#transcript")).to_contain_text("Finished.")
    model.script("Here.")
    say(page, "Where were we?")
    expect(page.locator("#transcript .answer").last).to_have_text("Here.")
    expect(page.locator("#transcript .answer").last).to_be_in_viewport()


def test_the_storage_page_says_where_a_hands_part_is_freed(page):
    page.goto("/#/storage")
    expect(page.locator("#elsewhere")).to_contain_text(["runs on laptop"])
