"""Digests, what is remembered of them, and the chunks of a delta."""

import hashlib
import mmap
import os
import tempfile
import time
from contextlib import contextmanager
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from meshd_nodes.files import delta
from meshd_nodes.files.digests import Digests
from meshd_nodes.files.reading import PIECE, Reading
from meshd_nodes.home import Home
from meshd_nodes.platforms.linux.writers import shows_every_write
from meshd_nodes.platforms.recursive_watching import FolderWatcher
from meshd_protocol.errors import MeshError
from meshd_protocol.wire.copy import chunk_size
from tests.devices import eventually

OLD = Random(1).randbytes(PIECE + 200_000)


@contextmanager
def reading(path, check=lambda: None):
    with open(path, "rb") as file:
        yield Reading(file.fileno(), os.fstat(file.fileno()), check)


def digest(digests, path, **how):
    with reading(path, **how) as opened:
        return digests.of(opened)


@pytest.fixture
def digests(tmp_path):
    with Digests(Home(tmp_path)) as digests:
        yield digests


@pytest.fixture
def remembered(tmp_path, digests):
    (path := tmp_path / "f").write_bytes(b"first")
    with path.open("rb") as file:
        if not shows_every_write(file.fileno()):
            pytest.skip("this file system hides some writes")
    eventually(lambda: digest(digests, path) and digests.recall(path.stat()))
    return path


def test_a_remembered_file_is_not_read_until_it_changes(digests, remembered):
    assert digest(digests, remembered, check=pytest.fail) == hashlib.sha256(b"first").digest()
    before = remembered.stat()
    remembered.write_bytes(b"other")
    os.utime(remembered, ns=(0, before.st_mtime_ns))
    assert digest(digests, remembered) == hashlib.sha256(b"other").digest()


def test_nothing_is_remembered_while_a_mapping_can_write_in_silence(digests, remembered):
    with remembered.open("r+b") as file:
        mapped = mmap.mmap(file.fileno(), 0)
    with mapped:
        for content in (b"dirty", b"again", b"third"):
            mapped[:] = content
            eventually(lambda: time.time() > remembered.stat().st_ctime + 0.05)
            assert digest(digests, remembered) == hashlib.sha256(content).digest()


def test_a_file_cannot_be_witnessed_once_some_of_it_is_read(remembered):
    with reading(remembered) as early, reading(remembered) as late:
        late.read(0, 5)
        assert early.witness() and not late.witness()


def test_a_damaged_table_gives_no_wrong_digest(tmp_path, digests, remembered):
    right = digests.recall(remembered.stat())
    with (tmp_path / "digests").open("r+b") as table:
        os.pwrite(table.fileno(), b"damage", table.read().index(right))
    with Digests(Home(tmp_path)) as later:
        assert not later.recall(remembered.stat()) and digest(later, remembered) == right


@pytest.mark.skipif(not os.path.isdir("/dev/shm"), reason="needs a tmpfs")
def test_a_ram_disk_is_known_to_hide_writes():
    with tempfile.NamedTemporaryFile("rb", dir="/dev/shm") as made, open(made.name) as file:
        assert not shows_every_write(file.fileno())


@settings(max_examples=15)
@given(st.lists(st.integers(0, 3 * PIECE), max_size=3, unique=True))
def test_a_digest_depends_on_the_content_and_not_on_the_holes(tmp_path_factory, places):
    folder, found = tmp_path_factory.mktemp("holes"), []
    for shift in (0, PIECE):
        with (folder / "sparse").open("wb") as file:
            file.truncate(4 * PIECE + 1)
            for place in (0, *(each + shift for each in places if each)):
                os.pwrite(file.fileno(), b"x", place)
        (folder / "full").write_bytes((folder / "sparse").read_bytes())
        found += {digest(Digests(None), folder / name) for name in ("sparse", "full")}
    assert len(found) == 2 and (found[0] != found[1]) == any(places)


edits = st.tuples(st.integers(0, len(OLD)), st.integers(0, 50_000), st.binary(max_size=9))


@settings(max_examples=20)
@given(st.lists(edits, max_size=4))
def test_a_delta_makes_the_new_file_and_costs_little_for_each_edit(tmp_path_factory, changes):
    folder, new = tmp_path_factory.mktemp("delta"), OLD
    for place, removed, inserted in changes:
        new = new[:place] + inserted + new[place + removed :]
    (folder / "old").write_bytes(OLD)
    (folder / "new").write_bytes(new)
    with reading(folder / "old") as theirs, reading(folder / "new") as ours:
        basis = delta.Basis(theirs, len(new), len(OLD))
        chunks = [chunk for chunk, _ in delta.cut(ours, 0, chunk_size(len(new), len(OLD)))]
        plan = list(delta.stretches(chunks, basis.hashes))
        made = (
            b"".join(basis.pieces(s.first, s.chunks)) if s.chunks else new[s.start : s.end]
            for s in plan
        )
        assert b"".join(made) == new
    assert sum(s.end - s.start for s in plan if not s.chunks) <= 100_000 * len(changes)


def test_an_old_file_that_changes_meanwhile_lends_no_wrong_chunk(tmp_path):
    (path := tmp_path / "old").write_bytes(OLD)
    with reading(path) as old:
        basis = delta.Basis(old, len(OLD), len(OLD))
        path.write_bytes(OLD[::-1])
        with pytest.raises(MeshError, match="changed"):
            list(basis.pieces(0, 1))


def test_the_watcher_of_other_systems_hears_of_a_file(tmp_path):
    (tmp_path / "d").mkdir()
    heard = set()
    watcher = FolderWatcher(str(tmp_path), lambda *change: heard.add(change))
    try:
        (tmp_path / "d/f").touch()
        eventually(lambda: (f"{tmp_path}/d/f", False) in heard)
    finally:
        watcher.close()
