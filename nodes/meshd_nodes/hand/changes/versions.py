"""What is at a path at one moment, and a change from one such version to another."""

import errno
import hashlib
import os
import stat
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Final, NamedTuple

from meshd_nodes.files.digests import Digests
from meshd_nodes.files.opening import Cursor, open_seen, stamp
from meshd_nodes.files.reading import Reading
from meshd_nodes.platforms.files import fs
from meshd_nodes.platforms.linux.descriptors import birth_ns

# Why a version's content is not kept. Each completes "it ...".
IGNORED: Final = "is ignored by git"
TOO_LARGE: Final = "is too large to keep"
UNREADABLE: Final = "could not be read"
SPECIAL: Final = "is no ordinary file"
MOUNT: Final = "is on another machine"
REPOSITORY: Final = "is git's own, and undo never writes in .git"
MOVED_IN: Final = "was moved here from where nothing is recorded"

_READINGS: Final = 3


class Version(NamedTuple):
    """A file, a link, whose content is its target, or a folder."""

    mode: int  # With its kind.
    digest: bytes = b""  # SHA-256 of the content. If that is not kept, of inode, size and time.
    size: int = 0
    unkept: str = ""

    @classmethod
    def of(cls, mode: int, content: bytes) -> "Version":
        return cls(_plain(mode), hashlib.sha256(content).digest(), len(content))

    @classmethod
    def outside(cls, facts: os.stat_result, unkept: str = "") -> "Version":
        """A version that is known by its facts alone: a folder, or a file that is not kept."""
        if stat.S_ISDIR(facts.st_mode):
            return cls(_plain(facts.st_mode), unkept=unkept)
        digest = hashlib.sha256(repr(stamp(facts)).encode()).digest()
        return cls(_plain(facts.st_mode), digest, facts.st_size, unkept)

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_link(self) -> bool:
        return stat.S_ISLNK(self.mode)

    @property
    def has_content(self) -> bool:
        return not (self.unkept or self.is_folder)


class Change(NamedTuple):
    """None stands for nothing at that path."""

    path: str
    before: Version | None
    after: Version | None
    unsure: bool = False  # Another's command was running too, or the daemon was not.

    @property
    def unkept(self) -> str:
        return next((v.unkept for v in (self.before, self.after) if v and v.unkept), "")

    def reversed(self) -> "Change":
        return self._replace(before=self.after, after=self.before)


def facts_at(cursor: Cursor, path: str) -> os.stat_result | None:
    """None if nothing is at that real path, also because a link or a file is on the way."""
    try:
        folder, name = cursor.at(path)
        return fs.lstat(name, dir_fd=folder)
    except OSError as error:
        if is_absence(error):
            return None
        raise


def is_absence(error: Exception) -> bool:
    return getattr(error, "errno", 0) in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


def is_older(cursor: Cursor, path: str, facts: os.stat_result, moment: int) -> bool:
    """Whether that very file existed at `moment` as it is now, under whichever name."""
    if sys.platform == "linux" and facts.st_mtime_ns < moment:
        with suppress(OSError):
            return (birth_ns(*cursor.at(path)) or moment) < moment
    return False


def read_version(
    cursor: Cursor, path: str, facts: os.stat_result, largest: int, digests: Digests | None = None
) -> tuple[Version, bytes]:
    """The version at a path that had these facts just now, and its content if it has one."""
    if stat.S_ISDIR(facts.st_mode):
        return Version.outside(facts), b""
    folder, name = cursor.at(path)
    if stat.S_ISLNK(facts.st_mode):
        target = os.fsencode(fs.readlink(name, dir_fd=folder))
        return Version.of(facts.st_mode, target), target
    if not stat.S_ISREG(facts.st_mode):
        return Version.outside(facts, SPECIAL), b""
    for _ in range(_READINGS):
        file, facts = open_seen(folder, name)
        try:
            if facts.st_size > largest:
                return Version.outside(facts, TOO_LARGE), b""
            reading = Reading(file, facts, _go_on)
            content = reading.read(0, facts.st_size)
            if digests:
                digests.of(reading)  # So that the next walk need not read it.
            if len(content) == facts.st_size and reading.is_untouched():
                return Version.of(facts.st_mode, content), content
        finally:
            os.close(file)
    return Version.outside(facts, UNREADABLE), b""


def recalled(
    facts: os.stat_result, digests: Digests, size_of: Callable[[bytes], int | None]
) -> Version | None:
    """The version of a file that has not changed since its content was kept."""
    digest = digests.recall(facts)
    is_kept = digest and size_of(digest) == facts.st_size
    return Version(_plain(facts.st_mode), digest, facts.st_size) if is_kept else None


def _plain(mode: int) -> int:
    """Without the bits that a restored file must not get. A link's rights mean nothing."""
    if stat.S_ISLNK(mode):
        return stat.S_IFLNK
    return mode if stat.S_ISDIR(mode) else mode & ~(stat.S_ISUID | stat.S_ISGID)


def _go_on() -> None:
    pass
