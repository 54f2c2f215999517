"""A saved diff, and the commands that apply it whole. Nothing here runs one.

`git apply` removes the old files before it writes any. So it works on an index here, the new files
are made in the scratch folder, and each is then renamed into place. Wherever that is cut short, no
file is half written, and what is left in the scratch folder is what remains to be done.
"""

import re
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from itertools import islice
from pathlib import PurePosixPath
from shlex import quote
from typing import Final, NamedTuple

from meshd_nodes.mind.workflows.candidates.trees import END, clone, on_the_folder, remove, tree_in
from meshd_protocol.text import well_formed
from meshd_protocol.workflows.candidates import FileChange

# What the commands print as they get on.
MATCHED: Final = "meshd:matched"
UNCHANGED: Final = "meshd:unchanged"
WRITING: Final = "meshd:writing"
APPLIED: Final = "meshd:applied"
# In the scratch folder: the diff, the new files, and the marks of how far it has come.
ORDER, AFTER, BEGUN, CLEARED = "order", "after", "begun", "cleared"
_ABSENT, _SUBMODULE = b"000000", b"160000"
_AT_ONCE: Final = 200  # Paths for one program. Even the longest then fit the system's limit.

Steps = tuple[str, ...]  # Commands, of which each runs only if those before it have succeeded.


class _File(NamedTuple):
    name: bytes
    old_mode: bytes
    new_mode: bytes
    old_blob: bytes

    @property
    def path(self) -> PurePosixPath:
        return PurePosixPath(self.name.decode(errors="surrogateescape"))


class SavedDiff:
    """A diff as `trees.capture` prints it: former blobs, counts of lines, and then the patch."""

    def __init__(self, printed: bytes) -> None:
        listing, _, self.patch = printed.removesuffix(f"{END}\n".encode()).partition(b"\0\0")
        fields = listing.split(b"\0") if listing else []
        raw, counts = fields[: len(fields) // 3 * 2], fields[len(fields) // 3 * 2 :]
        self.changes = [_change(*each.split(b"\t", 2)) for each in counts]
        self._files = [
            _File(name, *facts[1:].split()[:3])
            for facts, name in zip(raw[::2], raw[1::2], strict=True)
        ]
        self._existing = [file for file in self._files if file.old_mode != _ABSENT]
        self._written = [file for file in self._files if file.new_mode != _ABSENT]
        self._deleted = [file for file in self._files if file.new_mode == _ABSENT]

    @property
    def order(self) -> bytes:
        """The file that `apply` reads. git skips the lines before a patch."""
        former = ((f.old_mode, f.old_blob, _escaped(f.name)) for f in self._existing)
        return b"".join(b'%s %s\t"%s"\n' % each for each in former) + self.patch

    @property
    def folders(self) -> set[PurePosixPath]:
        """The folders that the diff writes in, with all above them."""
        return {parent for file in self._written for parent in file.path.parents}

    def apply(self, scratch: str) -> Steps:
        """The commands that check that it still fits the folder, and only then write it."""
        git, order = on_the_folder(scratch), f"{scratch}/{ORDER}"
        return (
            *self._former_index(scratch, order),
            f"{git} update-index --refresh",
            f"{git} apply --check --whitespace=nowarn {order}",
            f"echo {MATCHED}",
            *dict.fromkeys(self._collision_tests(scratch)),
            f"echo {UNCHANGED}",
            *dict.fromkeys(test for file in self._files for test in _write_tests(file)),
            f"{git} add --update --renormalize",
            f"{git} apply --cached --whitespace=nowarn {order}",
            *self._staging(scratch),
            remove(tree_in(scratch)),
            *self._writing(scratch, self._deleted, self._written),
        )

    def finish(self, scratch: str, attempt: str, staged: Container[str], *, cleared: bool) -> Steps:
        """The rest of `apply`, unless one of its files has changed. `staged` lists `AFTER`."""
        deleted = [] if cleared else self._deleted
        written = [file for file in self._written if well_formed(str(file.path)) in staged]
        done = set(self._existing) - {*deleted, *written}
        git = on_the_folder(checking := f"{scratch}/{attempt}")
        return (
            *self._former_index(checking, f"{scratch}/{ORDER}"),
            *_on_each(f"{git} update-index --force-remove", sorted(f.path for f in done)),
            f"{git} update-index --ignore-missing --refresh",
            *(f"test ! -f {_word(file.path)}" for file in written if file.old_mode == _ABSENT),
            *self._writing(scratch, deleted, written),
        )

    def _former_index(self, scratch: str, order: str) -> Iterator[str]:
        yield from clone(scratch)
        if count := len(self._existing):  # BSD's head refuses a count of 0.
            yield f"head -n {count} {order} | {on_the_folder(scratch)} update-index --index-info"

    def _staging(self, scratch: str) -> Iterator[str]:
        """Each file is written over a copy of its old self, so that a private one stays private."""
        made, after = PurePosixPath(scratch, "made"), PurePosixPath(scratch, AFTER)
        edited = [f for f in self._written if f.old_mode[:3] == f.new_mode[:3] == b"100"]
        copies = _by_folder(file.path for file in edited)
        yield from _on_each("mkdir -p", [made, after, *(after / folder for folder in copies)])
        for folder, files in copies.items():
            yield from _on_each("cp", files, after / folder)
        yield f"{on_the_folder(scratch)} checkout-index --all --prefix={made}/"
        yield f"cp -RP {made}/. {after}"
        for change, mode in (("+x", b"100755"), ("a-x", b"100644")):
            changed = (after / f.path for f in edited if f.old_mode != f.new_mode == mode)
            yield from _on_each(f"chmod {change}", changed)

    def _writing(self, scratch: str, deleted: list[_File], written: list[_File]) -> Iterator[str]:
        """The commands that write. A stop waits for them, so none is git: it obeys signals."""
        yield from ("trap '' HUP INT TERM", f"echo {WRITING}", f"mkdir -p {scratch}/{BEGUN}")
        yield from _on_each("rm -f", (f.path for f in deleted if f.old_mode != _SUBMODULE))
        emptied = {folder for file in deleted for folder in (file.path, *file.path.parents)}
        emptied -= {f.path for f in deleted if f.old_mode != _SUBMODULE} | self.folders
        for line in _on_each("rmdir", sorted(emptied - {PurePosixPath()}, reverse=True)):
            yield f"({line} 2>/dev/null || true)"
        yield f"mkdir -p {scratch}/{CLEARED}"
        moves = _by_folder(file.path for file in written if file.new_mode != _SUBMODULE)
        submodules = [file.path for file in written if file.new_mode == _SUBMODULE]
        yield from _on_each("mkdir -p", [*moves, *submodules])
        for folder, files in moves.items():
            yield from _on_each("mv -f", (PurePosixPath(scratch, AFTER, f) for f in files), folder)
        yield f"mkdir -p {scratch}/{AFTER} && find {scratch}/{AFTER} ! -type d > {scratch}/left"
        yield f"test ! -s {scratch}/left"  # A listing may have withheld one.
        # Its marks must vanish at once, or a cut could leave it looking as if it had not begun.
        yield from (f"mv {scratch} {spent(scratch)}", remove(spent(scratch)), f"echo {APPLIED}")

    def _collision_tests(self, scratch: str) -> Iterator[str]:
        """git's check misses a folder where a new file goes, and a file where its folder goes."""
        files = {file.path for file in self._existing}
        folders = {parent for path in files for parent in path.parents}
        for path in (file.path for file in self._files if file.old_mode == _ABSENT):
            for parent in path.parents:
                if parent not in files and parent not in folders:
                    yield f"test -d {_word(parent)} -o ! -e {_word(parent)}"
            if path in folders:  # It must hold only what the diff removes.
                others = f"--literal-pathspecs ls-files --others --directory -- {_word(path)}"
                yield f"{on_the_folder(scratch)} {others} >> {scratch}/others"
                yield f"test ! -s {scratch}/others"
            elif path not in files:
                yield f"test ! -d {_word(path)}"


def spent(scratch: str) -> str:
    """The name that the scratch folder takes once all is applied, just before it is removed."""
    return f"{scratch}-done"


def _write_tests(file: _File) -> list[str]:
    path = file.path
    if file.old_mode == _ABSENT:
        return [f"test -w {w} -o ! -e {w}" for w in map(_word, path.parents)]
    needed = [path, path.parent] if file.old_mode.startswith(b"100") else [path.parent]
    return [f"test -w {_word(each)}" for each in needed]


def _by_folder(paths: Iterable[PurePosixPath]) -> dict[PurePosixPath, list[PurePosixPath]]:
    found = defaultdict(list)
    for path in paths:
        found[path.parent].append(path)
    return found


def _on_each(command: str, paths: Iterable[PurePosixPath], *last: PurePosixPath) -> Iterator[str]:
    """No command if there are no paths."""
    rest = iter(paths)
    while some := list(islice(rest, _AT_ONCE)):
        yield " ".join([command, *map(_word, (*some, *last))])


def _word(path: PurePosixPath) -> str:
    return quote(f"./{path}")


def _change(added: bytes, removed: bytes, path: bytes) -> FileChange:
    counts = () if added == b"-" else (int(added), int(removed))
    return FileChange(path.decode(errors="replace"), *counts)


def _escaped(path: bytes) -> bytes:
    return re.sub(rb'[\x00-\x1f"\\]', lambda odd: b"\\%03o" % odd[0][0], path)
