"""The receiving end of a copy. It trusts nothing that the sender says."""

import errno
import os
import stat
from collections import Counter, deque
from collections.abc import Callable
from typing import Any, Final, NamedTuple

from meshd_nodes.files.arrivals import Arrivals
from meshd_nodes.files.destination import CopyOrder, Destination
from meshd_nodes.files.exchange import CopyAborted, CopyExchange, CopyPipe
from meshd_nodes.files.folders import Folders, make_link
from meshd_nodes.files.opening import Cursor, Guard, look, open_seen, require_file, stamp, unguarded
from meshd_nodes.files.parts import RESUMABLE, Part, claim, collision, part_of
from meshd_nodes.files.permissions import no_wider
from meshd_nodes.files.replacing import require_writable, write_all
from meshd_nodes.files.walking import Failure, Omissions, explained
from meshd_nodes.platforms.files import fs
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.wire import copy
from meshd_protocol.wire.copy import DATA, DROP, END, FILE, OFFER, SAME, SKIP, WHOLE, Entry, Want

Admit = Callable[[str, str], None]  # Raises MeshError for a real path and kind that may not come.
_COUNTS: Final = ("bytes", "resumed", "unchanged", "folders", "links")
_FILE_MODE: Final = 0o777  # Never set-user-id: the owner is not the source's.
_OUT_OF_ROOM: Final = (errno.ENOSPC, errno.EDQUOT)


class _Wanted(NamedTuple):
    """A file that has been asked for, and has not arrived yet."""

    real: str
    mode: int
    old: os.stat_result | None
    want: Want
    held: tuple[int, ...] | None  # The stamp of the file that `want` describes.


def receive(
    pipe: CopyPipe, real: str, order: CopyOrder, admit: Admit, visible: Guard = unguarded
) -> dict[str, Any]:
    """Receive a copy at `real`, and return its summary once all is on the disk. It blocks.

    `admit` is asked about each entry. If `real` is missing, the error offers only names that are
    `visible`.
    """
    destination = Destination(real, order, visible)
    with Cursor() as cursor:
        try:
            return _Receiver(CopyExchange(pipe), cursor, destination, admit).receive()
        except CopyAborted as aborted:
            raise aborted.cause from None


class _Receiver:
    """Answers the sender's offers, and writes the files that it has asked for."""

    def __init__(
        self, exchange: CopyExchange, cursor: Cursor, destination: Destination, admit: Admit
    ) -> None:
        self._exchange = exchange
        self._cursor = cursor
        self._destination = destination
        self._admit = admit
        self._omissions = Omissions()
        self._arrivals = Arrivals(self._omit)
        self._folders = Folders(self._arrivals.touched)
        self._counts: Counter[str] = Counter()
        self._wanted: deque[_Wanted] = deque()
        self._wanted_bytes = 0
        self._refused = "\0"  # The last folder that was, with a slash.

    def receive(self) -> dict[str, Any]:
        try:
            self._take_all()
            self._arrivals.publish()
        finally:
            self._arrivals.discard()
        self._destination.finish()
        self._folders.finish(self._omit)
        self._arrivals.sync_folders()
        counts = {name: self._counts[name] for name in _COUNTS}
        summary = {"files": self._arrivals.files, **counts, **self._omissions.as_result()}
        self._exchange.say(copy.DONE, summary)
        self._exchange.flush()
        return summary

    def _take_all(self) -> None:
        while True:
            kind, body = self._exchange.hear(
                OFFER, SKIP, *((FILE, SAME, DROP) if self._wanted else (END,))
            )
            if kind == END:
                return
            if kind == OFFER:
                self._answer(body)
            elif kind == SKIP:
                self._omissions.relay(*body)
            else:
                self._take(self._wanted.popleft(), kind, body)

    def _answer(self, entries: list[Entry]) -> None:
        if len(self._wanted) + len(entries) > copy.AHEAD * copy.BATCH:
            raise copy.malformed("it offers too much at once")
        wants = []
        for number, entry in enumerate(entries):
            if entry.path.startswith(self._refused):
                continue
            real = entry.path
            try:
                real = self._destination.place(entry)
                self._admit(real, entry.kind)
                if entry.kind == "file":
                    self._wanted.append(wanted := self._consider(number, real, entry))
                    wants.append(wanted.want)
                else:
                    self._make(real, entry)
            except (OSError, MeshError) as error:
                self._omit(real, error)
                if entry.kind == "folder":
                    self._refused = entry.path + "/"
        self._exchange.say(copy.WANT, self._wanted_bytes, wants)
        self._exchange.flush()

    def _make(self, real: str, entry: Entry) -> None:
        folder, name = self._cursor.at(real)
        if entry.kind == "folder":
            if self._folders.enter(folder, name, real, entry):
                self._counts["folders"] += 1
                self._destination.made_folder(real)
        elif entry.kind != "link":
            raise copy.malformed("an entry is of no known kind")
        elif make_link(folder, name, entry):
            self._counts["links"] += 1
            self._arrivals.touched(os.path.dirname(real), os.fstat(folder).st_dev)
        else:
            self._counts["unchanged"] += 1

    def _consider(self, number: int, real: str, entry: Entry) -> _Wanted:
        folder, name = self._cursor.at(real)
        old, want, held = look(folder, name), None, None
        if old and stat.S_ISLNK(old.st_mode):
            old = None  # The link is replaced, never followed.
        if old:
            require_file(old, real)
        alike = old and old.st_size == entry.size and old.st_mtime_ns == entry.mtime
        if not alike:
            _require_replaceable(folder, name, old, entry.mode)
        try:
            if old and alike:
                want, held = self._holding(number, "all", *open_seen(folder, name))
                return _Wanted(real, entry.mode, old, want, held)
            if entry.size >= RESUMABLE and look(folder, part_of(name)):
                part = claim(folder, name, self._exchange.check)
                want, held = self._holding(number, "start", part, os.fstat(part))
        except OSError:  # What cannot be read is sent again.
            pass
        want = want or Want(number, "none")
        self._wanted_bytes += max(0, entry.size - want.size)
        return _Wanted(real, entry.mode, old, want, held)

    def _holding(
        self, number: int, has: str, file: int, facts: os.stat_result
    ) -> tuple[Want, tuple[int, ...]]:
        try:
            digest = self._exchange.digest(file, facts.st_size)
        finally:
            os.close(file)
        return Want(number, has, facts.st_size, digest), stamp(facts)

    def _take(self, wanted: _Wanted, kind: int, body: Any) -> None:
        if kind == FILE:
            kind, body = self._take_file(wanted, body)
        if kind == DROP:
            self._omissions.relay(wanted.real, *body)
        elif kind == SAME:
            if wanted.want.has != "all":
                raise copy.malformed("it calls a missing file unchanged")
            try:
                self._keep(wanted)
            except (OSError, MeshError) as error:
                self._omit(wanted.real, error)

    def _keep(self, wanted: _Wanted) -> None:
        folder, name = self._cursor.at(wanted.real)
        if stamp(facts := fs.lstat(name, dir_fd=folder)) != wanted.held:
            raise MeshError(Code.CONFLICT, "It was changed while it was compared. Try again.")
        mode = no_wider(wanted.mode & _FILE_MODE, facts)
        if mode != facts.st_mode & _FILE_MODE:
            with open(open_seen(folder, name)[0], "rb", buffering=0) as file:
                fs.fchmod(file.fileno(), mode)
        self._counts["unchanged"] += 1

    def _take_file(self, wanted: _Wanted, header: Any) -> tuple[int, Any]:
        """Returns the message that ends the file."""
        kind, body, whole = FILE, header, None
        resumable = header[1] >= RESUMABLE or wanted.want.has == "start"
        try:
            folder, name = self._cursor.at(wanted.real)
            _require_replaceable(folder, name, wanted.old, wanted.mode)
            with Part(folder, name, resumable, self._exchange.check) as part:
                if header[0] and stamp(os.fstat(part.file)) != wanted.held:
                    raise collision()
                while kind in (FILE, DATA):
                    if kind == DATA:
                        write_all(part.file, body)
                        self._counts["bytes"] += len(body)
                    elif resumable or body is not header:
                        header = body
                        if header[0] not in (0, wanted.want.size):
                            raise CopyAborted(copy.malformed("a file starts at the wrong offset"))
                        os.ftruncate(part.file, os.lseek(part.file, header[0], os.SEEK_SET))
                    kind, body = self._exchange.hear(DATA, WHOLE, FILE, DROP)
                if kind == WHOLE:
                    whole = part.complete(header[2] & _FILE_MODE, header[3])
                    self._counts["resumed"] += header[0]
                else:
                    part.keep = False
        except (OSError, MeshError) as error:
            self._omit(wanted.real, error)
            while kind in (FILE, DATA):
                kind, body = self._exchange.hear(DATA, WHOLE, FILE, DROP)
        if whole:
            self._arrivals.add(wanted.real, whole)
        return kind, body

    def _omit(self, path: str, error: Failure) -> None:
        if isinstance(error, OSError) and error.errno in _OUT_OF_ROOM:
            raise CopyAborted(explained(path, error))
        self._omissions.add(path, error)


def _require_replaceable(folder: int, name: str, old: os.stat_result | None, mode: int) -> None:
    if old and mode & 0o222:  # One read-only file may follow another, as in .git.
        require_writable(folder, name, old)
