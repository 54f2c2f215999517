"""Where each entry of a copy goes, by the conventions of cp, and which entries may not come."""

import hashlib
import os
import re
import stat
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Final, NamedTuple

from meshd_nodes.files.exchange import CopyAborted, identity
from meshd_nodes.files.lookalikes import real_name_hint
from meshd_nodes.files.opening import Cursor, Guard, look
from meshd_nodes.files.paths import within
from meshd_nodes.files.replacing import create, is_part, part_name
from meshd_nodes.files.selection import CopyOptions
from meshd_nodes.files.walking import explained
from meshd_nodes.platforms.files import fs
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.wire.copy import CONTENTS, Entry, has_wildcard, parts_of, stays_inside

_INTERPRETER: Final = re.compile(r"(/.*)?/bin/(python|pypy)[\d.]*[a-z]?")


class NotAFolder(MeshError):
    """What was asked for needs a folder to go into, and the destination is none."""


class CopyOrder(NamedTuple):
    """What the user asked for. A sender cannot widen it."""

    path: str  # As typed.
    names: list[str]  # Of the sources.
    options: CopyOptions = CopyOptions()
    several: bool = False  # There are more sources, in other runs.
    onto: bool = False  # `path` is the copy itself, even if it is a folder.


class Destination:
    """Maps the entries of one copy to real paths at or beneath `real`, as `order` allows."""

    def __init__(self, real: str, order: CopyOrder, visible: Guard) -> None:
        self._real = real
        self._visible = visible
        self._order = order
        self._names = set(order.names)
        self._patterns = [name for name in order.names if has_wildcard(name)]
        self._tops: dict[str, str] = {}
        # A folder that this copy makes holds this until it is complete. Without it, repeating an
        # interrupted `cp -r a b` would find that b exists, and start again in b/a.
        token = hashlib.sha256(os.fsencode(f"/{order.names}")).digest()
        self._marker = os.path.join(real, part_name(token))
        try:
            with Cursor() as cursor:
                found = look(*cursor.at(real))
                is_folder = bool(found and stat.S_ISDIR(found.st_mode))
                self._unfinished = is_folder and bool(look(*cursor.at(self._marker)))
        except OSError as error:
            why = explained(above := os.path.dirname(real), error)
            raise MeshError(why.code, why.message + real_name_hint(above, visible)) from None
        self._exists = bool(found)
        self.into = is_folder and (order.several or not (order.onto or self._unfinished))
        if (order.several or len(order.names) > 1) and not is_folder:
            raise self._not_a_folder()

    def place(self, entry: Entry) -> str:
        """The real path for an entry. Raises if it must not come."""
        top, *below = parts = parts_of(entry.path)
        if not self._order.options.recursive and (below or entry.kind != "file"):
            raise MeshError(Code.DENIED, "Refused, because only files were asked for.")
        if os.sep != "/" and any(os.path.basename(part) != part for part in parts):
            raise MeshError(Code.DENIED, "Refused, because that name is a path on this system.")
        if is_part(parts[-1]):
            raise MeshError(Code.DENIED, "Refused, because such names are for unfinished copies.")
        if not below:
            self._tops[top] = self._place_top(entry)
        elif top not in self._tops:
            raise MeshError(Code.DENIED, "Refused, because it was not asked for.")
        real = os.sep.join([self._tops[top].rstrip(os.sep), *below]) if below else self._tops[top]
        if entry.kind == "link":
            self._require_inside(real, entry.detail, self._tops[top], len(below) - 1)
        return real

    def made_folder(self, real: str) -> None:
        """Mark the copy's top folder as unfinished, if that is the one which was just made."""
        if real == self._real:
            with Cursor() as cursor:
                os.close(create(*cursor.at(self._marker)))
            self._unfinished = True

    def finish(self) -> None:
        """Take away the mark of an unfinished copy."""
        if self._unfinished:
            with Cursor() as cursor, suppress(FileNotFoundError):
                folder, name = cursor.at(self._marker)
                fs.unlink(name, dir_fd=folder)

    def _place_top(self, entry: Entry) -> str:
        name = entry.path
        matched = name not in self._names
        if matched and not (
            name != CONTENTS and any(fnmatchcase(name, each) for each in self._patterns)
        ):
            raise MeshError(Code.DENIED, "Refused, because it was not asked for.")
        wants_folder = self._order.path.endswith(("/", "/.", os.sep)) and entry.kind != "folder"
        if not self.into and (matched or wants_folder):
            raise CopyAborted(self._not_a_folder())
        real = os.path.join(self._real, name) if self.into and name != CONTENTS else self._real
        if entry.kind == "folder" and entry.detail.partition(" ")[0] in self._folders_above(real):
            raise MeshError(Code.INVALID, "A folder cannot be copied into itself.")
        return real

    def _folders_above(self, real: str) -> set[str]:
        identities = set()
        while real != (real := os.path.dirname(real)):
            with suppress(OSError):
                identities.add(identity(os.lstat(real)))
        return identities

    def _require_inside(self, real: str, target: str, top: str, depth: int) -> None:
        is_plain = stays_inside(target, depth)
        if is_plain or (_INTERPRETER.fullmatch(target) and "\0" not in target):
            # Where it really leads also depends on the links that are there.
            end = os.path.realpath(os.path.join(os.path.dirname(real), target))
            # A venv is of no use without its way out, and that one leads to nothing private.
            is_interpreter = _INTERPRETER.fullmatch(end) and not os.path.isdir(end)
            if is_interpreter or (is_plain and within(end, top)):
                return
        raise MeshError(
            Code.DENIED, f"Refused, because this link to {target} could lead out of the copy."
        )

    def _not_a_folder(self) -> NotAFolder:
        lack = "is not a folder" if self._exists else "does not exist"
        complaint = f"The destination {self._real} {lack}, so nothing can be copied into it."
        return NotAFolder(Code.INVALID, complaint + real_name_hint(self._real, self._visible))
