"""The one way in which a page shows what a command has printed."""

from functools import lru_cache
from html import escape
from itertools import groupby
from typing import Final

from rich.color import Color, ColorSystem

from meshd_nodes.face.text.log import Log, Look
from meshd_nodes.face.web.markup import Content, Html, h

_EFFECTS: Final = ("bold", "dim", "italic", "underline", "strike", "reverse")


def log_view(output: str | Log, download: str = "", *, at_end: bool = True) -> Content:
    """Output as a terminal shows it. It holds still while a person scrolls up or selects in it.

    `download` is the address of all of it, from `run_log.link`. Without `at_end`, it opens
    at its start.
    """
    log = Log(output) if isinstance(output, str) else output
    stretches = groupby(log.stretches(), lambda stretch: _classes(stretch[1]))
    spans = "".join(_span(names, "".join(text for text, _ in same)) for names, same in stretches)
    return h(
        "div.log",
        h(
            "pre",
            Html(spans) or h("span.dim", "No output."),
            tabindex=0,
            role="group",
            aria_label="Output",
            data_follows=at_end,
            data_holds=at_end,
        ),
        at_end and h("button.to-end", "↓ End", type="button", data_to_end=True),
        h(
            "p.note",
            log.cut and h("span", "Earlier output is left out here."),
            download and h("a", "Download all", href=download, download=True),
        ),
    )


def _span(classes: str, text: str) -> str:
    text = escape(text, quote=False)
    return f'<span class="{classes}">{text}</span>' if classes else text


@lru_cache(1024)
def _classes(look: Look) -> str:
    """The content security policy allows no style, so colours are classes: the nearest of 16."""
    style = look.style
    names = [effect for effect in _EFFECTS if getattr(style, effect)]
    ink, paper = _nearest(style.color), _nearest(style.bgcolor)
    if paper is not None:
        names += "marked", f"ink{paper}"
    elif ink is not None:
        names.append(f"ink{ink}")
    elif look.stderr:
        names.append("stderr")
    return " ".join(names)


def _nearest(colour: Color | None) -> int | None:
    number = colour.downgrade(ColorSystem.STANDARD).number if colour else None
    return number if number in (None, 8) else (number or 0) % 8
