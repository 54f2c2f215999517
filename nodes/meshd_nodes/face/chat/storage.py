"""What the chat keeps on disk. Each thing is a file, so two chats never undo each other's."""

import hashlib
import json
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from attrs import frozen

from meshd_nodes.home import Home, replace_file
from meshd_protocol.errors import MeshError
from meshd_protocol.wire.convert import structure, unstructure

T = TypeVar("T")


@frozen
class OpenConversation:
    """A conversation. Until the Mind has made it, it has only `fresh`, to tell it from others."""

    mind: str = "local"
    conversation: str = ""
    fresh: str = ""


@frozen
class Unsent:
    """A request that the Mind has not acknowledged. Sending it again does no harm."""

    number: int
    place: OpenConversation
    method: str
    body: dict[str, Any]


class ChatStorage:
    def __init__(self, home: Home) -> None:
        self.on_failure: Callable[[str], None] = lambda _: None
        self._folder = Path(home.path("chat"))

    def place(self) -> OpenConversation | None:
        return _read(self._folder / "open", OpenConversation)

    def save_place(self, place: OpenConversation) -> None:
        self._write("open", unstructure(place))

    def draft(self, place: OpenConversation) -> str:
        return _read(self._folder / _draft_name(place), str) or ""

    def save_draft(self, place: OpenConversation, text: str) -> None:
        self._write(_draft_name(place), text or None)

    def unsent(self) -> list[Unsent]:
        found = (_read(path, Unsent) for path in self._folder.glob("unsent-*.json"))
        return sorted(filter(None, found), key=lambda each: each.number)

    def save_unsent(self, unsent: Unsent) -> None:
        self._write(f"unsent-{unsent.number}.json", unstructure(unsent))

    def forget(self, unsent: Unsent) -> None:
        self._write(f"unsent-{unsent.number}.json", None)

    def _write(self, name: str, value: object) -> None:
        path = self._folder / name
        try:
            if value is None:
                return path.unlink(missing_ok=True)
            os.makedirs(self._folder, mode=0o700, exist_ok=True)
            replace_file(str(path), json.dumps(value).encode())
        except OSError as error:  # A full disk must not keep anyone from stopping a turn.
            self.on_failure(f"What you type will not outlast this chat. {path}: {error.strerror}.")


def _draft_name(place: OpenConversation) -> str:
    key = json.dumps([place.mind, place.conversation]).encode()
    return f"draft-{hashlib.sha256(key).hexdigest()[:24]}"


def _read(path: Path, kind: type[T]) -> T | None:
    with suppress(OSError, ValueError, MeshError):
        return structure(json.loads(path.read_bytes()), kind)
    return None
