"""Names and arguments travel as UTF-8, so that they are the same bytes on every device."""

import os
import sys
from typing import Final

from meshd_nodes.platforms import host

# What a person types and reads in, if Python was started again because that is not UTF-8.
LOCALE: Final = str(sys._xoptions.get("meshd_locale", ""))


def restart_in_utf8() -> None:
    """Replace this process with one in Python's UTF-8 mode, unless it already uses UTF-8.

    Python chooses its encoding as it starts. An option, unlike PYTHONUTF8, is not inherited.
    """
    if (encoding := sys.getfilesystemencoding()) != "utf-8" and not sys.flags.utf8_mode:
        options = ("-X", "utf8", "-X", f"meshd_locale={encoding}")
        host.become([sys.executable, *options, *sys.orig_argv[1:]])


def as_typed(word: str) -> str:
    """Decode an argument in the person's locale. For prose, whose characters matter, not bytes."""
    return os.fsencode(word).decode(LOCALE, "surrogateescape") if LOCALE else word
