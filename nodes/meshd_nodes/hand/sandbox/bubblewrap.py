"""A view of the files, as a bubblewrap command line."""

import json
import os
import stat
import sys
from contextlib import ExitStack, suppress
from typing import Final

import trio

from meshd_nodes.files.opening import HANDLE, open_real
from meshd_nodes.hand.paths import within
from meshd_nodes.hand.sandbox import overlay
from meshd_nodes.hand.sandbox.view import Sight, View
from meshd_nodes.platforms.linux.descriptors import memfd_create, pidfd_open
from meshd_protocol.errors import Code, MeshError

assert sys.platform == "linux"

_ISOLATE: Final = ("--unshare-all", "--die-with-parent", "--cap-drop", "ALL")
_PATIENCE: Final = 10.0
_NO_FILE: Final = ("--ro-bind", "/dev/null")


def wrap(
    program: str,
    view: View,
    folder: str,
    cache: str,
    environment: dict[str, str],
    resources: ExitStack,
    *,
    online: bool,
    git_config: str,
    store: str,
) -> tuple[list[str], list[int]]:
    """bubblewrap's arguments before the command, and the descriptors that they refer to."""
    home = view.home
    words = [*_ISOLATE, *(["--share-net"] if online else [])]
    for scratch in ("/tmp", "/var/tmp", home):  # The root is in memory, so these need no mount.
        words += "--dir", scratch
    if not view.sight(home):
        words += "--bind", cache, os.path.join(home, ".cache")
    descriptors = []
    if git_config and not view.sight(path := os.path.join(home, ".gitconfig")):
        descriptors.append(_in_memory(git_config, resources))
        words += "--file", str(descriptors[0]), path
    mounting, handles = _mounts(program, view, store, resources)
    words += mounting
    descriptors += handles
    masks = tuple(f"{path}/" for path, sight in view.places.items() if sight is Sight.HIDDEN)
    for link, target in view.system.links.items():
        if not (view.sight(link) or f"{link}/".startswith(masks)):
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


def _mounts(
    program: str, view: View, store: str, resources: ExitStack
) -> tuple[list[str], list[int]]:
    # No command can move these, so they need none of the care that the rest gets.
    steady = {
        path
        for path in (*view.system.public, *view.system.private)
        if view.sight(path.rpartition("/")[0] or "/") is not Sight.WRITE
    }
    mounts = _pinned(view, steady)
    in_etc = sorted(path for path in mounts if path.startswith("/etc/"))
    only_masks = in_etc and all(p in steady and mounts[p] is Sight.HIDDEN for p in in_etc)
    as_usual = only_masks and mounts.get("/etc") is Sight.READ and "/" not in mounts
    if words := overlay.masking(program, "/etc", in_etc, store) if as_usual else []:
        mounts = {path: sight for path, sight in mounts.items() if not within(path, "/etc")}
    handles: dict[str, int] = {}
    for path, sight in mounts.items():
        if sight is Sight.HIDDEN:
            mask = ("--tmpfs", path, "--remount-ro") if os.path.isdir(path) else _NO_FILE
            words += *mask, path
        elif sight is Sight.READ and path in steady:
            words += "--ro-bind-try", path, path  # It may have been uninstalled.
        else:
            # By descriptor, so that another command cannot swap a link in before the mount.
            handles[path] = handle = _open(path, handles)
            resources.callback(os.close, handle)
            if stat.S_ISLNK(os.fstat(handle).st_mode):
                problem = f"{path} changed while the sandbox was made. Try again."
                raise MeshError(Code.FAILED, problem)
            words += "--bind-fd" if sight is Sight.WRITE else "--ro-bind-fd", str(handle), path
    return words, [*handles.values()]


def _open(path: str, handles: dict[str, int]) -> int:
    parent, _, name = path.rpartition("/")
    if parent in handles:
        return os.open(name, HANDLE | os.O_NOFOLLOW, dir_fd=handles[parent])
    return open_real(path, HANDLE)


def reporting(resources: ExitStack) -> tuple[list[str], int]:
    """The arguments that have bubblewrap name the sandbox's first process, and where it will."""
    report = _in_memory("", resources)
    return ["--info-fd", str(report)], report


async def emptied(report: int) -> None:
    """bubblewrap ends before the last of the sandbox's processes. Its first process does not."""
    with suppress(ValueError, ProcessLookupError):  # It never started, or has gone.
        first = pidfd_open(json.loads(os.pread(report, 4096, 0))["child-pid"])
        try:
            with trio.move_on_after(_PATIENCE):
                await trio.lowlevel.wait_readable(first)
        finally:
            os.close(first)


def _in_memory(text: str, resources: ExitStack) -> int:
    descriptor = memfd_create("bubblewrap")
    resources.callback(os.close, descriptor)
    os.pwrite(descriptor, os.fsencode(text), 0)
    return descriptor


def _pinned(view: View, steady: set[str]) -> dict[str, Sight]:
    """The view's places, and what else to mount so that none can be moved. Outer ones first."""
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
    real: dict[str, Sight] = {}
    for path in sorted(mounts):
        in_real = path.rpartition("/")[0] in real and not os.path.islink(path)
        if path in steady or in_real or os.path.realpath(path) == path:
            real[path] = mounts[path]
    return real
