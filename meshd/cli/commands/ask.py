"""`ask`, `compact`, `stop` and `queue`."""

import sys
import time
from typing import Any, Final

import click

from meshd import connect
from meshd.cli.terminal import output
from meshd.cli.values import complete_conversation, complete_peer, duration
from meshd.encoding import as_typed
from meshd_nodes.client.blocking import Mesh
from meshd_nodes.client.conversation import Subscription
from meshd_nodes.client.run import new_id
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.text import size_text

_RUNS_END: Final = 3.0  # Seconds that `stop` waits for runs in the background.
_LARGEST_ATTACHMENT: Final = 15 * 1024 * 1024

mind_option: Final = click.option(
    "--mind",
    metavar="PEER",
    default="",
    shell_complete=complete_peer,
    help="Use that device's Mind.",
)
_conversation: Final = click.argument("conversation", shell_complete=complete_conversation)


@click.command()
@click.argument("text", type=as_typed, nargs=-1)
@click.option(
    "--in",
    "conversation",
    metavar="CONVERSATION",
    shell_complete=complete_conversation,
    help="Go on with a conversation. `last` is the one last written in.",
)
@click.option("--id", help="Asking again with this id shows the same turn, and starts no other.")
@click.option(
    "--mode",
    type=click.Choice(["strict", "normal", "review", "auto"]),
    help="Who approves calls: you, for each one; you, when a Hand asks; a second model; nobody.",
)
@mind_option
@click.option("--interject", is_flag=True, help="Join the running turn instead of waiting for it.")
@click.option("--tokens", type=click.IntRange(1), metavar="N", help="A budget of tokens.")
@click.option("--time", "seconds", type=duration, metavar="TIME", help="A budget of time, as 10m.")
@click.option("-n", "no_input", is_flag=True, help="Do not attach stdin.")
@output.json_option
def ask(text: tuple[str, ...], id: str | None, mind: str, no_input: bool, **options: Any) -> int:
    """Ask in words, and have a model work on your devices. Piped input is attached.

    Ctrl-C stops the turn. If this command is lost in any other way, the turn goes on.
    """
    if options["conversation"] == "":  # As from a shell variable that is not set.
        raise MeshError(Code.USAGE, "--in needs a conversation. `meshd history` lists them.")
    question, attachment = " ".join(text), "" if no_input else _piped()
    if not question.strip():
        question, attachment = attachment, ""
    if not question.strip():
        raise MeshError(Code.USAGE, 'Say what you want: meshd ask "How full is the disk on study?"')
    body = {"text": question, "attachment": attachment, **options}
    return _attend("conversation.send", id, mind, {k: v for k, v in body.items() if v})


@click.command()
@_conversation
@mind_option
@output.json_option
def compact(conversation: str, mind: str) -> int:
    """Replace what the model sees of a conversation with a summary. Nothing is deleted."""
    return _attend("conversation.compact", None, mind, {"conversation": conversation})


@click.command()
@_conversation
@mind_option
@output.json_option
def stop(conversation: str, mind: str) -> None:
    """Stop a conversation's turn and its runs, and pause its queue."""
    with connect() as mesh:
        before = _head(mesh, conversation, mind)
        stopped = mesh.request("conversation.stop", {"conversation": before.id}, mind)
        head = _head(mesh, before.id, mind, until_stopped=True)
        deadline = time.monotonic() + _RUNS_END
        while head.calls and not head.in_turn and time.monotonic() < deadline:
            time.sleep(0.05)
            head = _head(mesh, head.id, mind)
    if stopped["state"] == "stopping":
        lines = [f"Stopped {head.id}."]
    elif ended := len(before.calls) - len(head.calls):
        lines = [f"Stopped {ended} background run{'s' * (ended != 1)} of {head.id}."]
    else:
        lines = [f"No turn is running in {head.id}."]
    lines += (f"Told to stop, and still {c.state} on {c.device}: {c.id}" for c in head.calls)
    if head.held:
        lines.append(f"Its queue is paused. To see what waits: meshd queue {head.id}")
    output.show({**stopped, "state": head.state, "queued": len(head.queue)}, "\n".join(lines))


@click.command()
@_conversation
@click.option("--drop", metavar="ID", multiple=True, help="Take this input out of the queue.")
@click.option("--resume", is_flag=True, help="Run the input that a stop has held.")
@mind_option
@output.json_option
def queue(conversation: str, drop: tuple[str, ...], resume: bool, mind: str) -> None:
    """Show the input that waits in a conversation."""
    with connect() as mesh:
        where = {"conversation": _head(mesh, conversation, mind).id}
        for id in drop:
            mesh.request("conversation.drop", {**where, "id": id}, mind)
        if resume:
            mesh.request("conversation.resume", where, mind)
        head = _head(mesh, where["conversation"], mind)
    rows = [
        (
            each.message,
            "held" if each.message in head.held else "joining" if each.interject else "queued",
            each.sender_name,
            each.text,
        )
        for each in head.queue
    ]
    output.show(
        [dict(zip(("id", "state", "from", "text"), row, strict=True)) for row in rows],
        output.table(("ID", "STATE", "FROM", "TEXT"), [(*row[:3], row[3][:60]) for row in rows])
        if rows
        else "Resumed. " * resume + "Nothing waits.",
    )


def _attend(method: str, id: str | None, mind: str, body: dict[str, Any]) -> int:
    with connect() as mesh:
        from meshd.cli.terminal.follow_turn import TurnFollower

        id = new_id() if id is None else id
        return TurnFollower(mesh, mind, id).attend(method, {"id": id, **body})


def _head(mesh: Mesh, conversation: str, mind: str, *, until_stopped: bool = False) -> Any:
    from meshd_nodes.face.view import View, apply, read

    view, feed = View(), mesh.act(Subscription, mesh.session, conversation, mind, last=0)
    for _, event in mesh.events([feed]):
        view = apply(view, read(event)) if event else view
        if view.stale:
            raise MeshError(Code.LINK_LOST, f"The link to {mind} dropped. Try again.")
        if view.current and not (until_stopped and view.head.state == "stopping"):
            mesh.act(feed.abandon)
            return view.head
    return feed.result()


def _piped() -> str:
    if sys.stdin is None or sys.stdin.isatty():
        return ""
    data = sys.stdin.buffer.read(_LARGEST_ATTACHMENT + 1)
    if len(data) > _LARGEST_ATTACHMENT:
        limit = size_text(_LARGEST_ATTACHMENT)
        raise MeshError(
            Code.TOO_LARGE,
            f"The piped input is over {limit}. Name the file in the question instead.",
        )
    try:
        if b"\0" not in data:
            return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        pass
    raise MeshError(Code.INVALID, "The piped input is not UTF-8 text. Convert it, say with iconv.")
