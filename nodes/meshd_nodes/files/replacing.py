"""Giving a file new content so that a reader, or a crash, finds all of the old or of the new."""

import os
import re
import stat
from typing import Final

from meshd_nodes.files.opening import look, require_file, sync_folder, version
from meshd_nodes.files.permissions import inherit, keep_owner
from meshd_nodes.platforms.files import fs
from meshd_nodes.platforms.syncs import flush_drive
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.wire.splitter import Bytes

is_part: Final = re.compile(r"\.meshd-[0-9a-f]{24}\.part").fullmatch


def part_name(token: bytes) -> str:
    """The name of a file that is still being written. It fits, however long the real name is."""
    return f".meshd-{token[:12].hex()}.part"


def create(folder: int, name: str, mode: int = 0o600) -> int:
    return fs.open(name, os.O_RDWR | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder)


def write_all(file: int, data: Bytes) -> None:
    while (written := os.write(file, data)) < len(data):
        data = memoryview(data)[written:]


def require_writable(folder: int, name: str, facts: os.stat_result) -> None:
    """Raise if the file is read-only. A rename would replace it without a word."""
    require_file(facts, name)
    if not (facts.st_mode & 0o222 and fs.access(name, os.W_OK, dir_fd=folder)):
        raise MeshError(Code.DENIED, f"{name} is read-only. To change it, first use chmod +w.")


def replace(folder: int, name: str, content: bytes, old: os.stat_result | None) -> None:
    """Give a file new content in one step, or create it.

    `old` is the file as the caller saw it. If it has changed since, nothing is written.
    """
    if old:
        require_writable(folder, name, old)
    part = part_name(os.urandom(12))
    file = create(folder, part, 0o600 if old else 0o666)
    try:
        write_all(file, content)
        if old:
            _inherit(file, folder, name, old)
        fs.fsync(file)
        flush_drive(file)
        now = look(folder, name)
        if (now and version(now)) != (old and version(old)):
            raise MeshError(Code.CONFLICT, f"Another program changed {name} just now. Try again.")
        fs.rename(part, name, src_dir_fd=folder, dst_dir_fd=folder)
    except BaseException:
        fs.unlink(part, dir_fd=folder)
        raise
    finally:
        os.close(file)
    sync_folder(folder)


def _inherit(file: int, folder: int, name: str, old: os.stat_result) -> None:
    if not keep_owner(file, old):
        raise MeshError(
            Code.DENIED,
            f"{name} belongs to another user or group, and replacing it would change that. "
            "Use chown on it first, or change it in place with a command.",
        )
    # As with any write, new content does not inherit the right to run as its owner.
    mode = stat.S_IMODE(old.st_mode) & ~(stat.S_ISUID | stat.S_ISGID)
    fs.fchmod(file, inherit(file, folder, name, old, mode))
