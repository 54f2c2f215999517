"""What several checks need to know, and the form of their findings."""

import os
import shlex
import sys
import threading
from contextlib import suppress
from typing import Final, Literal, NamedTuple

from meshd.config import Config, load_config
from meshd_nodes.client.blocking import Mesh
from meshd_nodes.client.endpoint import open_socket
from meshd_nodes.home import Home
from meshd_nodes.mesh.transport.addresses import DEFAULT_PORT, Address
from meshd_protocol import methods
from meshd_protocol.errors import MeshError
from meshd_protocol.messages.links import Empty
from meshd_protocol.methods import Method, Reply

_REPLY_TIMEOUT: Final = 10.0


class Finding(NamedTuple):
    level: Literal["ok", "warning", "problem"]
    message: str
    mend: str = ""  # The command that mends it.


class DeviceFacts:
    """The settings and the daemon's status, read once for all checks.

    If `config.toml` is broken, `config` has the defaults and `config_error` says why. `status` is
    None when no daemon answers.
    """

    def __init__(self, home: Home) -> None:
        self.home = home
        self.config, self.config_error = Config(), ""
        try:
            self.config = load_config(home, {})
        except MeshError as error:
            self.config_error = error.message
        self.status = self.ask(methods.STATUS)

    def ask(self, method: Method[Empty, Reply]) -> Reply | None:
        """The running daemon's reply, or None if it gives none."""
        with suppress(MeshError), Mesh(open_socket(self.home)) as mesh:
            (timer := threading.Timer(_REPLY_TIMEOUT, mesh.close)).start()
            try:
                return mesh.send(method, Empty())
            finally:
                timer.cancel()
        return None

    def has_role(self, role: str) -> bool:
        return role in (self.status.roles if self.status else self.config.roles)

    @property
    def address(self) -> Address:
        """Where the daemon listens, or will try first. An empty host is every interface."""
        listen = self.status.listen if self.status else self.config.listen
        host, port = Address.parse(listen) if listen else ("", 0)
        if self.status:
            return Address(host, self.status.port)
        with suppress(OSError, ValueError), open(self.home.path("port")) as file:
            port = port or int(file.read())
        return Address(host, port or (0 if listen else DEFAULT_PORT))


def edit_command(path: str) -> str:
    """The command that opens `path` in the person's editor."""
    editor = os.environ.get("EDITOR") or ("notepad" if sys.platform == "win32" else "vi")
    return f"{editor} {shlex.quote(path)}"
