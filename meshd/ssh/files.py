"""The files of the SSH end, which are in the folder `ssh` of the state."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final

from meshd_nodes.home import Home, private

DOMAIN: Final = ".mesh"
HOST_KEY_ALIAS: Final = "meshd"  # All peers show the one key of this device's SSH end.


class SshFiles:
    """Their paths. The folder is made by `locked`."""

    def __init__(self, home: Home) -> None:
        self.folder = home.path("ssh")
        self.config = home.path("ssh", "config")
        self.host_key = home.path("ssh", "host_key")
        self.known_hosts = home.path("ssh", "known_hosts")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Wait until no other process starts the server or writes these files."""
        if sys.platform == "win32":
            raise NotImplementedError
        import fcntl

        os.makedirs(self.folder, mode=0o700, exist_ok=True)
        with open(os.path.join(self.folder, "lock"), "ab", opener=private) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield
