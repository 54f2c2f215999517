"""The profile's text, read back and evaluated here. What macOS makes of it is another matter."""

import os
import re
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from meshd_nodes.hand.paths import within
from meshd_nodes.hand.sandbox.homes import PrivateFolders
from meshd_nodes.hand.sandbox.seatbelt import wrap
from meshd_nodes.hand.sandbox.view import FileView, Sight
from meshd_nodes.platforms.macos.seatbelt import profile, quote

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX paths")
NAMES = st.sampled_from(["a", "ab", "a b", 'q"', "\\", '") (allow default) ("', "\n;", "é"])
PATHS = st.lists(NAMES, min_size=1, max_size=3).map(lambda names: "/" + "/".join(names))


@pytest.fixture(scope="module", autouse=True)
def user_folders(tmp_path_factory):
    """What confstr gives for the temporary and the cache folder, by way of a link as /var is."""
    top = tmp_path_factory.mktemp("darwin")
    (top / "private").mkdir()
    (top / "var").symlink_to("private")
    with patch("os.confstr", {65537: f"{top}/var/T/", 65538: f"{top}/var/C/"}.get):
        yield top / "private"


def unquote(token):
    def meaning(escape):
        return chr(int(escape[1], 16)) if escape[1] else escape[2]

    return re.sub(r"\\(?:x(..)|(.))", meaning, token[1:-1])


def parse(text):
    stack = [[]]
    for token in re.findall(r'"(?:[^"\\]|\\.)*"|[()]|[^\s()"]+', text):
        if token == "(":
            stack.append([])
        else:
            item = stack.pop() if token == ")" else token
            stack[-1].append(item)
    [rules] = stack
    return rules


def fits(test, path):
    match test:
        case ["literal", name]:
            return path == unquote(name)
        case ["subpath", name]:
            return within(path, unquote(name))
        case ["require-not", inner]:
            return not fits(inner, path)
        case ["require-all", *parts]:
            return all(fits(part, path) for part in parts)
    return False


def says(text, effect, operation, path):
    rules = [rule for rule in parse(text) if rule[0] == effect and operation in rule]
    return any(fits(test, path) for rule in rules for test in rule)


def view_of(places, home="/Users/me"):
    view = FileView.__new__(FileView)
    view.places, view.system = places, SimpleNamespace(links={})
    view.home, view.missing = home, set()
    return view


@given(st.text())
def test_any_name_stays_one_string(name):
    [[_, quoted]] = parse(f"(literal {quote(name)})")
    assert unquote(quoted) == name
    assert "\n" not in quoted


@given(st.dictionaries(PATHS, st.sampled_from(Sight)), st.lists(PATHS))
def test_the_profile_allows_exactly_what_the_view_does(tmp_path, places, probes):
    view = view_of(places)
    text = wrap(view, PrivateFolders(str(tmp_path), {}), {}, {}, online=False)[0][2]
    for path in (*places, *probes):
        assert says(text, "allow", "file-read*", path) == (view.sight(path) >= Sight.READ)
        assert says(text, "allow", "file-write*", path) == (view.sight(path) is Sight.WRITE)


def test_a_closed_place_cannot_be_moved_out_from_under_its_rule():
    writable = {"/p": True, "/p/site/.git/hooks": False}
    text = profile(dict.fromkeys(writable, True), writable, [], "/t", online=False)
    for folder in ("/p", "/p/site", "/p/site/.git"):
        assert says(text, "deny", "file-write-unlink", folder)
    assert not says(text, "deny", "file-write-unlink", "/p/site/index.html")


def test_only_an_online_command_gets_addresses():
    assert " ip " not in profile({}, {}, [], "/t", online=False)
    proxied = profile({}, {}, [], "/t", online=False, proxy_port=3128)
    assert " ip " not in proxied and '(remote tcp "localhost:3128")' in proxied
    assert ["remote", "ip", '"*:*"'] in [
        test for rule in parse(profile({}, {}, [], "/t", online=True)) for test in rule
    ]


def test_a_hidden_home_is_replaced_and_no_variable_is_on_the_command_line(tmp_path):
    given = {"HOME": "/Users/me", "TOKEN": "hunter2"}
    settings = {"/Users/me/.config/git/config": b'[includeIf "gitdir:~/work/"]'}
    words, inside = wrap(
        view_of({}), PrivateFolders(str(tmp_path), {}), settings, given, online=False
    )
    assert "hunter2" not in " ".join(words)
    assert inside["TOKEN"] == "hunter2"
    for name in ("HOME", "TMPDIR"):
        assert says(words[2], "allow", "file-write*", os.path.realpath(inside[name]))
    copy = Path(inside["HOME"], ".config/git/config").resolve()
    assert copy.read_text() == '[includeIf "gitdir:/Users/me/work/"]'
    assert says(words[2], "allow", "file-read*", str(copy))
    assert not says(words[2], "allow", "file-write*", str(copy))
    assert not says(words[2], "allow", "file-read*", "/Users/me")


def test_apples_programs_get_temporary_folders_of_their_own_and_sockets_have_room(
    tmp_path, user_folders
):
    words, inside = wrap(view_of({}), PrivateFolders(str(tmp_path), {}), {}, {}, online=False)
    for folder in (user_folders / "T", user_folders / "C"):
        own = folder / inside["DIRHELPER_USER_DIR_SUFFIX"]
        assert own.is_dir()
        assert says(words[2], "allow", "file-write*", f"{own}/xcrun_db")
        assert not says(words[2], "allow", "file-write*", f"{folder}/xcrun_db")
        assert not says(words[2], "allow", "file-read*", f"{folder}/another")
    link = user_folders / "T" / os.path.basename(inside["TMPDIR"])
    assert link.resolve() == Path(inside["TMPDIR"]).resolve() == tmp_path / "tmp"
    assert says(words[2], "allow", "file-read-metadata", str(link))
    assert not says(words[2], "allow", "file-write*", str(link))
    assert len(f"/var/folders/zz/{'x' * 30}/T/{link.name}/pymp-12345678/listener-12345678") < 104
    (shared_memory,) = (rule for rule in parse(words[2]) if "ipc-posix-shm" in rule)
    assert ["ipc-posix-name-prefix", '"/psm_"'] in shared_memory


def test_what_git_would_run_cannot_be_created():
    text = profile({"/p": True}, {"/p": True}, [], "/t", online=False, missing=["/p/a/hooks"])
    assert not says(text, "allow", "file-write*", "/p/a/hooks/pre-commit")
    assert says(text, "deny", "file-write-create", "/p/a")
    assert says(text, "allow", "file-write*", "/p/b")
