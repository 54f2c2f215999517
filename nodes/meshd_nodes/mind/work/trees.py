"""The git commands behind candidates, and what they print. Nothing here runs one.

A candidate's tree belongs to a throwaway clone that borrows the repository's objects. A linked
worktree would have to write in the user's `.git`, where it could change any branch or stash.
The lines are plain words, so that deny rules can judge them.
"""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath
from shlex import quote
from typing import Final, NamedTuple

from meshd_protocol.candidates import FileChange

MATCHED: Final = "meshd:matched"
UNCHANGED: Final = "meshd:unchanged"
WRITABLE: Final = "meshd:writable"
END: Final = "meshd:end"
_ABSENT: Final = b"000000"
_COMMIT: Final = "-c user.name=meshd -c user.email=meshd@localhost commit -q --no-gpg-sign"


class _File(NamedTuple):
    """As it was before."""

    path: bytes
    mode: bytes
    blob: bytes

    @property
    def place(self) -> PurePosixPath:
        return PurePosixPath(self.path.decode(errors="surrogateescape"))


class Saved:
    """What `capture` prints: each file's former blob, its counts of lines, and then the patch."""

    def __init__(self, printed: bytes) -> None:
        listing, _, self.patch = printed.removesuffix(f"{END}\n".encode()).partition(b"\0\0")
        fields = listing.split(b"\0") if listing else []
        raw, counts = fields[: len(fields) // 3 * 2], fields[len(fields) // 3 * 2 :]
        self.changes = [_change(*each.split(b"\t", 2)) for each in counts]
        self._files = [
            _File(path, *facts[1:].split()[0:3:2])
            for facts, path in zip(raw[::2], raw[1::2], strict=True)
        ]

    @property
    def order(self) -> bytes:
        """The file that `apply` reads. git skips the lines before a patch."""
        before = (b'%s %s\t"%s"\n' % (f.mode, f.blob, _escaped(f.path)) for f in self._existing)
        return b"".join(before) + self.patch

    def apply(self, scratch: str) -> str:
        """git removes the old files before it writes any, so all are first tested and copied."""
        git, order = _on_the_folder(scratch), f"{scratch}/order"
        count = len(self._existing)  # BSD's head refuses a count of 0.
        tests = dict.fromkeys(test for file in self._files for test in _write_tests(file))
        return _all(
            *_clone(scratch),
            *[f"head -n {count} {order} | {git} update-index --index-info"] * bool(count),
            f"{git} update-index --refresh",
            f"{git} apply --check --whitespace=nowarn {order}",
            f"echo {MATCHED}",
            *dict.fromkeys(self._room_tests(scratch)),
            f"echo {UNCHANGED}",
            *tests,
            f"{git} add --update --renormalize",
            f"{git} checkout-index --all --prefix={scratch}/before/",
            f"echo {WRITABLE}",
            f"{git} apply --whitespace=nowarn {order}",
            remove(scratch),
        )

    def _room_tests(self, scratch: str) -> Iterator[str]:
        """git's check misses a folder where a new file goes, and a file where its folder goes."""
        files = {file.place for file in self._existing}
        folders = {parent for path in files for parent in path.parents}
        for path in (file.place for file in self._files if file.mode == _ABSENT):
            for parent in path.parents:
                if parent not in files and parent not in folders:
                    yield f"test -d {_word(parent)} -o ! -e {_word(parent)}"
            if path in folders:  # It must hold only what the diff removes.
                others = f"--literal-pathspecs ls-files --others --directory -- {_word(path)}"
                yield f"{_on_the_folder(scratch)} {others} >> {scratch}/others"
                yield f"test ! -s {scratch}/others"
            elif path not in files:
                yield f"test ! -d {_word(path)}"

    @property
    def _existing(self) -> list[_File]:
        return [file for file in self._files if file.mode != _ABSENT]


def tree_in(scratch: str) -> str:
    return f"{scratch}/tree"


def prepare(scratch: str) -> str:
    """Copy the folder as it is, with what is not committed. It prints the commit made of that."""
    git = f"git -C {tree_in(scratch)}"
    excluding = "-c core.excludesFile=.git/info/exclude"
    return _all(
        *_clone(scratch),
        f"{git} remote remove origin",
        f"{git} read-tree HEAD",
        f"{_on_the_folder(scratch)} {excluding} add -A -- . ':!.meshd-*'",
        f"{git} checkout-index -a -u",
        f"{git} {_COMMIT} --allow-empty -m 'The folder as the candidate found it'",
        f"{git} rev-parse HEAD",
    )


def capture(scratch: str, base: str) -> str:
    git = f"git -C {tree_in(scratch)} --git-dir=.git"  # If that is gone, git must not look above.
    form = "-z --raw --numstat --patch --binary --full-index --no-renames"
    return _all(f"{git} add -A", f"{git} diff-index --cached {form} {quote(base)}", f"echo {END}")


def remove(scratch: str) -> str:
    return f"rm -rf {scratch}"


def _clone(scratch: str) -> list[str]:
    return [
        f"mkdir -p {scratch}",
        f"echo '*' > {scratch}/.gitignore",
        f"git clone -q --shared --no-checkout . {tree_in(scratch)}",
    ]


def _on_the_folder(scratch: str) -> str:
    return f"git --git-dir={tree_in(scratch)}/.git --work-tree=."


def _write_tests(file: _File) -> list[str]:
    path = file.place
    if file.mode == _ABSENT:
        return [f"test -w {w} -o ! -e {w}" for w in map(_word, path.parents)]
    needed = [path, path.parent] if file.mode.startswith(b"100") else [path.parent]
    return [f"test -w {_word(each)}" for each in needed]


def _word(path: PurePosixPath) -> str:
    return quote(f"./{path}")


def _change(added: bytes, removed: bytes, path: bytes) -> FileChange:
    counts = () if added == b"-" else (int(added), int(removed))
    return FileChange(path.decode(errors="replace"), *counts)


def _escaped(path: bytes) -> bytes:
    return re.sub(rb'[\x00-\x1f"\\]', lambda odd: b"\\%03o" % odd[0][0], path)


def _all(*commands: str) -> str:
    return " && ".join(commands)
