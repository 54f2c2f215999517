"""The lock that keeps a state folder to one daemon."""

import os

from meshd_nodes.home import Home, private
from meshd_nodes.platforms import host
from meshd_protocol.errors import Code, MeshError


def hold_lock(home: Home) -> int:
    """Keep a second daemon off this state until the process ends. Returns the lock's descriptor."""
    if not host.try_lock(lock := _open_lock(home)):
        raise MeshError(Code.BUSY, f"Another daemon is using {home.state}. `meshd down` stops it.")
    return lock


def is_locked(home: Home) -> bool:
    """Whether a daemon holds this state folder, even one that does not answer."""
    try:
        lock = os.open(home.path("lock"), os.O_RDONLY)
    except OSError:
        return False
    try:
        return not host.try_lock(lock)
    finally:
        os.close(lock)


def wait_for_exit(home: Home) -> None:
    """Block until no daemon holds this state folder."""
    lock = _open_lock(home)
    try:
        host.wait_for_lock(lock)
    finally:
        os.close(lock)


def _open_lock(home: Home) -> int:
    return private(home.path("lock"), os.O_CREAT | os.O_RDWR)
