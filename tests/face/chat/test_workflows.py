"""Missions, candidates, projects, teams and agents in the terminal chat."""

import pytest
from textual import events

from tests.face.chat.rig import chatting, on_asyncio
from tests.face.worked import AS_TEXT, furnish
from tests.mind.workflows.rig import write
from tests.scripted_model import ScriptedModel

pytestmark = pytest.mark.needs("bwrap", "git")


@pytest.fixture(scope="module")
def desk(module_device):
    desk = module_device("desk", up=False)
    with ScriptedModel() as desk.model:
        furnish(desk, desk.model)
        yield desk


async def choose(person, title):
    await person.press("ctrl+p")
    await person.click("Missions, candidates")
    await person.sees("Work on desk", "coder")
    await person.click(title)


@on_asyncio
async def test_a_mission_is_read_and_resumed(desk):
    async with chatting(desk, size=(80, 30)) as person:
        await choose(person, "Finish")
        await person.sees(f"1. Finish {AS_TEXT}", "failed     cat done", "paused, 1 of 2")
        desk.model.script(write("done"), "Now it is.")
        await person.press("r")
        await person.sees(without="paused, 1 of 2")
        await person.press("o")
        await person.sees("The mission is complete")


@on_asyncio
async def test_a_candidate_is_applied_only_once_its_diff_is_shown(desk):
    async with chatting(desk) as person:
        await choose(person, "Write a page")
        await person.sees("succeeded, 1 file")
        await person.press("a")
        await person.sees("First choose a diff")
        await person.press("d")
        await person.sees(f"+Hello {AS_TEXT}")
        await person.press("a")
        await person.sees("Apply candidate 1?")
        await person.press("n")
        await person.sees("Nothing was done.")
        await person.press("y", "a")
        await person.sees("Apply candidate 1?")
        assert not (desk.shared / "site/page.html").exists()
        await person.press("y")
        await person.sees("Applied candidate 1")
        assert (desk.shared / "site/page.html").exists()


@pytest.mark.parametrize(
    ("title", "sign"), [("website", "Heard."), ("docs", "editor"), ("coder", "exit code 1")]
)
@on_asyncio
async def test_a_task_is_given_from_the_list(desk, title, sign):
    desk.model.otherwise = "Heard."
    async with chatting(desk) as person:
        await choose(person, title)
        if title != "coder":
            await person.sees("e edit")
            await person.press("t")
        await person.sees("Token budget")
        await person.press("G", "o", "ctrl+s")
        await person.sees(sign, "^Q quit", without="Token budget")


@on_asyncio
async def test_a_refused_form_names_its_field_and_outlasts_the_chat(desk):
    async with chatting(desk, size=(80, 30)) as person:
        await choose(person, "New project")
        await person.sees("Instructions")
        await person.press("b", "tab", *"desk:nope", "ctrl+s")
        await person.sees("Could not read desk:nope: No such")
    async with chatting(desk, size=(80, 30)) as person:
        await choose(person, "New project")
        await person.sees("desk:nope")
        await person.press("tab", "ctrl+w")
        await person.sees("^O site")
        await person.press("ctrl+o")
        await person.sees("desk:site")
        await person.press("ctrl+s")
        await person.sees("Saved b, at desk:site")
        await person.click("docs  writer")
        await person.sees("e edit")
        await person.press("e")
        await person.sees("Agent 1")
        for key in ("backspace", "x", "ctrl+s"):  # In one burst, as over a slow link.
            person.post(events.Key(key, key if len(key) == 1 else None))
        await person.sees("Saved docx")
