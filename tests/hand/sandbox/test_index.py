"""An index that has followed changes knows what a fresh walk finds."""

import os
import shutil
from contextlib import closing, suppress

from hypothesis import given, settings
from hypothesis import strategies as st

from meshd_nodes.hand.policy.rules import Rule
from meshd_nodes.hand.sandbox.index import Index, Tree

NAMES = st.sampled_from(["a", "b", ".git", ".env", ".vscode", "HEAD", "objects", "refs"])
PATHS = st.lists(NAMES, min_size=1, max_size=3).map("/".join)
CHANGES = {
    "folder": lambda path, _: os.makedirs(path),
    "file": lambda path, _: os.close(os.open(path, os.O_CREAT)),
    "link": lambda path, other: os.symlink(other, path),
    "move": os.rename,
    "remove": lambda path, _: shutil.rmtree(path) if os.path.isdir(path) else os.unlink(path),
}
STEPS = st.tuples(st.sampled_from(["folder", "folder", *CHANGES]), PATHS, PATHS, st.booleans())


def tree_at(top, is_remote=False):
    return Tree(str(top), (Rule("deny", path=f"{top}/**/.env"),), (), frozenset(), is_remote)


@settings(max_examples=300)
@given(st.lists(STEPS, max_size=25), st.booleans())
def test_it_finds_what_a_fresh_one_does(tmp_path_factory, steps, is_remote):
    top = tmp_path_factory.mktemp("tree")
    with closing(Index(tree_at(top, is_remote))) as index, closing(Index(tree_at(top))) as fresh:
        index.update()
        for change, path, other, looks in steps:
            with suppress(OSError):
                CHANGES[change](top / path, top / other)
            if looks:
                index.update()
        assert index.update() == fresh.update()


def test_it_finds_repositories_and_matches_at_any_depth_also_after_a_flood(tmp_path):
    with closing(Index(tree_at(tmp_path))) as index:
        assert not any(index.update())
        with index._watches._inotify._lock:  # So that the kernel's queue overflows.
            for _ in range(9000):
                (tmp_path / "x").touch()
                (tmp_path / "x").unlink()
            for path in ("a/b/.git/x/.git", "a/.env/.env", "c/HEAD", "c/objects", "c/refs"):
                (tmp_path / path).mkdir(parents=True)
        found = index.update()
    assert found.named == {f"{tmp_path}/a/b/.git", f"{tmp_path}/c"}
    assert found.matched == {f"{tmp_path}/a/.env"}
