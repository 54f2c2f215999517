"""The error codes, and the one exception that carries them."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from enum import StrEnum

REMEDY = "\nTo allow it, run on "  # In a refusal, the start of what the owner can do.


class Code(StrEnum):
    """What kind of failure a `MeshError` is. spec/wire.md says when each one is used."""

    AMBIGUOUS = "ambiguous"
    BAD_CODE = "bad_code"
    BAD_CONFIG = "bad_config"
    BAD_KEY = "bad_key"
    BAD_POLICY = "bad_policy"
    BUDGET = "budget"
    BUSY = "busy"
    CANCELLED = "cancelled"
    CLONE = "clone"
    CONFLICT = "conflict"
    CONTEXT_FULL = "context_full"
    DECIDED = "decided"
    DENIED = "denied"
    EXPIRED = "expired"
    FAILED = "failed"
    GAP = "gap"
    INTERNAL = "internal"
    INTERRUPTED = "interrupted"
    INVALID = "invalid"
    LINK_LOST = "link_lost"
    LOST = "lost"
    MODEL = "model"
    NO_DAEMON = "no_daemon"
    NO_MODEL = "no_model"
    NO_SANDBOX = "no_sandbox"
    NOT_FOUND = "not_found"
    STORAGE = "storage"
    SURVIVORS = "survivors"
    TIMED_OUT = "timed_out"
    TOO_LARGE = "too_large"
    UNKNOWN_METHOD = "unknown_method"
    UNKNOWN_PEER = "unknown_peer"
    UNKNOWN_TOOL = "unknown_tool"
    UNREACHABLE = "unreachable"
    USAGE = "usage"
    VERSION = "version"


class MeshError(Exception):
    """A failure that a person can act on. The message gives the cause and the remedy."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = str(code)  # Not a Code: a newer peer may know more of them.
        self.message = message

    def __str__(self) -> str:
        return self.message

    def as_dict(self) -> dict[str, str]:
        """The error as it appears on the wire and in `--json`."""
        return {"code": self.code, "message": self.message}


class ProtocolError(Exception):
    """The other end broke the protocol. Its connection closes."""


def unexpected(who: str, error: BaseException) -> MeshError:
    """What to tell a caller of an exception that nothing expected. Log it too."""
    if isinstance(error, ImportError):
        return MeshError(
            Code.VERSION,
            f"{who} cannot load a library ({error}). If meshd is being upgraded there, run "
            "`meshd restart` after that. If not, install it again.",
        )
    return MeshError(Code.INTERNAL, f"{who} hit a bug ({error!r}). Its log has more.")


def first_error(error: BaseException) -> BaseException:
    """The first exception in a group, however deep. Any other exception is its own first."""
    return first_error(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


@contextmanager
def ungrouped() -> Iterator[None]:
    """Raise the first `MeshError` of a group that has nothing else, in place of the group.

    `except*` cannot do this before Python 3.11.4, such as Debian 12's: what it raises is grouped.
    """
    try:
        yield
    except ExceptionGroup as group:
        if group.split(MeshError)[1]:
            raise
        raise first_error(group) from None


def root_cause(error: BaseException) -> str:
    """The innermost text in a chain of exceptions. HTTP libraries wrap it in ones with none."""
    inner = error.__cause__ or error.__context__
    if isinstance(error, BaseExceptionGroup):
        inner = error.exceptions[0]
    if isinstance(error, ConnectionRefusedError):
        return "Connection refused"  # trio's text has the address as a Python tuple.
    own = (error.strerror if isinstance(error, OSError) else None) or str(error)
    return (root_cause(inner) if isinstance(inner, Exception) else "") or own


def nearest(word: str, choices: Iterable[str]) -> str:
    """A sentence to append to a refusal of `word`, with the closest valid choice."""
    from difflib import get_close_matches

    known = sorted(choices)
    if close := get_close_matches(word[:100], known, n=1):
        return f" Did you mean '{close[0]}'?"
    return f" The choices are: {', '.join(known)}." if 0 < len(known) <= 20 else ""


def changed_since_shown(id: str) -> MeshError:
    """The refusal of an answer to a waiting call that has changed since the person saw it."""
    return MeshError(
        Code.CONFLICT,
        f"What waits under the id '{id}' has changed since it was shown, so it was not approved. "
        "Answer its new card, which `meshd approvals` shows too.",
    )


def changed_elsewhere(what: str) -> MeshError:
    """The refusal of an edit that began from what is no longer stored."""
    return MeshError(
        Code.CONFLICT, f"{what} was changed or removed since it was read. Edit it as it is now."
    )
