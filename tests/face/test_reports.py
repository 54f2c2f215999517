"""What the page and the chat report of long work that goes wrong, or that goes on."""

import os
import pty
import re
from contextlib import closing
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from meshd_nodes.face.chat.reports import REPORTS
from meshd_nodes.face.chat.workflows import WorkList
from meshd_nodes.face.forms.form import Draft, Which
from meshd_nodes.face.forms.lookup import Lookup
from meshd_nodes.face.forms.schedules import ScheduleForm
from tests.browsers import Web, chromium, new_context
from tests.devices import eventually
from tests.face.chat.rig import chatting, on_asyncio
from tests.mind.rig import Mind, processes, sleeper
from tests.mind.workflows.candidates.test_candidates import SITE, attempt, git, order
from tests.mind.workflows.rig import begin, govern
from tests.scripted_model import Call, ScriptedModel, Stall

pytestmark = pytest.mark.needs("bwrap", "git")
expect.set_options(timeout=45_000)

AGENTS = {"writer": {"instructions": ""}, "editor": {"instructions": "", "after": ["writer"]}}
BREAKS = "[ -e broke ] && { echo No such unit >&2; exit 4; }; touch broke"
TYPOS = ["true\nture", "flase"]
LONG = f"seq -f '{'Row of the table, ' * 8}%g' 1000 > table; echo three > a"


@pytest.fixture(scope="module")
def work(module_device):
    """Three candidates of which the first is applied, and a team whose editor is at work.

    What takes time begins here at once, for the chat and for the page.
    """
    govern(desk := module_device("desk", up=False))
    (site := desk.shared / "site").mkdir()
    git(site, "init", "-q"), git(site, "commit", "--allow-empty", "-qm", "Start")
    with ScriptedModel() as model, Mind(desk.up(), model) as mind:
        works = ["echo one > a"], ["echo two > b"], [LONG]
        trial = attempt(mind, model, *works, checks=["cat a"])
        assert trial.ended() and order(trial, apply=1)["state"] == "done"
        model.script("I have written the page.", gate := Stall())
        model.otherwise = "Done."
        mind.mesh.request("team.save", {"name": "docs", "agents": AGENTS})
        team = begin(mind, "team.run", "Document the flags", team="docs")
        assert gate.reached.wait(45)
        lines = {name: sleeper() for name in ("chatted", "paged")}
        for name, line in lines.items():
            schedule(desk, name, line)
        schedule(desk, "web", BREAKS, runs=2, monitor=True)
        typos = [begin(mind, "mission.start", place=SITE, checks=TYPOS) for _ in lines]
        yield SimpleNamespace(
            desk=desk, mind=mind, model=model, trial=trial, team=team, lines=lines, typos=typos
        )


def schedule(desk, name, line, **more):
    plan = {"name": name, "every": 1, "target": "local", "args": {"command": line}, **more}
    desk.request("schedule.add", {"id": name, "plan": plan})


def mistyped(work):
    watch = work.typos.pop()
    assert watch.ended()["state"] == "failed"
    return watch


def checks(work, id):
    shown = work.desk.request("mission.show", {"conversation": id})
    return [each["command"] for each in shown["checks"]]


def firing(work, name):
    """The command of a schedule's firing that goes on."""
    eventually(lambda: processes(work.lines[name]))
    return work.lines[name]


def report(person, kind, id):
    app = person.app
    app.push_screen(REPORTS[kind](app, app.chat, "local", id, lambda _: None).sheet)


def test_at_a_terminal_a_second_apply_asks(work):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"n\n")
    asking = work.desk.spawn("candidates", "apply", work.trial.id, "2", stdin=terminal)
    said = asking.communicate(timeout=45)[1].decode()
    os.close(keyboard), os.close(terminal)
    assert "already applied candidate 1" in said and "Not applied." in said
    assert not (work.desk.shared / "site/b").exists()


@on_asyncio
async def test_in_the_chat_checks_are_mended_and_a_removed_schedules_firing_is_cancelled(work):
    watch, line = mistyped(work), firing(work, "chatted")
    async with chatting(work.desk, size=(120, 50)) as person:
        report(person, "mission", watch.id)
        await person.sees("failed     flase")
        await person.press("c", "c", "x")
        await person.sees("Remove the check `flase`?")
        await person.press("y")
        await person.sees("removed    flase  [by desk]")
        await person.press("c", "e")
        await person.sees("New check")
        await person.press("ctrl+u", *"true", "ctrl+s")
        await person.sees("Replaced.", without="New check")
        assert checks(work, watch.id) == ["true\ntrue"]
        await person.press("escape")

        await person.click("● chatted")
        await person.sees("x remove")
        await person.press("x")
        await person.sees("Remove the schedule chatted")
        await person.press("y")
        await person.sees("Removed chatted. Its last firing still runs.")
        await person.press("c")
        await person.sees("being cancelled", without="still runs")
    eventually(lambda: not processes(line))


@on_asyncio
async def test_in_the_chat_a_new_schedule_is_opened(work):
    async with chatting(work.desk, size=(120, 50)) as person:
        typed = {"name": "rare", "ask": "Well?", "when": "every", "every": "9d"}
        draft = Draft("rare", ScheduleForm.blank | typed)
        person.app.chat.storage.save_form_draft(Which("schedule"), draft)
        person.app.push_screen(WorkList(person.app.chat))
        await person.click("+ New schedule")
        await person.sees("Next firings")
        await person.press("ctrl+s")
        await person.sees("rare: active", "cancel firing")


@on_asyncio
async def test_a_scheduled_command_is_not_offered_to_become_a_question(work):
    plan = {"name": "kept", "every": 9999, "target": "local", "args": {"command": "true"}}
    work.desk.request("schedule.add", {"id": "kept", "plan": plan})
    async with chatting(work.desk) as person:
        form = ScheduleForm("kept", Lookup(person.app.chat.mesh(), "local", {}))
        fields = {each.name: each for each in await form.fields((await form.begin({})).values)}
    work.desk.request("schedule.remove", {"name": "kept"})
    assert [each.value for each in fields["what"].options] == ["command", "monitor"]


@on_asyncio
async def test_in_the_chat_a_team_is_watched_and_a_long_diff_is_read_to_its_end(work):
    async with chatting(work.desk, size=(120, 50)) as person:
        report(person, "team_run", work.team.id)
        await person.sees("writer: changed nothing", "editor: running")
        await person.press("escape")
        report(person, "candidates", work.trial.id)
        await person.sees("Candidate 2 on desk:site: failed")
        await person.press("d", "d", "d")
        await person.sees("Press m for the next")
        await person.press("m")
        await person.sees("Press m for the first")
        await person.press("a")
        await person.sees("You have already applied candidate 1")


# These come last: while Playwright is open, its thread can run no other event loop.


@pytest.fixture(scope="module")
def page(work):
    phone = {"viewport": {"width": 390, "height": 844}, "has_touch": True}
    with (
        closing(Web(work.desk)) as web,
        chromium() as browser,
        closing(new_context(browser, **phone)) as tabs,
    ):
        tabs.set_default_timeout(45_000)
        yield web.enter(tabs)


def go(page, route):
    page.goto(f"{page.url.partition('#')[0]}#/{route}")


def tap(within, name):
    within.get_by_role("button", name=name, exact=True).tap()


@pytest.mark.needs("chromium-headless-shell")
def test_on_the_page_checks_are_mended_and_a_draft_goes_with_its_mission(page, work):
    go(page, f"chat?id={(id := mistyped(work).id)}")
    expect(page.locator("#transcript .note code")).to_have_text(f"meshd mission show {id}")
    page.get_by_role("link", name="Open the report").tap()
    expect(page.locator("#checks")).to_contain_text("flase: command not found")
    expect(page.locator("#work")).not_to_contain_text(re.compile(r"\[stderr\]|meshd mission"))
    first, second = (page.locator("#checks details", has_text=each) for each in ("ture", "flase"))
    tap(second, "Remove")
    tap(page, "Yes, remove")
    expect(first.get_by_role("button")).not_to_contain_text(["Remove"])
    expect(page.locator("#outcome .badge")).to_have_text("unfinished")
    tap(first, "Replace")
    expect(typed := page.get_by_label("New check")).to_have_value("true\nture")
    tap(page, "Replace")
    expect(page.locator("#form")).to_contain_text("New check is the same check")
    typed.fill("true\ntrue")
    page.reload()
    expect(typed).to_have_value("true\ntrue")
    tap(page, "Replace")
    expect(page.locator("#outcome .badge")).to_have_text("complete")
    expect(page.locator("#checks .about")).to_contain_text(["Removed by desk"] * 2)
    expect(page.locator("#toast.problem")).to_have_count(0)
    assert checks(work, id) == ["true\ntrue"]

    page.get_by_role("link", name="Add a requirement or a check").tap()
    page.get_by_label("Requirement", exact=True).fill("A private wish")
    assert "private wish" in page.evaluate("JSON.stringify(localStorage)")
    go(page, f"storage?id={id}")
    tap(page, "Delete")
    tap(page, "Yes, delete")
    expect(page.get_by_text("The conversation is deleted.")).to_be_visible()
    assert "private wish" not in page.evaluate("JSON.stringify(localStorage)")


@pytest.mark.needs("chromium-headless-shell")
def test_on_the_page_a_folded_call_shows_its_latest_lines_under_a_header_of_one_height(page, work):
    work.model.script(Call("run", device="desk", command=f"seq 5; {sleeper()}"))
    watch = work.mind.ask(mode="auto")
    go(page, f"chat?id={watch.id}")
    expect(page.locator(".latest span")).to_have_text(["3", "4", "5"])
    height = page.locator("#head").bounding_box()["height"]
    watch.request("stop")
    expect(page.locator(".latest")).to_have_count(0)
    assert page.locator("#head").bounding_box()["height"] == height


@pytest.mark.needs("chromium-headless-shell")
def test_on_the_page_a_route_that_does_not_come_dims_the_one_before(page):
    go(page, "schedules")
    expect(old := page.locator("#page > *")).to_contain_text("New schedule")
    page.route("**/stream", lambda route: route.abort())
    go(page, "work")
    expect(old).to_have_css("opacity", "0.2")
    page.unroute("**/stream")
    expect(old).to_contain_text("New mission")
    expect(old).to_have_css("opacity", "1")


@pytest.mark.needs("chromium-headless-shell")
def test_on_the_page_a_running_team_is_listed_with_what_its_agents_did(page):
    go(page, "work")
    page.get_by_role("link", name=re.compile("Document the flags.*running")).tap()
    expect(page.locator(".card header .badge")).to_have_text(["changed nothing", "running"])


@pytest.mark.needs("chromium-headless-shell")
def test_on_the_page_candidates_are_compared_and_a_second_apply_asks(page, work):
    go(page, f"work?candidates={work.trial.id}")
    badges = page.locator(".candidates header .badge")
    expect(badges).to_have_text(["succeeded · applied", "failed", "succeeded"])
    page.get_by_role("link", name="Next part").tap()
    expect(page.locator("#diff-3")).to_contain_text("table, 1000")
    tap(page.locator("#candidate-3"), "Apply")
    expect(page.locator("#confirm-text")).to_contain_text("already applied candidate 1")
    tap(page, "Yes, apply")
    expect(page.locator("#candidate-3 .problem")).to_contain_text("site/a is now in the way")
    expect(page.locator("#outcome .badge")).to_have_text("applied")
    page.set_viewport_size({"width": 1440, "height": 900})
    boxes = [page.locator(f"#candidate-{number}").bounding_box() for number in (1, 2, 3)]
    assert len({box["y"] for box in boxes}) == 1 and boxes[0]["width"] > 340
    assert page.locator("#diff-1 pre").bounding_box()["width"] > 1000


@pytest.mark.needs("chromium-headless-shell")
def test_on_the_page_a_removed_schedules_firing_is_cancelled(page, work):
    line = firing(work, "paged")
    work.desk.request("schedule.pause", {"name": "paged"})
    go(page, "schedules?name=paged")
    tap(page, "Remove")
    tap(page, "Yes, remove")
    expect(page.locator("#removed")).to_contain_text("still runs")
    tap(page.locator("#removed"), "Cancel the firing")
    expect(page.locator("#removed")).to_contain_text("has ended")
    assert not processes(line)
    page.go_back()
    expect(page.get_by_text("No such schedule")).to_be_visible()


@pytest.mark.needs("chromium-headless-shell")
def test_on_the_page_a_monitor_shows_its_stderr_and_its_earlier_firings(page):
    go(page, "schedules?name=web&firings-shown=1")
    expect(page.locator("#firings-list pre:visible")).to_contain_text("stderr: No such unit")
    expect(page.locator("#firings-rest")).to_contain_text("1 of 2 shown")
    page.get_by_role("link", name="Show more").tap()
    expect(page.locator("#firings-list .badge")).to_have_text(["failed", "succeeded"])


@pytest.mark.needs("chromium-headless-shell")
def test_on_the_page_a_short_list_keeps_the_older_work_that_runs(page, work):
    begin(work.mind, "team.run", "A later task", team="docs").ended()
    go(page, "work?work-team_run-shown=1")
    rows = page.locator("#work-team_run-list strong")
    expect(page.locator("#work-team_run-rest")).to_contain_text("1 of 2 shown")
    expect(rows).to_have_text(["Document the flags"])
    page.get_by_role("link", name="Show more").tap()
    expect(rows).to_have_text(["Document the flags", "A later task"])
