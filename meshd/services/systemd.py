"""The daemon as a systemd unit."""

import os
import re
import sys
from contextlib import suppress
from typing import Final

from meshd.services.base import Service, State, root_prefix
from meshd_nodes.home import Home
from meshd_nodes.platforms import host
from meshd_nodes.platforms.programs import attempt, run
from meshd_protocol.errors import Code, MeshError

assert sys.platform != "win32"

_UNIT: Final = """\
[Unit]
Description=meshd: work on all your machines
StartLimitIntervalSec=0

[Service]
Type=notify
{settings}
Restart=on-failure
RestartSec=5
# As with sshd, what a command leaves running outlives the daemon, which ends its own runs.
KillMode=process
OOMPolicy=continue

[Install]
WantedBy={target}
"""
_STATES: Final[dict[str, State]] = {
    "active": "running",
    "activating": "restarting",
    **dict.fromkeys(("inactive", "deactivating", "failed"), "stopped"),
}


def quote(text: str) -> str:
    """Quote `text` as one word of a unit file."""
    escaped = re.sub(rb'[^ -~]|["\\]', lambda byte: b"\\x%02x" % byte[0][0], os.fsencode(text))
    return f'"{escaped.decode().replace("%", "%%")}"'


class _Unit(Service):
    """What user and system units share: the unit's text, and control through systemctl."""

    _systemctl: tuple[str, ...]
    _privilege: tuple[str, ...] = ()

    @property
    def _unit(self) -> str:
        return os.path.basename(self.path)

    @property
    def _program(self) -> str:
        return quote(f":{self.python}")  # The colon turns off the expansion of `$`.

    def _text(self, target: str, *settings: str) -> str:
        if re.search(r"""["'\\\x00-\x1f]""", self.python):
            raise MeshError(
                Code.INVALID,
                f"systemd cannot start {self.python}: its path holds a quote or a backslash. "
                "Install meshd somewhere else.",
            )
        start = f"ExecStart={self._program} {' '.join(self.arguments)}"
        variables = (f"Environment={quote('='.join(each))}" for each in self.environment.items())
        return _UNIT.format(settings="\n".join((*settings, start, *variables)), target=target)

    def starts_this_python(self) -> bool:
        return self._program in self.saved()

    def _command(self, verb: str) -> str:
        return " ".join((*self._privilege[:1], *self._systemctl, verb, self._unit))

    def _control(self, *words: str) -> None:
        run(*self._privilege, *self._systemctl, *words)

    def install(self) -> None:
        if self.installed and not os.path.isfile(self.path):  # Writing would replace /dev/null.
            unmask = self._command("unmask")
            raise MeshError(Code.CONFLICT, f"{self._unit} is masked. First run: {unmask}")
        super().install()

    def enable(self) -> None:
        self._control("enable", self._unit)

    def start(self) -> None:
        self._control("start", self._unit)

    def stop(self) -> None:
        self._control("stop", self._unit)

    def state(self) -> State:
        return _STATES.get(attempt(*self._systemctl, "is-active", self._unit)[1], "unknown")

    def shortcomings(self) -> list[tuple[str, str]]:
        if attempt(*self._systemctl, "is-enabled", self._unit)[1] != "disabled":
            return []
        enable = self._command("enable")
        return [("The service is disabled, so it will not start with the machine.", enable)]


class UserUnit(_Unit):
    """A unit of the user's own systemd. It starts with the machine only if that lingers."""

    kind = "systemd user unit"
    _systemctl = ("systemctl", "--user")

    def __init__(self, home: Home) -> None:
        super().__init__(home)
        settings = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
        self.path = os.path.join(settings, "systemd", "user", f"{self.name}.service")

    def definition(self) -> str:
        return self._text("default.target")

    def register(self, definition: bytes) -> None:
        self._save(self.path, definition)
        try:
            self._control("daemon-reload")
        except MeshError as error:
            raise MeshError(
                Code.FAILED,
                f"{error}\nWithout a session of your own, try `meshd service install --system`. "
                "Without systemd, have your init system run `meshd up --foreground`.",
            ) from None

    def enable(self) -> None:
        super().enable()
        attempt("loginctl", "--no-ask-password", "enable-linger", str(os.getuid()))

    def uninstall(self) -> None:
        with suppress(MeshError):  # With its file gone it cannot start again anyway.
            self._control("disable", "--now", self._unit)
        os.unlink(self.path)
        attempt(*self._systemctl, "daemon-reload")

    def shortcomings(self) -> list[tuple[str, str]]:
        found, user = super().shortcomings(), str(os.getuid())
        if attempt("loginctl", "show-user", user, "--property=Linger")[1] != "Linger=yes":
            mend = f"sudo loginctl enable-linger {user}"
            found.append(
                ("systemd does not linger: meshd runs only while you are logged in.", mend)
            )
        return found


class SystemUnit(_Unit):
    """A system-wide unit that runs as the user who installs it. Steps that need root use sudo."""

    kind = "systemd system unit"
    system_wide = True
    _systemctl = ("systemctl",)

    def __init__(self, home: Home, folder: str = "/etc/systemd/system") -> None:
        super().__init__(home)
        self.path = os.path.join(folder, f"{self.name}-{os.getuid()}.service")
        self._privilege = root_prefix()

    def definition(self) -> str:
        home = os.environ.get("HOME") or host.account()["HOME"]
        user = (f"User={os.getuid()}", f"Environment={quote(f'HOME={home}')}")
        return self._text("multi-user.target", *user)

    def register(self, definition: bytes) -> None:
        self._save_as_root(definition)
        self._control("daemon-reload")

    def uninstall(self) -> None:
        with suppress(MeshError):
            self._control("disable", "--now", self._unit)
        run(*self._privilege, "rm", "-f", self.path)
        attempt(*self._privilege, *self._systemctl, "daemon-reload")
