"""Which files a person's message names, in whatever language it is."""

import re
from collections.abc import Iterable
from typing import Final

_SEARCHED: Final = 2000  # Characters. A longer text is mostly pasted.


def mentioned(text: str, paths: Iterable[str]) -> list[str]:
    """The files among `paths` that the text names by their path, or by its end.

    A name of small letters alone does not count: it may be just a word.
    """
    text = text[:_SEARCHED]

    def is_named(end: str) -> bool:
        if end not in text or (end.isalpha() and end == end.lower()):
            return False
        return bool(re.search(rf"(?<![\w./-])(\./)?{re.escape(end)}(?![\w/-]|\.\w)", text, re.A))

    return [
        path
        for path in paths
        if not path.endswith("/")
        and any(is_named(path.split("/", at)[-1]) for at in range(path.count("/") + 1))
    ]
