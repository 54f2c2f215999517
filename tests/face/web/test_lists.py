"""On a phone: nothing is cut in silence, every page can be reached, and errors do not stay."""

import re
from contextlib import closing

import pytest
from playwright.sync_api import expect

from tests.browsers import Web, chromium, new_context
from tests.devices import eventually, pair
from tests.mind.rig import Mind
from tests.policies import set_policy
from tests.proxy import Proxy
from tests.scripted_model import Call, ScriptedModel

pytestmark = pytest.mark.needs("chromium-headless-shell", "bwrap")
expect.set_options(timeout=45_000)
PHONE = {"viewport": {"width": 390, "height": 844}, "has_touch": True, "is_mobile": True}


@pytest.fixture(scope="module")
def model():
    with ScriptedModel() as model:
        yield model


@pytest.fixture(scope="module")
def mind(laptop, model):
    with Mind(laptop, model) as mind:
        yield mind


@pytest.fixture(scope="module")
def page(laptop, mind):
    with closing(Web(laptop)) as web, chromium() as browser:
        page, faults = new_context(browser, base_url=web.url, **PHONE).new_page(), []
        page.set_default_timeout(45_000)
        page.on("pageerror", lambda error: faults.append(error))
        page.goto(web.link())
        page.get_by_role("button", name="Enter").wait_for()
        page.reload()  # The link has left the address bar, and still works.
        page.get_by_role("button", name="Enter").tap()
        page.locator("#head h1").wait_for()
        yield page
        assert faults == []


def tap(page, role, name):
    page.get_by_role(role, name=name, exact=True).tap()


def test_a_wrong_address_has_a_way_on_and_all_tabs_are_in_reach(page):
    for address, cause in (("chta", "Did you mean 'chat'"), ("audit?until=x", "'until'")):
        page.goto(f"/#/{address}")
        page.reload()
        expect(page.locator("main")).to_contain_text(cause)
    for tab in page.locator("#pages > :is(a, button)").all():
        expect(tab).to_be_in_viewport(ratio=1)
    tap(page, "button", "More")
    tap(page, "link", "Devices")
    expect(page.locator("main h1")).to_have_text("Devices")
    expect(page.locator("#more-pages")).to_be_hidden()
    for key in ("m", "ArrowRight", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("main h1")).to_have_text("Approvals")


def test_a_list_grows_in_place_and_back_and_a_reload_return_to_it(page, mind):
    for number in range(45):
        mind.request("create", id=f"empty{number}", title=f"Empty {number}")
    page.goto("/#/devices")
    page.goto("/#/storage")
    rows = page.locator("#largest .item")
    expect(page.locator("#largest .more")).to_contain_text("30 of 45 shown")
    tap(page, "link", "Show more")
    expect(rows).to_have_count(45)
    expect(rows.nth(29)).to_be_in_viewport()
    expect(rows.nth(30)).to_be_focused()
    page.reload()
    expect(rows.nth(29)).to_be_in_viewport()
    rows.nth(40).tap()
    expect(page.locator("main h1")).to_have_text("Conversation")
    for returning in (page.go_back, page.reload):
        returning()
        expect(rows.nth(40)).to_be_in_viewport()
    page.go_back()
    expect(page.locator("main h1")).to_have_text("Devices")


def test_show_more_pressed_twice_leaves_the_drawer_open(page, mind):
    for number in range(45):
        mind.request("create", id=f"empty{number}", title=f"Empty {number}")
    page.goto("/#/chat")
    tap(page, "button", "Conversations")
    page.get_by_role("link", name="Show more").evaluate("link => (link.click(), link.click())")
    assert page.locator("#sidebar").is_visible()
    expect(page.locator("#sidebar .row")).to_have_count(45)
    page.go_back()
    expect(page.locator("#sidebar")).to_be_hidden()


def test_the_drawer_is_a_step_of_the_history_as_soon_as_it_opens(page):
    page.goto("/#/chat")
    page.locator("#sidebar").evaluate("""drawer => {
        drawer.showPopover();
        drawer.querySelector("#find").value = "early";
        drawer.querySelector("form").requestSubmit();
    }""")
    expect(page.locator("#sidebar")).to_contain_text("Nothing matches")
    page.go_back()
    expect(page.locator("#sidebar")).to_be_hidden()
    assert page.url.endswith("#/chat")


def test_a_search_opens_at_its_match_and_a_long_diff_opens_whole(page, laptop, mind, model):
    set_policy(laptop, {}, {"effect": "allow", "tool": "run"})
    model.script(Call("run", device="laptop", command="seq 20000 > long"), "来週は東京です。")
    (watch := mind.ask("Count")).ended()
    page.goto("/#/chat")
    tap(page, "button", "Conversations")
    page.get_by_label("Search conversations").fill("count 東京")
    page.keyboard.press("Enter")
    page.locator(".row", has=page.locator("mark", has_text="東京")).tap()
    expect(page.locator("#transcript").get_by_text("来週は東京です。")).to_be_in_viewport()
    expect(page.locator("#sidebar")).to_be_hidden()
    page.go_back()
    expect(page.locator("#sidebar mark").first).to_be_visible()
    page.go_back()
    expect(page.locator("#sidebar")).to_be_hidden()
    expect(page).to_have_url(re.compile("#/chat$"))
    expect(page.locator("#find")).to_have_value("")
    page.goto(f"/#/changes?id={watch.id}")
    shown = page.locator(".added:visible")
    expect(shown).not_to_contain_text("+20000")
    page.get_by_text("Show 19,941 more lines").tap()
    expect(shown).to_contain_text("+20000")
    expect(page.get_by_text("Show less")).not_to_be_in_viewport()  # The text has not jumped.
    assert page.locator("pre:visible").bounding_box()["width"] > 300


def test_a_waiting_turn_has_one_word_and_a_timed_approval_shows_its_device(
    page, laptop, mind, model
):
    set_policy(laptop, {})
    model.script(Call("write_file", device="laptop", path="note", content="x"), "Written.")
    (watch := mind.ask("Write")).question()
    page.goto(f"/#/chat?id={watch.id}")
    words = page.locator("#head .badge, .row[aria-current] .badge")
    expect(words).to_have_text(["waiting for approval"] * 2)
    for command in (["history"], ["history", watch.id]):
        assert "waiting for approval" in laptop.cli(*command, check=True).stdout
    tap(page, "button", "For an hour")
    watch.ended()
    tap(page, "link", "Approvals")
    covered = page.locator(".item").get_by_text("on laptop")
    expect(covered.get_by_role("link")).to_have_attribute("href", re.compile(watch.id))
    assert covered.evaluate("each => each.scrollWidth <= each.clientWidth")


def test_errors_go_when_a_device_or_the_daemon_is_back(page, laptop, new_device):
    study = new_device("study")
    with closing(Proxy(study)) as proxy:
        pair(laptop, study, at=proxy.address, face="operator")
        with Mind(laptop, name="study") as far:
            id = far.request("create", id="far", title="Far")["id"]
        page.goto(f"/#/storage?mind=study&id={id}")
        page.get_by_label("Title").wait_for()
        proxy.cut()
        eventually(lambda: not laptop.sees(study))
        tap(page, "button", "Rename")
        expect(page.locator("#toast")).to_contain_text("study")
        page.locator("main .problem").wait_for()
        proxy.heal()
        expect(page.locator(".problem:visible")).to_have_count(0)
    laptop.kill()
    expect(page.locator("#connection")).to_contain_text("meshd up")
    tap(page, "button", "Rename")
    expect(page.locator("#toast")).to_contain_text("meshd up")
    laptop.up()
    expect(page.locator("#toast")).to_be_empty()
