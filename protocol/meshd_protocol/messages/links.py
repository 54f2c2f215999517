"""What peers say about themselves and their links, and the records that all methods share."""

import re
from typing import Final, Literal, Self

from attrs import Factory, frozen

from meshd_protocol.errors import MeshError
from meshd_protocol.wire.convert import refusal, require

LOCAL: Final = "local"  # What every device calls itself, besides its name.
NAME: Final = re.compile(r"\w[\w.-]{0,62}")
DEVICE_ID: Final = re.compile(r"[0-9a-f]{64}")
_ID: Final = re.compile(r"[!-~]{1,128}")

Role = Literal["mind", "hand", "face"]
Access = Literal["none", "read", "work", "admin"]
FaceGrant = Literal["none", "observer", "operator"]


def require_id(id: str) -> None:
    """Refuse an id that a sender chose, unless it is short and printable ASCII."""
    require(_ID.fullmatch(id), "id", "must be 1 to 128 ASCII characters, with no spaces")


def is_device_name(name: str) -> bool:
    return bool(NAME.fullmatch(name)) and name.casefold() != LOCAL


def require_label(text: str, field: str, longest: int) -> None:
    """Refuse a label that is too long or not UTF-8. Unlike a file name, it is stored as text."""
    if len(text) > longest:
        raise refusal(field, f"is longer than {longest} characters")
    if not text.isascii() and re.search("[\ud800-\udfff]", text):
        raise refusal(field, "is not valid UTF-8")


@frozen
class Empty:
    """The request or reply of a method that has nothing to say."""


@frozen
class Problem:
    """A `MeshError` as a field of a record."""

    code: str
    message: str

    @classmethod
    def of(cls, error: MeshError) -> Self:
        return cls(error.code, error.message)

    def error(self) -> MeshError:
        return MeshError(self.code, self.message)


@frozen
class Succession:
    """The statement, signed by both keys, that the device `old` is now `new`, with `link_key`."""

    old: str
    new: str
    link_key: bytes
    by_old: bytes
    by_new: bytes

    def __attrs_post_init__(self) -> None:
        require(DEVICE_ID.fullmatch(self.new), "new", "is not a device id")
        require(len(self.link_key) == 32, "link_key", "must be 32 bytes")


@frozen
class Hello:
    """Each end's first message on a link: its version and how to reach it, or why it refuses."""

    version: int
    epoch: bytes = b""
    port: int = 0
    roles: list[str] = Factory(list)
    addresses: list[str] = Factory(list)
    silence: float = 15.0  # Seconds after which the sender takes a silent link for dead.
    refusal: Problem | None = None
    release: str = ""  # Of meshd, for people to read.
    name: str = ""  # What the sender calls itself.
    successions: list[Succession] = Factory(list)  # Each change of its key, oldest first.


@frozen
class Grant:
    """What one device allows another to do on it."""

    access: Access = "none"
    share: list[str] = Factory(list)
    approver: bool = False
    face: FaceGrant = "none"
    relay: bool = False


@frozen
class Card:
    """What a device tells the other when they pair."""

    id: str
    name: str
    port: int
    proof: bytes
    gives: Grant
    warning: str = ""

    def __attrs_post_init__(self) -> None:
        require(DEVICE_ID.fullmatch(self.id), "id", "is not a device id")
        require(NAME.fullmatch(self.name), "name", "is not a device name")


@frozen
class Reachable:
    """A relay's offer: the devices that it leads to, as its names for them by id."""

    devices: dict[str, str] = Factory(dict)
    former_keys: list[str] = Factory(list)  # Theirs, by which the receiver may still know them.

    @property
    def ids(self) -> set[str]:
        return {*self.devices, *self.former_keys}


@frozen
class ById:
    """A request that names its subject by an id. The method says of what."""

    id: str
