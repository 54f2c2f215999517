"""Our reading of git's files, against git's own."""

import contextlib
import struct
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from meshd_nodes.hand.git import formats

pytestmark = pytest.mark.needs("git")

NAMES = st.text("ab é", min_size=1, max_size=9) | st.just("long" * 50)
PATHS = st.lists(NAMES, min_size=1, max_size=3).map("/".join)
PIECES = st.sampled_from(
    [
        "[core]",
        '[a "x]"]',
        "[B]",
        "\n",
        "\r\n",
        "key",
        "Path",
        " = ",
        "=",
        '"',
        "\\",
        "#",
        ";",
        " x",
    ]
)


def git(folder, *words, **options):
    command = ["git", "-C", str(folder), *words]
    return subprocess.run(command, capture_output=True, check=True, **options).stdout


def index_of(folder, entries, hashing="sha1", options=()):
    git(folder, "init", "-q", f"--object-format={hashing}")
    name = "1" * (40 if hashing == "sha1" else 64)
    lines = (f"{160000 if link else 100644} {name}\t{path}\0" for path, link in entries.items())
    git(folder, *options, "update-index", "-z", "--index-info", input="".join(lines).encode())
    return folder / ".git/index"


@settings(max_examples=25, deadline=None)
@given(
    st.dictionaries(PATHS, st.booleans(), min_size=1),
    st.sampled_from(["sha1", "sha256"]),
    st.sets(st.sampled_from(["index.version=4", "core.splitIndex=true", "index.threads=3"])),
)
def test_it_finds_the_gitlinks_that_git_lists(tmp_path_factory, entries, hashing, choices):
    folder = tmp_path_factory.mktemp("index")
    index_of(folder, entries, hashing, [word for each in choices for word in ("-c", each)])
    listed = git(folder, "ls-files", "-sz").decode().split("\0")
    links = {line.partition("\t")[2] for line in listed if line.startswith("160000")}
    assert set(formats.gitlinks(str(folder / ".git"), 20 if hashing == "sha1" else 32)) == links


def test_an_index_whose_threads_would_read_other_entries_is_refused(tmp_path):
    index = index_of(tmp_path, dict.fromkeys("abcd", False), options=("-c", "index.threads=2"))
    data = bytearray(index.read_bytes())
    struct.pack_into(">I", data, data.index(b"IEOT") + 20, 12)
    index.write_bytes(data)
    with pytest.raises(formats.UnreadableError):
        formats.gitlinks(str(index.parent), 20)


def test_a_cut_index_is_refused_or_read_whole(tmp_path):
    index = index_of(tmp_path, {"a": False, "b": True}, options=("-c", "index.version=4"))
    data = index.read_bytes()
    for size in range(1, len(data)):
        index.write_bytes(data[:size])
        with contextlib.suppress(formats.UnreadableError):
            assert formats.gitlinks(str(index.parent), 20) == ["b"]


@settings(max_examples=300, deadline=None)
@given(st.lists(PIECES, max_size=12))
def test_no_setting_that_git_reads_goes_unnoticed(tmp_path, pieces):
    (file := tmp_path / "config").write_bytes("".join(["[core]\nkey", *pieces]).encode())
    ours = formats.settings(str(file))
    with contextlib.suppress(subprocess.CalledProcessError):
        listed = git(tmp_path, "config", "-f", "config", "-lz", "--name-only").decode()
        keys = {key.replace(".x].", ".*.") for key in listed.split("\0") if key}
        assert "" in ours or ours.keys() == keys


@settings(max_examples=100, deadline=None)
@given(st.lists(PIECES, max_size=12))
def test_git_reads_only_the_settings_that_were_kept(tmp_path, pieces):
    (file := tmp_path / "config").write_bytes("".join(["[core]\nkey", *pieces]).encode())
    values = formats.settings(str(file)).get("core.key", [])
    file.write_bytes(formats.settings_among(str(file), {"core.key"}))
    listed = git(tmp_path, "config", "-f", "config", "-lz").decode()
    assert listed == "".join(f"core.key\n{value}\0" for value in values)


def test_values_are_read_as_people_write_them(tmp_path):
    text = '\ufeff[Core] hooksPath = "my #1"/ho\\\r\noks ; why\r\n\tbare\n[includeIf "a"]\npath=b'
    (file := tmp_path / "config").write_bytes(text.encode())
    assert formats.settings(str(file)) == {
        "core.hookspath": ["my #1/hooks"],
        "core.bare": ["true"],
        "includeif.*.path": ["b"],
    }


def test_an_index_that_git_replaces_meanwhile_is_read_whole(tmp_path, monkeypatch):
    index = index_of(tmp_path, {"a": False})
    really_open = formats.os.open

    def after_a_git_add(*arguments):
        monkeypatch.undo()
        index_of(tmp_path, {"b": False, "c": True})
        return really_open(*arguments)

    monkeypatch.setattr(formats.os, "open", after_a_git_add)
    assert formats.gitlinks(str(index.parent), 20) == ["c"]
