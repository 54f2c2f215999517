"""Copies that are cut short. A proxy holds each one part of the way through."""

import json
import mmap
import os
import signal
import subprocess
import threading

import pytest

from tests.devices import eventually, pair

SIZE = 40 * 2**20


class Held:
    """A copy of the tree that holds `source`, of which about a third has crossed the link."""

    def __init__(self, laptop, study, proxy, direction):
        self.laptop, self.study, self.proxy = laptop, study, proxy
        here, there = (laptop.shared, ""), (study.shared, "study:")
        (source, before), (target, after) = (here, there) if direction == "up" else (there, here)
        self.source, self.target = source / "tree/f", target / "copy/f"
        self.source.parent.mkdir()
        self.source.write_bytes(os.urandom(SIZE))
        with self.source.open("r+b") as file:
            self.mapped = mmap.mmap(file.fileno(), 0)
        self.mapped[0] = self.mapped[-1] = 0  # Later writes to these pages move no time.
        self.words = ["cp", "--json", "-r", f"{before}{source}/tree", f"{after}{target}/copy"]
        self._passed, self._gate = 0, threading.Event()
        proxy.tamper = self._hold
        self.client = laptop.spawn(*self.words)
        eventually(lambda: any(p.stat().st_size > 2**21 for p in target.glob("copy/.meshd-*")))
        assert not self.target.exists()

    def _hold(self, message):
        self._passed += len(message.data)
        if self._passed > SIZE // 3 and len(message.data) > 4096:
            self._gate.wait()
        return [message.data]

    def release(self):
        self.proxy.heal()
        self._gate.set()

    def outcome(self):
        return json.loads(self.client.communicate()[0])

    def repeat(self):
        eventually(lambda: self.laptop.sees(self.study))
        return self.laptop.json(*self.words, check=True)["result"]

    def is_exact(self):
        same = self.target.read_bytes() == self.source.read_bytes()
        return same and os.listdir(self.target.parent) == ["f"]


@pytest.fixture(params=["up", "down"])
def held(request, new_device, new_proxy):
    laptop, study = new_device("laptop"), new_device("study")
    proxy = new_proxy(study)
    pair(laptop, study, at=proxy.address)
    held = Held(laptop, study, proxy, request.param)
    yield held
    held.release()
    held.mapped.close()


def test_it_goes_on_through_a_dropped_link_as_one_run(held):
    held.proxy.drop()
    held.release()
    assert held.outcome()["result"]["bytes"] == SIZE
    assert held.is_exact() and len(held.laptop.json("jobs")) == 1


@pytest.mark.parametrize("victim", ["client", "laptop", "study"])
def test_it_resumes_after_a_kill(held, victim):
    getattr(held, victim).kill()
    held.release()
    if victim != "client":
        getattr(held, victim).up()
        assert held.outcome()["error"]
    assert not held.target.exists()
    result = held.repeat()
    assert result["resumed"] > 2**21 and result["resumed"] + result["bytes"] == SIZE
    assert held.is_exact()
    assert held.target.parent.stat().st_mode == held.source.parent.stat().st_mode


def test_it_starts_over_if_the_source_changed_in_between(held):
    held.client.send_signal(signal.SIGINT)
    held.release()
    assert held.client.wait() == 130
    facts = held.source.stat()
    with held.source.open("r+b") as file:
        file.write(b"changed")
    os.utime(held.source, ns=(0, facts.st_mtime_ns))
    assert held.repeat()["resumed"] == 0 and held.is_exact()


def test_it_starts_over_if_the_source_changes_meanwhile(held):
    with held.source.open("r+b") as file:  # Emptied first, it could rightly be copied while empty.
        file.write(os.urandom(SIZE // 2))
        file.truncate()
    held.release()
    assert held.outcome()["state"] == "succeeded" and held.is_exact()


def test_it_starts_over_if_the_source_changes_through_mmap(held):
    held.mapped[0] = held.mapped[-1] = 1
    held.release()
    assert held.outcome()["state"] == "succeeded" and held.is_exact()


@pytest.mark.needs("root", "mount")
def test_a_full_disk_leaves_the_old_file(laptop, study):
    (small := study.shared / "small").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "none", small]).returncode:
        pytest.skip("cannot mount here")
    try:
        (small / "f").write_text("old")
        (laptop.home / "f").write_bytes(os.urandom(SIZE))
        done = laptop.cli("cp", "f", "study:small")
        assert done.returncode == 1 and "No space left" in done.stderr
        assert os.listdir(small) == ["f"] and (small / "f").read_text() == "old"
    finally:
        subprocess.run(["umount", "--lazy", small], check=True)
