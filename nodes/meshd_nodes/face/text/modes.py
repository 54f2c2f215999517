"""What each mode means, for wherever a person chooses one."""

from typing import Final

from meshd_protocol.conversation.requests import Mode

MEANINGS: Final[dict[Mode, str]] = {
    "strict": "You approve every call",
    "normal": "You approve when a device asks",
    "review": "A second model approves, where a device accepts that",
    "auto": "Nobody is asked, where a device accepts that",
}
