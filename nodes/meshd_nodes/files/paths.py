"""What can be told of paths by their text alone."""

import os


def slashed(path: str) -> str:
    """The path with `/` between its names, as patterns are written on every system."""
    return path.replace(os.sep, "/")


def within(path: str, folder: str) -> bool:
    """Whether `path` is `folder` or lies beneath it, by their text alone."""
    return path == folder or path.startswith(prefix_of(folder))


def prefix_of(folder: str) -> str:
    """The text with which each path beneath `folder` starts."""
    return folder.rstrip(os.sep) + os.sep
