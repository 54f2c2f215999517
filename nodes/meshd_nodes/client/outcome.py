"""What a client learns about a run."""

from typing import Any, NamedTuple

from meshd_protocol.errors import REMEDY, Code, MeshError


class Output(NamedTuple):
    """A piece of what a run has printed."""

    stream: str  # "stdout" or "stderr". A watch with `screen` may also get a "redraw".
    data: bytes


class Progress(NamedTuple):
    """The run has a new state, or its Hand has gone out of reach."""

    state: str
    reason: str = ""
    stale: bool = False
    terminal: bool = False


class Done:
    """How a call stands, which is mostly how it ended.

    `done["key"]` reads its result, and raises its error if it has one.
    """

    def __init__(self, id: str, peer: str, status: dict[str, Any]) -> None:
        problem = status.get("error")
        self.id = id
        self.peer = peer
        self.stale: bool = status.get("stale", False)
        self.state: str = status["state"]
        self.reason: str = status.get("reason", "")
        self.exit_code: int | None = status.get("exit_code")
        self.result: Any = status.get("result")
        self.error = MeshError(problem["code"], problem["message"]) if problem else None
        if self.error and self.error.code == Code.DENIED:
            self.error = MeshError(Code.DENIED, _as_called(peer, self.error.message))
        self.stdout = b""
        self.stderr = b""

    @property
    def exit_status(self) -> int:
        """What `meshd run` exits with."""
        code = self.error and self.error.code
        if code == Code.TIMED_OUT:
            return 124
        if self.exit_code is not None and code in (None, Code.CANCELLED):
            # A program may answer a cancel with status 0, but it did not finish its work.
            return self.exit_code or (130 if code else 0)
        return 0 if self.state == "succeeded" and not code else 255

    def __getitem__(self, key: str) -> Any:
        if self.error:
            raise self.error
        return self.result[key]

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"Done({fields})"


def _as_called(peer: str, refusal: str) -> str:
    """A Hand's refusal has its own name for itself. Put in the one by which it was called."""
    own, refused, rest = refusal.partition(" refused ")
    if not refused or " " in own or peer == "local":
        return refusal
    return peer + refused + rest.replace(f"{REMEDY}{own}: ", f"{REMEDY}{peer}: ")
