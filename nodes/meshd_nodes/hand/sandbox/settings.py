"""The owner's settings that a sandbox shows, so that programs act in it as they do outside."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Final

from meshd_nodes.hand.credentials import without_credentials
from meshd_nodes.hand.git import formats
from meshd_nodes.hand.git.repository import INCLUDES, global_settings, links_to

# These may hold credentials, so a copy without them is shown. Each is in the home folder.
_FILTERED: Final = (
    *(".npmrc", ".pip/pip.conf", ".config/pip/pip.conf", ".config/uv/uv.toml"),
    ".cargo/config.toml",
)
_WHOLE: Final = (
    *(".config/git/ignore", ".config/git/attributes", ".editorconfig", ".selected_editor"),
    *(".vimrc", ".vim", ".config/nvim", ".nanorc", ".config/nano", ".config/helix", ".emacs"),
    *(".emacs.d/init.el", ".inputrc", ".terminfo", ".dircolors", ".lesskey", ".screenrc"),
    *(".tmux.conf", ".tmux/plugins", ".config/tmux"),
)
_GIT_READS: Final = (
    *("core.excludesfile", "core.attributesfile", "core.hookspath", "commit.template"),
    *("init.templatedir", "gpg.*.allowedsignersfile", "http.sslcainfo", "http.*.sslcainfo"),
)
_VIM_WRITES: Final = re.compile(r"undo|backup|swa?p|te?mp|view|session|cache|^files$")
_MOST_FILES: Final = 200

Setting = bytes | str  # A file's content, or the real path of a file or folder to show.


def owner_settings(
    home: str, variables: Mapping[str, str], is_exposed: Callable[[str], bool]
) -> dict[str, Setting]:
    """The settings to show, by the path at which programs look for each.

    What `is_exposed` may have been written by a command, and so leads to nothing further.
    """
    config = variables.get("XDG_CONFIG_HOME") or os.path.join(home, ".config")

    def existing(names: tuple[str, ...]) -> Iterator[str]:
        for name in names:
            top, rest = (config, name[8:]) if name.startswith(".config/") else (home, name)
            if os.access(path := f"{top}{os.sep}{rest}", os.R_OK):
                yield path

    def real(path: str) -> str:
        return "" if any(map(is_exposed, links_to(path))) else os.path.realpath(path)

    whole, filtered = [*existing(_WHOLE)], [*existing(_FILTERED)]
    of_git = global_settings(variables)
    for path in of_git:
        if len(of_git) < _MOST_FILES and (source := real(path)) and not is_exposed(source):
            with suppress(formats.UnreadableError):
                settings = formats.settings(source)
                included = (value for key in INCLUDES for value in settings.get(key, ()))
                of_git += sorted({formats.path_in(path, value) for value in included} - {*of_git})
                named = (value for key in _GIT_READS for value in settings.get(key, ()))
                whole += filter(os.path.isabs, map(os.path.expanduser, named))
    shown: dict[str, Setting] = {}
    for path in filter(os.path.exists, whole):
        if source := real(path):
            shown[os.path.normpath(path)] = source
    for path in filter(os.path.isfile, (*filtered, *of_git)):
        with suppress(formats.UnreadableError):
            if (source := real(path)) and is_exposed(source):
                shown[path] = source
            elif source:
                shown[path] = os.fsencode(without_credentials(formats.text(source)))
    return shown


def histories(shown: Mapping[str, Setting]) -> Iterator[str]:
    """The folders among the settings where vim keeps copies of what the owner has edited."""
    for path, source in shown.items():
        if os.path.basename(path) == ".vim" and isinstance(source, str):
            with suppress(OSError), os.scandir(source) as entries:
                for each in entries:
                    if each.is_dir(follow_symlinks=False) and _VIM_WRITES.search(each.name):
                        yield os.path.join(path, each.name)
