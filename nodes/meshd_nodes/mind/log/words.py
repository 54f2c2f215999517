"""Text as the full-text index takes it, and a search as its query."""

import re
import unicodedata
from typing import Final

from meshd_protocol.errors import Code, MeshError

GAP: Final = "\x1f"  # It ends a word for the index, and is taken out of an excerpt.
_MOST_WORDS: Final = 32
# Thai and Lao, Burmese, Khmer, and Chinese and Japanese, which put no space between words.
_UNSPACED: Final = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"
    "\u3005-\u3007\u3040-\u31ff\u3400-\u9fff\uf900-\ufaff\uff66-\uff9f\U00020000-\U0003ffff]+"
)


def spaced(text: str) -> str:
    """Each character of a script without spaces becomes a word, so that a phrase finds any part."""
    composed = unicodedata.normalize("NFC", text)  # macOS's file names have their accents apart.
    return _UNSPACED.sub(lambda run: GAP.join(["", *run[0], ""]), composed)


def phrases(words: list[str]) -> list[str]:
    """Each word is quoted, so that none of it is FTS5 syntax. It also matches as a prefix."""
    found = [" ".join(re.findall(r"[^\W_]+", word)) for word in words[:_MOST_WORDS]]
    if not any(found):
        raise MeshError(Code.INVALID, "Give at least one word or number to search for.")
    return [f'"{phrase}"*' for phrase in dict.fromkeys(found) if phrase]
