"""The chat's lists and search say what they leave out, and its errors do not stay."""

import psutil

from tests.face.chat.rig import chatting, on_asyncio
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


@on_asyncio
async def test_a_list_that_is_opened_before_it_has_loaded_takes_the_keys(laptop):
    (daemon := psutil.Process(laptop.pid)).suspend()
    async with chatting(laptop) as person:
        try:
            await person.press("ctrl+l")
        finally:
            daemon.resume()
        await person.sees("+ New on laptop")
        await person.until(lambda: person.app.focused not in (None, person.main.composer))
        await person.press("escape")
        await person.sees(without="+ New on laptop")
