"""What a model's turns have changed on a Hand, as the tool `show_changes` reports it."""

from typing import Final, Literal

from attrs import Factory, frozen

# `changed`: the file is as the turn left it. `undone`: it is as the turn found it.
# `conflict`: it is neither, or cannot be replaced. `unkept`: the Hand lacks one of its versions.
Standing = Literal["changed", "undone", "conflict", "unkept"]
# Begins the error of `apply_changes` if a file was written to while the others were replaced.
ALL_ELSE: Final = "All else was changed"


@frozen
class ChangedFile:
    """One file, link or folder that a turn has changed."""

    path: str  # A folder's ends with `/`.
    kind: Literal["added", "modified", "deleted"]
    standing: Standing
    remark: str = ""  # Why it cannot be restored, or why the change may be someone else's.
    added: int = 0  # Lines.
    removed: int = 0
    diff: str = ""
    stays: str = ""  # Why a folder will not go: in an undo if it is `changed`, or else in a redo.


@frozen
class RecordedTurn:
    """A turn that has changed something, or may have."""

    work: str  # A conversation's id, or an MCP client's.
    turn: str
    age: float  # Seconds since it began.
    files: int


@frozen
class RecordedChanges:
    """The result of `show_changes`: the changes of one work's turns, or else the latest turns."""

    files: list[ChangedFile] = Factory(list)
    notes: list[str] = Factory(list)  # What the record does not cover.
    revision: int = 0  # Grows with each change that is recorded.
    turns: list[RecordedTurn] = Factory(list)


@frozen
class EndRecording:
    """Tells a Hand that what changes from now on is not the doing of this work's runs."""

    work: str
    call: str = ""  # Only that of the call with this id.


@frozen
class TurnInfo:
    """A turn of a conversation, and where it may have changed something."""

    id: str
    text: str  # The start of its input.
    devices: dict[str, str]  # By the Mind's name for each, its id. Empty if that is not known.


@frozen
class Turns:
    """A conversation's turns, oldest first."""

    conversation: str
    running: bool  # The last has not ended.
    turns: list[TurnInfo]
