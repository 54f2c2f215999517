"""`notes`: typed and dictated notes, with a running summary."""

import hashlib
import sys
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

import click

from meshd import connect
from meshd.cli import workflows
from meshd.cli.mission_start import start as start_mission
from meshd.cli.notes_server import server
from meshd.cli.options import mind_flag, mind_option
from meshd.cli.terminal import output
from meshd.encoding import as_typed
from meshd_nodes.client.blocking import Mesh
from meshd_nodes.client.events import Events
from meshd_nodes.client.recordings import recordings
from meshd_nodes.client.run import new_id
from meshd_nodes.face.text import notes as text_of
from meshd_protocol import methods
from meshd_protocol.conversation.events import Current
from meshd_protocol.conversation.requests import (
    ByConversation,
    Create,
    Drop,
    Send,
    StopTurn,
    Subscribe,
)
from meshd_protocol.wire.convert import unstructure
from meshd_protocol.workflows.notes import CatchUp, Correct, Dictate, Notebook
from meshd_protocol.workflows.specs import Latest


@click.group()
@output.json_option
def notes() -> None:
    """Type or dictate notes. They are stored at once, and a summary follows them.

    \b
    meshd notes start Kitchen
    meshd notes add last Ask about the tiles
    meshd notes dictate last memo.wav
    meshd notes show last > kitchen.md
    """


notes.add_command(server)


@notes.command()
@click.argument("title", type=as_typed, nargs=-1)
@workflows.id_option
@mind_option
@output.json_option
def start(title: tuple[str, ...], id: str | None, mind: str) -> None:
    """Begin new notes, and print their id."""
    begun = workflows.send(methods.NOTES_START, Create(id or new_id(), " ".join(title)), mind)
    output.show({"id": begun.id}, begun.id)
    if not output.as_json:
        output.tell(f"To type notes: meshd notes add {begun.id}{mind_flag(mind)}")


@notes.command()
@workflows.id_argument
@click.argument("text", type=as_typed, nargs=-1)
@workflows.id_option
@mind_option
@output.json_option
def add(conversation: str, text: tuple[str, ...], id: str | None, mind: str) -> None:
    """Store a note. Without TEXT, each line of stdin is one, and is stored as it comes."""
    with connect() as mesh:
        conversation = _find(mesh, conversation, mind)
        for note_id, line in zip(_ids(id), [" ".join(text)] if text else _lines(), strict=False):
            mesh.send_until_answered(methods.MIND_SEND, Send(note_id, line, conversation), mind)
            output.show({"conversation": conversation, "id": note_id}, "")


@notes.command()
@workflows.id_argument
@click.argument("file", type=click.File("rb"))
@click.option("-d", "--detach", is_flag=True, help="Return once the audio is stored.")
@workflows.id_option
@mind_option
@output.json_option
def dictate(conversation: str, file: BinaryIO, detach: bool, id: str | None, mind: str) -> int:
    """Store an audio file, or with - stdin, and print its words once it is transcribed."""
    with connect() as mesh:
        conversation, ids = _find(mesh, conversation, mind), []
        for note_id, audio in zip(_ids(id), recordings(file), strict=False):
            request = Dictate(note_id, conversation, audio)
            mesh.send_until_answered(methods.NOTES_DICTATE, request, mind)
            ids.append(note_id)
        notebook = _read(mesh, conversation, mind, awaited=() if detach else ids)
    made = [notebook.notes[each] for each in ids]
    words = "\n".join(note.text for note in made if note.text)
    output.show({"conversation": conversation, "notes": unstructure(made)}, words)
    if detach:
        return 0
    if any(note.waits for note in made):
        _tell_backlog(notebook, mind)
        return 1
    if not (words or output.as_json):
        output.tell("No words were heard. If the recording has some, make it louder.")
    return 0


@notes.command()
@workflows.id_argument
@click.option("-w", "--wait", is_flag=True, help="First let transcripts and summary catch up.")
@mind_option
@output.json_option
def show(conversation: str, wait: bool, mind: str) -> None:
    """Print the summary and all the notes, as Markdown."""
    with connect() as mesh:
        _show(_read(mesh, _find(mesh, conversation, mind), mind, settled=wait), mind)


@notes.command()
@workflows.id_argument
@mind_option
@output.json_option
def stop(conversation: str, mind: str) -> None:
    """End the requests to the model and the transcription server. Every note stays."""
    with connect() as mesh:
        request = StopTurn(_find(mesh, conversation, mind))
        stopped = mesh.send_until_answered(methods.MIND_STOP, request, mind)
    output.show(unstructure(stopped), f"To go on: meshd notes resume {stopped.id}{mind_flag(mind)}")


@notes.command()
@workflows.id_argument
@mind_option
@output.json_option
def resume(conversation: str, mind: str) -> int:
    """Transcribe and summarise what a stop or a failure has left, and print the notes."""
    with connect() as mesh:
        request = CatchUp(new_id(), _find(mesh, conversation, mind))
        mesh.send_until_answered(methods.NOTES_RESUME, request, mind)
        notebook = _read(mesh, request.conversation, mind, settled=True)
    _show(notebook, mind)
    return int(bool(notebook.waiting or notebook.problem))


@notes.command()
@workflows.id_argument
@click.argument("note")
@mind_option
@output.json_option
def discard(conversation: str, note: str, mind: str) -> None:
    """Give up a recording that cannot be transcribed. `show` names it."""
    left = workflows.send(methods.NOTES_DISCARD, Drop(conversation, note), mind)
    output.show(unstructure(left), "The recording is deleted.")


@notes.command()
@workflows.id_argument
@click.argument("note")
@click.argument("text", type=as_typed, nargs=-1, required=True)
@mind_option
@output.json_option
def edit(conversation: str, note: str, text: tuple[str, ...], mind: str) -> None:
    """Give a note other words, or with '' remove it. NOTE is `last`, or an id of `show --json`."""
    with connect() as mesh:
        conversation, words = _find(mesh, conversation, mind), " ".join(text).strip()
        if note == "last":
            written = reversed(_read(mesh, conversation, mind).notes.values())
            note = next((each.id for each in written if text_of.words(each)), note)
        request = Correct(new_id(), conversation, note, words)
        mesh.send_until_answered(methods.NOTES_CORRECT, request, mind)
    output.show({"conversation": conversation, "id": note}, "Saved." if words else "Removed.")


@notes.command("list")
@click.option("-n", "--limit", type=click.IntRange(1, 999), default=50, help="How many.")
@mind_option
@output.json_option
def list_notes(limit: int, mind: str) -> None:
    """List the latest notes."""
    found = workflows.send(methods.NOTES_LIST, Latest(limit + 1), mind).conversations
    rows = [(each.id, output.moment(each.updated), each.title) for each in found[:limit]]
    nothing = "No notes yet. To begin some: meshd notes start"
    text = output.table(("ID", "UPDATED", "TITLE"), rows) if rows else nothing
    output.show(unstructure(found[:limit]), text)
    if found[limit:]:
        output.tell_of_more(limit)


@click.pass_context
def _as_mission(context: click.Context, /, conversation: str, **given: Any) -> int:
    with connect() as mesh:
        notebook = _read(mesh, _find(mesh, conversation, given["mind"]), given["mind"])
    goal = text_of.goal(notebook, " ".join(given.pop("text")))
    return int(context.invoke(start_mission, text=(goal,), **given))


notes.add_command(
    click.Command(
        "mission",
        callback=_as_mission,
        params=[
            click.Argument(["conversation"], metavar="ID"),
            click.Argument(["text"], type=as_typed, nargs=-1),
            *(each for each in start_mission.params if isinstance(each, click.Option)),
        ],
        help="Start a mission to do what the notes ask for, or to do TEXT with them.",
    )
)


def _find(mesh: Mesh, name: str, mind: str) -> str:
    """The whole id, so that `last` cannot come to mean other notes halfway."""
    return mesh.send_until_answered(methods.NOTES_FIND, ByConversation(name), mind).id


def _ids(chosen: str | None) -> Iterator[str]:
    """An id for each note. With the same `--id` they are the same."""
    id = chosen or new_id()
    while True:
        yield id
        id = hashlib.sha256(id.encode()).hexdigest()[:24]


def _lines() -> Iterator[str]:
    if sys.stdin.isatty():
        output.tell("Each line is stored as a note. Ctrl-D ends.")
    return filter(None, (line.decode("utf-8-sig", "replace").strip() for line in sys.stdin.buffer))


def _read(
    mesh: Mesh, id: str, mind: str, *, awaited: Iterable[str] = (), settled: bool = False
) -> Notebook:
    """The notes, once those `awaited` have their words, or with `settled` once work has ended."""
    notebook, is_current = Notebook(), False
    with Events(mesh, Subscribe(id), mind) as events:
        for event in events:
            notebook.add(event)
            is_current = is_current or isinstance(event, Current)
            waits = settled or any(each in notebook.waiting for each in awaited)
            if is_current and not (waits and (notebook.head.in_turn or notebook.head.ready)):
                break
    return notebook


def _show(notebook: Notebook, mind: str) -> None:
    facts = {
        **{name: getattr(notebook.head, name) for name in ("id", "title", "state", "updated")},
        "spent": unstructure(notebook.head.spent),
        "summary": notebook.summary,
        "summarised": notebook.is_summarised,
        "error": unstructure(notebook.problem),
        "notes": unstructure([note for note in notebook.notes.values() if text_of.words(note)]),
    }
    output.show(facts, lambda: text_of.markdown(notebook))
    _tell_backlog(notebook, mind)


def _tell_backlog(notebook: Notebook, mind: str) -> None:
    if output.as_json or not (left := text_of.backlog(notebook)):
        return
    lines, id, flag = [left], notebook.head.id, mind_flag(mind)
    if notebook.problem:
        lines.append(notebook.problem.message)
    if not notebook.head.in_turn:
        lines.append(f"To go on: meshd notes resume {id}{flag}")
    if failed := next((note for note in notebook.waiting.values() if note.error), None):
        lines.append(f"To give it up: meshd notes discard {id} {output.as_word(failed.id)}{flag}")
    output.tell("\n".join(lines))
