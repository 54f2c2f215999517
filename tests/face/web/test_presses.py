"""No control on the page takes a press that was meant for another.

A press carries the time at which it was made, so a busy machine changes no outcome.
"""

import time
from contextlib import closing
from secrets import token_hex

import pytest
from playwright.sync_api import expect

from tests.browsers import Web, chromium, new_context
from tests.policies import waiting
from tests.scripted_model import Call, Say, ScriptedModel, Stall

pytestmark = pytest.mark.needs("chromium-headless-shell")
expect.set_options(timeout=45_000)

PHONE = {"viewport": {"width": 390, "height": 844}, "has_touch": True, "is_mobile": True}
DESK = {"viewport": {"width": 1440, "height": 900}}
_KEYS = {"Enter": (13, "\r"), " ": (32, " ")}


class Person:
    def __init__(self, page, touch):
        self.page, self._touch = page, touch
        self._input = page.context.new_cdp_session(page)
        self.actions = []  # What the page has asked the server to do.
        page.on("request", lambda sent: self.actions.extend(sent.url.split("/do/")[1:]))

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True).first

    def aim(self, control):
        expect(control).to_be_enabled()
        box = control.bounding_box()
        return {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}

    def tap(self, point, at=None):
        if self._touch:
            at = self._send("Touch", at, type="touchStart", touchPoints=[point])
            return self._send("Touch", at, type="touchEnd", touchPoints=[])
        mouse = {"button": "left", "clickCount": 1, **point}
        at = self._send("Mouse", at, type="mousePressed", **mouse)
        return self._send("Mouse", at, type="mouseReleased", **mouse)

    def key(self, key, at=None, *, repeat=False):
        code, text = _KEYS[key]
        which = {"key": key, "windowsVirtualKeyCode": code}
        at = self._send("Key", at, type="keyDown", text=text, autoRepeat=repeat, **which)
        return self._send("Key", at, type="keyUp", **which)

    def is_told(self):
        expect(self.page.locator("#ignored")).to_contain_text("Ignored")

    def _send(self, kind, at, **event):
        at = at or time.time()
        time.sleep(max(0, at - time.time()))
        self._input.send(f"Input.dispatch{kind}Event", {"timestamp": at, **event})
        return at


@pytest.fixture(scope="module")
def model(laptop):
    with ScriptedModel() as model:
        model.install(laptop.state)
        yield model


@pytest.fixture(scope="module")
def web(laptop):
    with closing(Web(laptop)) as web:
        yield web


@pytest.fixture(scope="module")
def contexts(web):
    with chromium() as browser:
        found = {"touch": PHONE, "mouse": DESK}
        for name, options in found.items():
            found[name] = new_context(browser, base_url=web.url, **options)
            found[name].set_default_timeout(45_000)
            web.enter(found[name]).close()
        yield found


@pytest.fixture
def visit(contexts):
    pages, faults = [], []

    def visit(route, by="mouse"):
        pages.append(page := contexts[by].new_page())
        page.on("pageerror", lambda error: faults.append(error))
        page.goto(f"/#/{route}")
        return Person(page, by == "touch")

    yield visit
    for page in pages:
        page.close()
    assert faults == []


@pytest.fixture
def agent(laptop):
    with laptop.connect("model") as agent:
        yield agent
    for id in waiting(laptop):
        laptop.request("answer", {"id": id, "allow": False})


def two_cards(agent, you):
    names = [token_hex(4) for _ in range(2)]  # New files, so that both cards have one height.
    runs = [agent.start("local", "write_file", {"path": name, "content": "x"}) for name in names]
    expect(you.page.locator(".approval")).to_have_count(2)
    return runs


@pytest.mark.parametrize(("by", "gap"), [("touch", 0.1), ("touch", 0.7), ("mouse", 0.3)])
def test_a_double_tap_on_approve_answers_one_card(visit, agent, laptop, by, gap):
    you = visit("approvals", by)
    _, second = two_cards(agent, you)
    first = you.tap(point := you.aim(you.button("Approve")))
    expect(you.page.locator(".approval")).to_have_count(1)
    you.tap(point, first + gap)
    you.is_told()
    assert you.actions == ["approvals.answer"] and list(waiting(laptop)) == [second.id]
    you.tap(you.aim(you.button("Deny")))
    assert second.wait().state == "rejected"


@pytest.mark.parametrize("by", ["touch", "mouse"])
def test_a_tap_just_after_another_person_answered_approves_nothing(visit, agent, laptop, by):
    you = visit("approvals", by)
    first, _ = two_cards(agent, you)
    point, answered = you.aim(you.button("Approve")), time.time()
    laptop.request("answer", {"id": first.id, "allow": False})
    expect(you.page.locator(".approval")).to_have_count(1)
    you.tap(point, answered + 0.7)
    you.is_told()
    assert you.actions == []


@pytest.mark.parametrize("by", ["touch", "keyboard"])
def test_a_press_for_a_card_does_not_count_for_its_new_content(visit, agent, laptop, by):
    (folder := laptop.home / "Mesh").mkdir(exist_ok=True)
    (file := folder / by).write_text("old\n")
    run = agent.start("local", "write_file", {"path": by, "content": "mine\n"})
    you = visit("approvals", "touch")
    point = you.aim(you.button("Approve"))
    expect(you.page.locator(".approval .problem")).to_have_count(0)
    you.button("Approve").focus()
    file.write_text("theirs\n")
    first = you.tap(point) if by == "touch" else you.key("Enter")
    expect(you.page.locator(".approval")).to_contain_text("-theirs")
    expect(you.page.locator(".approval .problem")).to_contain_text("has changed")
    if by == "touch":
        you.tap(you.aim(you.button("Approve")), first + 0.7)
    else:
        you.key("Enter", first + 0.7)
    you.is_told()
    assert you.actions == ["approvals.answer"] and file.read_text() == "theirs\n"
    you.button("Approve").tap()
    assert run.wait().state == "succeeded" and file.read_text() == "mine\n"


def test_a_card_that_has_not_moved_takes_a_press_at_once(visit, agent, laptop):
    you = visit("approvals")
    first, second = two_cards(agent, you)
    point, answered = you.aim(you.button("Deny")), time.time()
    laptop.request("answer", {"id": second.id, "allow": False})
    expect(you.page.locator(".approval")).to_have_count(1)
    you.tap(point, answered + 0.1)
    assert first.wait().state == "rejected"


@pytest.mark.parametrize("by", ["touch", "mouse"])
def test_a_double_tap_on_send_sends_and_does_not_stop(visit, model, by):
    model.script(Say("Once ", gate := Stall(), "upon."), "Second.")
    you = visit("chat", by)
    for queued, (text, label) in enumerate((("A story", "Send"), ("More", "Queue"))):
        you.page.get_by_label("Message").fill(text)
        first = you.tap(point := you.aim(you.button(label)))
        expect(you.page.locator("#draft")).to_have_text("Once")
        expect(you.page.locator("#queue .queued")).to_have_count(queued)
        you.tap(point, first + 0.5)
    gate.release()
    expect(you.page.locator("#transcript .answer")).to_have_text(["Once upon.", "Second."])
    assert you.actions == ["chat.send"] * 2


def test_enter_twice_on_approve_does_not_send_the_draft(visit, model):
    model.script(Call("write_file", device="laptop", path="c", content="x"), "Written.")
    you = visit("chat")
    you.page.get_by_label("Message").fill("Write")
    you.key("Enter")
    expect(you.button("Approve")).to_be_enabled()
    you.page.get_by_label("Message").fill("Half a thought")
    you.button("Approve").focus()
    first = you.key("Enter")
    expect(you.page.locator("#transcript .answer")).to_have_text(["Written."])
    you.key("Enter", first + 0.3)
    you.is_told()
    you.key("Enter", first + 1.5)
    expect(you.page.get_by_label("Message")).to_have_value("Half a thought")
    assert you.actions == ["chat.send", "chat.answer"]


@pytest.fixture
def schedule(laptop):
    name = f"s{time.time_ns()}"
    plan = {"name": name, "every": 9999, "target": "local", "args": {"argv": ["true"]}}
    laptop.request("schedule.add", {"id": name, "plan": plan})
    return name


def test_a_double_tap_on_pause_or_resume_does_not_undo_itself(visit, schedule):
    you = visit(f"schedules?name={schedule}", "touch")
    for label, state, other in (("Pause", "paused", "Resume"), ("Resume", "active", "Pause")):
        first = you.tap(you.aim(you.button(label)))
        expect(you.page.locator(".standing .badge")).to_have_text(state)
        # A next time on another day takes one more line, so the button may have moved.
        you.tap(you.aim(you.button(other)), first + 0.7)
        you.is_told()
    assert you.actions == ["schedules.pause", "schedules.resume"]


def test_space_after_pause_removes_nothing_and_remove_asks_first(visit, schedule, laptop):
    you = visit(f"schedules?name={schedule}")
    expect(you.button("Pause")).to_be_enabled()
    you.button("Pause").focus()
    you.key(" ")
    expect(you.button("Resume")).to_be_enabled()
    expect(you.page.locator("button:focus")).to_have_count(0)
    you.key(" ")
    you.page.keyboard.press("Tab")
    you.button("Remove").focus()
    you.key("Enter")
    expect(you.page.get_by_role("dialog")).to_contain_text(schedule)
    expect(you.button("Go back")).to_be_enabled()
    you.key("Enter", repeat=True)
    expect(you.button("Go back")).to_be_focused()
    you.button("Go back").click()
    assert you.actions == ["schedules.pause"]
    you.button("Remove").click()
    you.button("Yes, remove").click()
    expect(you.page.locator("#toast")).to_have_text(f"Removed {schedule}.")


def test_a_question_goes_when_its_control_does(visit, schedule, laptop):
    laptop.request("schedule.pause", {"name": schedule})
    you = visit(f"schedules?name={schedule}")
    you.button("Remove").click()
    expect(you.page.get_by_role("dialog")).to_be_visible()
    laptop.request("schedule.resume", {"name": schedule})
    expect(you.page.get_by_role("dialog")).to_be_hidden()
    assert you.actions == []


def test_double_taps_revoke_one_browser_after_asking(visit, web, laptop):
    for _ in range(2):
        web.headers(web.link("observer"))
    you = visit("devices", "touch")
    you.page.get_by_text("this device").wait_for()  # Its card moves the browsers down.
    observers = you.page.locator(".item", has_text="observer")
    first = you.tap(point := you.aim(observers.first.get_by_role("button")))
    you.tap(point, first + 0.2)
    first = you.tap(point := you.aim(you.button("Yes, revoke")))
    expect(observers).to_have_count(1)
    you.tap(point, first + 0.4)
    expect(you.page.get_by_role("dialog")).to_be_hidden()
    assert you.actions == ["devices.revoke"]


def test_a_link_that_has_taken_anothers_place_is_not_followed(visit, laptop):
    laptop.cli("call", "local", "info", check=True)
    you = visit("runs")
    rows = you.page.locator("a.item")
    point, top = you.aim(rows.first), rows.first.get_attribute("href")
    changed = time.time()
    laptop.cli("call", "local", "info", check=True)
    expect(rows.first).not_to_have_attribute("href", top)
    you.tap(point, changed + 0.3)
    you.is_told()
    assert you.page.url.endswith("#/runs")


def test_enter_on_a_link_that_once_took_anothers_place_follows_it(visit, laptop):
    """Firefox gives such a click a count, as if it came from a pointer."""
    laptop.cli("call", "local", "info", check=True)
    you = visit("runs")
    first = you.page.locator("a.item").first
    top = first.get_attribute("href")
    laptop.cli("call", "local", "info", check=True)
    expect(first).not_to_have_attribute("href", top)
    expect(first).not_to_have_attribute("aria-disabled", "true")
    first.focus()
    first.evaluate(
        "it => it.dispatchEvent(new PointerEvent('click', {detail: 1, cancelable: true}))"
    )
    expect(you.page.get_by_role("link", name="All runs")).to_be_visible()


def test_the_tap_that_closes_the_menu_presses_nothing_under_it(visit, model):
    model.script(Call("write_file", device="laptop", path="d", content="x"), "Not written.")
    you = visit("chat", "touch")
    you.page.get_by_label("Message").fill("Write")
    you.button("Send").tap()
    point = you.aim(you.button("Approve"))
    you.button("Conversations").tap()
    you.tap({**point, "x": point["x"] + 30})  # The part of the button that is beside the menu.
    you.is_told()
    you.button("Deny").tap()
    expect(you.page.locator("#transcript .answer")).to_have_text(["Not written."])
    assert you.actions == ["chat.send", "chat.answer"]
