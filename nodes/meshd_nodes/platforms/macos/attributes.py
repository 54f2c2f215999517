"""A file's access control list and extended attributes, which Python cannot reach on macOS."""

import ctypes
import os
from typing import Final

_ACL_AND_XATTR: Final = 1 << 0 | 1 << 2  # COPYFILE_ACL and COPYFILE_XATTR of copyfile.h.


def copy_attributes(source: int, target: int) -> None:
    """Give one open file those of another. Raises `OSError`."""
    if ctypes.CDLL(None, use_errno=True).fcopyfile(source, target, None, _ACL_AND_XATTR) < 0:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
