"""What the chat keeps on disk. Each thing is a file, so two chats never undo each other's."""

import hashlib
import json
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Final, Literal, Self, TypeVar

from attrs import Factory, frozen

from meshd_nodes.client.run import new_id
from meshd_nodes.face.forms.form import Draft, Which
from meshd_nodes.home import Home, replace_file
from meshd_protocol import methods
from meshd_protocol.conversation.requests import Compact, File, Mode, Send, StopTurn
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.methods import Method
from meshd_protocol.text import one_line, size_text
from meshd_protocol.wire.convert import structure, unstructure

T = TypeVar("T")
_MethodName = Literal["send", "stop", "compact"]
Outgoing = Send | StopTurn | Compact

_METHODS: Final[dict[_MethodName, Method[Any, Any]]] = {
    "send": methods.MIND_SEND,
    "stop": methods.MIND_STOP,
    "compact": methods.MIND_COMPACT,
}


@frozen
class OpenConversation:
    """Names a conversation on a Mind.

    Until the Mind has made it, it has only `fresh`, a random id that tells it from other new ones.
    """

    mind: str = "local"
    conversation: str = ""
    fresh: str = ""


@frozen
class Attached:
    """A file of a draft or of unsent input. The chat keeps a copy, as a Mind takes it."""

    id: str
    name: str
    size: int

    @property
    def label(self) -> str:
        return one_line(f"{self.name}, {size_text(self.size)}")


@frozen
class Extras:
    """What goes with a draft."""

    mode: Mode | None = None  # For a conversation that is yet to begin.
    model: str = ""  # The conversation keeps it from then on.
    files: list[Attached] = Factory(list)


@frozen
class Unsent:
    """A request that the Mind has not acknowledged. Sending it again does no harm."""

    number: int
    place: OpenConversation
    method: _MethodName
    body: dict[str, Any]
    files: list[Attached] = Factory(list)

    @classmethod
    def of(cls, number: int, place: OpenConversation, request: Outgoing) -> Self:
        method = next(name for name, each in _METHODS.items() if each.request is type(request))
        return cls(number, place, method, unstructure(request))

    @property
    def id(self) -> str:
        """The id of the input, or nothing for a stop."""
        return str(self.body.get("id", ""))

    @property
    def text(self) -> str:
        return str(self.body.get("text", ""))

    def request(self) -> tuple[Method[Any, Any], Outgoing]:
        """What to send. It is for the conversation that `place` names now."""
        method = _METHODS[self.method]
        body = {**self.body, "conversation": self.place.conversation}
        return method, structure(body, method.request)


class ChatStorage:
    """Keeps the open conversation, the drafts and the unsent requests in the state folder.

    A file that cannot be read counts as missing. One that cannot be written is told to
    `on_failure`.
    """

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

    def extras(self, place: OpenConversation) -> Extras:
        return _read(self._folder / f"{_draft_name(place)}-extras", Extras) or Extras()

    def save_extras(self, place: OpenConversation, extras: Extras) -> None:
        self._write(f"{_draft_name(place)}-extras", unstructure(extras) or None)

    def discard_draft(self, place: OpenConversation) -> None:
        self.discard(self.extras(place).files)
        self.save_extras(place, Extras())
        self.save_draft(place, "")
        for path in self._folder.glob(f"{_draft_name(place)}-form-*") if place.conversation else ():
            self._write(path.name, None)

    def keep(self, file: File) -> Attached:
        attached = Attached(new_id(), file.name, len(file.data))
        try:
            self._replace(f"file-{attached.id}", file.data)
        except OSError as error:
            why = f"Cannot keep {file.name} in {self._folder}: {error.strerror}."
            raise MeshError(Code.FAILED, why) from None
        return attached

    def load(self, attached: Attached) -> File:
        try:
            return File(attached.name, (self._folder / f"file-{attached.id}").read_bytes())
        except OSError:
            why = f"The chat no longer has {attached.name}. Remove it, and attach it again."
            raise MeshError(Code.NOT_FOUND, why) from None

    def discard(self, files: list[Attached]) -> None:
        for each in files:
            self._write(f"file-{each.id}", None)

    def form_draft(self, which: Which) -> Draft | None:
        return _read(self._folder / _form_name(which), Draft)

    def save_form_draft(self, which: Which, draft: Draft | None) -> None:
        self._write(_form_name(which), draft and unstructure(draft))

    def unsent(self) -> list[Unsent]:
        found = (_read(path, Unsent) for path in self._folder.glob("unsent-*.json"))
        return sorted(filter(None, found), key=lambda each: each.number)

    def save_unsent(self, unsent: Unsent) -> None:
        self._write(f"unsent-{unsent.number}.json", unstructure(unsent))

    def is_kept(self, unsent: Unsent) -> bool:
        return (self._folder / f"unsent-{unsent.number}.json").exists()

    def forget(self, unsent: Unsent) -> None:
        self._write(f"unsent-{unsent.number}.json", None)

    def _write(self, name: str, value: object) -> None:
        path = self._folder / name
        try:
            if value is None:
                return path.unlink(missing_ok=True)
            self._replace(name, json.dumps(value).encode())
        except OSError as error:  # A full disk must not keep anyone from stopping a turn.
            self.on_failure(f"What you type will not outlast this chat. {path}: {error.strerror}.")

    def _replace(self, name: str, content: bytes) -> None:
        os.makedirs(self._folder, mode=0o700, exist_ok=True)
        replace_file(str(self._folder / name), content)


def _draft_name(place: OpenConversation) -> str:
    key = json.dumps([place.mind, place.conversation]).encode()
    return f"draft-{hashlib.sha256(key).hexdigest()[:24]}"


def _form_name(which: Which) -> str:
    """If its key is a conversation, or a part of one, it goes with that conversation's draft."""
    whole, _, part = which.key.partition("/")
    place, mark = OpenConversation(which.mind, whole), hashlib.sha256(ascii(part).encode())
    return f"{_draft_name(place)}-form-{which.form}{part and mark.hexdigest()[:12]}"


def _read(path: Path, kind: type[T]) -> T | None:
    with suppress(OSError, ValueError, MeshError):
        return structure(json.loads(path.read_bytes()), kind)
    return None
