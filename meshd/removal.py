"""Finding and deleting the files that meshd has made on this device.

They are known by name, since MESHD_HOME may be a folder that holds other things too.
"""

import os
import shutil
import stat
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Final, NamedTuple

from meshd_nodes.home import Home
from meshd_nodes.platforms.macos.folders import leftovers

_DATABASES: Final = ("peers", "calls", "journal", "mind", "schedules", "artifacts")
_FILES: Final = (
    *("config.toml", "policy.toml", "policy.draft.toml", "model.toml", "keys.toml"),
    *("identity", "proxies.json", "logon-task.xml", "endpoint", "socket", "port", "lock"),
    *(
        "web-search.json",
        "notify.json",
        "transcription.toml",
        "meshd.log",
        "meshd.log.[0-9]",
        "crash.log",
    ),
    *(f"{name}.db{end}" for name in _DATABASES for end in ("", "-wal", "-shm", "-reserve")),
)
_FOLDERS: Final = (
    "output",
    "masks",
    "caches",
    "chat",
    "web",
    "ssh",
    "trial",
    "digests",
    "drives",
    "changes",
)
# With drafts that a crash has left, and what `doctor` had the owner set aside.
_OWN: Final = (
    *_FOLDERS,
    *(name + end for name in _FILES for end in ("", ".new", ".[0-9]*.new", ".damaged")),
)
PERSONAL: Final = {
    "homes": "what commands saved in their sandbox's home or /tmp",
    "artifacts": "the files that a model delivered",
    "skills": "your skills",
}


class Inventory(NamedTuple):
    """The entries of the state and settings folders, as paths."""

    own: list[str]
    personal: list[str]  # Folders of `PERSONAL` with something in them.
    foreign: list[str]


def take_inventory(home: Home) -> Inventory:
    found = Inventory([], [], [])
    # MESHD_HOME may be set by mistake, to a folder whose `web` or `config.toml` is another's.
    has_run = any(os.path.exists(home.path(name)) for name in ("identity", "peers.db"))
    doubtful = (*_FOLDERS, "config.toml") if home.chosen and not has_run else ()
    for folder in filter(os.path.isdir, folders(home)):
        for name in sorted(os.listdir(folder)):
            path = os.path.join(folder, name)
            if name in PERSONAL:
                (found.personal if _holds_data(path) else found.own).append(path)
            else:
                is_own = name not in doubtful and any(
                    fnmatchcase(name, pattern) for pattern in _OWN
                )
                (found.own if is_own else found.foreign).append(path)
    return found


def folders(home: Home) -> list[str]:
    return [*dict.fromkeys((home.state, home.settings))]


def delete(home: Home, paths: list[str]) -> list[str]:
    """Delete these, and then meshd's folders if they are empty. No link is followed.

    Returns a sentence for each that could not be deleted.
    """
    outside, failures = [], []
    with suppress(OSError):
        tops = (home.path("homes", name) for name in os.listdir(home.path("homes")))
        outside = [path for top in tops for path in leftovers(top)]
    for path in (*outside, *paths):
        try:
            _delete(path)
        except (OSError, RecursionError) as error:
            failures.append(f"Cannot delete {path}: {getattr(error, 'strerror', None) or error}.")
    for folder in folders(home):
        with suppress(OSError):
            os.rmdir(folder)
    return failures


def _delete(path: str) -> None:
    if os.path.islink(path) or not os.path.isdir(path):
        with suppress(FileNotFoundError):
            os.unlink(path)
        return
    for folder, inner, _ in os.walk(path):  # Go makes its cache read-only.
        for each in (os.path.join(folder, name) for name in inner):
            if not os.path.islink(each):
                os.chmod(each, stat.S_IRWXU)
    shutil.rmtree(path)


def _holds_data(top: str) -> bool:
    """Whether a file in it is not empty, or may not be. meshd makes empty ones to mount over."""
    try:
        with os.scandir(top) as entries:
            return any(
                _holds_data(each.path)
                if each.is_dir(follow_symlinks=False)
                else each.is_file(follow_symlinks=False) and each.stat().st_size
                for each in entries
            )
    except (OSError, RecursionError):
        return True
