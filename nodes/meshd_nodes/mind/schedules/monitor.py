"""What a monitor saw, and how that differs from the time before."""

from difflib import unified_diff
from typing import Final

from attrs import frozen

COMPARED: Final = 16 * 1024  # All of stdout is compared. This much of its end can be shown.
_LONGEST_CHANGE: Final = 4096
_MOST_LINES: Final = 500  # The time that a diff takes grows faster than its lines.


@frozen
class Observation:
    """One result of a monitor's command: how it ended, and the hash and the end of stdout."""

    standing: str  # Such as "exit code 0".
    digest: bytes
    end: str


def change(device: str, before: Observation | None, now: Observation, stderr: str = "") -> str:
    """The difference in words, or nothing. The first observation is never a change.

    `stderr` is that of a command that failed. It is not compared, but it tells why.
    """
    if before is None or before == now:
        return ""
    if before.standing == now.standing:
        lines = [f"On {device}, the output has changed."]
    else:
        lines = [f"On {device}, {before.standing} has become {now.standing}."]
    lines += (f"stderr: {line}" for line in stderr.strip().splitlines())
    old, new = (seen.end.splitlines()[-_MOST_LINES:] for seen in (before, now))
    lines += [line for line in unified_diff(old, new, n=0, lineterm="") if line[0] != "@"][2:]
    text = "\n".join(lines)
    return text if len(text) <= _LONGEST_CHANGE else text[:_LONGEST_CHANGE] + "\n[and more]"
