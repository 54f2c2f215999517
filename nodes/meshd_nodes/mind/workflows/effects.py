"""What a conversation and its subtasks have done that may have changed something."""

from typing import Final

from meshd_nodes.mind.log.store import Store
from meshd_protocol.conversation.events import Event, Planned, Progress, Reply
from meshd_protocol.model_tools import HARMLESS
from meshd_protocol.tools import TOOLS
from meshd_protocol.workflows.teams import Effects

NEVER_RAN: Final = ("rejected", "expired", "unreachable")
_ONLY_READ: Final = {
    *("web_fetch", "web_search"),
    *(name for name in TOOLS if TOOLS[name].reach.value in HARMLESS),
}
_WRITE_ONE_FILE: Final = ("write_file", "edit_file")  # If they fail, they have changed nothing.


def may_change(call: Planned) -> bool:
    return bool(call.device) and call.tool not in _ONLY_READ


def read_on(store: Store, logs: dict[str, int]) -> list[tuple[int, Event, bool]]:
    """The new events of these logs and of their subtasks, in order, as `Store.numbered` gives them.

    `logs` says how far each has been read, and is brought up to date.
    """
    unread, news = list(logs), []
    while unread:
        log = unread.pop()
        for number, event, by_model in store.numbered(log, logs[log]):
            logs[log] = event.seq
            news.append((number, event, by_model))
            subtask = event.subtask if isinstance(event, Progress) else ""
            if subtask and subtask not in logs:
                logs[subtask] = 0
                unread.append(subtask)
    return sorted(news, key=lambda each: each[0])


def effects_of(store: Store, conversation: str) -> Effects:
    calls: list[Planned] = []
    states: dict[str, str] = {}
    for _, event, _ in read_on(store, {conversation: 0}):
        if isinstance(event, Reply):
            calls += filter(may_change, event.calls)
        elif isinstance(event, Progress):
            states[event.message] = event.state
    files, others = set(), 0
    for call in calls:
        state, writes = states.get(call.id), call.tool in _WRITE_ONE_FILE
        if writes and state == "succeeded":
            files.add((call.device, call.args.get("path")))
        elif state not in NEVER_RAN and not (writes and state == "failed"):
            others += 1
    return Effects(len(files), others)
