import os
import sqlite3
import time
from contextlib import closing

import pytest
import trio

from meshd_nodes import ages
from meshd_nodes.hand.output.store import OutputStore
from meshd_nodes.hand.runs.journal import LARGE_RESULT, MIGRATIONS, Journal
from meshd_nodes.hand.runs.run import Run
from meshd_nodes.limits import MIB, Limits
from meshd_nodes.storage.database import Database
from meshd_protocol.messages.links import Problem
from meshd_protocol.messages.runs import Call
from meshd_protocol.states import State
from meshd_protocol.wire.codec import pack
from meshd_protocol.wire.streams import STDOUT
from tests.devices import eventually, pair

CALLER = "c" * 64
WEEK = 7 * 86400


class Hand:
    """A journal and its output, with 1 MiB for results and 3 MiB for files."""

    def __init__(self, folder):
        self.file, self.output = folder / "journal.db", folder / "output"
        self.store = OutputStore(str(self.output), Limits(all_output_mib=4))
        self.journal = Journal(Database(str(self.file), MIGRATIONS), self.store, 10)

    def close(self):
        self.journal.database.close()

    def begin(self, id, *, held=False, **args):
        run = Run(CALLER, Call(id, "run", args), bytes(32), self.store, held=held)
        self.journal.record(run, State.RUNNING)
        return run

    def end(self, run, output=b"", result=None):
        run.output.append(STDOUT, output)
        if (kept := result and pack(result)) and len(kept) > LARGE_RESULT:
            kept = trio.run(self.journal.set_aside, run, kept)
        self.journal.conclude(run, State.SUCCEEDED, run.output.close(), kept)

    def expire(self, seconds):
        while self.journal.expiry.advance(seconds):
            pass
        self.journal.database.shrink()

    def find(self, id):
        return self.journal.find(CALLER, id)

    def has_output(self, id):
        return self.find(id).output.spools[STDOUT].read(0)[0] == 0

    @property
    def counted(self):
        return self.journal.database.read("SELECT kept FROM expiry")[0][0]


@pytest.fixture
def hand(tmp_path):
    with closing(Hand(tmp_path)) as hand:
        yield hand


def size_of(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def make_unreadable(file):
    """Even for root."""
    file.unlink()
    file.mkdir()


def change_a_byte(file):
    with file.open("r+b") as opened:
        opened.seek(99)
        opened.write(b"!")


def cut_short(file):
    os.truncate(file, 99)


def test_results_are_capped_in_bytes_and_the_outcomes_stay(hand):
    for number in range(100):
        hand.end(hand.begin(f"run{number}"), result=bytes(100_000))
    hand.expire(WEEK)
    runs = [hand.find(f"run{number}") for number in range(100)]
    assert {run.state for run in runs} == {"succeeded"}
    assert [bool(run.outcome.result) for run in runs] == [False] * 90 + [True] * 10
    assert runs[0].outcome.error.code == "gap"
    assert hand.file.stat().st_size < 1.2 * MIB


def test_large_results_are_kept_in_files_within_the_limit(hand):
    results = [os.urandom(MIB) for _ in range(8)]
    for number, result in enumerate(results):
        hand.end(hand.begin(f"run{number}"), result=result)
    hand.expire(WEEK)
    runs = [hand.find(f"run{number}") for number in range(8)]
    assert [run.outcome.result for run in runs] == [None] * 5 + results[5:]
    assert (runs[0].state, runs[0].outcome.error.code) == ("succeeded", "gap")
    assert size_of(hand.output) == hand.store.used
    assert hand.file.stat().st_size < 0.1 * MIB


def test_a_large_result_that_gets_no_file_is_kept_in_the_journal(hand):
    hand.output.rmdir()
    hand.end(hand.begin("run"), result=bytes(MIB))
    assert hand.find("run").outcome.result == bytes(MIB)


@pytest.mark.parametrize("spoil", [cut_short, change_a_byte, make_unreadable])
def test_a_result_file_that_cannot_be_read_is_named_as_the_cause(hand, spoil):
    hand.end(hand.begin("run"), result=bytes(MIB))
    (file,) = hand.output.glob("*/result")
    spoil(file)
    run = hand.find("run")
    assert (run.state, run.outcome.result, run.outcome.error.code) == ("succeeded", None, "gap")
    assert f"cannot be read from {hand.output}" in run.outcome.error.message


def test_a_long_run_expires_by_its_end_and_holds_up_no_other(hand):
    long = hand.begin("long")
    for number in range(600):
        hand.end(hand.begin(f"run{number}"), result=bytes(5000))
    hand.expire(WEEK)
    hand.end(long, result=bytes(5000))
    for number in range(100):
        hand.end(hand.begin(f"later{number}"), result=bytes(5000))
    hand.expire(WEEK)
    assert hand.find("long").outcome.result and not hand.find("run400").outcome.result
    hand.expire(0)
    assert (hand.find("long").outcome.result, hand.counted) == (None, 0)


def test_an_expired_run_costs_a_few_hundred_bytes_whatever_it_held(hand):
    for number in range(2000):
        run = hand.begin(f"{number:022x}", argv=["make", "test"], env={"A": "a" * 300})
        hand.end(run, output=bytes(number % 400 + 1))
    hand.expire(0)
    assert hand.file.stat().st_size / 2000 < 500
    assert not hand.has_output(f"{7:022x}")


def test_an_expired_error_keeps_only_its_start(hand):
    run = hand.begin("wordy")
    run.outcome.error = Problem("failed", "x" * 100_000)
    hand.end(run)
    hand.expire(0)
    assert hand.find("wordy").outcome.error == Problem("failed", "x" * 1000 + "…")


def test_refusals_that_are_forgotten_no_longer_count(hand):
    for number in range(200):
        call = Call(f"no{number}", "run", {"padding": "x" * 10_000})
        run = Run(CALLER, call, bytes(32), hand.store, held=False)
        hand.journal.conclude(run, State.REJECTED, None, None)
    hand.expire(WEEK)
    assert 100_000 < hand.counted < 130_000


@pytest.mark.parametrize("held", [False, True], ids=["delivered", "its reader has gone"])
def test_the_files_of_many_small_runs_stay_within_the_limit(hand, held):
    for number in range(40):
        hand.end(hand.begin(f"run{number}", held=held), output=bytes(MIB // 4))
    assert size_of(hand.output) <= 3.25 * MIB
    assert hand.has_output("run39") and not hand.has_output("run0")


def test_output_that_is_being_read_is_never_deleted_for_room(hand):
    slow = hand.begin("slow", held=True)
    slow.output.hold("reader", [0, 0])
    hand.end(slow, output=bytes(MIB))
    for number in range(40):
        hand.end(hand.begin(f"run{number}", held=True), output=bytes(MIB // 4))
    assert hand.has_output("slow")


def test_a_slow_runs_few_lines_leave_no_file(hand):
    run = hand.begin("slow")
    run.output.append(STDOUT, b"first ")
    run.output.spill()
    assert size_of(hand.output) == 6
    hand.end(run, output=b"second")
    assert (os.listdir(hand.output), hand.store.used) == ([], 0)
    assert hand.find("slow").output.spools[STDOUT].read(0) == (0, b"first second")


def test_an_id_that_a_restored_journal_freed_gets_none_of_the_old_output(hand):
    hand.end(hand.begin("again"), output=b"o" * 100_000)
    hand.journal.database.settle("DELETE FROM runs")
    hand.end(hand.begin("again"), output=b"n" * 50_000)
    assert hand.find("again").output.spools[STDOUT].read(0) == (0, b"n" * 50_000)


async def test_files_from_before_a_start_count_and_expire(hand):
    for number in range(3):
        hand.end(hand.begin(f"run{number}"), output=bytes(MIB))
    store = OutputStore(str(hand.output), Limits(all_output_mib=3))
    await store.measure()
    assert store.used == size_of(hand.output) == 2 * MIB
    await store.expire(-1)
    assert os.listdir(hand.output) == []


class Clocks:
    """The wall clock is `error` ahead of the truth."""

    def __init__(self, monkeypatch):
        self.passed = self.error = 0
        monkeypatch.setattr(time, "time", lambda: 1.8e9 + self.passed + self.error)
        monkeypatch.setattr(ages, "_steady", lambda: self.passed)


@pytest.mark.parametrize("error", [52 * WEEK, -52 * WEEK])
def test_a_clock_that_jumps_deletes_nothing_early_and_stops_no_expiry(tmp_path, monkeypatch, error):
    clocks = Clocks(monkeypatch)

    def kept_after(seconds):
        clocks.passed += seconds
        hand.expire(WEEK)
        trio.run(hand.store.expire, WEEK)
        assert len(os.listdir(hand.output)) == sum(bool(hand.find(id).outcome.result) for id in ran)
        return {id for id in ran if hand.find(id).outcome.result}

    def run(id):
        hand.end(hand.begin(id), output=bytes(100_000), result=b"result")
        ran.append(id)

    with closing(Hand(tmp_path)) as hand:
        ran = []
        run("before")
        assert kept_after(WEEK / 7) == {"before"}
        clocks.error = error
        assert kept_after(7) == {"before"}
        run("during")
        clocks.error = 0
        run("after")
        assert kept_after(WEEK / 2) == {"before", "during", "after"}
        assert kept_after(WEEK) <= {"during"}


def test_nothing_expires_by_the_clock_that_a_machine_booted_with(tmp_path, monkeypatch):
    clocks = Clocks(monkeypatch)
    with closing(Hand(tmp_path)) as hand:
        hand.end(hand.begin("before"), result=b"result")
    clocks.error = 52 * WEEK
    with closing(Hand(tmp_path)) as hand:
        hand.expire(WEEK)
        assert hand.find("before").outcome.result
        clocks.passed += 3600  # It has stood, so the machine was off for that long.
        hand.expire(WEEK)
        assert not hand.find("before").outcome.result


def test_a_daemon_drops_old_results_for_new_ones_by_itself(new_device):
    desk = new_device("desk", all_output_mib=4)
    (desk.home / "Mesh").mkdir(exist_ok=True)
    (desk.home / "Mesh" / "text").write_text(("x" * 99 + "\n") * 1000)
    with desk.connect() as mesh:
        for number in range(60):
            assert mesh.call("local", "read_file", path="text", id=f"read{number}").result
        old = eventually(lambda: (done := mesh.wait("read40")).error and done)
        assert (old.state, old.error.code) == ("succeeded", "gap")
        assert mesh.wait("read59").result
    desk.cli("down", check=True)
    with closing(sqlite3.connect(desk.state / "journal.db")) as journal:
        assert journal.execute("SELECT count(*) FROM runs").fetchone() == (60,)
    assert (desk.state / "journal.db").stat().st_size < 1.5 * MIB


@pytest.mark.needs("du")
def test_a_models_folders_go_when_old_or_over_the_cap_and_a_persons_never(new_device):
    desk = new_device("desk", caches_mib=1, output_days=0.00001)
    desk.cli("down", check=True)
    homes, own, outside = desk.state / "homes", desk.id[:16], desk.home / "outside"
    outside.mkdir(mode=0o500)
    sizes = {f"{own}-model-large": MIB, f"{own}-model-old": 10, f"{own}-model-new": 10}
    for name, size in {**sizes, f"{'0' * 16}-direct": 2 * MIB}.items():
        (homes / name).mkdir(parents=True)
        (homes / name / "package").write_bytes(os.urandom(size))
        (homes / name / "link").symlink_to(outside)
        (homes / name).chmod(0o500)
    for hours, name in enumerate(("large", "new"), 1):
        os.utime(homes / f"{own}-model-{name}", (time.time() + 3600 * hours,) * 2)
    (cache := desk.state / "caches" / f"{own}-direct").mkdir(parents=True)  # As 0.1.0 kept it.
    (cache / "kept").touch()
    desk.up()
    kept = {f"{own}-model-new", f"{own}-direct", f"{'0' * 16}-direct"}
    eventually(lambda: {*os.listdir(homes)} == kept)
    assert (homes / f"{own}-direct/home/.cache/kept").exists()
    assert outside.stat().st_mode & 0o777 == 0o500


def test_a_gap_is_told_beside_the_error_that_ended_the_run(new_device):
    desk = new_device("desk", run_output_mib=1)
    with desk.connect() as mesh:
        line = "head -c 20000000 /dev/zero; touch printed; sleep 600"
        mesh.run("local", line, shell=True, detach=True, id="noisy")
        eventually((desk.home / "Mesh" / "printed").exists)
        mesh.request("call.stop", {"peer": "local", "id": "noisy"})
        done = mesh.wait("noisy")
    assert (done.state, done.error.code) == ("cancelled", "cancelled")
    assert "The output has a gap" in done.error.message


def test_a_large_result_outlives_a_crash_and_is_not_made_again(laptop, new_device):
    pair(laptop, reader := new_device("reader"))
    (book := reader.shared / "book").write_text(text := "word\n" * 300_000)
    for _ in range(2):
        with laptop.connect() as mesh:
            done = mesh.start("reader", "read_file", {"path": "book"}, id="book").wait()
        assert done.result["content"] == text
        book.write_text("changed")
        reader.kill()
        reader.up()
