"""A view of the files, as a bubblewrap command line."""

import os
import stat
import sys
from contextlib import ExitStack
from typing import Final

from meshd_nodes.files.opening import HANDLE, open_real
from meshd_nodes.hand.paths import user_home, within
from meshd_nodes.hand.sandbox.view import Sight, View
from meshd_nodes.platforms.linux.descriptors import memfd_create
from meshd_protocol.errors import Code, MeshError

assert sys.platform == "linux"

_ISOLATE: Final = ("--unshare-all", "--die-with-parent", "--cap-drop", "ALL")
_NO_FILE: Final = ("--ro-bind", "/dev/null")


def wrap(
    view: View,
    folder: str,
    cache: str,
    environment: dict[str, str],
    resources: ExitStack,
    *,
    online: bool,
    git_config: str,
) -> tuple[list[str], list[int]]:
    """bubblewrap's arguments before the command, and the descriptors that they refer to."""
    home = user_home()
    words = [*_ISOLATE, *(["--share-net"] if online else [])]
    for scratch in ("/tmp", "/var/tmp", home):  # The root is in memory, so these need no mount.
        words += "--dir", scratch
    if not view.sight(home):
        words += "--bind", cache, os.path.join(home, ".cache")
    descriptors = []
    if git_config and not view.sight(path := os.path.join(home, ".gitconfig")):
        descriptors.append(_in_memory(git_config, resources))
        words += "--file", str(descriptors[0]), path
    # No command can move these, so they need none of the care that the rest gets.
    steady = {
        path
        for path in (*view.system.public, *view.system.private)
        if view.sight(os.path.dirname(path)) is not Sight.WRITE
    }
    masked = []
    for path, sight in sorted(_pinned(view, steady).items()):
        if sight is Sight.HIDDEN:
            masked.append(path)
            mask = ("--tmpfs", path, "--remount-ro") if os.path.isdir(path) else _NO_FILE
            words += *mask, path
            continue
        if sight is Sight.READ and path in steady:
            words += "--ro-bind-try", path, path  # It may have been uninstalled.
            continue
        # By descriptor, so that another command cannot swap a link in before the mount.
        descriptor = open_real(path, HANDLE)
        resources.callback(os.close, descriptor)
        if stat.S_ISLNK(os.fstat(descriptor).st_mode):
            raise MeshError(Code.FAILED, f"{path} changed while the sandbox was made. Try again.")
        descriptors.append(descriptor)
        words += "--bind-fd" if sight is Sight.WRITE else "--ro-bind-fd", str(descriptor), path
    for link, target in view.system.links.items():
        if not (view.sight(link) or any(within(link, path) for path in masked)):
            words += "--symlink", target, link
    if online and not view.sight(resolver := os.path.realpath("/etc/resolv.conf")):
        words += "--ro-bind-try", resolver, resolver
    words += "--proc", "/proc", "--dev", "/dev", "--chdir", folder
    # Set inside: bubblewrap itself runs outside, where LD_PRELOAD would be a way out.
    for name, value in environment.items():
        words += "--setenv", name, value
    # From a file, since anyone on the machine can read a command line.
    listing = _in_memory("\0".join(words) + "\0", resources)
    return ["--args", str(listing), "--"], [*descriptors, listing]


def _in_memory(text: str, resources: ExitStack) -> int:
    descriptor = memfd_create("bubblewrap")
    resources.callback(os.close, descriptor)
    os.pwrite(descriptor, os.fsencode(text), 0)
    return descriptor


def _pinned(view: View, steady: set[str]) -> dict[str, Sight]:
    """The view's places, and what else must be mounted so that none can be moved or replaced."""
    mounts = dict(view.places)
    for path in view.places.keys() - steady:
        parent = os.path.dirname(path)
        if os.path.islink(path):  # Nothing can be mounted on a link, so its folder is frozen.
            del mounts[path]
            if view.sight(parent) is Sight.WRITE:
                mounts[parent] = Sight.READ
                with os.scandir(parent) as entries:
                    for entry in entries:
                        if not entry.is_symlink():
                            mounts.setdefault(entry.path, Sight.WRITE)
        # A folder can be renamed with a mount inside it, but not if it is a mount itself.
        while view.sight(parent) is Sight.WRITE and parent not in view.places:
            mounts.setdefault(parent, Sight.WRITE)
            parent = os.path.dirname(parent)
    # Beneath a linked folder, the place that the link leads to is the one to mount.
    return {p: sight for p, sight in mounts.items() if p in steady or os.path.realpath(p) == p}
