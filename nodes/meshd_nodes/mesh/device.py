"""This device, as every part of the daemon needs to know it."""

import os
from collections.abc import Callable
from typing import Protocol

from attrs import Factory, frozen

from meshd_nodes.home import Home, replace_file
from meshd_nodes.limits import MIB, Limits
from meshd_nodes.mesh.attention import Attention
from meshd_nodes.storage.files import Disk, Files
from meshd_protocol.crypto.identity import SECRET_SIZE, Identity
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.admin import GrantChange
from meshd_protocol.messages.links import Grant


@frozen
class Device:
    """This device's identity, settings and storage, fixed while the daemon runs.

    `epoch` is new at each start, so that a peer can tell that this daemon has restarted. Databases
    are opened on `disk`.
    """

    home: Home
    identity: Identity
    name: str
    roles: list[str]
    limits: Limits
    disk: Disk = Files
    epoch: bytes = Factory(lambda: os.urandom(16))
    attention: Attention = Factory(Attention)

    @property
    def id(self) -> str:
        return self.identity.id

    @property
    def message_limit(self) -> int:
        return self.limits.message_mib * MIB


class Grants(Protocol):
    """What the owner has given each peer. The policy file keeps it.

    Its methods raise `MeshError` while that file is broken. `on_change` is called after each
    change.
    """

    on_change: list[Callable[[], None]]

    async def of(self, device: str) -> Grant:
        """The grant of the device with that id. A stranger's is empty."""

    async def changed(self, grant: Grant, change: GrantChange) -> Grant:
        """Apply the owner's flags and the defaults that follow. Refuses a missing folder."""

    async def prepare(self, grant: Grant) -> list[str]:
        """Make what a device needs to use `grant` here, and say what is in its way."""

    def give(self, device: str, name: str, grant: Grant) -> None:
        """Store `grant` for that device, in place of the one that it had."""

    def revoke(self, device: str) -> None:
        """Delete all that the device was given."""

    async def lists(self, device: str) -> bool:
        """Whether the device has been given anything, even the access `none`."""

    async def is_closed_to(self, device: str) -> bool:
        """Whether neither a grant nor a rule lets the device make, or ask for, any call."""

    async def relabel(self, device: str, name: str) -> None:
        """Have the policy call the device `name`."""

    def transfer(self, old: str, new: str) -> None:
        """Give the device `new` all that `old` was given, and take it from `old`."""


def load_identity(path: str) -> Identity:
    """Read this device's secret key. The first call creates it."""
    if not os.path.exists(path):
        replace_file(path, os.urandom(SECRET_SIZE))
    with open(path, "rb") as file:
        secret = file.read()
    if not secret or len(secret) % SECRET_SIZE:
        raise MeshError(
            Code.STORAGE,
            f"{path} is damaged. Restore it from a backup, or delete it and pair this device anew.",
        )
    return Identity(secret)


def store_new_key(path: str, *, keep_old: bool) -> None:
    """Store a new secret key for the next start. The old ones, if kept, vouch for it to peers."""
    try:
        with open(path, "rb") as file:
            old = file.read() if keep_old else b""
        replace_file(path, os.urandom(SECRET_SIZE) + old)
    except OSError as error:
        raise MeshError(Code.STORAGE, f"Cannot write {path}: {error.strerror}.") from None
