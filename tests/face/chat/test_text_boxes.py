"""Keys that arrive in one burst, as over a slow link, act in the order typed."""

from textual import events

from meshd_nodes.face.chat.life_cycle import TitleForm
from tests.face.chat.rig import chatting, on_asyncio

BURST = (*"old", "ctrl+u", *"new onx", "backspace", "e", "home", "a", " ")


@on_asyncio
async def test_each_box_edits_in_the_order_typed(laptop):
    async with chatting(laptop) as you:

        async def types_in_order(read):
            for key in (*BURST, "!"):
                you.post(events.Key("space" if key == " " else key, key if len(key) == 1 else None))
            await you.until(lambda: "!" in read())
            assert read() == "a !new one"

        async def in_dialogue(title):
            await you.sees(title)
            await you.until(lambda: you.app.focused)
            await types_in_order(lambda: you.app.focused.value)
            await you.press("escape")
            await you.sees(without=title)

        await you.sees("New conversation")
        await types_in_order(lambda: you.draft)
        for key, title in (("ctrl+f", "Enter open"), ("f4", "Enter attach")):
            await you.press(key)
            await in_dialogue(title)
        you.app.push_screen(TitleForm(""))
        await in_dialogue("Enter save")
