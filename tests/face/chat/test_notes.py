"""Typed notes in the terminal chat."""

from tests.face.chat.rig import chatting, on_asyncio
from tests.scripted_model import ScriptedModel


@on_asyncio
async def test_notes_are_typed_reviewed_saved_and_made_a_mission(new_device, tmp_path, monkeypatch):
    async def list_notes():
        await person.press("ctrl+p", *"notes")
        await person.click("Take notes")
        await person.sees("+ New notes")

    monkeypatch.chdir(tmp_path)
    with ScriptedModel() as model:
        model.install((desk := new_device("desk")).state)
        model.otherwise = "In short."
        async with chatting(desk) as person:
            await list_notes()
            await person.press("enter")
            await person.sees("Each line that you send is a note")
            await person.press(*"Tiles", "enter")
            await person.sees("Tiles", "In short.")
            await list_notes()
            await person.sees("│ Notes of")
            await person.press("down", "enter")
            await person.sees("## Summary")
            await person.press("s")
            await person.sees("Saved as Notes-of")
            assert next(tmp_path.glob("Notes-of-*.md")).read_text().endswith("** Tiles\n")
            await person.press("m")
            await person.sees("Do what these notes ask for", "- Tiles")
            await person.press(*"xyz", "escape")
            await person.sees("e edit")
            await person.press("m")
            await person.sees("xyz", "your draft from earlier")
            await person.press("escape")
            await person.sees("e edit")
            await person.press("e")
            await person.sees("─ Edit ─")
            await person.press("enter")
            await person.sees("Edit a note", "save it empty")
            await person.press("end", *" in red", "ctrl+s")
            await person.sees("Tiles in red", without="Edit a note")
