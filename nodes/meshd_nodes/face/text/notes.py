"""Notes as Markdown, as a mission's goal, and how they stand."""

import re
import time
from typing import Final

from meshd_protocol.conversation.requests import TurnState
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.workflows.notes import Note, Notebook

_LONGEST_GOAL: Final = 32 * 1024  # Characters. With more, the summary stands for the notes.
_ASK: Final = "Do what these notes ask for."


def words(note: Note) -> str:
    return "(not yet transcribed)" if note.waits else note.text


def markdown(notebook: Notebook) -> str:
    """The summary and every note, under its day and with its local time."""
    lines, day = [f"# {notebook.head.title}"], ""
    if notebook.summary:
        behind = [] if notebook.is_summarised else ["", "It does not cover the latest notes."]
        lines += ["", "## Summary", "", notebook.summary, *behind]
    for note in filter(words, notebook.notes.values()):
        at = time.localtime(note.at)
        if day != (day := time.strftime("%Y-%m-%d", at)):
            lines += ["", f"## {day}", ""]
        lines.append(_item(f"**{time.strftime('%H:%M', at)}** {words(note)}"))
    return "\n".join(lines)


def file_name(notebook: Notebook) -> str:
    return "-".join(re.findall(r"\w+", notebook.head.title[:50]) or ["notes"]) + ".md"


def goal(notebook: Notebook, ask: str = "") -> str:
    """What a mission is told: the notes word for word, or if they are long, their summary."""
    if notebook.waiting:
        lack = "Some dictation is not yet transcribed, so the mission would lack it."
        raise MeshError(Code.CONFLICT, f"{lack} Wait, resume the notes, or discard it.")
    notes = "\n".join(_item(note.text) for note in notebook.notes.values() if note.text)
    if not notes:
        raise MeshError(Code.CONFLICT, "There are no notes yet to make a mission of.")
    if len(notes) > _LONGEST_GOAL and notebook.is_summarised:
        notes = notebook.summary
    return f"{ask or _ASK} ({notebook.head.title})\n\n{notes}"


def backlog(notebook: Notebook) -> str:
    """What is left to do, in a sentence. Empty if nothing is."""
    head, count = notebook.head, len(notebook.waiting)
    recordings = f"{count} recording{'s' * (count != 1)}"
    if head.in_turn:
        return f"Transcribing {recordings}…" if count else "Summarising…"
    stopped = "Stopped. " if head.state in (TurnState.STOPPED, TurnState.INTERRUPTED) else ""
    if count:
        return f"{stopped}{recordings} {'is' if count == 1 else 'are'} kept, not yet transcribed."
    if notebook.is_summarised:
        return ""
    if not notebook.has_model:
        return "A summary needs a model. To choose one, run on the Mind: meshd model set"
    return f"{stopped}The latest notes are not in the summary."


def _item(text: str) -> str:
    return "- " + "\n  ".join(text.splitlines())
