"""What every sandbox shows: the system and the user's toolchains, less the system's secrets."""

import glob
import os
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Final, NamedTuple

from meshd_nodes.hand.paths import user_home, within
from meshd_nodes.hand.policy.protected import TOOLCHAINS, Protected
from meshd_nodes.platforms.macos import seatbelt

SYSTEM: Final = (
    *("/usr", "/etc", "/opt", "/nix/store", "/snap", "/bin", "/sbin", "/lib", "/lib64"),
    *("/lib32", "/var/lib/dpkg", "/var/lib/rpm", "/var/lib/pacman", "/var/cache/fontconfig"),
    *seatbelt.SYSTEM,
)
# A folder with one of these is an installation, whose programs need the rest of it.
_MARKS: Final = (
    *("shims", "pyvenv.cfg", "conda-meta", "Cellar", "pkg/tool"),
    *("lib/python3*", "lib/node_modules", "lib/rustlib", "lib/jvm.cfg"),
)
_FRESH_FOR: Final = 60


class System(NamedTuple):
    """The parts of this machine that every sandbox shows, and the `private` ones hidden in them."""

    public: list[str]  # Real paths, none beneath another.
    links: dict[str, str]  # The links by which programs reach them, each with its real target.
    private: list[str]


def system(search_path: str, shared: tuple[str, ...], protected: Protected) -> System:
    """Find the system and the toolchains on `search_path`. The answer is kept for a minute.

    Looking takes longer than a command does. `shared` is where commands can write.
    """
    return _look(search_path, shared, protected, int(time.monotonic() / _FRESH_FOR))


@lru_cache(maxsize=1)
def _look(search_path: str, shared: tuple[str, ...], protected: Protected, _period: int) -> System:
    home, links = user_home(), dict[str, str]()

    def follow(path: str) -> bool:
        """Not through a link that a command could have made, to be shown what it leads to."""
        if not os.path.exists(path):
            return False
        on_the_way = dict(_links_in(path))
        for place in map(os.path.dirname, on_the_way):
            if any(within(place, folder) for folder in shared) and not protected.runs_later(place):
                return False
        links.update(on_the_way)
        return True

    found = [*filter(os.path.exists, SYSTEM)]
    for path in (*found, os.path.expanduser("~")):
        links.update(_links_in(path))
    found += filter(follow, (os.path.join(home, name) for name in TOOLCHAINS))
    for folder in map(os.path.realpath, filter(follow, search_path.split(os.pathsep))):
        if not any(within(folder, outer) for outer in SYSTEM):
            found.append(_installation(folder) or folder)
            for program in map(os.path.realpath, filter(follow, _linked_programs(folder))):
                found.append(_installation(os.path.dirname(program)) or program)
    public: list[str] = []
    for path in sorted(set(map(os.path.realpath, found))):
        is_empty = os.path.isdir(path) and not glob.glob("*", root_dir=path)  # Not worth a mount.
        if not (is_empty or within(home, path) or any(within(path, outer) for outer in public)):
            public.append(path)
    return System(
        public, links, [os.path.realpath("/run"), *_owners_only(os.path.realpath("/etc"))]
    )


def _installation(programs: str) -> str:
    prefix = os.path.dirname(programs)
    # ~/.local has lib/python3, but also the data of every other program.
    if os.path.basename(prefix) == ".local" or within(user_home(), prefix):
        return ""
    return prefix if any(glob.glob(mark, root_dir=prefix) for mark in _MARKS) else ""


def _linked_programs(folder: str) -> Iterator[str]:
    """The programs in a folder that are links, such as a venv's python or pipx's."""
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_symlink() and os.path.isfile(entry) and os.access(entry, os.X_OK):
                yield entry.path


def _links_in(path: str) -> Iterator[tuple[str, str]]:
    """Every link that opening `path` goes through, with where it leads in the end."""
    while (parent := os.path.dirname(path)) != path:
        if os.path.islink(path):
            place = os.path.realpath(parent)
            yield os.path.join(place, os.path.basename(path)), os.path.realpath(path)
            yield from _links_in(os.path.join(place, os.readlink(path)))
        path = parent


def _owners_only(top: str) -> Iterator[str]:
    """What the daemon may read and other users may not. That matters when it runs as root."""
    for folder, inner, files in os.walk(top):
        for name in (*inner, *files):
            with suppress(OSError):
                path = os.path.join(folder, name)
                facts = os.lstat(path)
                if not facts.st_mode & stat.S_IROTH and os.access(path, os.R_OK):
                    if facts.st_size:
                        yield path
                    if name in inner:
                        inner.remove(name)
