"""Markdown for terminals, and finding the part of a streaming answer that needs no redrawing."""

import re
from typing import TYPE_CHECKING, Any, Final

from meshd_protocol.text import prose

if TYPE_CHECKING:
    from rich.markdown import Markdown

_FENCE: Final = re.compile(r"\s*(`{3,}|~{3,})(.*)")


def settled_length(text: str) -> int:
    """How much of some Markdown is whole blocks, which later text cannot change."""
    settled, position, fence, after_blank = 0, 0, "", False
    for line in text.splitlines(keepends=True):
        if after_blank and not fence and not line[0].isspace():
            settled = position
        if found := _FENCE.match(line):
            closes = fence and found[1].startswith(fence) and not found[2].strip()
            fence = "" if closes else fence or found[1]
        after_blank, position = line.isspace(), position + len(line)
    return settled


def markdown(text: str, **looks: Any) -> "Markdown":
    """A model's text as Markdown for a terminal, in which nothing can become an escape code."""
    from markdown_it import MarkdownIt
    from rich.markdown import Markdown

    class Parser(MarkdownIt):
        def normalizeLinkText(self, link: str) -> str:
            return link  # Decoded, `%1b` would be an escape. So would the entity `&#27;`.

    shown = Markdown("", hyperlinks=False, **looks)  # A link must show where it leads.
    parser = Parser("commonmark", {"html": False}).enable(["strikethrough", "table"])
    shown.parsed = parser.disable("entity").parse(prose(text))
    return shown
