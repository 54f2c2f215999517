"""The daemon as a launchd agent, which starts when its user logs in."""

import os
import plistlib
import sys
from xml.sax.saxutils import escape

from meshd.services.base import Service, State
from meshd_nodes.home import Home
from meshd_nodes.platforms.programs import attempt, run

assert sys.platform != "win32"


class LaunchAgent(Service):
    """A property list in ~/Library/LaunchAgents, controlled through launchctl."""

    kind = "launchd agent"

    def __init__(self, home: Home) -> None:
        super().__init__(home)
        self.path = os.path.expanduser(f"~/Library/LaunchAgents/{self.name}.plist")
        self._domain = f"gui/{os.getuid()}"
        self._target = f"{self._domain}/{self.name}"

    def definition(self) -> str:
        agent = {
            "Label": self.name,
            "ProgramArguments": [self.python, *self.arguments],
            "EnvironmentVariables": self.environment,
            "RunAtLoad": True,
            "KeepAlive": {"SuccessfulExit": False},
            "ProcessType": "Interactive",  # Otherwise its commands are throttled.
            "AbandonProcessGroup": True,
        }
        return plistlib.dumps(agent).decode()

    def starts_this_python(self) -> bool:
        return f">{escape(self.python)}<" in self.saved()

    def register(self, definition: bytes) -> None:
        self.stop()  # launchd reads the file only when it loads it.
        self._save(self.path, definition)
        run("launchctl", "enable", self._target)

    def uninstall(self) -> None:
        self.stop()
        os.unlink(self.path)

    def start(self) -> None:
        if attempt("launchctl", "print", self._target)[0]:
            run("launchctl", "bootstrap", self._domain, self.path)
        run("launchctl", "kickstart", self._target)

    def stop(self) -> None:
        attempt("launchctl", "bootout", self._target)  # It fails when it is not loaded.

    def state(self) -> State:
        said = attempt("launchctl", "print", self._target)[1]
        if "state = running" in said:
            return "running"
        return "restarting" if "state = spawn scheduled" in said else "stopped"
