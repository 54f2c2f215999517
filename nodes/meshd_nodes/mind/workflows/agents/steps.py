"""The steps that an agent reports, each put together from its updates."""

from collections.abc import Iterator
from typing import Any, Final

from meshd_protocol.text import one_line, well_formed

Step = dict[str, Any]  # A tool call of the Agent Client Protocol.

_ENDS: Final = ("completed", "failed")
_LONGEST: Final = 300


class Steps:
    """The steps of one prompt. A request for permission may name one by its id only."""

    def __init__(self) -> None:
        self._open: dict[str, Step] = {}

    def learn(self, update: Step) -> Step:
        """All that is known of a step after this update. One that has ended is then forgotten."""
        step = self._open.setdefault(id := update["toolCallId"], {})
        step |= update
        if has_ended(step):
            del self._open[id]
        return step

    def abandon(self) -> Iterator[Step]:
        """Forget those that have not ended, and give them."""
        left, self._open = self._open, {}
        return iter(left.values())


def has_ended(step: Step) -> bool:
    return step.get("status") in _ENDS


def step_line(step: Step) -> str:
    """What a step did, with its command and files where its title leaves them out."""
    words = step.get("title", "").strip()
    given = step.get("rawInput")
    command = given.get("command") if isinstance(given, dict) else None
    changed = (part["path"] for part in step.get("content", ()) if part["type"] == "diff")
    for detail in (command, *changed, *(place["path"] for place in step.get("locations", ()))):
        if isinstance(detail, str) and detail.lstrip("/") not in words and len(words) < _LONGEST:
            words = f"{words} ({detail})" if words else detail
    text = " ".join(filter(None, (step.get("kind"), words))) or "a step"
    cut = "…" if len(text) > _LONGEST else ""
    state = step["status"] if has_ended(step) else "unfinished"
    return one_line(well_formed(f"{text[:_LONGEST]}{cut}  [{state}]"))
