"""Missions: a goal, its requirements word for word, and the checks that show it is reached."""

from typing import Literal

from attrs import Factory, frozen

from meshd_protocol.conversation.events import Event
from meshd_protocol.conversation.requests import Send, Tokens
from meshd_protocol.messages.links import Problem, require_id
from meshd_protocol.wire.convert import require
from meshd_protocol.workflows.specs import Place, require_checks, require_text

MissionState = Literal["running", "pausing", "paused", "interrupted", "unfinished", "complete"]


@frozen(kw_only=True)
class StartMission:
    """Starts a mission whose goal is `send.text`, in a place or in a project."""

    send: Send
    checks: list[str]
    place: Place | None = None
    project: str = ""

    def __attrs_post_init__(self) -> None:
        require(bool(self.place) != bool(self.project), "place", "or 'project' is needed, not both")
        require(self.checks, "checks", "needs a command. Only checks can show a mission complete")
        require_checks(self.checks)


@frozen
class Amend:
    """Adds a requirement or checks to a mission. With neither, it resumes the mission."""

    id: str
    conversation: str
    text: str = ""
    checks: list[str] = Factory(list)

    def __attrs_post_init__(self) -> None:
        require_id(self.id)
        require_text(self.text, "text")
        require(self.text.strip() or not self.text, "text", "is blank")
        require_checks(self.checks)


@frozen
class RemoveCheck:
    """Takes a check from a mission, and perhaps gives it another `instead`."""

    id: str
    conversation: str
    check: str
    instead: str = ""

    def __attrs_post_init__(self) -> None:
        require_id(self.id)
        require_checks([self.check, *filter(None, [self.instead])])
        require(self.instead != self.check, "instead", "is the same check")


@frozen(kw_only=True)
class Amended(Event):
    """A mission has a new requirement or new checks, or has lost a check.

    If an input has the same `message`, the requirement is this `text`, and not that input's.
    """

    type = "amended"
    text: str = ""
    checks: list[str] = Factory(list)
    removed: str = ""
    who: str = ""  # The name of the device on which a person did it.


@frozen
class Change:
    """A call of a mission that may have changed something."""

    id: str
    device: str
    tool: str
    summary: str
    state: str
    exit_code: int | None = None


@frozen
class CheckOutcome:
    """How one check stands. It is `outdated` if something may have changed since it passed."""

    command: str
    standing: Literal["unchecked", "passed", "failed", "outdated"] = "unchecked"
    run: str = ""
    text: str = ""  # How its last run ended, and its output.


@frozen
class RemovedCheck:
    """A check that a person has taken from a mission."""

    command: str
    who: str
    at: float


@frozen
class Mission:
    """The report on a mission: what was asked, what was done, and what the checks show."""

    id: str
    title: str
    state: MissionState
    place: Place
    updated: float
    spent: Tokens
    requirements: list[str]
    changes: list[Change]
    checks: list[CheckOutcome]
    questions: int = 0
    earlier_changes: int = 0  # Left out of `changes`.
    claim: str = ""  # The model's last words. They are no evidence.
    error: Problem | None = None  # What ended the last turn.
    removed: list[RemovedCheck] = Factory(list)


@frozen
class Missions:
    """The latest missions, without their requirements, changes and output."""

    missions: list[Mission]
    more: int = 0  # After this page.
