"""What a search leaves out is what git ignores."""

import os
import subprocess

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from meshd_nodes.files.gitignore import Ignores
from meshd_nodes.files.opening import unguarded
from meshd_nodes.files.walking import walk_names

pytestmark = pytest.mark.needs("git")

FILES = ["x.c", "b", "à", "a/x.c", "a/x.h", "a/b/x.c", "a/b/a", "c/a/x.h", "c/a/b/x.c", "c/b"]


def git(folder, *words):
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    who = ["-c", "user.name=n", "-c", "user.email=n@example.org"]
    done = subprocess.run(["git", *who, *words], cwd=folder, env=env, capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.decode()


def make(top, files):
    for name in files:
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).touch()


def searched(root, may_read=lambda path: True, report=lambda *what: pytest.fail(str(what))):
    def wants(path, is_folder):
        return path == root or not ignores.covers(path, is_folder=is_folder)

    ignores = Ignores(root := str(root), may_read, report)
    found = walk_names(root, unguarded, report, lambda name: name.startswith(".git"), wants)
    return {os.path.relpath(path, root) for path, _, is_file in found if is_file}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    git(top := tmp_path_factory.mktemp("repository"), "init", "-q")
    make(top, [*FILES, ".git/info/exclude"])
    return top


names = st.sampled_from(["a", "b", "c", "à", "*", "**", "*.c", "x.?", "[a-b]", "[!a]", "#a"])
patterns = st.builds(
    lambda start, parts, end: start + "/".join(parts) + end,
    st.sampled_from(["", "", "/", "!", "!/"]),
    st.lists(names, min_size=1, max_size=3),
    st.sampled_from(["", "", "/", " ", "\r"]),
)
rules = st.lists(patterns, max_size=4)


@settings(max_examples=150)
@given(rules, rules, rules)
@example([], ["*", "!*/", "!*.c"], [])
@example([], ["a/**", "!a/x.c"], [])
@example(["*.c"], ["!a/"], ["!b/"])
@example([], ["\ufeff*.c", "[z-a]", "[", "a\\"], ["!/x.c"])
def test_a_walk_finds_what_git_does_not_ignore(repository, excluded, outer, inner):
    files = {".git/info/exclude": excluded, ".gitignore": outer, "a/.gitignore": inner}
    for name, lines in files.items():
        (repository / name).write_bytes("".join(f"{line}\n" for line in lines).encode())
    kept = set(git(repository, "ls-files", "-oz", "--exclude-standard").split("\0")) & set(FILES)
    assert searched(repository) == kept
    if beneath := {name[2:] for name in kept if name.startswith("a/")}:
        assert searched(repository / "a") == beneath


def test_each_repository_has_its_own_rules_and_a_worktree_those_of_its_origin(tmp_path):
    make(tmp_path, ["x.c", "inner/x.c", "inner/x.h"])
    (tmp_path / ".gitignore").write_text("*.c")
    git(inner := tmp_path / "inner", "init", "-q")
    git(inner, "commit", "--allow-empty", "-m", "First")
    git(inner, "worktree", "add", "../second")
    make(tmp_path, ["second/x.c", "second/x.h", "inner/.git/info/exclude"])
    (inner / ".git/info/exclude").write_text("*.h")
    assert searched(tmp_path) == {"inner/x.c", "second/x.c"}
    assert searched(inner) == searched(tmp_path / "second") == {"x.c"}


def test_rules_that_may_not_be_read_have_no_say(tmp_path):
    make(tmp_path, ["shared/x.c"])
    (tmp_path / ".gitignore").write_text("*.c")
    assert searched(tmp_path / "shared") == set()
    assert searched(tmp_path / "shared", may_read=lambda path: "shared" in path) == {"x.c"}


def test_rules_that_cannot_be_used_are_reported_and_hide_nothing(tmp_path):
    make(tmp_path, files := {"pipe/x", "huge/x", "costly/" + "a" * 200})
    os.mkfifo(tmp_path / "pipe/.gitignore")
    (tmp_path / "huge/.gitignore").write_text("x\n" * 2**20)
    (tmp_path / "costly/.gitignore").write_text("*a" * 30 + "b")
    reported = []
    assert searched(tmp_path, report=lambda path, error: reported.append(path)) == files
    assert reported == [f"{tmp_path}/{name}/.gitignore" for name in ("huge", "pipe")]
