import pytest

from meshd import MeshError
from meshd_nodes.files.globs import name_filter

PATHS = ["a.c", "a,b.h", "src/é.c", "src/test_a.py", "src/x/latest_a.py", "[id]/\udcff\n.js"]


@pytest.mark.parametrize(
    ("glob", "chosen"),
    [
        ("", [0, 1, 2, 3, 4, 5]),
        ("*.{c,h}", [0, 1, 2]),
        ("a,*", [1]),
        ("**/test_*.py", [3]),
        ("src/*.py", [3]),
        ("./src/**/*.py", [3, 4]),
        ("[!a].?", [2]),
        ("!*.{c,py}", [1, 5]),
        ("!src", [0, 1, 5]),
        ("!x/", [0, 1, 2, 3, 5]),
        ("!a.c/", [0, 1, 2, 3, 4, 5]),
        ("!/x", [0, 1, 2, 3, 4, 5]),
        ("!**/x/**", [0, 1, 2, 3, 5]),
        ("x/", [4]),
        (r"\[id\]/*.js", [5]),
    ],
)
def test_a_glob_chooses_what_it_does_in_other_search_tools(glob, chosen):
    assert [*filter(name_filter(glob), PATHS)] == [PATHS[number] for number in chosen]


@pytest.mark.parametrize(
    ("glob", "entered"), [("*.c", True), ("!*.c", True), ("!x", False), ("!src/x/**", False)]
)
def test_only_an_excluded_folder_is_not_entered(glob, entered):
    assert name_filter(glob)("src/x/") == entered


@pytest.mark.parametrize("glob", ["*.{c", "}{", "[z-a]"])
def test_a_broken_glob_is_refused_and_does_not_just_match_nothing(glob):
    with pytest.raises(MeshError, match="glob"):
        name_filter(glob)
