"""A team at work: how each agent's part of a task stands."""

from attrs import Factory, frozen

from meshd_protocol.conversation.events import Event
from meshd_protocol.conversation.requests import Tokens, TurnState
from meshd_protocol.messages.links import Problem


@frozen
class Effects:
    """What an agent has done that may have changed something, as its calls show it."""

    files: int = 0  # That it wrote or edited.
    calls: int = 0  # Commands and other calls, which may or may not have changed anything.


@frozen(kw_only=True)
class Reported(Event):
    """The agent of the call `message` has ended its part."""

    type = "reported"
    effects: Effects
    report: str


@frozen
class Part:
    """One agent's part of a team's latest turn."""

    agent: str
    state: str  # That of its call, or before there is one, `queued` or `skipped`.
    after: list[str] = Factory(list)
    subtask: str = ""
    effects: Effects | None = None  # Once it has ended, unless it was cut short.
    report: str = ""
    error: Problem | None = None


@frozen
class TeamRun:
    """A conversation whose turns are a team's."""

    id: str
    title: str
    team: str
    state: TurnState
    updated: float
    spent: Tokens
    parts: list[Part]
    questions: int = 0
    error: Problem | None = None  # What ended the last turn.


@frozen
class TeamRuns:
    """The latest conversations of teams, without their reports."""

    runs: list[TeamRun]
    more: int = 0  # After this page.


def effects_text(effects: Effects) -> str:
    """What an agent did, to follow its name. Models and people are told the same."""
    files, calls = effects.files, effects.calls
    wrote = f"wrote {files} {'file' if files == 1 else 'files'}"
    ran = f"ran {calls} {'command' if calls == 1 else 'commands'}"
    return (
        " and ".join(text for text, n in ((wrote, files), (ran, calls)) if n) or "changed nothing"
    )
