"""What the three systems' services have in common.

Each restarts a daemon that fails, and leaves alone one that `meshd down` has ended.
"""

import hashlib
import os
import sys
from abc import ABC, abstractmethod
from typing import ClassVar, Final, Literal

from meshd_nodes.home import Home, replace_file
from meshd_nodes.platforms.programs import run

State = Literal["running", "stopped", "restarting", "unknown"]

# Where the state is. Nothing else is kept but PYTHONPATH, since a variable may be a secret.
_KEPT: Final = ("XDG_STATE_HOME", "XDG_CONFIG_HOME", "LANG")


class Service(ABC):
    """The daemon of one state folder, as a service of the system, installed or not.

    Its definition is one file, at `path`. The methods that change something run the system's own
    programs, and raise `MeshError` if those fail.
    """

    kind: ClassVar[str]
    encoding: ClassVar[str] = "utf-8"
    system_wide: ClassVar[bool] = False  # Then it is installed with `--system`.
    path: str  # Of its definition.

    def __init__(self, home: Home) -> None:
        self.home = home
        self.python = sys.executable
        self.arguments = ["-P", "-m", "meshd.daemon"]
        self.environment = {name: os.environ[name] for name in _KEPT if os.environ.get(name)}
        # An empty or relative entry would have it import from the home folder, which may be shared.
        if code := [*filter(os.path.isabs, os.environ.get("PYTHONPATH", "").split(os.pathsep))]:
            self.environment["PYTHONPATH"] = os.pathsep.join(code)
        self.name = "meshd"
        if home.chosen:  # Several daemons can share a machine.
            self.environment["MESHD_HOME"] = home.state
            self.name += f"-{hashlib.sha256(os.fsencode(home.state)).hexdigest()[:8]}"

    @property
    def installed(self) -> bool:
        return os.path.exists(self.path)

    def saved(self) -> str:
        """The definition that is installed."""
        with open(self.path, encoding=self.encoding, errors="replace") as file:
            return file.read()

    @abstractmethod
    def definition(self) -> str:
        """The definition that `install` would write."""

    @abstractmethod
    def starts_this_python(self) -> bool:
        """Whether the installed definition starts this installation of meshd."""

    def install(self) -> None:
        """Make it known to the system, so that it can be started."""
        self.register(self.definition().encode(self.encoding))

    @abstractmethod
    def register(self, definition: bytes) -> None:
        """Save `definition` at `path`, and have the system read it."""

    def enable(self) -> None:  # noqa: B027
        """Have it start with the machine, where registering it does not."""

    @abstractmethod
    def uninstall(self) -> None: ...

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def stop(self) -> None: ...

    @abstractmethod
    def state(self) -> State: ...

    def shortcomings(self) -> list[tuple[str, str]]:
        """Why it would not start by itself or do its work, each with the command that mends it."""
        return []

    def _save(self, path: str, definition: bytes) -> None:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        replace_file(path, definition)

    def _save_as_root(self, definition: bytes) -> None:
        self._save(draft := self.home.path(os.path.basename(self.path)), definition)
        try:
            run(*root_prefix(), "install", "-m", "644", draft, self.path)
        finally:
            os.unlink(draft)


def root_prefix() -> tuple[str, ...]:
    """The words to put before a command that needs root."""
    if sys.platform == "win32" or not os.geteuid():
        return ()
    return ("sudo",) if os.isatty(0) else ("sudo", "--non-interactive")
