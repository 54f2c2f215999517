"""Our reading of git's files, against git's own."""

import contextlib
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from meshd_nodes.hand.git import formats

pytestmark = pytest.mark.needs("git")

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


@settings(max_examples=300, deadline=None)
@given(st.lists(PIECES, max_size=12))
def test_no_setting_that_git_reads_goes_unnoticed(tmp_path, pieces):
    (file := tmp_path / "config").write_bytes("".join(["[core]\nkey", *pieces]).encode())
    ours = formats.settings(str(file))
    with contextlib.suppress(subprocess.CalledProcessError):
        listed = git(tmp_path, "config", "-f", "config", "-lz", "--name-only").decode()
        keys = {key.replace(".x].", ".*.") for key in listed.split("\0") if key}
        assert "" in ours or ours.keys() == keys


def test_values_are_read_as_people_write_them(tmp_path):
    text = '\ufeff[Core] hooksPath = "my #1"/ho\\\r\noks ; why\r\n\tbare\n[includeIf "a"]\npath=b'
    (file := tmp_path / "config").write_bytes(text.encode())
    assert formats.settings(str(file)) == {
        "core.hookspath": ["my #1/hooks"],
        "core.bare": ["true"],
        "includeif.*.path": ["b"],
    }
