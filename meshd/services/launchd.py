"""The daemon as a launchd job: an agent of its user's login, or a daemon of the system."""

import os
import platform
import plistlib
import sys
from typing import Any, Final
from xml.sax.saxutils import escape

from meshd.services.base import Service, State, root_prefix
from meshd_nodes.home import Home
from meshd_nodes.platforms import host
from meshd_nodes.platforms.programs import attempt, run

assert sys.platform != "win32"

TO_LAUNCH_DAEMON: Final = "meshd service uninstall && meshd service install --system"
_LOCAL_NETWORK_PRIVACY: Final = 15  # The first macOS that has it.


class _Job(Service):
    """What agents and daemons share: the property list, and control through launchctl."""

    _domain: str
    _privilege: tuple[str, ...] = ()

    @property
    def _target(self) -> str:
        return f"{self._domain}/{self.name}"

    def _plist(self, **more: Any) -> str:
        job = {
            "Label": self.name,
            "ProgramArguments": [self.python, *self.arguments],
            "EnvironmentVariables": self.environment,
            "RunAtLoad": True,
            "KeepAlive": {"SuccessfulExit": False},
            "ProcessType": "Interactive",  # Otherwise its commands are throttled.
            "AbandonProcessGroup": True,
        }
        return plistlib.dumps(job | more).decode()

    def starts_this_python(self) -> bool:
        return f">{escape(self.python)}<" in self.saved()

    def _control(self, *words: str) -> None:
        run(*self._privilege, "launchctl", *words)

    def start(self) -> None:
        if attempt("launchctl", "print", self._target)[0]:
            self._control("bootstrap", self._domain, self.path)
        self._control("kickstart", self._target)

    def stop(self) -> None:
        attempt(*self._privilege, "launchctl", "bootout", self._target)  # Fails if not loaded.

    def state(self) -> State:
        said = attempt("launchctl", "print", self._target)[1]
        if "state = running" in said:
            return "running"
        return "restarting" if "state = spawn scheduled" in said else "stopped"


class LaunchAgent(_Job):
    """A property list in ~/Library/LaunchAgents. It starts when its user logs in."""

    kind = "launchd agent"

    def __init__(self, home: Home) -> None:
        super().__init__(home)
        self.path = os.path.expanduser(f"~/Library/LaunchAgents/{self.name}.plist")
        self._domain = f"gui/{os.getuid()}"

    def definition(self) -> str:
        return self._plist()

    def register(self, definition: bytes) -> None:
        self.stop()  # launchd reads the file only when it loads it.
        self._save(self.path, definition)
        self._control("enable", self._target)

    def uninstall(self) -> None:
        self.stop()
        os.unlink(self.path)

    def shortcomings(self) -> list[tuple[str, str]]:
        if int(platform.mac_ver()[0].partition(".")[0] or 0) < _LOCAL_NETWORK_PRIVACY:
            return []
        lack = "macOS can keep a launchd agent from the local network, but not a launchd daemon."
        return [(lack, TO_LAUNCH_DAEMON)]


class LaunchDaemon(_Job):
    """A job of the system that runs as the user who installs it. Steps that need root use sudo."""

    kind = "launchd daemon"
    system_wide = True
    _domain = "system"

    def __init__(self, home: Home, folder: str = "/Library/LaunchDaemons") -> None:
        super().__init__(home)
        self.name += f"-{os.getuid()}"
        self.path = os.path.join(folder, f"{self.name}.plist")
        self._privilege = root_prefix()

    def definition(self) -> str:
        account = host.account()
        variables = {"HOME": os.environ.get("HOME") or account["HOME"], **self.environment}
        return self._plist(UserName=account["USER"], EnvironmentVariables=variables)

    def register(self, definition: bytes) -> None:
        self.stop()
        self._save_as_root(definition)
        self._control("enable", self._target)

    def uninstall(self) -> None:
        self.stop()
        run(*self._privilege, "rm", "-f", self.path)
