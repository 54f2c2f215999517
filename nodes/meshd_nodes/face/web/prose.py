"""What people and models write: plain text, and Markdown that can load and run nothing."""

from collections.abc import Sequence
from html import escape
from typing import Any, Final
from urllib.parse import urlsplit

from markdown_it import MarkdownIt
from markdown_it.token import Token

from meshd_nodes.face.web.markup import Html, h
from meshd_protocol.text import prose

_LONGEST: Final = 256 * 1024  # Parsing more would hold up every other page.


def plain(text: str) -> Html:
    return Html(escape(prose(text)))


def markdown(text: str) -> Html:
    if len(text) > _LONGEST:
        return h("pre", plain(text))
    # Afterwards, since an entity or a link's percent signs can stand for any character.
    return Html(prose(_PARSER.render(text)))


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        try:
            parts = urlsplit(url)
        except ValueError:
            return False
        return parts.scheme == "mailto" or (
            parts.scheme in ("http", "https") and bool(parts.hostname)
        )


def _link(url: str) -> str:
    if not url:  # As in `[text]()`, which the parser does not have validated.
        return "<a>"
    return f'<a href="{escape(url)}" target="_blank" rel="noopener noreferrer">'


def _destination(url: str) -> str:
    """The host of a link, to show after its text, which must not hide where it leads."""
    parts = urlsplit(url)
    return url and h("span.destination", f" ({parts.hostname or parts.path})")


def _link_open(_: Any, tokens: Sequence[Token], index: int, __: Any, env: dict[str, str]) -> str:
    env["url"] = str(tokens[index].attrs["href"])
    return _link(env["url"])


def _link_close(_: Any, tokens: Sequence[Token], index: int, __: Any, env: dict[str, str]) -> str:
    return f"</a>{_destination(env['url'])}"


def _image(_: Any, tokens: Sequence[Token], index: int, *__: Any) -> str:
    """An image as a link. Loading it would send whatever the model put in its address away."""
    url = str(tokens[index].attrs["src"])
    return f"{_link(url)}Image: {escape(tokens[index].content)}</a>{_destination(url)}"


def _code(_: Any, tokens: Sequence[Token], index: int, *__: Any) -> str:
    copy = h("button.copy", "Copy", type="button", data_copy=True)
    return h("div.code", h("pre", h("code", plain(tokens[index].content)), tabindex=0), copy)


def _cell(_: Any, tokens: Sequence[Token], index: int, *__: Any) -> str:
    """A table's cell, aligned by a class, since the content security policy allows no style."""
    side = str(tokens[index].attrs.get("style", "")).removeprefix("text-align:")
    return f'<{tokens[index].tag} class="{side}">'


_PARSER: Final = _Parser("commonmark", {"html": False}).enable(["strikethrough", "table"])
for _name, _rule in (
    *(("link_open", _link_open), ("link_close", _link_close), ("image", _image)),
    *(("fence", _code), ("code_block", _code), ("th_open", _cell), ("td_open", _cell)),
):
    _PARSER.add_render_rule(_name, _rule)
