"""Keeping a model from repeating a call that fails, and from passing over one."""

from collections import Counter
from collections.abc import Sequence
from typing import Final

from meshd_nodes.client.reports import Outcome
from meshd_nodes.mind.tools.calls import Intent
from meshd_protocol.errors import Code, MeshError

_WARN_AT: Final = 2
_END_AT: Final = 5
_END_ANYWAY_AT: Final = 20  # Whatever the output: it may differ only in a time that it tells.
_MISTAKES: Final = (Code.INVALID, Code.NOT_FOUND, Code.AMBIGUOUS, Code.UNKNOWN_TOOL)
_NOT_RUN: Final = (126, 127)  # A shell found no such program.
_REPEATED: Final = (
    "That same call has now failed {count} times in the same way. Do not repeat it. Change it, "
    "use another tool, or tell the user what is wrong."
)
_DOUBT: Final = (
    "Your last call failed and did nothing. Read its error, and make a corrected call now. "
    "If none can work, say that it failed."
)


class Failures:
    """The failed calls of one turn, and what the model should be told of them."""

    def __init__(self) -> None:
        self._counts = Counter[str]()  # Since anything last changed.
        self._tries = Counter[str]()  # The same, whatever the output.
        self._unmended = ""  # The tool of a mistake in the latest step.
        self._has_doubted = False

    def note(self, intents: Sequence[Intent], outcomes: Sequence[Outcome]) -> str:
        """Count one step's calls. Returns a warning if it repeats a failure, or raises at last."""
        failed, self._unmended = {}, ""
        for intent, outcome in zip(intents, outcomes, strict=True):
            call = intent.planned
            if outcome.error or outcome.exit_code:
                what = repr((call.tool, call.device, sorted(call.args.items())))
                how = f"{outcome.error} {outcome.body}".replace(call.id, "")  # A cut names the id.
                failed[what] = call.tool, what + how
                if _is_mistake(intent, outcome):
                    self._unmended = call.tool
            elif outcome.subtask or (call.device and not intent.harmless):
                self._counts.clear()
                self._tries.clear()
        count = 0
        for what, (tool, how) in failed.items():
            self._counts[how] += 1
            self._tries[what] += 1
            count = max(count, self._counts[how])
            if count >= _END_AT or self._tries[what] >= _END_ANYWAY_AT:
                raise MeshError(
                    Code.MODEL,
                    f"The model made the same call of {tool} {self._tries[what]} times, and it "
                    "failed each time. Tell it what to do instead, or choose another model.",
                )
        return _REPEATED.format(count=count) if count >= _WARN_AT else ""

    def doubt(self, *, of_any: bool) -> str:
        """What to say to an answer that comes straight after a mistake. It is said once a turn."""
        matters = self._unmended in ("edit_file", "write_file") or (of_any and self._unmended)
        if self._has_doubted or not matters:
            return ""
        self._has_doubted = True
        return _DOUBT


def _is_mistake(intent: Intent, outcome: Outcome) -> bool:
    """Whether the call was wrong in itself. A refusal by a person or a rule is no mistake."""
    if not outcome.error:
        return outcome.exit_code in _NOT_RUN
    return outcome.error.code in _MISTAKES or bool(intent.for_remedy and outcome.has_remedy)
