"""A view of the files, as a bubblewrap command line."""

import hashlib
import json
import os
import signal
import stat
import sys
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import Final

from meshd_nodes.files.opening import HANDLE, open_real
from meshd_nodes.hand.git.repository import folders_around
from meshd_nodes.hand.paths import within
from meshd_nodes.hand.sandbox import overlay
from meshd_nodes.hand.sandbox.homes import SCRATCH, PrivateFolders
from meshd_nodes.hand.sandbox.settings import Setting, histories
from meshd_nodes.hand.sandbox.view import FileView, Sight
from meshd_nodes.platforms.linux.descriptors import memfd_create
from meshd_protocol.errors import Code, MeshError

assert sys.platform == "linux"

_ISOLATE: Final = ("--unshare-all", "--cap-drop", "ALL")
_GPUS: Final = ("dri", "kfd", "dxg", "accel", "nvidia")  # How their names in /dev start.
_MOST_WORDS: Final = 8900  # bubblewrap takes 9000.


class Bubblewrap:
    """Builds one command line. Its descriptors stay open until `resources` closes.

    Whatever a command could swap for a link is mounted by descriptor, and each folder on the way
    to it is a mount too, which cannot be renamed.
    """

    def __init__(self, program: str, view: FileView, resources: ExitStack) -> None:
        self.descriptors: list[int] = []
        self._program = program
        self._view = view
        self._resources = resources
        self._words = [*_ISOLATE]
        self._read_only = [] if view.place_of("/") else ["/"]  # Once all is mounted.
        self._private: dict[str, int] = {}  # The private folders, by their paths inside.

    def mount(self, folders: PrivateFolders, settings: dict[str, Setting], masks: str) -> None:
        """Add every mount: the view, the private folders and the owner's settings.

        `masks` is a folder of the sandbox's own. Emptying it unhides files from commands.
        """
        view, self._folders = self._view, folders
        if view.place_of("/"):
            self._mount_places({"/": view.places["/"]}, masks)
        self._words += "--proc", "/proc", "--dev", "/dev", "--ro-bind-try", "/sys", "/sys"
        self._read_only.append("/dev")
        for path, name in sorted({**SCRATCH, view.home: "home"}.items()):
            if path != "/" and (path == "/dev/shm" or not view.place_of(path)):
                self._make_room(path, stat.S_IFDIR)
                self._mount_private(path, folders.open(name))
        self._mount_places({p: s for p, s in self._pinned().items() if p != "/"}, masks)
        for link, target in view.system.links.items():
            if not view.place_of(link) and not self._make_room(link, stat.S_IFLNK, target):
                self._words += "--symlink", target, link
        for path, setting in sorted(settings.items()):
            is_folder = isinstance(setting, str) and os.path.isdir(setting)
            self._make_room(path, stat.S_IFDIR if is_folder else stat.S_IFREG)
            if isinstance(setting, bytes):
                self._words += "--ro-bind-data", self._pass(_in_memory(setting)), path
            else:
                self._words += "--ro-bind-fd", self._pass(open_real(setting, HANDLE)), path
        for path in sorted({*view.replaced, *histories(settings)}):
            name = hashlib.sha256(os.fsencode(path)).hexdigest()[:16]
            self._words += "--bind-fd", self._pass(folders.open(f"in-place-{name}")), path

    def add_network(self) -> None:
        self.keep_network()
        if not self._view.sight(resolver := os.path.realpath("/etc/resolv.conf")):
            self._words += "--ro-bind-try", resolver, resolver

    def keep_network(self) -> None:
        """Stay in the network namespace in which bubblewrap is started."""
        self._words.append("--share-net")

    def add_gpus(self) -> None:
        for name in os.listdir("/dev"):
            if name.startswith(_GPUS):
                self._words += "--dev-bind-try", f"/dev/{name}", f"/dev/{name}"

    def command_line(self, environment: dict[str, str], report: int, length: int) -> list[str]:
        """The words to put before a command of `length` words. `report` is for `Processes`."""
        words = [*self._words, "--chdir", self._view.folder, "--info-fd", str(report)]
        for path in self._read_only:
            words += "--remount-ro", path
        # Set inside: bubblewrap itself runs outside, where LD_PRELOAD would be a way out.
        for name, value in environment.items():
            words += "--setenv", name, value
        if len(words) + length > _MOST_WORDS:
            raise MeshError(
                Code.TOO_LARGE,
                f"The sandbox cannot take a command of {length} words with "
                f"{len(self._view.places)} files and folders to show or close. Share fewer "
                "folders, deny folders instead of the files in them, or give a shell line.",
            )
        # From a file, since anyone on the machine can read a command line.
        listing = self._pass(_in_memory(os.fsencode("\0".join(words) + "\0")))
        self.descriptors.append(report)
        return [self._program, "--args", listing, "--"]

    def _pass(self, descriptor: int) -> str:
        self._resources.callback(os.close, descriptor)
        self.descriptors.append(descriptor)
        return str(descriptor)

    def _mount_private(self, path: str, handle: int) -> None:
        self._private[path] = handle
        self._words += "--bind-fd", self._pass(handle), path

    def _make_room(self, path: str, kind: int, target: str = "") -> bool:
        """Create a mount point that lies in a private folder. False if `path` lies in none.

        bubblewrap would create it too, but might follow a link there.
        """
        parent, name = os.path.split(path)
        if self._view.place_of(parent) or not any(within(parent, top) for top in self._private):
            return False
        if parent not in self._private:
            self._make_room(parent, stat.S_IFDIR)
            above, own = os.path.split(parent)
            flags = HANDLE | os.O_NOFOLLOW | os.O_DIRECTORY
            self._mount_private(parent, os.open(own, flags, dir_fd=self._private[above]))
        self._folders.make(self._private[parent], name, kind, target)
        return True

    def _mount_places(self, places: dict[str, Sight], masks: str) -> None:
        view = self._view
        in_etc = sorted(path for path in places if path.startswith("/etc/"))
        only_masks = in_etc and all(places[path] is Sight.HIDDEN for path in in_etc)
        as_usual = only_masks and places.get("/etc") is Sight.READ and not view.place_of("/")
        if as_usual and (words := overlay.masking(self._program, "/etc", in_etc, masks)):
            places = {path: sight for path, sight in places.items() if not within(path, "/etc")}
            self._words += words
        steady = self._steady()
        for path, sight in places.items():
            is_folder = os.path.isdir(path)
            self._make_room(path, stat.S_IFDIR if is_folder else stat.S_IFREG)
            if path in view.frozen:
                self._freeze(path)
            elif sight is Sight.HIDDEN and is_folder:
                # To list it must fail, or it would pass for empty.
                mode = "111" if any(p != path and within(p, path) for p in places) else "0"
                self._words += "--perms", mode, "--tmpfs", path
                self._read_only.append(path)
            elif sight is Sight.HIDDEN:
                self._words += "--ro-bind", "/dev/null", path
            elif sight is Sight.READ and path in steady:
                self._words += "--ro-bind-try", path, path  # It may have been uninstalled.
            else:
                self._mount_by_handle(path, sight)

    def _mount_by_handle(self, path: str, sight: Sight) -> None:
        handle = self._pass(open_real(path, HANDLE))
        if stat.S_ISLNK(os.fstat(int(handle)).st_mode):
            raise MeshError(Code.FAILED, f"{path} changed while the sandbox was made. Try again.")
        self._words += "--bind-fd" if sight is Sight.WRITE else "--ro-bind-fd", handle, path

    def _freeze(self, folder: str) -> None:
        """Make a folder read-only. `_pinned` has each entry mounted in it."""
        if not any(self._view.is_stalled(entry.path) for entry in _entries(folder)):
            # The real one, so that a file saved anew loses its mount, and takes no more writes.
            self._mount_by_handle(folder, Sight.READ)
            return
        self._words += "--tmpfs", folder
        self._read_only.append(folder)
        for entry in _entries(folder):
            if entry.is_symlink():
                self._words += "--symlink", os.readlink(entry), entry.path

    def _steady(self) -> set[str]:
        """The places that no command can move, which can be mounted by their paths."""
        view = self._view
        paths = (*view.system.public, *view.system.private)
        return {path for path in paths if not view.is_writable(os.path.dirname(path))}

    def _pinned(self) -> dict[str, Sight]:
        """The view's places, and what else to mount so that none can be moved. Outer ones first."""
        view, steady = self._view, self._steady()
        mounts = dict(view.places)
        for path in sorted(view.places.keys() - steady):
            parent = os.path.dirname(path)
            # Nothing can be mounted on a link, or on a file system that does not answer.
            if view.is_stalled(path) or os.path.islink(path):
                del mounts[path]
                if view.is_writable(parent) or (view.sight(parent) and view.is_stalled(path)):
                    view.frozen.add(parent)
        for folder in view.frozen:
            mounts[folder] = view.sight(folder)
            for entry in _entries(folder):
                if not (entry.is_symlink() or view.is_stalled(entry.path)):
                    mounts[entry.path] = view.sight(entry.path)
        for path in mounts.keys() - steady - view.movable:
            # A folder can be renamed with a mount inside it, but not if it is a mount itself.
            for parent in folders_around(os.path.dirname(path)):
                if parent in mounts or not view.is_writable(parent):
                    break
                mounts[parent] = Sight.WRITE
        # Beneath a linked folder, the place that the link leads to is the one to mount.
        real = (path for path in sorted(mounts) if path in steady or os.path.realpath(path) == path)
        return {path: mounts[path] for path in real}


class Processes:
    """The processes of one sandbox. All descend from the one that bubblewrap names in `report`."""

    def __init__(self, resources: ExitStack, report: int | None = None) -> None:
        self.report = _in_memory(b"") if report is None else report
        resources.callback(os.close, self.report)

    def leftovers(self) -> list[str]:
        """The names of those that are still there once the command has ended."""
        names = []
        with suppress(ValueError, OSError):  # It never started, or has gone.
            first = self._first()
            with open(f"/proc/{first}/task/{first}/children") as children:
                for child in children.read().split():
                    with suppress(OSError), open(f"/proc/{child}/comm", "rb") as name:
                        names.append(os.fsdecode(name.read()).strip())
        return names

    def kill(self) -> None:
        """Kill them all at once. Use it only while the command runs."""
        with suppress(ValueError, OSError):
            os.kill(self._first(), signal.SIGKILL)

    def _first(self) -> int:
        return int(json.loads(os.pread(self.report, 4096, 0))["child-pid"])


def _entries(folder: str) -> Iterator[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        yield from entries


def _in_memory(content: bytes) -> int:
    descriptor = memfd_create("bubblewrap")
    os.pwrite(descriptor, content, 0)
    return descriptor
