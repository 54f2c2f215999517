"""`history`: conversations listed, searched, printed, exported, renamed and deleted."""

import sys
from collections.abc import Iterator
from typing import Final

import click

from meshd import connect
from meshd.cli.options import mind_option
from meshd.cli.terminal import output
from meshd.cli.terminal.confirm import confirm, yes_option
from meshd.cli.terminal.transcript import as_text
from meshd.cli.values import complete_conversation
from meshd.encoding import as_typed
from meshd_nodes.client.events import Events
from meshd_nodes.face.text import storage
from meshd_nodes.face.text.blocks import markdown
from meshd_nodes.face.text.cuts import Window, cut
from meshd_nodes.face.text.states import turn_state
from meshd_nodes.face.view import ModelAnswer, ToolUse, View, apply
from meshd_protocol import methods
from meshd_protocol.conversation.events import Current, Delta, Event, Reachable
from meshd_protocol.conversation.requests import (
    ByConversation,
    ListConversations,
    Match,
    Search,
    SetTitle,
    Subscribe,
    Summary,
)
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.text import one_line, printable, well_formed
from meshd_protocol.wire.convert import unstructure

_MOST: Final = 1000
_TITLE_WIDTH: Final = 30


@click.command()
@click.argument("conversation", default="", shell_complete=complete_conversation)
@click.option(
    "--search",
    type=as_typed,
    metavar="WORDS",
    help="Find the conversations with all the words, or the messages of one.",
)
@click.option(
    "--export",
    type=click.Choice(["markdown", "jsonl"]),
    help="Print all of it, with the results of calls. `jsonl` is the log itself.",
)
@click.option(
    "--limit",
    type=click.IntRange(1, _MOST),
    metavar="N",
    help="List N conversations or matches (50), or print about the last N events of one.",
)
@click.option("--rename", "title", type=as_typed, metavar="TITLE", help="Give it another title.")
@click.option("--delete", is_flag=True, help="Erase it, with its subtasks, images and artifacts.")
@yes_option
@mind_option
@output.json_option
def history(
    conversation: str,
    search: str | None,
    export: str | None,
    limit: int | None,
    title: str | None,
    delete: bool,
    yes: bool,
    mind: str,
) -> None:
    """List conversations, or print one. The start of an id will do, and `last` is the latest."""
    if delete or title is not None:
        others = search is not None or export or limit or (delete and title is not None)
        if others or not conversation:
            raise MeshError(
                Code.USAGE,
                "--delete and --rename each need a conversation, and go with nothing else.",
            )
        return (
            _delete(conversation, mind, yes)
            if title is None
            else _rename(conversation, mind, title)
        )
    if export and (search is not None or not conversation):
        raise MeshError(Code.USAGE, "--export needs a conversation, and does not go with --search.")
    if export == "markdown" and output.as_json:
        raise MeshError(Code.USAGE, "--export markdown does not go with --json. Leave one out.")
    with connect() as mesh:
        window = Window(limit or 50, most=_MOST + 1)
        if search is not None:
            query = Search(search, conversation, min(window.limit, _MOST))
            found = mesh.send(methods.MIND_SEARCH, query, mind).matches
            _show_matches(found[: window.shown], titled=not conversation)
            _say_left_out(window, len(found))
        elif not conversation:
            latest = mesh.send(methods.MIND_LIST, ListConversations(window.limit), mind)
            _show_list(latest.conversations[: window.shown])
            _say_left_out(window, len(latest.conversations))
        else:
            with Events(mesh, Subscribe(conversation, last=limit, follow=False), mind) as events:
                if export == "jsonl" or output.as_json:
                    for event in _while_linked(events, mind):
                        if not isinstance(event, Delta | Current):
                            output.emit(events.plain)
                else:
                    _print(_while_linked(events, mind), whole=bool(export))


def _rename(conversation: str, mind: str, title: str) -> None:
    with connect() as mesh:
        renamed = mesh.send(methods.MIND_RENAME, SetTitle(conversation, well_formed(title)), mind)
    output.show(unstructure(renamed), one_line(f"{renamed.id} is now “{renamed.title}”."))


def _delete(conversation: str, mind: str, yes: bool) -> None:
    from meshd_nodes.face.chat.storage import ChatStorage, OpenConversation
    from meshd_nodes.home import Home

    with connect() as mesh:
        held = mesh.send(methods.MIND_HOLDINGS, ByConversation(conversation), mind)
        if not yes:
            confirm("\n".join([storage.question(held), *storage.aftermath(held)]))
        mesh.send(methods.MIND_DELETE, ByConversation(held.id), mind)
    ChatStorage(Home()).discard_draft(OpenConversation(mind or "local", held.id))
    done = one_line(f"Deleted {held.id}, “{held.title}”.")
    output.show(unstructure(held), "\n".join([done, *storage.aftermath(held)]))


def _show_list(found: list[Summary]) -> None:
    rows = [[each.id, output.moment(each.updated), _state(each), each.title] for each in found]
    nothing = 'No conversations yet. Start one: meshd ask "..."'
    headings = ["ID", "UPDATED", "STATE", "TITLE"]
    if any(each.spent.priced for each in found):
        headings.insert(3, "COST")
        for row, each in zip(rows, found, strict=True):
            row.insert(3, each.spent.cost_text)
    text = output.table(headings, rows) if rows else nothing
    output.show(unstructure(found), text)


def _state(summary: Summary) -> str:
    return turn_state(summary) + (f", {summary.queued} queued" if summary.queued else "")


def _show_matches(found: list[Match], *, titled: bool) -> None:
    headings = ["ID", "WHEN", "TEXT"]
    rows = [[m.conversation, output.moment(m.at), " ".join(m.excerpt.split())] for m in found]
    if titled:
        headings.insert(2, "TITLE")
        for row, each in zip(rows, found, strict=True):
            start, rest = cut(each.title, 1, _TITLE_WIDTH)
            row.insert(2, f"{start}…" if rest else start)
    output.show(unstructure(found), output.table(headings, rows) if rows else "Nothing matches.")


def _say_left_out(window: Window, found: int) -> None:
    if (note := window.left_out(found)) and not output.as_json:
        output.tell(f"{note} {'--limit lists more.' if window.can_widen else 'Try --search.'}")


def _while_linked(events: Events, mind: str) -> Iterator[Event]:
    """The events, but a dropped link raises, and is not waited out."""
    for event in events:
        if isinstance(event, Reachable):
            raise MeshError(
                Code.LINK_LOST, f"The link to {mind} dropped before the end. Try again."
            )
        yield event


def _print(events: Iterator[Event], *, whole: bool) -> None:
    """Print a conversation as Markdown. `whole` adds the results of calls, and renders nothing."""
    view, console = View(), None
    for event in events:
        view = apply(view, event)
    if sys.stdout.isatty() and not whole:
        from rich.console import Console

        console = Console()
    head = view.head
    print(one_line(f"# {head.title}"), end="\n\n")
    for item in view.items:
        text = as_text(item)
        if whole and isinstance(item, ToolUse) and item.result:
            text += "".join(f"\n    | {line}" for line in printable(item.result).splitlines())
        if console and isinstance(item, ModelAnswer):
            console.print(markdown(text), "")
        elif text:
            print(text, end="\n\n")
    facts = [turn_state(head.summary()), f"{head.mode} mode", head.spent.text]
    if head.model:
        facts.insert(1, head.model)
    if head.queue:
        facts.append(f"{len(head.queue)} queued")
    if head.inquiry:
        facts.append(f"answer with `meshd ask --in {head.id}`")
    if head.questions:
        facts.append(f"{len(head.questions)} for `meshd approvals`")
    print(one_line(f"{head.id}: {', '.join(facts)}"))
