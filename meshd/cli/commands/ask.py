"""`ask`, `compact`, `stop` and `queue`: giving a conversation input, and holding it back."""

import sys
import time
from typing import Final

import click

from meshd import connect
from meshd.cli.options import chosen_model, conversation_argument, mind_option, model_option
from meshd.cli.terminal import output
from meshd.cli.terminal.follow_turn import follow_turn, is_attended
from meshd.cli.values import complete_conversation
from meshd.encoding import as_typed
from meshd_nodes import images
from meshd_nodes.client.attachments import LARGEST_ATTACHMENT, converted, read_files
from meshd_nodes.client.blocking import Mesh
from meshd_nodes.client.events import Events
from meshd_nodes.client.inputs import sending
from meshd_nodes.client.run import new_id
from meshd_nodes.face.text.values import duration
from meshd_nodes.face.view import View, apply
from meshd_protocol import methods
from meshd_protocol.conversation.requests import (
    ByConversation,
    Compact,
    Drop,
    File,
    Mode,
    Send,
    StopTurn,
    Subscribe,
    TurnState,
)
from meshd_protocol.conversation.state import Head
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.text import size_text
from meshd_protocol.wire.convert import unstructure

_RUNS_END_TIMEOUT: Final = 3.0  # Seconds that `stop` waits for runs in the background.


@click.command()
@click.argument("text", type=as_typed, nargs=-1)
@click.option(
    "--in",
    "conversation",
    metavar="CONVERSATION",
    shell_complete=complete_conversation,
    help="Go on with a conversation. `last` is the one last written in.",
)
@click.option(
    "--attach",
    type=click.Path(),
    metavar="FILE",
    multiple=True,
    help="Attach an image, a text file or a PDF of this device. Repeat it for more.",
)
@click.option("--id", help="Asking again with this id shows the same turn, and starts no other.")
@click.option(
    "--mode",
    type=click.Choice(["strict", "normal", "review", "auto"]),
    help="Who approves calls: you, for each one; you, when a Hand asks; a second model; nobody.",
)
@model_option
@mind_option
@click.option("--interject", is_flag=True, help="Join the running turn instead of waiting for it.")
@click.option("--tokens", type=click.IntRange(1), metavar="N", help="A budget of tokens.")
@click.option("--time", "seconds", type=duration, metavar="TIME", help="A budget of time, as 10m.")
@click.option("-n", "no_input", is_flag=True, help="Do not attach stdin.")
@output.json_option
def ask(
    text: tuple[str, ...],
    attach: tuple[str, ...],
    id: str | None,
    mind: str,
    no_input: bool,
    conversation: str | None,
    mode: Mode | None,
    model: str | None,
    interject: bool,
    tokens: int | None,
    seconds: float | None,
) -> int:
    """Ask in words, and have a model work on your devices. Piped input is attached.

    Ctrl-C stops the turn. If this command is lost in any other way, the turn goes on.
    """
    if conversation == "":  # As from a shell variable that is not set.
        raise MeshError(Code.USAGE, "--in needs a conversation. `meshd history` lists them.")
    question = " ".join(text)
    attachment, files = ("", []) if no_input else _piped()
    if not question.strip():
        question, attachment = attachment, ""
    if not question.strip():
        raise MeshError(Code.USAGE, 'Say what you want: meshd ask "How full is the disk on study?"')
    send = Send(
        id=new_id() if id is None else id,
        text=question,
        conversation=conversation or "",
        attachment=attachment,
        interject=interject,
        mode=mode,
        tokens=tokens,
        seconds=seconds,
        model=chosen_model(model, mind),
        attended=is_attended(),
    )
    piped = [attachment.encode(), *(each.data for each in files)]
    files += [File(**each) for each in read_files(attach, piped)]
    return follow_turn(*sending(send, files), send.id, mind)


@click.command()
@conversation_argument
@mind_option
@output.json_option
def compact(conversation: str, mind: str) -> int:
    """Replace what the model sees of a conversation with a summary. Nothing is deleted."""
    request = Compact(new_id(), conversation)
    return follow_turn(methods.MIND_COMPACT, request, request.id, mind)


@click.command()
@conversation_argument
@mind_option
@output.json_option
def stop(conversation: str, mind: str) -> None:
    """Stop a conversation's turn and its runs, and pause its queue."""
    with connect() as mesh:
        before = _head(mesh, conversation, mind)
        stopped = mesh.send(methods.MIND_STOP, StopTurn(before.id), mind)
        head = _head(mesh, before.id, mind, until_stopped=True)
        deadline = time.monotonic() + _RUNS_END_TIMEOUT
        while head.calls and not head.in_turn and time.monotonic() < deadline:
            time.sleep(0.05)
            head = _head(mesh, head.id, mind)
    if stopped.state is TurnState.STOPPING:
        lines = [f"Stopped {head.id}."]
    elif before.inquiry:
        lines = [f"Withdrew the question of {head.id}."]
    elif ended := len(before.calls) - len(head.calls):
        lines = [f"Stopped {ended} background {'run' if ended == 1 else 'runs'} of {head.id}."]
    else:
        lines = [f"No turn is running in {head.id}."]
    lines += (f"Told to stop, and still {c.state} on {c.device}: {c.id}" for c in head.calls)
    if head.held:
        lines.append(f"Its queue is paused. To see what waits: meshd queue {head.id}")
    output.show(
        {**unstructure(stopped), "state": head.state, "queued": len(head.queue)}, "\n".join(lines)
    )


@click.command()
@conversation_argument
@click.option("--drop", metavar="ID", multiple=True, help="Take this input out of the queue.")
@click.option("--resume", is_flag=True, help="Run the input that a stop has held.")
@mind_option
@output.json_option
def queue(conversation: str, drop: tuple[str, ...], resume: bool, mind: str) -> None:
    """Show the input that waits in a conversation."""
    with connect() as mesh:
        conversation = _head(mesh, conversation, mind).id
        for id in drop:
            mesh.send(methods.MIND_DROP, Drop(conversation, id), mind)
        if resume:
            mesh.send(methods.MIND_RESUME, ByConversation(conversation), mind)
        head = _head(mesh, conversation, mind)
    rows = [
        (
            each.message,
            "held" if each.message in head.held else "joining" if each.interject else "queued",
            each.sender_name,
            each.text,
        )
        for each in head.queue
    ]
    nothing = "Resumed. Nothing waits." if resume else "Nothing waits."
    output.show(
        [dict(zip(("id", "state", "from", "text"), row, strict=True)) for row in rows],
        output.table(("ID", "STATE", "FROM", "TEXT"), [(*row[:3], row[3][:60]) for row in rows])
        if rows
        else nothing,
    )


def _head(mesh: Mesh, conversation: str, mind: str, *, until_stopped: bool = False) -> Head:
    """The conversation's present state. With `until_stopped`, once no turn is stopping."""
    view = View()
    with Events(mesh, Subscribe(conversation, last=0), mind) as events:
        for event in events:
            view = apply(view, event)
            if view.stale:
                raise MeshError(Code.LINK_LOST, f"The link to {mind} dropped. Try again.")
            if view.current and not (until_stopped and view.head.state is TurnState.STOPPING):
                return view.head
    raise MeshError(Code.FAILED, "The Mind ended the subscription too soon. Try again.")


def _piped() -> tuple[str, list[File]]:
    """The text or the image that is piped in, if any. Raises if it is too large, or is neither."""
    if sys.stdin is None or sys.stdin.isatty():
        return "", []
    data = sys.stdin.buffer.read(LARGEST_ATTACHMENT + 1)
    if images.format_of(data):
        data += sys.stdin.buffer.read(images.LARGEST_FILE)
        return "", [File("stdin", converted("The piped input", data))]
    if len(data) > LARGEST_ATTACHMENT:
        limit = size_text(LARGEST_ATTACHMENT)
        raise MeshError(
            Code.TOO_LARGE,
            f"The piped input is over {limit}. Name the file in the question instead.",
        )
    return converted("The piped input", data).decode(), []
