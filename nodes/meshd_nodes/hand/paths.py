"""Real paths, which are what the policy is asked about. `files.opening` opens them.

A real path is absolute, and has no symbolic link in it.
"""

import os
import shutil
import stat

from meshd_nodes.files.paths import prefix_of as prefix_of
from meshd_nodes.files.paths import slashed as slashed
from meshd_nodes.files.paths import within as within
from meshd_nodes.platforms import host
from meshd_protocol.errors import Code, MeshError


def resolve(path: str, base: str) -> str:
    """The real path of `path`, which may start with `~` or be relative to the real path `base`."""
    if not path:
        return base
    if "\0" in path or len(path) > 8192:
        raise MeshError(Code.INVALID, "That is not a path: it is too long or holds a NUL.")
    host.require_plain_path(path := os.path.join(base, os.path.expanduser(path)))
    if not _is_real(path):
        host.require_plain_path(path := os.path.realpath(path))
    return path


def _is_real(path: str) -> bool:
    """Whether it is real already. Most are, and this takes half the time of `realpath`."""
    if os.name != "posix" or path != os.path.normpath(path) or path.startswith("//"):
        return False
    try:
        while path:
            if stat.S_ISLNK(os.lstat(path).st_mode):
                return False
            path = path.rpartition("/")[0]
    except OSError:
        return False
    return True


def trusted_program(name: str, search_path: str, writable: tuple[str, ...]) -> str:
    """Find a program that no sandboxed command can have changed. Empty if there is none.

    It is for the Hand's own use, outside any sandbox. PATH may lead into a shared project's venv.
    """
    for folder in filter(os.path.isabs, search_path.split(os.pathsep)):
        found = shutil.which(name, path=folder)
        if found and is_trusted(folder, writable) and is_trusted(os.path.realpath(found), writable):
            return found
    return ""


def is_trusted(path: str, writable: tuple[str, ...]) -> bool:
    """Whether no sandboxed command can have changed what is there."""
    places = (path, os.path.realpath(path))
    return within(places[1], "/usr") or not any(within(p, w) for p in places for w in writable)


def shorten(path: str) -> str:
    """The path with `~` for the home folder, to show to a person."""
    home = user_home()
    return "~" + path[len(home) :] if home != os.sep and within(path, home) else path


def user_home() -> str:
    return os.path.realpath(os.path.expanduser("~"))
