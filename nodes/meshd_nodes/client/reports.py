"""What a model is told of a call: bounded, marked with its source, and with a way to the rest."""

from typing import Any, Final, Self

from attrs import evolve, frozen

from meshd_protocol.conversation.events import Planned, Result
from meshd_protocol.conversation.requests import NO_TOKENS, Tokens
from meshd_protocol.conversation.state import OpenCall
from meshd_protocol.errors import REMEDY, Code, MeshError
from meshd_protocol.messages.links import Problem
from meshd_protocol.text import well_formed

WAY_TO_THE_REST: Final = 'read_output(id="'  # Stands in each text that was cut.


class Clip:
    """The start and the end of some output. What lies between is only counted."""

    def __init__(self, limit: int, data: bytes = b"") -> None:
        self.size = 0
        self._limit = limit
        self._start = self._end = b""
        self.add(data)

    def add(self, data: bytes) -> None:
        self.size += len(data)
        self._start += data[: self._limit - len(self._start)]
        self._end = (self._end + data[-self._limit :])[-self._limit :]

    def text(self, id: str, limit: int, stream: str = "", offset: int = 0) -> str:
        """At most about `limit` bytes. A cut is marked, with how to read what is left out.

        `offset` is where this output starts in all that `id` stands for. Text for a person has no
        `id`, and only says how much is left out.
        """
        whole = self._start.decode(errors="replace")
        if self.size <= limit and len(whole.encode()) <= limit:
            return whole
        start, end = fitting(self._start, limit // 2), fitting(self._end[::-1], limit // 2)[::-1]
        offset += len(start)
        more = f'{WAY_TO_THE_REST}{id}", offset={offset}{stream and f", stream={stream!r}"})'
        way = id and f" For them: {more}"
        left_out = f"\n[{self.size - len(start) - len(end)} bytes left out.{way}]\n"
        return start.decode(errors="replace") + left_out + end.decode(errors="replace")


def fitting(data: bytes, limit: int) -> bytes:
    """As much of the start as fits once it is text. A byte that is not UTF-8 becomes three."""
    data = data[:limit]
    grown = len(data.decode(errors="replace").encode())
    if grown > limit + 9:
        return data[: limit // 3]
    return data


@frozen
class Outcome:
    """How a call ended, or how it stands.

    `body` is worded for a model. Code reads `value`, `stdout` and `stderr`, and never parses it.
    """

    state: str
    body: str = ""
    error: Problem | None = None
    exit_code: int | None = None
    stale: bool = False
    whole: bytes | None = None  # All of the text, if `body` has only a part.
    usage: Tokens = NO_TOKENS
    subtask: str = ""
    new_settings: tuple[str, ...] = ()  # What a command left for git or an editor to run.
    blocked: tuple[str, ...] = ()  # For a person: the hosts that a command was kept from.
    value: Any = None  # The tool's result, as its Hand sent it.
    stdout: str = ""  # A command's output. Of a long one, the start and the end.
    stderr: str = ""
    interleaved: str = ""  # If it has both, the two in the order in which they came.
    images: tuple[str, ...] = ()  # In base64, until `blocks.with_pictures` takes them.

    @classmethod
    def refusal(cls, error: MeshError) -> Self:
        """The outcome of a call that never ran."""
        state = "unreachable" if error.code == Code.UNREACHABLE else "rejected"
        return cls(state, error=Problem.of(error))

    @classmethod
    def of_text(cls, id: str, text: str, limit: int, state: str = "succeeded", **more: Any) -> Self:
        """An outcome whose body is `text`, cut to `limit` bytes."""
        data = text.encode(errors="replace")
        shown = Clip(limit, data).text(id, limit)
        return cls(state, shown, whole=data if len(data) > limit else None, **more)

    @property
    def output(self) -> str:
        """What a command printed, as a person would have seen it."""
        return self.interleaved or self.stdout.removesuffix("\n") or self.stderr

    @property
    def standing(self) -> str:
        """The state in words, with the exit code."""
        code = "" if self.exit_code is None else f", exit code {self.exit_code}"
        reach = ", but its device is out of reach" if self.stale else ""
        return f"{self.state}{code}{reach}"

    @property
    def has_remedy(self) -> bool:
        """Whether a policy refused it, and names the command with which the owner can allow it."""
        return bool(self.error and self.error.code == Code.DENIED and REMEDY in self.error.message)

    def heading(self, tool: str, device: str) -> str:
        """One line that says which call it was, and how it stands."""
        source = f"{tool} on {device}" if device else tool
        # Shown "exit code 0", a small model reports that in place of the output.
        return f"[{source}: {evolve(self, exit_code=self.exit_code or None).standing}]"

    def result(self, call: Planned | OpenCall, for_remedy: str | None = None) -> Result:
        """The event that logs this as the result of `call`. Its text is what the model reads.

        In that text, `for_remedy` takes the place of the owner's command. People still see it.
        """
        error = self.error and Problem(self.error.code, well_formed(self.error.message[:2000]))
        cause = error.message if error else ""
        if for_remedy is not None and self.has_remedy:
            cause = cause.partition(REMEDY)[0] + for_remedy
        lines = [self.heading(call.tool, call.device), cause, self.body]
        if self.images:
            lines.append(f"[Images that are not shown: {len(self.images)}.]")
        return Result(
            message=call.id,
            tool=call.tool,
            device=call.device,
            state=self.state,
            stale=self.stale,
            exit_code=self.exit_code,
            text="\n".join(filter(None, lines)),
            interleaved=self.interleaved,
            error=error,
            usage=self.usage,
            subtask=self.subtask,
        )


def page_text(id: str, offset: int, data: bytes, limit: int) -> str:
    """One page from the start of `data`, cut between characters."""
    piece = fitting(data, limit)
    while len(piece) < len(data) and len(piece) > limit - 3 and data[len(piece)] & 0xC0 == 0x80:
        piece = piece[:-1]
    end = offset + len(piece)
    more = f"For more, use offset={end}." if len(piece) < len(data) else "That is all of it."
    return f"[Bytes {offset} to {end} of {id}. {more}]\n{piece.decode(errors='replace')}"
