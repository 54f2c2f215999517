"""Showing what a search has found."""

import re


def split_at(text: str, words: str) -> list[str]:
    """The pieces of `text`, of which every second one is among the `words`, in any case."""
    wanted = sorted(re.findall(r"\w+", words), key=len, reverse=True)
    return re.split(f"({'|'.join(wanted)})", text, flags=re.IGNORECASE) if wanted else [text]
