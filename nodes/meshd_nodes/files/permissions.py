"""Who may use a file. Neither a copy nor new content lets in anyone who was kept out."""

import errno
import os
import stat
import struct
import sys
from contextlib import suppress
from typing import Final

from meshd_nodes.files.opening import open_file
from meshd_nodes.platforms.files import fs

_ACL: Final = "system.posix_acl_access"
_ACL_HEADER: Final = 4
_ACL_ENTRY: Final = struct.Struct("<HHI")  # Tag, rights, and the id of a user or group.
_OWN_GROUP: Final = 4  # A tag.


def mode_to_send(real: str, facts: os.stat_result) -> int:
    """The mode that gives no more on a copy, which has no access control list, than `real` does."""
    mode = stat.S_IMODE(facts.st_mode)
    if os.name != "posix":  # Windows makes a mode up, and in it everyone may write.
        return mode & ~0o022
    # With a list, the group's bits show the most that anyone on it may do.
    if sys.platform == "linux" and mode >> 3 & ~mode & 0o7:
        with suppress(OSError):
            entries = os.getxattr(real, _ACL, follow_symlinks=False)[_ACL_HEADER:]
            for tag, rights, _ in _ACL_ENTRY.iter_unpack(entries):
                if tag == _OWN_GROUP:
                    mode &= ~0o070 | rights << 3
    return mode


def no_wider(mode: int, old: os.stat_result) -> int:
    """A source's `mode`, for a copy that takes the place of `old`.

    The owner's rights are the source's, since an owner could give itself any.
    """
    if stat.S_ISDIR(old.st_mode):
        # These bits say who may delete in it, and which group gets its new files.
        kept = old.st_mode & (stat.S_ISVTX | stat.S_ISGID)
        return mode & (old.st_mode | stat.S_IRWXU | stat.S_ISVTX) | kept
    # Whoever can read a file can run a copy of it, so a script may become executable.
    return mode & (old.st_mode | stat.S_IRWXU | (old.st_mode & 0o444) >> 2)


def keep_owner(file: int, old: os.stat_result) -> bool:
    """Give `file` the group and the owner of `old`, as far as we may. True if it has both."""
    new = os.fstat(file)
    if (new.st_uid, new.st_gid) == (old.st_uid, old.st_gid):
        return True
    with suppress(PermissionError):
        fs.fchown(file, -1, old.st_gid)
        fs.fchown(file, old.st_uid, -1)
        return True
    return False


def inherit(file: int, folder: int, name: str, old: os.stat_result, mode: int) -> int:
    """After `keep_owner`, give `file` the access control list and other attributes of `name`.

    Returns the mode to set: `mode`, less what would let someone new in.
    """
    if not _keep_attributes(file, folder, name):
        return mode & 0o700
    if os.fstat(file).st_gid != old.st_gid:  # People move between "group" and "others".
        common = mode >> 3 & mode & 0o7
        return mode & 0o700 | common << 3 | common
    return mode


def _keep_attributes(file: int, folder: int, name: str) -> bool:
    """False if `file` may have another access control list than `name`."""
    if sys.platform not in ("linux", "darwin"):
        return True
    try:
        with open(open_file(folder, name)[0], "rb", buffering=0) as source:
            _copy_attributes(source.fileno(), file)
    except OSError as error:
        return error.errno == errno.ENOTSUP  # This file system has no attributes.
    return True


def _copy_attributes(source: int, file: int) -> None:
    if sys.platform == "linux":
        keys = os.listxattr(source)
        for key in set(keys) - {_ACL, "security.capability"}:
            with suppress(OSError):
                os.setxattr(file, key, os.getxattr(source, key))
        if _ACL in keys:
            os.setxattr(file, _ACL, os.getxattr(source, _ACL))
        elif _ACL in os.listxattr(file):  # From its folder's default list.
            os.removexattr(file, _ACL)
    else:
        from meshd_nodes.platforms.macos.attributes import copy_attributes

        copy_attributes(source, file)
