"""The SFTP server's packets. tests/ssh has it under real clients."""

import os
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from meshd_nodes.hand.tools.sftp.server import Closed, Server


def string(text):
    return len(data := os.fsencode(text)).to_bytes(4) + data


def status(server, kind, *fields):
    reply = server.answer(struct.pack(">BI", kind, 7) + b"".join(fields))
    assert reply[:5] == struct.pack(">BI", 101, 7)
    return int.from_bytes(reply[5:9])


@given(st.sampled_from([0, 4, 5, 6, 8, 10, 12, 99, 200]), st.binary(max_size=24))
def test_nonsense_about_handles_gets_a_failure(kind, rest):
    assert status(Server(Closed([])), kind, rest) in (4, 5, 8)


def test_a_write_that_is_cut_short_writes_nothing(tmp_path):
    server, path = Server(Closed([])), tmp_path / "new"
    handle = server.answer(struct.pack(">BI", 3, 1) + string(path) + struct.pack(">II", 10, 0))[5:]
    assert status(server, 6, handle, bytes(8), string("hello")[:-1]) == 5
    assert status(server, 6, handle, (2).to_bytes(8), string("hi")) == 0
    assert [status(server, 4, handle) for _ in range(2)] == [0, 4]
    assert path.read_bytes() == b"\0\0hi"


@pytest.mark.parametrize(
    ("request_", "left"), [((18,), "b"), ((200, string("posix-rename@openssh.com")), "a")]
)
def test_only_the_posix_rename_replaces(tmp_path, request_, left):
    for name in "ab":
        (tmp_path / name).write_text(name)
    status(Server(Closed([])), *request_, string(tmp_path / "a"), string(tmp_path / "b"))
    assert (tmp_path / "b").read_text() == left
