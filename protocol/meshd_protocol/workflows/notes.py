"""Live notes: a conversation whose inputs are notes, typed or dictated, with a running summary."""

import re
from typing import Final

from attrs import evolve, frozen

from meshd_protocol.conversation import events
from meshd_protocol.conversation.events import Event
from meshd_protocol.conversation.state import Head, advance
from meshd_protocol.messages.links import Problem, require_id
from meshd_protocol.wire.convert import require

# The texts of the inputs that carry nobody's words.
DICTATION: Final = "[dictation]"
RESUME: Final = "[resume]"
CORRECTION: Final = "[correction]"
PLACEHOLDERS: Final = (DICTATION, RESUME, CORRECTION)

_LARGEST_RECORDING: Final = 15 * 1024 * 1024  # So that it fits a message.
_LONGEST_CORRECTION: Final = 256 * 1024
_FORMATS: Final = {  # How a file starts, by the extension that servers know its format by.
    "wav": rb"RIFF....WAVE",
    "webm": rb"\x1a\x45\xdf\xa3",
    "ogg": rb"OggS",
    "flac": rb"fLaC",
    "m4a": rb"....ftyp",
    "mp3": rb"ID3|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]",
}


def audio_format(data: bytes) -> str:
    """The extension for a recording, by its content. Empty if it is none."""
    return next((name for name, start in _FORMATS.items() if re.match(start, data, re.DOTALL)), "")


@frozen
class Dictate:
    """A recording, which becomes a note. The same `id` is stored only once."""

    id: str
    conversation: str
    audio: bytes
    hold: bool = False  # It was made before a stop, so it starts no request.
    short: bool = False  # It lasts at most 30 s. Any but a plain WAV must, since it cannot be cut.

    def __attrs_post_init__(self) -> None:
        require_id(self.id)
        require(audio_format(self.audio), "audio", "is not WAV, MP3, FLAC, Ogg, WebM or M4A")
        require(len(self.audio) <= _LARGEST_RECORDING, "audio", "is over 15 MiB")


@frozen
class CatchUp:
    """Asks to transcribe and summarise all that is left. The same `id` asks once."""

    id: str
    conversation: str

    def __attrs_post_init__(self) -> None:
        require_id(self.id)


@frozen
class Correct:
    """Gives a `note` other words, or with none removes it. The same `id` does so once."""

    id: str
    conversation: str
    note: str
    text: str = ""

    def __attrs_post_init__(self) -> None:
        require_id(self.id)
        require(len(self.text) <= _LONGEST_CORRECTION, "text", "is over 262,144 characters")


@frozen
class Dictation:
    """Whether the Mind has a transcription server."""

    problem: Problem | None = None  # Why not.


@frozen
class Recent:
    """Asks where the last `count` notes begin."""

    conversation: str
    count: int

    def __attrs_post_init__(self) -> None:
        require(0 < self.count <= 10**9, "count", "must be between 1 and 1,000,000,000")


@frozen
class RecentStart:
    """The events `after` this one hold them, the summary and every recording that waits."""

    after: int


@frozen(kw_only=True)
class Dictated(Event):
    """The input `message`, which comes next, stands for a recording."""

    type = "dictated"
    hold: bool = False


@frozen(kw_only=True)
class Transcribed(Event):
    """The words of the recording `message`, which is deleted in the same commit."""

    type = "transcribed"
    text: str


@frozen(kw_only=True)
class Untranscribed(Event):
    """An attempt to transcribe the recording `message` has failed. It is kept."""

    type = "untranscribed"
    error: Problem


@frozen(kw_only=True)
class Corrected(Event):
    """The note `message` now has these words, or none. Every summary before this is void."""

    type = "corrected"
    text: str


@frozen(kw_only=True)
class Summarised(events.Reply):
    """The summary of all the words that were stored up to the event `through`."""

    type = "summarised"
    through: int


@frozen
class Note:
    """One note. A dictated one has no `text` while it `waits`, or if nothing was said."""

    id: str
    at: float
    text: str
    dictated: bool = False
    waits: bool = False
    error: Problem | None = None  # Why it could not be transcribed.


class Notebook:
    """The notes and the summary that a conversation's events add up to.

    Notes that were stored up to the event `after` are left out.
    """

    def __init__(self, after: int = 0) -> None:
        self.after = after
        self.notes: dict[str, Note] = {}  # By id, in the order in which they were stored.
        self.waiting: dict[str, Note] = {}
        self.summary = ""
        self.head = Head()
        self.has_model = True  # As of the last note.
        self._failure: Problem | None = None
        self._last_words = self._through = 0
        self._before = Event()

    @property
    def is_summarised(self) -> bool:
        return self._through >= self._last_words

    @property
    def problem(self) -> Problem | None:
        """What holds up the recordings that wait, or else the summary."""
        errors = (note.error for note in self.waiting.values() if note.error)
        is_held_up = not self.head.in_turn and (self.waiting or not self.is_summarised)
        return next(errors, self._failure if is_held_up else None)

    def add(self, event: Event) -> Note | None:
        """Take in the next event. Returns the note that it has added or changed."""
        if event.seq <= self.head.seq:
            return None
        id, before = event.message, self._before
        self._before, self.head = event, advance(self.head, event)
        if isinstance(event, events.Input):
            self.has_model = bool(event.model)
        elif isinstance(event, events.Ended):
            self._failure = event.error
        match event:
            case _ if event.seq <= self.after:
                return None
            case Corrected():
                self.summary, self._through = "", 0
                if id not in self.notes:
                    return None
                self.notes[id] = evolve(self.notes[id], text=event.text)
                self._last_words = self._last_words or event.seq
                return self.notes[id]
            case Transcribed() if self.after and id not in self.notes:
                self._last_words = event.seq if event.text else self._last_words
                return None
            case events.Input() if isinstance(before, Dictated) and before.message == id:
                note = Note(id, event.at, "", dictated=True, waits=True)
            case events.Input() if not (event.compact or _resumes(before, id)):
                note = Note(id, event.at, event.text)
            case Transcribed():
                note = Note(id, self.notes.get(id, event).at, event.text, dictated=True)
            case Untranscribed() if id in self.waiting:
                note = evolve(self.notes[id], error=event.error)
            case events.Dropped() if id in self.notes and not self.notes[id].dictated:
                note = evolve(self.notes[id], text="")
            case Summarised():
                self.summary, self._through = event.text, event.through
                return None
            case _:
                return None
        self.notes[id] = self.waiting[id] = note
        if not note.waits:
            del self.waiting[id]
        if note.text:
            self._last_words = event.seq
        return note


def _resumes(event: Event, input: str) -> bool:
    return isinstance(event, events.Resumed) and event.message == input
