"""A web page as text to read, with its headings, lists, links and code marked as in Markdown."""

import re
from contextlib import suppress
from html.parser import HTMLParser
from typing import Final
from urllib.parse import urljoin

import trio

_PIECE: Final = 64 * 1024
_LONGEST_LINK: Final = 2048
_UNSEEN: Final = {"script", "style", "template", "svg", "noscript", "title", "nav", "select"}
# How many line ends surround each kind of block.
_BREAKS: Final = {
    **dict.fromkeys(("br", "div", "li", "tr", "dt", "dd", "figcaption", "summary", "header"), 1),
    **dict.fromkeys(("p", "pre", "table", "blockquote", "section", "article", "footer", "hr"), 2),
    **dict.fromkeys(("h1", "h2", "h3", "h4", "h5", "h6", "ul", "ol", "dl", "main", "aside"), 2),
}
_MARKS: Final = {"li": "- ", **{f"h{level}": "#" * level + " " for level in range(1, 7)}}


def readable(html: str, url: str, enough: int) -> tuple[str, str]:
    """The title, and the text up to a little past `enough`. For a thread of trio's."""
    page = _Page(url)
    # The last tag brings out the last text. `close` would take quadratic time on broken markup.
    html = re.sub(r"&#\d{100,}", "\ufffd", html) + "<br>"  # `int` refuses a very long number.
    for start in range(0, len(html), _PIECE):
        trio.from_thread.check_cancelled()
        page.feed(html[start : start + _PIECE])
        if page.size > enough:
            break
    return " ".join(page.title.split()), "".join(page.parts)


class _Page(HTMLParser):
    """Collects a page's title and text as it is fed HTML, without scripts, styles and menus."""

    def __init__(self, url: str) -> None:
        super().__init__()
        self.title = ""
        self.parts: list[str] = []
        self.size = 0
        self._url = url
        self._unseen, self._depth = "", 0  # The element that is being skipped.
        self._in_code = False
        self._link = ""
        # These wait for the next word, so that an empty element leaves nothing.
        self._line_ends, self._space, self._mark, self._opening = 0, "", "", ""

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if self._unseen or tag in _UNSEEN:
            self._unseen = self._unseen or tag
            self._depth += tag == self._unseen
            return
        self._break(tag)
        self._mark = _MARKS.get(tag, self._mark)
        values = {name: value or "" for name, value in attrs}
        if tag in ("td", "th"):
            self._space = " | "
        elif tag == "img":
            self.handle_data(values.get("alt", ""))
        elif tag == "base":
            self._url = self._target(values.get("href", "")) or self._url
        elif tag == "a" and not self._in_code:
            self.handle_endtag("a")
            self._link = self._target(values.get("href", ""))
            self._opening = "[" if self._link else ""
        elif tag == "pre" and not self._in_code:
            self._write("```\n")
            self._in_code = True

    def handle_endtag(self, tag: str) -> None:
        if self._unseen:
            self._depth -= tag == self._unseen
            self._unseen = self._unseen if self._depth else ""
            return
        if tag == "a":
            if self._link and not self._opening:
                self._add(f"]({self._link})")
            self._link = self._opening = ""
        elif tag == "pre" and self._in_code:
            self._add("```" if self.parts[-1].endswith("\n") else "\n```")
            self._in_code = False
        elif tag in _MARKS:
            self._mark = ""
        self._break(tag)

    def handle_data(self, data: str) -> None:
        if self._unseen == "title":
            self.title = (self.title + data)[:1000]
        elif self._unseen:
            return
        elif self._in_code:
            self._write(data)
        else:
            if data[:1].isspace():
                self._space = self._space or " "
            if words := " ".join(data.split()):
                self._write(words)
                self._space = " " if data[-1].isspace() else ""

    def parse_marked_section(self, i: int, report: int = 1) -> int:
        """To a browser `<![` starts a comment. Some versions of Python raise an error."""
        return self.parse_bogus_comment(i)

    def _target(self, href: str) -> str:
        with suppress(ValueError):
            target = urljoin(self._url, href.strip())
            if href and not href.startswith("#") and re.match("https?:|mailto:", target):
                return target if len(target) <= _LONGEST_LINK else ""
        return ""

    def _break(self, tag: str) -> None:
        self._line_ends = max(self._line_ends, _BREAKS.get(tag, 0))

    def _write(self, text: str) -> None:
        gap = ("\n" * self._line_ends or self._space) if self.parts else ""
        self._add(gap + self._mark + self._opening + text)
        self._line_ends, self._space, self._mark, self._opening = 0, "", "", ""

    def _add(self, text: str) -> None:
        self.parts.append(text)
        self.size += len(text)
