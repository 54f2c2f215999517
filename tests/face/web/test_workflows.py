"""Missions, candidates, projects, teams and agents on the web page."""

from contextlib import closing

import pytest
from playwright.sync_api import expect

from tests.browsers import Web, chromium, new_context
from tests.face.worked import AS_TEXT, furnish
from tests.mind.workflows.rig import write
from tests.scripted_model import ScriptedModel

pytestmark = pytest.mark.needs("chromium-headless-shell", "bwrap", "git")
expect.set_options(timeout=45_000)


@pytest.fixture(scope="module")
def desk(module_device):
    desk = module_device("desk", up=False)
    with ScriptedModel() as desk.model:
        furnish(desk, desk.model)
        yield desk


@pytest.fixture(scope="module")
def page(desk):
    with closing(Web(desk)) as web, chromium() as browser, closing(new_context(browser)) as tabs:
        tabs.set_default_timeout(45_000)
        yield web.enter(tabs)


def send_twice(page):
    """The form arrives, and its answer is lost. It is sent again after a reload."""
    page.route("**/do/work.submit", lambda route: (route.fetch(), route.abort()))
    page.keyboard.press("Control+Enter")
    expect(page.locator("#form-message")).to_contain_text("does not answer")
    page.unroute("**/do/work.submit")
    page.reload()
    expect(page.locator("#form :focus")).not_to_have_value("")
    page.keyboard.press("Control+Enter")


def choose(page, kind):
    page.get_by_role("link", name="Work", exact=True).click()
    page.locator(f"#work-{kind}-list .item").first.click()


def test_a_mission_is_added_to_and_resumed(page, desk):
    choose(page, "mission")
    expect(page.locator("#checks .badge")).to_have_text(["passed", "failed"])
    page.get_by_role("link", name="Add a requirement").click()
    page.get_by_label("Requirement", exact=True).fill("In blue")
    send_twice(page)
    expect(page.locator("#requirements .item")).to_have_count(2)
    expect(page.locator("#requirements b")).to_have_count(0)
    desk.model.script(write("done"), "Now it is.")
    page.get_by_role("button", name="Resume").click()
    expect(page.locator("#outcome .badge")).to_have_text("complete")
    expect(page.locator("#requirements .item")).to_have_count(2)


def test_a_candidate_is_shown_and_applied(page, desk):
    choose(page, "candidates")
    expect(page.locator("pre .added").last).to_have_text(f"+Hello {AS_TEXT}")
    page.get_by_role("button", name="Apply").click()
    page.get_by_role("button", name="Yes, apply").click()
    expect(page.locator("#outcome .badge")).to_have_text("applied")
    assert (desk.shared / "site/page.html").exists()
    page.get_by_role("link", name="Changes and undo").click()
    expect(page.get_by_role("button", name="Undo", exact=True)).to_be_visible()


@pytest.mark.parametrize(
    ("kind", "sign"), [("project", "Heard."), ("team", "editor"), ("agent", "exit code 1")]
)
def test_a_task_is_given_from_the_list(page, desk, kind, sign):
    desk.model.otherwise = "Heard."
    choose(page, kind)
    page.locator(f"#work-{kind}-list a.button").last.click()
    page.get_by_label("Task").fill(f"Go, {kind}")
    send_twice(page)
    expect(page.locator("#transcript")).to_contain_text(sign)
    listed = desk.request("conversation.list", {})["conversations"]
    assert sum(f"Go, {kind}" in each["title"] for each in listed) == 1


def test_a_refused_schedule_is_mended_and_an_edit_meets_another(page, desk):
    page.get_by_role("link", name="Schedules", exact=True).click()
    page.get_by_role("link", name="New schedule").click()
    page.get_by_label("Name").fill("nightly")
    page.get_by_label("What").select_option("command")
    page.get_by_label("On", exact=True).fill("dusk")
    page.get_by_label("Command", exact=True).fill("echo <b>")
    page.get_by_label("Time", exact=True).fill("2:30")
    expect(page.locator("output")).to_contain_text("At 02:30 every day")
    page.keyboard.press("Control+Enter")
    expect(page.locator(".field:has([aria-invalid]:focus)")).to_contain_text("is called 'dusk'")
    page.get_by_label("On", exact=True).fill("desk")
    send_twice(page)
    page.get_by_role("link", name="Edit").click()
    page.get_by_label("Command", exact=True).fill("echo mine")
    plan = desk.request("schedule.show", {"name": "nightly"})["plan"]
    theirs = plan | {"cron": "0 4 * * *", "args": plan["args"] | {"network": False}}
    desk.request("schedule.edit", {"before": plan, "plan": theirs})
    page.keyboard.press("Control+Enter")
    expect(page.locator("#form-message")).to_contain_text("changed elsewhere")
    expect(page.get_by_label("Time", exact=True)).to_have_value("04:00")
    page.keyboard.press("Control+Enter")
    expect(page.locator("#form")).to_have_count(0)  # The first saving's message may still show.
    expect(page.locator("#toast")).to_contain_text("Saved nightly")
    saved = desk.request("schedule.show", {"name": "nightly"})["plan"]
    assert saved == theirs | {"args": {"command": "echo mine", "network": False}}
