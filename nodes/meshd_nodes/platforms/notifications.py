"""The program that shows a desktop notification. The words are never part of a script."""

import sys
from typing import Any

Program = tuple[list[str], dict[str, Any]]  # Its arguments, and options for starting it.


def notification(title: str, body: str) -> Program | None:
    """The program that shows these words, or None where there is no desktop."""
    if sys.platform == "win32":
        from meshd_nodes.platforms.windows.toast import program
    elif sys.platform == "darwin":
        from meshd_nodes.platforms.macos.notification import program
    else:
        from meshd_nodes.platforms.linux.notification import program
    return program(title, body)
