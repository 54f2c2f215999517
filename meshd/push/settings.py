"""Where notifications go. The address is a secret, so the file lies with the state."""

import json
import os
from contextlib import suppress
from typing import Final

from attrs import field, frozen

from meshd_nodes.home import Home, replace_file
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.wire.convert import structure, unstructure

_FILE: Final = "notify.json"


@frozen
class PushSettings:
    """An Apprise address, and what its messages hold."""

    address: str = field(repr=False)
    details: bool = False  # Commands, titles, questions and output may be sent.
    page: str = ""  # The page that links lead to, if it is not this device's.
    tried: float = 0.0  # When the owner's last test went through. It ends a failure's notice.

    @property
    def service(self) -> str:
        """The address's scheme, which is all of it that may be shown."""
        return self.address.partition("://")[0].lower()


def is_set(home: Home) -> bool:
    return os.path.exists(home.path(_FILE))


def load(home: Home) -> PushSettings | None:
    """None if no address is set. An error never quotes the file."""
    try:
        with open(home.path(_FILE), "rb") as file:
            return structure(json.load(file), PushSettings)
    except FileNotFoundError:
        return None
    except (OSError, ValueError, MeshError):
        text = f"{_FILE} in the state folder cannot be read. Make it anew: meshd notify set"
        raise MeshError(Code.BAD_CONFIG, text) from None


def save(home: Home, settings: PushSettings) -> None:
    try:
        home.create()
        replace_file(home.path(_FILE), json.dumps(unstructure(settings)).encode())
    except OSError as error:
        raise MeshError(Code.STORAGE, f"Cannot write {home.path(_FILE)}: {error}.") from None


def forget(home: Home) -> None:
    with suppress(FileNotFoundError):
        os.unlink(home.path(_FILE))
