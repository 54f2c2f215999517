"""A view of the files, as a Seatbelt command line.

Seatbelt filters and cannot mount. So the private folders go by their real names, and the owner's
settings are linked into the private home.
"""

import hashlib
import os
import stat
from contextlib import ExitStack, suppress

from meshd_nodes.files.opening import HANDLE
from meshd_nodes.hand.paths import within
from meshd_nodes.hand.sandbox.homes import PrivateFolders
from meshd_nodes.hand.sandbox.settings import Setting
from meshd_nodes.hand.sandbox.view import FileView, Sight
from meshd_nodes.home import replace_file
from meshd_nodes.platforms.files import fs
from meshd_nodes.platforms.macos.folders import SUFFIX, darwin_folders
from meshd_nodes.platforms.macos.seatbelt import PROGRAM, profile


def wrap(
    view: FileView,
    folders: PrivateFolders,
    settings: dict[str, Setting],
    environment: dict[str, str],
    *,
    online: bool,
    proxy_port: int = 0,
) -> tuple[list[str], dict[str, str]]:
    """The words to put before the command, and its environment."""
    os.close(folders.open("tmp"))
    scratch = os.path.join(folders.top, "tmp")
    own = darwin_folders(folders.top)
    for folder in (own.temp, own.cache):
        os.makedirs(folder, 0o700, exist_ok=True)
    with suppress(FileExistsError):
        os.symlink(scratch, own.link)
    temp, cache = map(os.path.realpath, (own.temp, own.cache))
    places = {**view.places, **dict.fromkeys((scratch, temp, cache), Sight.WRITE)}
    environment = {"TMPDIR": own.link, SUFFIX: os.path.basename(temp), **environment}
    if not view.place_of(view.home):
        os.close(folders.open("home"))
        places[folders.home] = Sight.WRITE
        for path, setting in settings.items():
            source = setting if isinstance(setting, str) else _copy(view, folders, path, setting)
            places.setdefault(source, Sight.READ)
            if within(path, view.home):
                _link(folders, os.path.relpath(path, view.home), source)
        for name in {"HOME", "XDG_CONFIG_HOME"} & environment.keys():
            environment[name] = environment[name].replace(view.home, folders.home, 1)
    text = profile(
        {path: sight >= Sight.READ for path, sight in places.items()},
        {path: sight is Sight.WRITE for path, sight in places.items()},
        [*view.system.links, os.path.join(os.path.dirname(temp), os.path.basename(own.link))],
        scratch,
        online=online,
        proxy_port=proxy_port,
        missing=view.missing,
    )
    return [PROGRAM, "-p", text, "--"], environment


def _copy(view: FileView, folders: PrivateFolders, path: str, content: bytes) -> str:
    """Beside the private home, where no command can write."""
    copy = os.path.join(folders.top, hashlib.sha256(os.fsencode(path)).hexdigest()[:16])
    # git would take these for folders of the private home.
    for condition in (b"gitdir:", b"gitdir/i:"):
        content = content.replace(condition + b"~", condition + os.fsencode(view.home))
    replace_file(copy, content)
    return copy


def _link(folders: PrivateFolders, name: str, target: str) -> None:
    *above, own = name.split(os.sep)
    with ExitStack() as handles:
        handles.callback(os.close, parent := folders.open("home"))
        for each in above:
            folders.make(parent, each, stat.S_IFDIR)
            parent = os.open(each, HANDLE | fs.O_NOFOLLOW, dir_fd=parent)
            handles.callback(os.close, parent)
        folders.make(parent, own, stat.S_IFLNK, target)
