"""The clean environment that commands start from. Nothing secret of the daemon's is in it."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from typing import Final

import trio

from meshd_nodes import proxies
from meshd_nodes.hand.credentials import without_credentials
from meshd_nodes.platforms import host

PYTHON: Final = os.path.realpath(sys.executable)  # Every sandbox shows it: it serves SFTP.

_INHERITED: Final = ("HOME", "USER", "LOGNAME", "SHELL", "LANG", "LANGUAGE", "LC_ALL", "TZ")
_OF_THE_SESSION: Final = ("TMPDIR", "XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS")
_OF_TOOLCHAINS: Final = (
    *("RUSTUP_HOME", "PYENV_ROOT", "RBENV_ROOT", "NVM_DIR", "VOLTA_HOME", "ASDF_DATA_DIR"),
    *("JAVA_HOME", "GOROOT"),
)
# Of the login shell's, also these settings, each by the start of its name, less credentials.
_SETTINGS: Final = (
    *("EDITOR", "VISUAL", "PAGER", "MANPAGER", "LESS", "XDG_CONFIG_HOME", "GIT_EDITOR"),
    *("GIT_AUTHOR_", "GIT_COMMITTER_", "PIP_", "UV_", "NPM_CONFIG_", "npm_config_"),
)
_FALLBACK_PATH: Final = "/usr/local/bin:/usr/bin:/bin"
_MARK: Final = "\x1emeshd\x1e"  # Start-up files may print too.
_LOGIN_SHELL_SECONDS: Final = 5.0


class Environment:
    """The variables, shell and toolchain folders for commands. They are complete once `ready`."""

    def __init__(self) -> None:
        self.ready = trio.Event()
        self.variables = {"LANG": "C.UTF-8", **host.account(), **_inherited(_INHERITED)}
        self.session = _inherited(_OF_THE_SESSION)  # Of use only outside the sandbox.
        self.shell = "/bin/sh"
        self.toolchains = ""  # The folders that a sandbox must show, joined as in PATH.

    async def learn(self) -> None:
        """Fill in PATH and the owner's settings from the login shell, and then set `ready`.

        A service starts with a bare PATH. If the shell does not answer, the daemon's own is used.
        """
        if sys.platform == "win32":  # There a service starts with the user's own PATH.
            from meshd_nodes.platforms.windows.host import git_bash

            self.shell = git_bash()
            return self.ready.set()
        own_path = os.environ.get("PATH", "")
        self.variables["PATH"] = own_path or _FALLBACK_PATH
        login = await self._ask_login_shell()
        self.variables |= _inherited(_OF_TOOLCHAINS)
        self.variables |= {name: login[name] for name in _OF_TOOLCHAINS if name in login}
        settings = (f"{name}={login[name]}" for name in login if name.startswith(_SETTINGS))
        kept = filter(None, map(without_credentials, settings))
        self.variables |= dict(setting.split("=", 1) for setting in kept)
        folders = os.pathsep.join((login.get("PATH", ""), own_path, _FALLBACK_PATH))
        path = os.pathsep.join(dict.fromkeys(filter(os.path.isabs, folders.split(os.pathsep))))
        self.variables["PATH"] = path
        roots = filter(os.path.isabs, (self.variables.get(name, "") for name in _OF_TOOLCHAINS))
        authorities = await trio.to_thread.run_sync(self._take_proxies, login)
        self.toolchains = os.pathsep.join((path, *roots, os.path.dirname(PYTHON), *authorities))
        self.shell = shutil.which("bash", path=path) or self.shell
        self.ready.set()

    def _take_proxies(self, login: dict[str, str]) -> list[str]:
        """Take the daemon's proxies and authorities, or else the login shell's.

        A sandbox gets no password and no private key. Returns the paths that it must show.
        """
        found = proxies.among(os.environ) or proxies.among(login)
        self.session |= found
        shown = []
        for name, value in found.items():
            if name in proxies.PROXIES:
                self.variables[name] = re.sub(r"^(\w+://)?.*@", r"\1", value, flags=re.DOTALL)
            elif os.path.isabs(value) and not _holds_private_key(value):
                self.variables[name] = value
                shown.append(value)
        return shown

    async def _ask_login_shell(self) -> dict[str, str]:
        # nvm and conda set themselves up only in an interactive shell, which may not come back.
        for flags in (("-i", "-l"), ("-l",)):
            script = f"echo '{_MARK}'; /usr/bin/env; echo '{_MARK}'"
            said = await self._output(self.variables["SHELL"], *flags, "-c", script)
            for listing in said.split(_MARK)[1:2]:
                return dict(line.partition("=")[::2] for line in listing.splitlines())
        return {}

    async def _output(self, *argv: str) -> str:
        # A file, because an agent that a start-up file leaves running would hold a pipe open.
        with suppress(OSError), tempfile.TemporaryFile() as said:
            with trio.move_on_after(_LOGIN_SHELL_SECONDS):
                await trio.run_process(
                    argv,
                    env=self.variables | _inherited(("XDG_CONFIG_HOME", "ZDOTDIR")),
                    stdout=said,
                    stderr=subprocess.DEVNULL,
                    check=False,
                    deliver_cancel=_kill,
                    **host.DETACHED,
                )
            said.seek(0)
            return os.fsdecode(said.read())
        return ""


def _holds_private_key(path: str) -> bool:
    with suppress(OSError), open(path, "rb") as file:
        return b"PRIVATE KEY" in file.read()
    return False


async def _kill(process: trio.Process) -> None:
    process.kill()  # An interactive shell ignores SIGTERM.


def _inherited(names: tuple[str, ...]) -> dict[str, str]:
    return {name: os.environ[name] for name in names if os.environ.get(name)}
