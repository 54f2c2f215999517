"""The lines around the composer, each a function of the chat's state."""

from typing import Final

from rich.text import Text

from meshd_nodes.face.chat.chat import Chat
from meshd_nodes.face.chat.items import plain
from meshd_nodes.face.text import states
from meshd_nodes.face.text.tasks import progress, task_lines
from meshd_nodes.face.text.turns import retry, waiting
from meshd_protocol.conversation.requests import TurnState
from meshd_protocol.text import one_line

_TASK_LINES: Final = 4


def title(chat: Chat) -> Text:
    new = "…" if chat.place.conversation else "New conversation"
    mind = one_line(chat.polls.name_of(chat.place.mind))
    return Text.assemble(
        (mind, "bold magenta"), "  ", (one_line(chat.view.head.title or new), "bold")
    )


def greeting(chat: Chat) -> Text:
    if chat.view.head.notes and not chat.view.head.turn:
        return Text("\nEach line that you send is a note. A summary follows them.", "dim")
    if chat.place.conversation or chat.unsent:
        return Text()
    return Text.assemble(
        ("\nWhat should be done?\n\n", "bold"),
        ("A model works on your devices, and each decides what may run there.", "dim"),
    )


def trouble(chat: Chat) -> Text:
    """What is wrong with the connection, and why the last action failed."""
    failure = chat.polls.devices.failure
    found = (chat.follower.failure or str(failure or ""), chat.refusal)
    return plain("\n".join(filter(None, found)))


def tasks(chat: Chat) -> Text:
    """How far the model's task list is, and its next few tasks unless a card needs the room."""
    listed = chat.view.head.tasks
    if not (listed.done or listed.to_do):
        return Text()
    left = [] if chat.pending else task_lines(listed)[len(listed.done) :][:_TASK_LINES]
    lines = (Text(line, "dim" if n else "cyan") for n, line in enumerate(left))
    more = " · ^P Tasks shows all" * (len(left) < len(listed.to_do))
    return Text("\n").join([Text(progress(listed) + more, "dim"), *lines])


def state(chat: Chat) -> Text:
    head = chat.view.head
    if any(each.method == "stop" for each in chat.unsent):
        return Text("sending the stop", "yellow")
    if chat.follower.failure:
        return Text("not up to date", "red")
    word = states.turn_state(head.summary())
    if word != head.state:
        return Text(word, states.colour(word))
    if head.in_turn:
        awaited = waiting(chat.view, chat.follower.clock.now())
        return Text.assemble((f"● {word}", states.colour(word)), (f"  {awaited}", "dim"))
    running = f" · {len(head.calls)} in the background" if head.calls else ""
    return Text("" if head.state is TurnState.IDLE else f"{word}{running}", "dim")


def usage(chat: Chat) -> Text:
    head = chat.view.head
    mode = head.mode if head.id else chat.draft.extras.mode
    parts = [Text(f"{mode} mode", "yellow" if mode == "auto" else "dim")] if mode else []
    if model := chat.draft.extras.model or head.model:
        parts.insert(0, Text(one_line(model), "dim"))
    if head.spent.charged:
        parts.append(Text(head.spent.text, "dim"))
    if head.window:
        parts.append(Text(f"context {head.context / head.window:.0%}", "dim"))
    return Text(" · ", "dim").join(parts)


def keys(chat: Chat, focus: str, width: int) -> Text:
    """Hints for as many keys as fit in `width`, the most useful first."""
    head = chat.view.head
    hints = {"enter": "queue", "^S": "interject", "esc": "stop"} if chat.busy else {"enter": "send"}
    hints |= {"enter": "answer", "esc": "stop"} if head.inquiry else {}
    hints |= {"F5": "retry"} if retry(chat.view) else {}
    hints |= {"^End": "latest"} if chat.follower.shown is not chat.view else {}
    hints |= {"^G": "resume"} if head.held else {}
    hints |= {"↑": "take back"} if head.queue and not chat.draft.text else {}
    hints |= {"^L": "list", "^N": "new", "F4": "attach", "⇧tab": "mode", "^O": "output"}
    hints |= {"^F": "search", "^J": "new line", "F2": "model", "F3": "diff"}
    if focus == "transcript":
        hints = {"↑↓": "choose a call", "enter": "fold", "^O": "fold all", "esc": "back"}
    elif focus == "panel":
        hints = {"↑↓": "choose", "enter": "open", "esc": "back"}
    always = Text.assemble(("^P", "bold"), (" more  ", "dim"), ("^Q", "bold"), (" quit", "dim"))
    line = Text()
    for key, does in hints.items():
        hint = Text.assemble((key, "bold"), (f" {does}  ", "dim"))
        if line.cell_len + hint.cell_len + always.cell_len <= width:
            line += hint
    return line + always
