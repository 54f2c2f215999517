import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from meshd_nodes.hand.paths import resolve

NAMES = ["folder", "file", "link", "loop", "dangling", "missing", "..", ".", ""]


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    top = tmp_path_factory.mktemp("paths").resolve()
    for folder in (top, top / "folder"):
        (folder / "folder").mkdir()
        (folder / "file").touch()
        for name, target in (("link", top / "folder"), ("loop", "loop"), ("dangling", "../gone")):
            (folder / name).symlink_to(target)
    return str(top)


@given(st.lists(st.sampled_from(NAMES), min_size=1, max_size=4), st.sampled_from(["", "/", "//"]))
def test_a_path_resolves_to_its_real_path(base, names, root):
    path = "/".join([root + base.lstrip("/"), *names] if root else names)
    assert resolve(path, base) == os.path.realpath(os.path.join(base, path))
