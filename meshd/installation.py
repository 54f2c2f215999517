"""The code that a daemon started with, which an upgrade may replace on the disk at any time."""

import binascii
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from types import CodeType
from typing import Final

import trio

from meshd.launch import OUTDATED
from meshd_nodes.platforms import host

_PACKAGES: Final = ("meshd", "meshd_nodes", "meshd_protocol")


class Installation:
    """Tells whether other code has been installed, and keeps a daemon to its own until it restarts.

    Much is imported on first use. A module that has changed or gone by then comes from a copy,
    which lies in a nameless file in `folder`.
    """

    def __init__(self, folder: str) -> None:
        self._copies: dict[str, tuple[str, int, int]] = {}  # By module: its path, offset and size.
        self._started_with = fingerprint()
        with suppress(OSError):  # A full disk must not keep the daemon from starting.
            self._file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
            for name, path in _modules():
                if name not in sys.modules:
                    offset, source = self._file.tell(), _read(path)
                    if self._file.write(source) == len(source):
                        self._copies[name] = path, offset, len(source)
        sys.meta_path.insert(0, self)

    async def problem(self) -> str:
        """A sentence for `status` if the installed code is not the one that runs."""
        return OUTDATED if await trio.to_thread.run_sync(fingerprint) != self._started_with else ""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        """For Python's imports. None leaves a module to the usual finders."""
        if name not in self._copies:
            return None
        path, offset, size = self._copies[name]
        if (source := host.read_at(self._file.fileno(), size, offset)) == _read(path):
            return None
        return spec_from_file_location(name, path, loader=_CopyLoader(name, path, source))


class _CopyLoader(SourceFileLoader):
    def __init__(self, name: str, path: str, source: bytes) -> None:
        super().__init__(name, path)
        self._source = source

    def get_code(self, fullname: str) -> CodeType:
        return compile(self._source, self.path, "exec", dont_inherit=True)


def fingerprint() -> int:
    """A checksum of the installed code. It tells apart two builds with one version number."""
    checksum = 0
    for name, path in _modules():
        checksum = binascii.crc32(_read(path), binascii.crc32(os.fsencode(name), checksum))
    return checksum


def _modules() -> Iterator[tuple[str, str]]:
    """The name and the file of each installed module."""
    for package in _PACKAGES:
        top = sys.modules[package].__path__[0]
        for folder, folders, files in os.walk(top):
            folders[:] = sorted(set(folders) - {"__pycache__"})
            parent = package + folder[len(top) :].replace(os.sep, ".")
            for file in sorted(files):
                if file.endswith(".py") and file[:-3].isidentifier():
                    name = f"{parent}.{file[:-3]}".removesuffix(".__init__")
                    yield name, os.path.join(folder, file)


def _read(path: str) -> bytes:
    with suppress(OSError), open(path, "rb", buffering=0) as file:
        return file.read()
    return b""
