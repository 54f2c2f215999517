"""No control in the chat takes a press that was meant for another.

A press carries the time at which it was made, so a busy machine changes no outcome.
"""

import time

import pytest

from meshd_nodes.face.chat.storage import OpenConversation
from tests.devices import eventually
from tests.face.chat.rig import WIDE, chatting, on_asyncio
from tests.mind.rig import Mind
from tests.policies import waiting
from tests.scripted_model import Say, ScriptedModel, Stall


@pytest.fixture(scope="module")
def model(laptop):
    with ScriptedModel() as model:
        model.install(laptop.state)
        model.otherwise = "Heard."
        yield model


@pytest.fixture
def calls(laptop):
    """Two that wait, in the order of their cards."""
    with laptop.connect("model") as agent:
        runs = []
        for name in ("one", "two"):
            runs.append(agent.start("local", "write_file", {"path": name, "content": name}))
            eventually(lambda: runs[-1].id in waiting(laptop))
        yield runs
    for id in waiting(laptop):
        laptop.request("answer", {"id": id, "allow": False})


@pytest.mark.parametrize("by", ["key", "mouse"])
@on_asyncio
async def test_a_double_press_answers_one_card(laptop, calls, by):
    async with chatting(laptop) as you:
        await you.sees("+one")
        place = await you.aim("Refuse")

        async def press(at):
            await (you.press("ctrl+r", at=at) if by == "key" else you.click_at(place, at))

        await you.until(lambda: you.main.card.ready)
        await press(first := time.monotonic())
        await you.sees("+two")
        await press(first + 0.7)
        await you.sees("Ignored")
        assert list(waiting(laptop)) == [calls[1].id]
        await you.answer("ctrl+r")
        await you.sees(without="Approve?")


@on_asyncio
async def test_a_held_key_answers_one_card(laptop, calls):
    async with chatting(laptop) as you:
        await you.sees("+one")
        await you.answer("ctrl+r")
        first = you.app.pressed_at
        await you.sees("+two")
        for step in range(50):
            at = first + 0.5 + step * 0.03
            await you.until(lambda at=at: time.monotonic() > at)
            await you.press("ctrl+r", at=at)
        await you.sees("+two")
        assert list(waiting(laptop)) == [calls[1].id]


@on_asyncio
async def test_a_press_just_after_another_person_answered_approves_nothing(laptop, calls):
    async with chatting(laptop) as you:
        await you.sees("+one")
        await you.until(lambda: you.main.card.ready)
        answered = time.monotonic()
        laptop.request("answer", {"id": calls[0].id, "allow": False})
        await you.sees("+two")
        await you.press("ctrl+y", at=answered + 0.7)
        await you.sees("Ignored")
        assert list(waiting(laptop)) == [calls[1].id]


@on_asyncio
async def test_a_press_for_a_card_does_not_count_for_its_new_content(laptop):
    (folder := laptop.home / "Mesh").mkdir(exist_ok=True)
    (file := folder / "changed").write_text("old\n")
    with laptop.connect("model") as agent:
        run = agent.start("local", "write_file", {"path": "changed", "content": "mine\n"})
        async with chatting(laptop, size=WIDE) as you:
            await you.sees("-old", without="since it was first shown")
            file.write_text("theirs\n")
            await you.answer("ctrl+y")
            first = you.app.pressed_at
            await you.sees("-theirs", "since it was first shown")
            await you.press("ctrl+y", at=first + 0.7)
            await you.sees("Ignored")
            assert file.read_text() == "theirs\n"
            await you.answer("ctrl+y")
            await you.sees(without="Approve?")
        assert run.wait().state == "succeeded" and file.read_text() == "mine\n"


@on_asyncio
async def test_a_doubled_key_that_closes_a_list_does_not_reach_the_chat(laptop, model):
    model.script(Say("Once ", gate := Stall(), "upon."))
    async with chatting(laptop) as you:
        await you.say("A story.")
        await you.sees("Once")
        await you.type("Half a thought")
        for key in ("escape", "enter"):
            await you.press("shift+tab")
            await you.sees("Mode, from")
            await you.press(key, at=(first := time.monotonic()))
            await you.sees(without="Mode, from")
            for gap in (0.5, 0.6, 0.7, 0.8, 0.9, 1.0):  # From 0.8 on, only as a held key.
                await you.press(key, at=first + gap)
        await you.sees("Ignored: pressed twice")
        gate.release()
        await you.sees("Once upon.", "done")
        assert you.draft == "Half a thought"


@on_asyncio
async def test_a_row_that_has_moved_takes_no_click_and_keeps_the_cursor(laptop, model):
    with Mind(laptop) as mind:
        mind.ask("Topic 0").ended()  # One at a time, since the list is in the order of their ends.
        (aimed := mind.ask("Topic 1")).ended()
        mind.ask("Topic 2").ended()
        async with chatting(laptop, size=WIDE) as you:
            place, unmoved = await you.aim("Topic 1"), await you.aim("+ New on")
            await you.press("ctrl+l", "down", "down")
            changed = time.monotonic()
            mind.ask("Topic 3")
            await you.sees("Topic 3")
            await you.click_at(place, changed + 0.3)
            await you.sees("Ignored", "New conversation")
            await you.press("enter")
            await you.until(lambda: you.chat.place == OpenConversation("local", aimed.id))
            await you.click_at(unmoved, changed + 0.3)
            await you.until(lambda: not you.chat.place.conversation)


@on_asyncio
async def test_the_focus_does_not_pass_from_a_list_that_goes(laptop):
    plan = {"name": "nightly", "every": 9999, "target": "local", "args": {"argv": ["true"]}}
    laptop.request("schedule.add", {"id": "nightly", "plan": plan})
    async with chatting(laptop, size=WIDE) as you:
        await you.sees("nightly")
        await you.type("Half a thought")
        await you.press("ctrl+l", "tab")
        await you.until(lambda: you.main.focused.heading == "Schedules")
        laptop.request("schedule.remove", {"name": "nightly"})
        await you.sees(without="nightly")
        assert you.main.focused is None
        await you.press("enter", "s")
        await you.until(lambda: you.draft == "Half a thoughts")
