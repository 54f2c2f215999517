"""What stays out of reach, or read-only, even inside a shared folder."""

import os
import re
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Final

import meshd_nodes
import meshd_protocol
from meshd_nodes.files.paths import folded
from meshd_nodes.hand.credentials import without_credentials
from meshd_nodes.hand.git import formats
from meshd_nodes.hand.git.repository import Repository, entry_at, folders_around
from meshd_nodes.hand.paths import slashed, user_home, within
from meshd_nodes.home import Home

# Secret wherever they are.
SECRET_NAMES: Final = (
    *(".ssh", ".gnupg", ".aws", ".azure", ".kube", ".password-store"),
    *(".netrc", ".git-credentials", ".pypirc"),
)
_MACOS_BROWSERS: Final = (
    *("Google/Chrome", "Google/Chrome Beta", "Google/Chrome Canary", "Chromium", "Firefox"),
    *("Microsoft Edge", "BraveSoftware", "Arc", "Vivaldi", "com.operasoftware.Opera"),
)
_HOME_SECRETS: Final = (
    *SECRET_NAMES,
    *(".npmrc", ".docker/config.json", ".cargo/credentials.toml", ".Xauthority", ".mozilla"),
    *(".config/gh", ".config/gcloud", ".config/google-chrome", ".config/chromium"),
    ".ansible/cp",  # The sockets of its ssh connections, which ask for no login.
    *(".local/share/keyrings", "Library/Keychains", "Library/Cookies"),
    *("Library/Safari", "Library/Containers/com.apple.Safari", "Library/HTTPStorages"),
    *(f"Library/Application Support/{name}" for name in _MACOS_BROWSERS),
    *(".config/BraveSoftware", ".config/microsoft-edge", ".config/vivaldi", ".config/opera"),
    *(".config/meshd", ".local/state/meshd", "Library/Application Support/meshd"),
    *(f"AppData/Local/{name}" for name in ("meshd", "Google/Chrome", "Microsoft/Edge")),
    *(f"AppData/Roaming/{name}" for name in ("gnupg", "gcloud", "GitHub CLI", "Mozilla")),
    *(f"AppData/Roaming/Microsoft/{name}" for name in ("Credentials", "Protect")),
)

# Run later, outside any sandbox. A command must not create one either, so a sandbox that shares the
# home folder first puts this harmless stand-in where one is missing. None makes a folder.
_READ_PROFILE: Final = "[ -f ~/.profile ] && . ~/.profile\n"
STARTUP: Final[dict[str, str | None]] = {
    ".bash_login": _READ_PROFILE,
    ".bash_profile": ". ~/.bash_login\n",
    **dict.fromkeys((".profile", ".bashrc", ".bash_aliases", ".bash_logout"), ""),
    **dict.fromkeys((".zshenv", ".zprofile", ".zshrc", ".zlogin", ".zlogout"), ""),
    **dict.fromkeys((".xprofile", ".xsessionrc", ".gitconfig"), ""),
    **dict.fromkeys((".ssh", "bin", ".local/bin", ".local/lib", ".config/git", ".config/fish")),
    **dict.fromkeys((".config/autostart", ".config/systemd", ".config/environment.d")),
    **dict.fromkeys(("Library/LaunchAgents",) if sys.platform == "darwin" else ()),
}
# In the home folder. A sandbox shows them even when that is not shared.
TOOLCHAINS: Final = (
    *(".pyenv", ".rustup", ".nvm", ".volta", ".asdf", ".rbenv", ".sdkman", ".bun", ".npm-global"),
    *(".local/lib", ".local/pipx", ".local/share/pipx", ".local/share/mise", ".local/share/fnm"),
    *(".local/share/uv/python", ".local/share/uv/tools", ".cargo/bin", "go/bin"),
    *("miniconda3", "anaconda3", "miniforge3"),
)
# These run later too, but get no stand-in: most are only read because a start-up file names them.
_ALSO_RUN: Final = (
    *TOOLCHAINS,
    *(".cargo/env", ".cargo/config.toml", ".oh-my-zsh", ".bashrc.d", ".tmux.conf"),
    *(".vimrc", ".vim", ".config/nvim", ".emacs", ".emacs.d", ".local/share/applications"),
    *("Documents/PowerShell", "Documents/WindowsPowerShell", "AppData/Local/Microsoft/WindowsApps"),
    "AppData/Roaming/Microsoft/Windows/Start Menu",
)
# In a project, what editors and agents run by themselves. husky's hooks lie beside git's own.
EDITOR_SETTINGS: Final = (
    *(".vscode", ".idea", ".zed", ".cursor", ".claude", ".codex", ".gemini", ".mcp.json"),
    ".husky",
)
_PROJECT_SECRET: Final = re.compile(
    r"""/(?: \.env(?!.*\.(?:example|sample|template|dist|defaults)\Z)(?:rc|[._-][^/]*)?
    | [^/]+\.(?:env|key|p12|pfx|ppk|jks|keystore|tfstate|tfvars)
    | id_(?:rsa|dsa|ecdsa|ed25519)(?![^/]*\.pub\Z)[^/]*
    | \.npmrc | \.yarnrc\.yml | \.pgpass | \.htpasswd | \.dev\.vars
    | (?:credentials|secrets?|service[_-]account)\.(?:json|ya?ml|toml) )\Z""",
    re.VERBOSE | re.IGNORECASE,
)
_GIT_SETTINGS: Final = re.compile(
    r"\.git/(?:.*/)?(?:config[^/]*|FETCH_HEAD)\Z|/\.gitconfig\Z", re.I
)
# To the state. /proc would show the daemon's memory and environment, under each of its threads'
# ids. macOS opens any file under the others, by its number or with a prefix.
_BYWAYS: Final = re.compile(r"/(?:proc/\d+|\.(?:vol|nofollow|resolve))/")
# With one of these, any folder can be made into a repository.
_HEAD: Final = "/HEAD" if sys.platform == "linux" else "/head"
_A_MOMENT: Final = 0.02


def _any_of(names: Iterable[str]) -> str:
    return "|".join(re.escape(folded(slashed(name))) for name in names)


def _prefixes(roots: Iterable[str]) -> tuple[str, ...]:
    return tuple(map(_spelt, roots))


def _spelt(path: str) -> str:
    """Folded, because some file systems ignore case and more, and with a final slash."""
    return folded(slashed(path)) + "/"


def _with_targets(paths: Iterable[str]) -> list[str]:
    return sorted({form for path in paths for form in (path, os.path.realpath(path))})


class Protected:
    """Knows meshd's state, the owner's secrets, and the files that programs run later.

    Each question is about a real path. The answer is the protected file or folder that the path
    lies in, or empty.
    """

    def __init__(self, home: Home, servers: Iterable[str] = ()) -> None:
        """`servers` are the files that the owner's tool servers are started from."""
        self.home = home
        self.user = user = user_home()
        packages = (meshd_nodes, meshd_protocol, sys.modules.get("meshd", meshd_nodes))
        code = [sys.prefix, sys.base_prefix, *(package.__path__[0] for package in packages)]
        self.state = _with_targets([home.state, home.settings, home.policy, home.config])
        self.secrets = _with_targets(os.path.join(user, name) for name in _HOME_SECRETS)
        run_later = (os.path.join(user, name) for name in (*STARTUP, *_ALSO_RUN))
        self.startup = _with_targets([*code, *run_later, *servers])
        self._state = _prefixes(self.state)
        self._secrets = _prefixes(self.secrets)
        self._startup = _prefixes(self.startup)
        self._all = (*self._state, *self._secrets, *self._startup)
        self._secret_name = re.compile(f"/(?:{_any_of(SECRET_NAMES)})(?=/)")
        self._git = re.compile(rf"/(?:\.git|{_any_of(EDITOR_SETTINGS)})(?=/)")

    def is_ordinary(self, path: str) -> bool:
        """True if `is_state`, `secret` and `runs_later` all say no. It is quicker than they are."""
        spelt = _spelt(path)
        return not (
            spelt.startswith(self._all) or _BYWAYS.match(spelt) or self._secret_name.search(spelt)
        )

    @property
    def state_pattern(self) -> str:
        """What `is_state` covers, for a program that cannot ask. It is to ignore case."""
        return rf"(?:{_any_of(self.state)})(?:/|\Z)|{_BYWAYS.pattern}"

    def is_state(self, path: str) -> bool:
        return (spelt := _spelt(path)).startswith(self._state) or bool(_BYWAYS.match(spelt))

    def secret(self, path: str) -> str:
        return _root(self._secrets, path) or _part(self._secret_name, path)

    def runs_later(self, path: str) -> str:
        """What the owner's shell, desktop or tools would run later, outside any sandbox."""
        return _root(self._startup, path)

    def runs_with_git(self, path: str) -> str:
        """What git or an editor runs, or what could lead git to other settings, as `HEAD` can."""
        if part := _part(self._git, path):
            return part
        if (path if sys.platform == "linux" else folded(slashed(path))).endswith(_HEAD):
            return path
        runs, folders = _around(os.path.dirname(path), _now())
        own = next((folder for folder in folders if within(path, folder)), "")
        return next((_up_to(path, len(run)) for run in runs if within(folded(path), run)), own)

    def git_beneath(self, link: str) -> list[str]:
        """What git would run, or take for a repository's settings, by way of a link made here."""
        runs, _ = _around(os.path.dirname(link), _now())
        return [link + run.removeprefix(folded(link)) for run in runs if within(run, folded(link))]


def is_project_secret(path: str) -> bool:
    """Whether a file is one in which projects usually keep secrets."""
    try:
        if _GIT_SETTINGS.search(folded(slashed(path))):
            return (text := formats.text(path)) != without_credentials(text)
        if path.lower().endswith(".pem"):  # Most hold only certificates.
            return "PRIVATE KEY" in formats.text(path)
    except formats.UnreadableError:
        return True
    return _PROJECT_SECRET.search(folded(slashed(path))) is not None and not os.path.isdir(path)


def link_targets(paths: Iterable[str]) -> Iterator[str]:
    """The real paths to which the links among `paths` lead."""
    for link in filter(os.path.islink, paths):
        with suppress(RecursionError):  # No program follows so long a chain.
            yield os.path.realpath(link)


def _now() -> int:
    return int(time.monotonic() / _A_MOMENT)


@lru_cache(maxsize=8)
def _around(folder: str, moment: int) -> tuple[list[str], set[str]]:
    """What git and editors run around a folder, and git's own folders. A copy asks very often."""
    found = [_run_in(top, moment) for top in folders_around(folder)]
    runs = sorted(run for runs, _ in found for run in runs)
    return runs, {folder for _, folders in found for folder in folders}


@lru_cache(maxsize=64)
def _run_in(top: str, _moment: int) -> tuple[list[str], set[str]]:
    """`_around`, for one folder. It is cached, since the folders of a tree share those above."""
    runs = {*link_targets(os.path.join(top, name) for name in EDITOR_SETTINGS)}
    folders = set[str]()
    if entry := entry_at(top):
        repository = Repository(entry)
        runs |= repository.runs
        folders = {repository.folder, repository.common, *repository.empty_submodules()}
    return [*map(folded, runs)], folders


def _root(prefixes: tuple[str, ...], path: str) -> str:
    if not (spelt := _spelt(path)).startswith(prefixes):
        return ""
    return _up_to(path, len(next(filter(spelt.startswith, prefixes))) - 1)


def _part(pattern: re.Pattern[str], path: str) -> str:
    found = pattern.search(_spelt(path))
    return _up_to(path, found.end()) if found else ""


def _up_to(path: str, end: int) -> str:
    """`path`, less the names that come after `end` in its folded form."""
    return path.rsplit(os.sep, slashed(folded(path))[end:].count("/"))[0]
