"""The sheet that shows what a turn of the open conversation has changed, and takes it back."""

from functools import partial

from meshd_nodes.client.asynchronous import AsyncMesh
from meshd_nodes.face import changes
from meshd_nodes.face.chat.chat import Chat
from meshd_nodes.face.chat.sheet import Key, Sheet
from meshd_nodes.face.text import changes as text


def changes_sheet(chat: Chat) -> Sheet:
    """Of a conversation that has begun."""
    place, number = chat.place, changes.LAST
    shown: changes.Review | None = None

    async def read(mesh: AsyncMesh) -> str:
        nonlocal shown
        shown = await changes.review(
            mesh, place.mind, place.conversation, number, tell=sheet.awaits
        )
        return text.report(shown)

    async def step(by: int, _: AsyncMesh) -> str:
        nonlocal number
        if shown:
            number = min(max(shown.number + by, 1), shown.turns)
        return ""

    def question(redo: bool) -> str:
        can = shown and not shown.running and shown.due(redo=redo)
        return text.question(shown, redo=redo) if shown and can else ""

    async def undo(redo: bool, mesh: AsyncMesh) -> str:
        if not shown:
            return ""
        # The question has said how many files it leaves, and the sheet names them.
        results = await changes.undo(mesh, shown, redo=redo, partial=True, tell=sheet.awaits)
        return " ".join(text.outcome(each, redo=redo) for each in results)

    keys = {
        "u": Key("undo", partial(undo, False), partial(question, False)),
        "r": Key("redo", partial(undo, True), partial(question, True)),
        "p": Key("previous turn", partial(step, -1), repeats=True),
        "n": Key("next turn", partial(step, 1), repeats=True),
    }
    sheet: Sheet = Sheet(chat, "Changes", read, keys)
    return sheet
