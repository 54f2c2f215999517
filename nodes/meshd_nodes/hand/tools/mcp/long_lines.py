"""Which request a server's line answers, when that line is too long to keep."""

import json
import re
from contextlib import suppress
from typing import Final

END_KEPT: Final = 4096

_PLAIN_MEMBER: Final = rb'\s*"\w+"\s*:\s*(?:\d+|"[^"\\]*")\s*'
_BEFORE: Final = re.compile(rb'{((?:%b,)*)\s*"(?:result|error)"\s*:\s*{' % _PLAIN_MEMBER)
_AFTER: Final = re.compile(rb"}\s*((?:,%b)*)}\s*\Z" % _PLAIN_MEMBER)


def answered_id(start: bytes, end: bytes) -> int | str | None:
    """The id of the answer with these first and last bytes. None if it is no answer.

    An answer has one object, so its id stands before that or after it. SDKs differ in which.
    """
    first = re.search(rb'{\s*"', start)
    before, after = first and _BEFORE.match(start, first.start()), _AFTER.search(end)
    if before and after:
        with suppress(ValueError):
            id: int | str | None = json.loads(b'{%b"":0%b}' % (before[1], after[1])).get("id")
            return id
    return None
