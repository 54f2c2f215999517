"""The receiving end of a copy. It trusts nothing that the sender says."""

import errno
import os
import stat
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Final, NamedTuple

from meshd_nodes.files import delta
from meshd_nodes.files.arrivals import Arrivals
from meshd_nodes.files.assembling import Assembly
from meshd_nodes.files.deleting import Deletions
from meshd_nodes.files.destination import CopyOrder, Destination
from meshd_nodes.files.digests import Digests
from meshd_nodes.files.exchange import CopyAborted, CopyExchange, CopyPipe
from meshd_nodes.files.folders import Folders, has_link, make_link, require_folder
from meshd_nodes.files.opening import Cursor, Guard, look, open_seen, require_file, stamp, unguarded
from meshd_nodes.files.parts import RESUMABLE, Part, claim, collision, part_of
from meshd_nodes.files.permissions import no_wider
from meshd_nodes.files.reading import Reading
from meshd_nodes.files.replacing import require_writable
from meshd_nodes.files.selection import Selection
from meshd_nodes.files.walking import Failure, Omissions, explained
from meshd_nodes.home import Home
from meshd_nodes.platforms.files import fs
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.wire import copy
from meshd_protocol.wire.copy import DIFFERENT, DROP, END, FILE, OFFER, SAME, SKIP, Entry, Want

_COUNTS: Final = ("bytes", "resumed", "reused", "sparse", "unchanged", "folders", "links")
_FILE_MODE: Final = 0o777  # Never set-user-id: the owner is not the source's.
_OUT_OF_ROOM: Final = (errno.ENOSPC, errno.EDQUOT)


class Rights(NamedTuple):
    """What a copy may do at its destination. Each raises MeshError for a real path to refuse."""

    admit: Callable[[str, str], None] = lambda real, kind: None  # Write an entry of that kind.
    visible: Guard = unguarded  # Know of the name. It takes that too to delete it.
    readable: Guard = unguarded  # Know the content, which its chunks would give away.


class _Wanted(NamedTuple):
    """A file that has been asked for, and has not arrived yet."""

    real: str
    entry: Entry
    old: os.stat_result | None
    want: Want
    held: tuple[int, ...] | None  # The stamp of the file that `want` describes.


def receive(
    pipe: CopyPipe, real: str, order: CopyOrder, rights: Rights, home: Home | None = None
) -> dict[str, Any]:
    """Receive a copy at `real`, and return its summary once all is on the disk. It blocks.

    Digests are remembered in `home`.
    """
    destination = Destination(real, order, rights.visible)
    with Cursor() as cursor, Digests(home) as digests:
        try:
            exchange = CopyExchange(pipe)
            return _Receiver(exchange, cursor, digests, destination, order, rights).receive()
        except CopyAborted as aborted:
            raise aborted.cause from None


class _Receiver:
    """Answers the sender's offers, and writes the files that it has asked for."""

    def __init__(
        self,
        exchange: CopyExchange,
        cursor: Cursor,
        digests: Digests,
        destination: Destination,
        order: CopyOrder,
        rights: Rights,
    ) -> None:
        self._exchange = exchange
        self._cursor = cursor
        self._digests = digests
        self._destination = destination
        self._options = order.options
        self._rights = rights
        self._selection = Selection(order.options)
        self._omissions = Omissions()
        self._arrivals = Arrivals(self._omit, digests)
        self._folders = Folders(self._arrivals.touched)
        self._deletions = Deletions(
            self._selection, self._admit_deletion, self._omit, self._arrivals.touched
        )
        self._counts: Counter[str] = Counter()
        self._wanted: deque[_Wanted] = deque()
        self._wanted_bytes = 0
        self._refused = "\0"  # The last folder that was, with a slash.
        self._missing = "\0"  # The last one that was not there, and so holds nothing.
        self._blocked: list[tuple[str, Entry, Failure]] = []  # By something of another kind.
        self._is_source_whole = True

    def receive(self) -> dict[str, Any]:
        try:
            self._take_all()
            self._arrivals.publish()
        finally:
            self._arrivals.discard()
        summary: dict[str, Any] = {"into": self._destination.into, **self._delete()}
        if not self._options.dry_run:
            self._destination.finish()
            self._folders.finish(self._omit)
            self._arrivals.sync_folders()
            self._digests.settle()
        summary |= {name: self._counts[name] for name in _COUNTS} | self._omissions.as_result()
        summary["files"] = self._arrivals.files + self._counts["files"]
        with suppress(CopyAborted):  # It is complete. To repeat `cp -r a b` now would make b/a.
            self._exchange.say(copy.DONE, summary)
            self._exchange.flush()
        return summary

    def _take_all(self) -> None:
        answers = (DIFFERENT if self._options.dry_run else FILE, SAME, DROP)
        while True:
            kind, body = self._exchange.hear(OFFER, SKIP, *(answers if self._wanted else (END,)))
            if kind == END:
                return
            if kind == OFFER:
                self._answer(body)
            elif kind == SKIP:
                self._relay(*body)
            else:
                self._take(self._wanted.popleft(), kind, body)

    def _delete(self) -> dict[str, Any]:
        deletions, dry_run = self._deletions, self._options.dry_run
        is_withheld = deletions.has_surplus() and not self._is_source_whole
        if not is_withheld:
            deletions.delete(self._exchange, dry_run=dry_run)
        again = False
        for real, entry, error in self._blocked:
            if is_withheld or not deletions.is_gone(real):
                self._omit(real, error)
            elif dry_run:
                self._foresee("create", real, entry)
            else:
                again = True
        counts = {"deleted": deletions.deleted, "kept": deletions.kept}
        counts["empty_sources"] = len(deletions.empty_sources)
        return {**counts, "withheld": is_withheld, "again": again}

    def _admit_deletion(self, real: str, kind: str) -> None:
        self._rights.admit(real, kind)
        self._rights.visible(real)

    def _answer(self, entries: list[Entry]) -> None:
        if len(self._wanted) + len(entries) > copy.AHEAD * copy.BATCH:
            raise copy.malformed("it offers too much at once")
        wants: list[tuple[object, ...]] = []
        for number, entry in enumerate(entries):
            if entry.path.startswith(self._refused):
                continue
            if self._options.delete:
                self._deletions.offered(entry)
            real = entry.path
            try:
                real = self._destination.place(entry)
                if self._selection.excludes(entry.path, entry.kind == "folder"):
                    raise MeshError(Code.DENIED, "Refused, because it was excluded.")
                self._rights.admit(real, entry.kind)
                if wanted := self._consider(number, real, entry):
                    self._wanted.append(wanted)
                    wants.append(wanted.want if entry.detail else wanted.want[:-1])
            except (OSError, MeshError) as error:
                self._omit(real, error)
                if entry.kind == "folder":
                    self._refused = entry.path + "/"
        self._exchange.say(copy.WANT, self._wanted_bytes, wants)
        self._exchange.flush()

    def _consider(self, number: int, real: str, entry: Entry) -> _Wanted | None:
        if entry.kind not in ("file", "folder", "link"):
            raise copy.malformed("an entry is of no known kind")
        is_new = entry.path.startswith(self._missing)
        if is_new and self._options.dry_run:
            self._foresee("create", real, entry)
            return None
        if is_new and entry.kind == "file":
            return self._ask(number, real, entry, None)
        folder, name = self._cursor.at(real)
        old = look(folder, name)
        is_folder = entry.kind == "folder"
        is_blocked = old and stat.S_ISDIR(old.st_mode) != is_folder
        if old and is_blocked and self._options.delete and "/" in entry.path:
            self._deletions.in_the_way(entry, real)
            complaint = f"What is there cannot be deleted to make room for this {entry.kind}."
            self._blocked.append((real, entry, MeshError(Code.CONFLICT, complaint)))
            self._refused = entry.path + "/"
        elif is_folder:
            self._make_folder(folder, name, real, entry, old)
        elif entry.kind == "link":
            self._make_link(folder, name, real, entry, old)
        elif old and not stat.S_ISLNK(old.st_mode):
            require_file(old, real)
            return self._compare(number, real, entry, old)
        else:  # A link is replaced, never followed.
            return self._ask(number, real, entry, None)
        return None

    def _make_folder(
        self, parent: int, name: str, real: str, entry: Entry, old: os.stat_result | None
    ) -> None:
        if old:
            require_folder(old)
            if self._options.delete:
                self._deletions.entered(entry, real, old)
        elif not entry.path.startswith(self._missing):
            self._missing = entry.path + "/"
        if self._options.dry_run:
            if not old:
                self._foresee("create", real, entry)
        elif self._folders.enter(parent, name, real, entry, old):
            self._counts["folders"] += 1
            self._destination.made_folder(real)

    def _make_link(
        self, folder: int, name: str, real: str, entry: Entry, old: os.stat_result | None
    ) -> None:
        if has_link(folder, name, entry, old):
            self._counts["unchanged"] += 1
        elif self._options.dry_run:
            self._foresee("update" if old else "create", real, entry)
        else:
            make_link(folder, name, entry)
            self._counts["links"] += 1
            self._arrivals.touched(os.path.dirname(real), os.fstat(folder).st_dev)

    def _compare(self, number: int, real: str, entry: Entry, old: os.stat_result) -> _Wanted | None:
        """Keep a file that is known to be the same. If only the sender can tell, ask it."""
        digest = b""
        if old.st_size == entry.size and old.st_mtime_ns == entry.mtime:
            digest = self._digests.recall(old) or self._digest(real, old)
        if digest and digest.hex() == entry.detail:
            self._keep(real, entry, old)
            return None
        if digest and entry.detail in ("", copy.UNKNOWN):
            want = Want(number, "all", old.st_size, digest, self._reusable(real, entry, old))
            return _Wanted(real, entry, old, want, stamp(old))
        self._require_replaceable(real, entry, old)
        return self._ask(number, real, entry, old)

    def _digest(self, real: str, old: os.stat_result) -> bytes:
        """Empty if the file cannot be read, or is no longer `old`. It is then sent again."""
        with suppress(OSError):
            reading = Reading(*open_seen(*self._cursor.at(real)), self._exchange.check)
            try:
                digest = self._digests.of(reading)
                return digest if stamp(os.fstat(reading.file)) == stamp(old) else b""
            finally:
                os.close(reading.file)
        return b""

    def _ask(
        self, number: int, real: str, entry: Entry, old: os.stat_result | None
    ) -> _Wanted | None:
        if self._options.dry_run:
            self._foresee("update" if old else "create", real, entry)
            return None
        want, held = Want(number, "none", 0, b"", self._reusable(real, entry, old)), None
        if entry.size >= RESUMABLE and (part := self._earlier_part(real)):
            facts, digest = part
            want, held = Want(number, "start", facts.st_size, digest, want.old), stamp(facts)
        self._wanted_bytes += max(0, entry.size - want.size)
        return _Wanted(real, entry, old, want, held)

    def _earlier_part(self, real: str) -> tuple[os.stat_result, bytes] | None:
        """The facts and the digest of what an interrupted copy has left."""
        folder, name = self._cursor.at(real)
        if look(folder, part_of(name)):
            with suppress(OSError), open(claim(folder, name, self._exchange.check), "rb") as part:
                facts = os.fstat(file := part.fileno())
                return facts, Reading(file, facts, self._exchange.check).digest(facts.st_size)
        return None

    def _reusable(self, real: str, entry: Entry, old: os.stat_result | None) -> int:
        if old and delta.is_worthwhile(entry.size, old.st_size):
            with suppress(MeshError):
                self._rights.readable(real)
                return old.st_size
        return 0

    def _foresee(self, action: str, real: str, entry: Entry) -> None:
        """Count and tell what a dry run would have done."""
        self._counts[f"{entry.kind}s"] += 1
        self._counts["bytes"] += entry.size if entry.kind == "file" else 0
        self._exchange.say(copy.CHANGE, action, real + ("/" if entry.kind == "folder" else ""))

    def _take(self, wanted: _Wanted, kind: int, body: Any) -> None:
        if kind == FILE:
            kind, body = self._take_file(wanted, body)
        if kind == DROP:
            self._relay(wanted.real, *body)
        elif kind == DIFFERENT:
            self._foresee("update", wanted.real, wanted.entry)
        elif kind == SAME:
            if wanted.want.has != "all":
                raise copy.malformed("it calls a missing file unchanged")
            try:
                folder, name = self._cursor.at(wanted.real)
                if stamp(facts := fs.lstat(name, dir_fd=folder)) != wanted.held:
                    raise delta.changed_meanwhile()
                self._keep(wanted.real, wanted.entry, facts)
            except (OSError, MeshError) as error:
                self._omit(wanted.real, error)

    def _keep(self, real: str, entry: Entry, facts: os.stat_result) -> None:
        mode = entry.mode & _FILE_MODE
        present = facts.st_mode & _FILE_MODE
        if mode != present and (mode := no_wider(mode, facts)) != present:
            if self._options.dry_run:
                self._exchange.say(copy.CHANGE, "chmod", real)
            else:
                with open(open_seen(*self._cursor.at(real))[0], "rb", buffering=0) as file:
                    fs.fchmod(file.fileno(), mode)
        self._counts["unchanged"] += 1

    def _take_file(self, wanted: _Wanted, header: Any) -> tuple[int, Any]:
        """Returns the message that ends the file."""
        assembly = Assembly(self._exchange, wanted.want, header, self._counts)
        whole, digest = None, b""
        resumable = header[1] >= RESUMABLE or wanted.want.has == "start"
        try:
            self._require_replaceable(wanted.real, wanted.entry, wanted.old)
            folder, name = self._cursor.at(wanted.real)
            with Part(folder, name, resumable, self._exchange.check) as part:
                if header[0] and stamp(os.fstat(part.file)) != wanted.held:
                    raise collision()
                assembly.write(part.file, folder, name, is_empty=not resumable)
                if assembly.kind == DROP:
                    part.keep = False
                else:
                    start, _, mode, mtime = assembly.header
                    whole = part.complete(mode & _FILE_MODE, mtime)
                    self._counts["resumed"] += start
                    digest = self._digest_of_new(part.file, whole)
        except (OSError, MeshError) as error:
            self._omit(wanted.real, error)
            assembly.pass_over()
        if whole:
            self._arrivals.add(wanted.real, whole, digest)
        return assembly.kind, assembly.body

    def _digest_of_new(self, file: int, facts: os.stat_result) -> bytes:
        if self._digests.is_worth_having(file, facts):
            with suppress(OSError):
                return Reading(file, facts, self._exchange.check).digest(facts.st_size)
        return b""

    def _require_replaceable(self, real: str, entry: Entry, old: os.stat_result | None) -> None:
        # One read-only file may follow another, as in .git. Who may delete it may also replace it.
        if old and entry.mode & 0o222 and not self._options.delete:
            require_writable(*self._cursor.at(real), old)

    def _relay(self, path: str, code: str, message: str) -> None:
        self._is_source_whole = False
        self._omissions.relay(path, code, message)

    def _omit(self, path: str, error: Failure) -> None:
        if isinstance(error, OSError) and error.errno in _OUT_OF_ROOM:
            raise CopyAborted(explained(path, error))
        self._omissions.add(path, error)
