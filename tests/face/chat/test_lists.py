"""The chat's lists and search say what they leave out, and its errors do not stay."""

from contextlib import asynccontextmanager

import psutil
import pytest

from meshd_nodes.face.chat.panels import ConversationsPanel
from tests.face.chat.rig import NARROW, WIDE, chatting, on_asyncio
from tests.mind.rig import Mind
from tests.scripted_model import Call, ScriptedModel


@on_asyncio
async def test_more_conversations_a_search_and_a_daemon_that_comes_back(laptop):
    with ScriptedModel() as model, Mind(laptop, model) as mind:
        model.script(Call("set_tasks", to_do=[f"Step {n}" for n in range(7)]), "来週は東京です。")
        (trip := mind.ask("Plan the trip")).ended()
        for number in range(50):
            mind.request("create", id=f"empty{number}", title=f"Empty {number}")
    async with chatting(laptop) as person:
        await person.press("ctrl+l")
        await person.sees("Empty 49")
        await person.press("end")
        await person.sees("50 shown, and there are more. More…")
        await person.press("enter")
        await person.sees("Plan the trip", "Empty 0", without="More…")
        await person.press("escape", "ctrl+f", *"trip")
        await person.sees("On laptop", "Plan the trip")
        await person.press("enter")
        await person.sees("来週は東京です。")
        assert person.chat.place.conversation == trip.id
        await person.sees("^P Tasks shows all", without="Step 6")
        await person.press("ctrl+p", *"Tasks")
        await person.sees("whole task list", without="Diff and undo")
        await person.press("enter")
        await person.sees("Step 6")
        await person.press("escape")

        laptop.kill()
        await person.sees("meshd up")
        await person.press("f2")
        await person.until(lambda: person.chat.refusal and person.chat.polls.devices.failure)
        await person.press("f3")
        await person.sees("Changes", "meshd up", without="Loading")
        laptop.up()
        await person.sees("Turn 1 of 1", without="meshd up")
        await person.press("escape")
        await person.sees("done", "来週は東京です。", without="meshd up")


@asynccontextmanager
async def before_the_lists_load(device, size, *keys):
    (daemon := psutil.Process(device.pid)).suspend()
    async with chatting(device, size=size) as person:
        try:
            await person.press(*keys)
        finally:
            daemon.resume()
        await person.sees("+ New on laptop")
        yield person


@on_asyncio
async def test_a_list_that_is_opened_before_it_has_loaded_takes_the_keys(laptop):
    async with before_the_lists_load(laptop, NARROW, "ctrl+l") as person:
        await person.until(lambda: isinstance(person.app.focused, ConversationsPanel))
        await person.press("escape")
        await person.sees(without="+ New on laptop")


@on_asyncio
async def test_a_list_that_was_left_by_a_click_does_not_cover_a_narrowed_window(laptop):
    async with before_the_lists_load(laptop, WIDE, "ctrl+l") as person:
        await person.until(lambda: isinstance(person.app.focused, ConversationsPanel))
        await person.click_at(person.main.composer.content_region.offset)
        await person.sees("enter send")
        await person.pilot.resize_terminal(*NARROW)
        await person.sees("enter send", without="+ New on laptop")


@pytest.mark.parametrize(("key", "later"), [("a", "b"), ("ctrl+l", "c")])
@on_asyncio
async def test_a_late_list_leaves_the_keys_to_someone_who_has_gone_on(laptop, key, later):
    async with before_the_lists_load(laptop, WIDE, "ctrl+l", key) as person:
        await person.press(later)
        await person.until(lambda: person.draft.endswith(later))
