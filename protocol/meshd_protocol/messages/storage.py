"""What takes room on a device, and what a conversation holds."""

from typing import Final, Literal, get_args

from attrs import Factory, frozen

Freeable = Literal["output", "undo", "homes"]
FREEABLE: Final[tuple[Freeable, ...]] = get_args(Freeable)


@frozen
class StoredPart:
    """One kind of thing in the state folder, with the bytes that it takes on the disk."""

    name: str
    size: int
    about: str


@frozen
class DiskUsage:
    """All of a device's state folder, the largest part first."""

    folder: str
    available: int  # Bytes left on its disk.
    parts: list[StoredPart]


@frozen
class Free:
    """Deletes all of a part that is not in use."""

    part: Freeable


@frozen
class ConversationSize:
    """The bytes of a conversation's events, images and artifacts, with those of its subtasks."""

    id: str
    title: str
    updated: float
    size: int


@frozen
class ConversationSizes:
    """A Mind's largest conversations, and how many it has in all."""

    largest: list[ConversationSize]
    count: int
    keep_days: float  # 0: until they are deleted.


@frozen
class Holdings:
    """What deleting a conversation would take with it, and what it would leave."""

    id: str
    title: str
    running: bool
    subtasks: int
    artifacts: int
    schedules: list[str] = Factory(list)  # They write into it, and would stop.
    devices: list[str] = Factory(list)  # Other Hands, which keep their records of its calls.
