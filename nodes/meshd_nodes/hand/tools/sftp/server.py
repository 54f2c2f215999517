"""A program that serves SFTP version 3 on stdin and stdout, with OpenSSH's extensions.

It runs as a command, in that command's sandbox if it has one. There it can import only the
standard library, and it imports little, since each `scp` waits for its start. Its arguments are
those of `Closed`.
"""

from __future__ import annotations

import errno
import os
import re
import stat
import struct
import sys
import time
from itertools import chain, count, islice
from unicodedata import normalize

TYPE_CHECKING = False  # Importing `typing` would take a third of the start.
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence

assert sys.platform != "win32"

_INIT, _VERSION, _EXTENDED = 1, 2, 200
_STATUS, _HANDLE, _DATA, _NAME, _ATTRS, _EXTENDED_REPLY = 101, 102, 103, 104, 105, 201
_OK, _EOF, _NO_SUCH_FILE, _DENIED, _FAILURE, _BAD_MESSAGE, _UNSUPPORTED = 0, 1, 2, 3, 4, 5, 8
_HAS_SIZE, _HAS_OWNER, _HAS_MODE, _HAS_TIMES = 1, 2, 4, 8
_ACCESS = (os.O_RDONLY, os.O_RDONLY, os.O_WRONLY, os.O_RDWR)
_OPEN_FLAGS = {4: os.O_APPEND, 8: os.O_CREAT, 16: os.O_TRUNC, 32: os.O_EXCL}
# Version 3 has few statuses, and most clients show only those, not the text beside them.
_STATUS_OF: dict[int | None, int] = {
    **dict.fromkeys((errno.ENOENT, errno.ENOTDIR, errno.ELOOP), _NO_SUCH_FILE),
    **dict.fromkeys((errno.EACCES, errno.EPERM, errno.EROFS), _DENIED),
    errno.ENOSYS: _UNSUPPORTED,
}
_LONGEST_PACKET = 256 * 1024
_LONGEST_DATA = _LONGEST_PACKET - 1024
_NAMES_AT_ONCE = 200
_HALF_A_YEAR = 182 * 86400

Reply = tuple[int, bytes]  # A packet's type, and what follows its id.


class Request:
    """The fields of a packet, to be taken in their order. Too few raise `struct.error`."""

    def __init__(self, packet: bytes) -> None:
        self._packet = packet
        self._position = 0

    def numbers(self, layout: str) -> tuple[int, ...]:
        found = struct.unpack_from(f">{layout}", self._packet, self._position)
        self._position += struct.calcsize(f">{layout}")
        return found

    def number(self, layout: str = "I") -> int:
        return self.numbers(layout)[0]

    def string(self) -> bytes:
        length = self.number()
        self._position += length
        if self._position > len(self._packet):
            raise struct.error("a string is cut short")
        return self._packet[self._position - length : self._position]

    def attributes(self) -> dict[int, tuple[int, ...]]:
        """Those that are given, each by its flag."""
        given = self.number()
        layouts = {_HAS_SIZE: "Q", _HAS_OWNER: "ii", _HAS_MODE: "I", _HAS_TIMES: "II"}
        return {flag: self.numbers(layout) for flag, layout in layouts.items() if given & flag}

    def mode(self, default: int) -> int:
        return stat.S_IMODE(self.attributes().get(_HAS_MODE, (default,))[0])


class Closed:
    """What the policy keeps from a session. Each method gives its path back, or refuses.

    A word is `read:PATTERN` or `write:PATTERN` for real paths, or `fixed:PATH` for a path that no
    rename may move, since the patterns would then miss it.
    """

    def __init__(self, words: Sequence[str]) -> None:
        self._words: dict[str, list[str]] = {"read": [], "write": [], "fixed": []}
        for word in words:
            kind, _, text = word.partition(":")
            self._words[kind].append(text)

    def to_read(self, path: bytes) -> bytes:
        self._require("read", os.path.realpath(path))
        return path

    def to_write(self, path: bytes, *, follow: bool = True) -> bytes:
        self._require("write", os.path.realpath(path) if follow else _entry(path))
        return path

    def to_replace(self, path: bytes) -> bytes:
        """For making or removing a name, which may be a link's."""
        return self.to_write(path, follow=False)

    def to_move(self, path: bytes) -> bytes:
        """For either path of a rename or a hard link."""
        self._require("read", real := _entry(path))
        inside = os.path.join(os.fsdecode(real), "").casefold()
        if any(f"{fixed}/".casefold().startswith(inside) for fixed in self._words["fixed"]):
            raise _refusal()
        return self.to_replace(path)

    def _require(self, kind: str, real: bytes) -> None:
        text = os.fsdecode(real)
        for spelling in {normalize("NFC", it) for it in (text, normalize("NFD", text).casefold())}:
            if any(re.match(it, spelling, re.DOTALL | re.IGNORECASE) for it in self._words[kind]):
                raise _refusal()


def _entry(path: bytes) -> bytes:
    """The real path, except that a link at its end is not followed."""
    folder, name = os.path.split(path)
    if name in (b"", b".", b".."):
        return os.path.realpath(path)
    return os.path.join(os.path.realpath(folder), name)


def _refusal() -> PermissionError:
    return PermissionError(errno.EACCES, "meshd's policy closes that path")


class Server:
    """The open files and folders of one session, and the answer to each kind of request."""

    def __init__(self, closed: Closed) -> None:
        def replaced(request: Request) -> bytes:
            return closed.to_replace(request.string())

        def moved(request: Request) -> bytes:
            return closed.to_move(request.string())

        self._closed = closed
        self._numbers = count()
        self._files: dict[bytes, int] = {}
        self._paths: dict[bytes, bytes] = {}  # Of the files, when they were opened.
        self._folders: dict[bytes, Iterator[bytes]] = {}
        self._requests: dict[int, Callable[[Request], Reply | None]] = {
            3: self._open,
            4: self._close,
            5: self._read,
            6: self._write,
            7: lambda it: (_ATTRS, _attributes(os.lstat(it.string()))),
            8: lambda it: (_ATTRS, _attributes(os.fstat(self._file(it)))),
            9: lambda it: _change(closed.to_write(it.string()), it),
            10: self._change_open,
            11: self._open_folder,
            12: self._read_folder,
            13: lambda it: os.unlink(replaced(it)),
            14: lambda it: os.mkdir(replaced(it), it.mode(0o777)),
            15: lambda it: os.rmdir(replaced(it)),
            16: lambda it: _real_path(it.string()),
            17: lambda it: (_ATTRS, _attributes(os.stat(it.string()))),
            18: lambda it: _rename(moved(it), moved(it)),
            19: lambda it: _name(os.readlink(it.string())),
            20: lambda it: os.symlink(it.string(), replaced(it)),  # In OpenSSH's order.
            _EXTENDED: lambda it: self._extensions.get(it.string(), _unsupported)(it),
        }
        self._extensions: dict[bytes, Callable[[Request], Reply | None]] = {
            b"posix-rename@openssh.com": lambda it: os.rename(moved(it), moved(it)),
            b"statvfs@openssh.com": lambda it: _file_system(it.string()),
            b"fstatvfs@openssh.com": lambda it: _file_system(self._file(it)),
            b"hardlink@openssh.com": lambda it: os.link(closed.to_read(moved(it)), moved(it)),
            b"fsync@openssh.com": lambda it: os.fsync(self._file(it)),
            b"lsetstat@openssh.com": lambda it: _change(replaced(it), it, follow=False),
            b"limits@openssh.com": _limits,
            b"expand-path@openssh.com": lambda it: _real_path(os.path.expanduser(it.string())),
        }

    def answer(self, packet: bytes) -> bytes:
        """Do what a packet of at least 5 bytes asks, and give the reply. Neither has its length."""
        request = Request(packet)
        kind, id = request.numbers("BI")
        if kind == _INIT:
            offers = (
                _string(name) + _string(b"2" if b"statvfs" in name else b"1")
                for name in self._extensions
            )
            return struct.pack(">BI", _VERSION, 3) + b"".join(offers)
        try:
            reply = self._requests.get(kind, _unsupported)(request) or _status(_OK, "Success")
        except OSError as error:
            reply = _status(_STATUS_OF.get(error.errno, _FAILURE), error.strerror or "Failure")
        except KeyError:
            reply = _status(_FAILURE, "That handle is not open")
        except (struct.error, ValueError, OverflowError, NotImplementedError) as error:
            reply = _status(_BAD_MESSAGE, str(error))
        return struct.pack(">BI", reply[0], id) + reply[1]

    def _file(self, request: Request) -> int:
        return self._files[request.string()]

    def _open(self, request: Request) -> Reply:
        path, how = request.string(), request.number()
        flags = _ACCESS[how & 3] | sum(flag for bit, flag in _OPEN_FLAGS.items() if how & bit)
        if _ACCESS[how & 3] != os.O_WRONLY:
            self._closed.to_read(path)
        if flags != os.O_RDONLY:
            self._closed.to_write(path)
        handle = b"%d" % next(self._numbers)
        self._files[handle] = os.open(path, flags | os.O_NOCTTY, request.mode(0o666))
        self._paths[handle] = path
        return _HANDLE, _string(handle)

    def _change_open(self, request: Request) -> None:
        self._closed.to_write(self._paths[handle := request.string()])
        _change(self._files[handle], request)

    def _close(self, request: Request) -> None:
        if self._folders.pop(handle := request.string(), None) is None:
            del self._paths[handle]
            os.close(self._files.pop(handle))

    def _read(self, request: Request) -> Reply:
        file, (offset, length) = self._file(request), request.numbers("QI")
        data = os.pread(file, min(length, _LONGEST_DATA), offset)
        return (_DATA, _string(data)) if data or not length else _status(_EOF, "End of file")

    def _write(self, request: Request) -> None:
        file, offset, data = self._file(request), request.number("Q"), request.string()
        while data:
            written = os.pwrite(file, data, offset)
            offset, data = offset + written, data[written:]

    def _open_folder(self, request: Request) -> Reply:
        path, handle = self._closed.to_read(request.string()), b"%d" % next(self._numbers)
        self._folders[handle] = _entries(path, os.scandir(path))
        return _HANDLE, _string(handle)

    def _read_folder(self, request: Request) -> Reply:
        if entries := [*islice(self._folders[request.string()], _NAMES_AT_ONCE)]:
            return _NAME, len(entries).to_bytes(4) + b"".join(entries)
        return _status(_EOF, "End of file")


def _change(file: bytes | int, request: Request, *, follow: bool = True) -> None:
    wanted = request.attributes()
    if size := wanted.get(_HAS_SIZE):
        if not follow:
            raise ValueError("A link has no size to set")
        os.truncate(file, size[0])
    if mode := wanted.get(_HAS_MODE):
        os.chmod(file, stat.S_IMODE(mode[0]), follow_symlinks=follow)
    if times := wanted.get(_HAS_TIMES):
        os.utime(file, (times[0], times[1]), follow_symlinks=follow)
    if owner := wanted.get(_HAS_OWNER):
        os.chown(file, owner[0], owner[1], follow_symlinks=follow)


def _rename(old: bytes, new: bytes) -> None:
    """The protocol's own rename, which replaces nothing."""
    if os.path.lexists(new):
        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST))
    os.rename(old, new)


def _real_path(path: bytes) -> Reply:
    """The last name may be missing: clients ask about what they are going to create."""
    real = os.path.realpath(path)
    os.stat(os.path.dirname(real))
    return _name(real)


def _entries(folder: bytes, found: Iterator[os.DirEntry[bytes]]) -> Iterator[bytes]:
    for name in chain((b".", b".."), (entry.name for entry in found)):
        try:
            facts = os.lstat(os.path.join(folder, name))
        except FileNotFoundError:  # It has just gone.
            continue
        except OSError:  # Still listed, or a copy of the folder would pass for whole.
            yield _string(name) * 2 + bytes(4)
        else:
            yield _string(name) + _string(_listing(facts) + name) + _attributes(facts)


def _listing(facts: os.stat_result) -> bytes:
    """What `ls -ln` prints before a name."""
    when = _seconds(facts.st_mtime)
    is_recent = 0 <= time.time() - when < _HALF_A_YEAR
    date = time.strftime("%b %e %H:%M" if is_recent else "%b %e  %Y", time.localtime(when))
    owner = f"{facts.st_nlink:4} {facts.st_uid:<8} {facts.st_gid:<8}"
    return f"{stat.filemode(facts.st_mode)} {owner} {facts.st_size:8} {date} ".encode()


def _attributes(facts: os.stat_result) -> bytes:
    given = _HAS_SIZE | _HAS_OWNER | _HAS_MODE | _HAS_TIMES
    owner, times = (facts.st_uid, facts.st_gid), map(_seconds, (facts.st_atime, facts.st_mtime))
    return struct.pack(">IQ5I", given, facts.st_size, *owner, facts.st_mode, *times)


def _seconds(moment: float) -> int:
    return min(max(int(moment), 0), 2**32 - 1)


def _file_system(file: bytes | int) -> Reply:
    facts = os.statvfs(file)
    flags = facts.f_flag & (os.ST_RDONLY | os.ST_NOSUID)
    numbers = (*facts[:8], facts.f_fsid % 2**64, flags, facts.f_namemax)
    return _EXTENDED_REPLY, struct.pack(">11Q", *numbers)


def _limits(_: Request) -> Reply:
    return _EXTENDED_REPLY, struct.pack(">4Q", _LONGEST_PACKET, _LONGEST_DATA, _LONGEST_DATA, 0)


def _unsupported(_: Request) -> Reply:
    return _status(_UNSUPPORTED, "Operation unsupported")


def _name(name: bytes) -> Reply:
    return _NAME, (1).to_bytes(4) + _string(name) * 2 + bytes(4)


def _status(code: int, text: str) -> Reply:
    return _STATUS, code.to_bytes(4) + _string(text.encode()) + _string(b"")


def _string(data: bytes) -> bytes:
    return len(data).to_bytes(4) + data


def _main() -> None:
    server, requests, replies = Server(Closed(sys.argv[1:])), sys.stdin.buffer, sys.stdout.buffer
    while header := requests.read(4):
        length = int.from_bytes(header)
        if not 5 <= length <= _LONGEST_PACKET or len(packet := requests.read(length)) < length:
            sys.exit("meshd: the input is not SFTP, or was cut short.")
        replies.write(_string(server.answer(packet)))
        replies.flush()


if __name__ == "__main__":
    _main()
