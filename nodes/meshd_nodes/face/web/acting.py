"""Which browser an action is being run for, and how the audit trail names it."""

from contextvars import ContextVar
from typing import Final

from meshd_nodes.face.web.passes import Pass

ACTING: Final[ContextVar[Pass]] = ContextVar("acting")  # Set in the task of each action.

# What a User-Agent holds, and what that is called. Most also name those that come after them.
_PROGRAMS: Final = {
    "Edg": "Edge",
    "Firefox": "Firefox",
    "FxiOS": "Firefox",
    "Chrome": "Chrome",
    "CriOS": "Chrome",
    "Safari": "Safari",
}
_SYSTEMS: Final = {
    **{name: name for name in ("iPhone", "iPad", "Android", "Windows")},
    "Macintosh": "macOS",
    "CrOS": "ChromeOS",
    "Linux": "Linux",
}


def via() -> str:
    """Such as `browser 3fa2c1d0, Safari on iPhone`, which outlasts its revocation."""
    browser = ACTING.get()
    kind = " on ".join(
        next((name for sign, name in names.items() if sign in browser.agent), "unknown")
        for names in (_PROGRAMS, _SYSTEMS)
    )
    return f"browser {browser.id}, {kind}"
