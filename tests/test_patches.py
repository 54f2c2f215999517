"""git's own patches are read as git means them, and a merge keeps both sides' edits."""

import random
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from meshd_nodes.diffs import merged
from meshd_nodes.patches import parse
from meshd_protocol.errors import MeshError


@pytest.mark.needs("git")
def test_each_file_of_a_patch_gets_the_content_that_git_has(tmp_path):
    chance = random.Random(1)
    pieces = [
        b"a\n",
        b"b\r\n",
        b"\n",
        b"\\ x\n",
        b"diff --git \n",
        b"@@ -1 +1 @@\n",
        b"\r",
        b"\xe9",
    ]
    names = [f"{stem}{number}" for stem in ("a b", 'é"\\\t', "x") for number in range(40)]
    old = {name: b"".join(chance.choices(pieces, k=chance.randrange(30))) for name in names}
    old |= {"delta": (noise := b"\0" + chance.randbytes(200_000)), "literal": b"\0a"}
    new = {"delta": noise[:70_000] + b"new" + noise[70_500:], "literal": b"\0" + noise[:99]}
    for name in names:
        start, end = sorted(chance.choices(range(len(old[name]) + 1), k=2))
        new[name] = old[name][:start] + chance.choice(pieces) * 2 + old[name][end:]

    def git(*words):
        return subprocess.check_output(["git", "-C", tmp_path, *words])

    git("init", "-q")
    for files in (old, new):
        git("add", ".")
        for name, content in files.items():
            (tmp_path / name).write_bytes(content)
    patch = git("diff", "--binary", "--full-index", "--no-renames")
    made = {(name := each.name.decode()): each.content(old[name], 10**6) for each in parse(patch)}
    assert old | made == new and b"\ndelta " in patch
    with pytest.raises(MeshError, match="damaged"):
        parse(patch)[0].content(b"other\n" * 50, 10**6)


@given(st.dictionaries(st.integers(0, 14), st.tuples(st.booleans(), st.integers(0, 2))))
def test_a_merge_has_the_edits_of_both_sides(edits):
    def text(*sides):
        lines = [b"%d\nsame %d\n" % (n, n) for n in range(15)]
        for n, (side, count) in edits.items():
            if side in sides:
                lines[n] = b"new %d\n" % n * count + b"same %d\n" % n
        return b"".join(lines)

    assert merged(text(), text(True), text(False)) == text(True, False)
    assert merged(text(), b"ours\n", b"theirs\n") is None
