"""The message that a person is writing, with its files, mode and model."""

from collections.abc import Callable, Sequence
from typing import Any

import anyio.to_thread
from attrs import evolve

from meshd_nodes.client.attachments import read_files
from meshd_nodes.face.chat.storage import Attached, ChatStorage, Extras, OpenConversation
from meshd_protocol.conversation.requests import File
from meshd_protocol.text import well_formed


class MessageDraft:
    """The open conversation's draft. Each conversation keeps its own on the disk."""

    text: str
    extras: Extras
    _saved: str

    def __init__(
        self, storage: ChatStorage, place: OpenConversation, on_change: Callable[[], None]
    ) -> None:
        self._storage = storage
        self._on_change = on_change
        self._load(place)

    def open(self, place: OpenConversation) -> None:
        """Put this draft away, and take up that of `place`."""
        self.save()
        self._load(place)

    def move(self, place: OpenConversation) -> None:
        """Go on with this draft in `place`, ahead of any that is there."""
        text, extras = self.text, self.extras
        self.text = ""
        self._set(Extras())
        self.open(place)
        self.give_back(place, text, extras.files)
        self.choose(mode=extras.mode or self.extras.mode, model=extras.model or self.extras.model)

    def save(self) -> None:
        """Store the text. The extras are stored whenever they change."""
        if self.text != self._saved:
            self._storage.save_draft(self._place, self.text)
            self._saved = self.text

    def choose(self, **extras: Any) -> None:
        self._set(evolve(self.extras, **extras))

    async def attach(self, paths: list[str]) -> None:
        """Add files. It raises if they cannot all go with the message."""
        place, beside = self._place, [self._storage.load(it).data for it in self.extras.files]
        read = await anyio.to_thread.run_sync(read_files, paths, beside, abandon_on_cancel=True)
        kept = [self._storage.keep(File(well_formed(it["name"]), it["data"])) for it in read]
        if self._is_open(place):
            self.choose(files=self.extras.files + kept)
        else:
            self.give_back(place, "", kept)

    def detach(self, file: Attached) -> None:
        self.choose(files=[it for it in self.extras.files if it != file])
        self._storage.discard([file])

    def give_back(self, place: OpenConversation, text: str, files: Sequence[Attached]) -> None:
        """Put `text` and `files` at the start of that conversation's draft."""
        draft = self if self._is_open(place) else MessageDraft(self._storage, place, lambda: None)
        draft.text = "\n".join(filter(None, (text, draft.text)))
        draft.save()
        draft.choose(files=[*files, *draft.extras.files])

    def _is_open(self, place: OpenConversation) -> bool:
        return evolve(place, fresh="") == evolve(self._place, fresh="")

    def _load(self, place: OpenConversation) -> None:
        self._place = place
        self.text = self._saved = self._storage.draft(place)
        self.extras = self._storage.extras(place)

    def _set(self, extras: Extras) -> None:
        if extras != self.extras:
            self.extras = extras
            self._storage.save_extras(self._place, extras)
            self._on_change()
