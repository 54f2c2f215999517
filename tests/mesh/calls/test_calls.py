"""A call runs at most once, and its result reaches its caller, whatever happens to the link."""

import hashlib
import random
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from meshd import MeshError, Output
from tests.devices import eventually, is_alive, pair
from tests.proxy import Cut, Proxy


@pytest.fixture(scope="module")
def linked(module_device):
    laptop, study = module_device("laptop"), module_device("study")
    proxy = Proxy(study)
    pair(laptop, study, at=proxy.address)
    yield laptop, study, proxy
    proxy.close()


@pytest.fixture
def laptop(linked):
    linked[2].heal()
    eventually(lambda: linked[0].sees(linked[1]))
    return linked[0]


@pytest.fixture
def study(linked):
    return linked[1]


@pytest.fixture
def proxy(linked):
    return linked[2]


class Job:
    """A shell line that counts its starts, and can wait to be let go."""

    def __init__(self, folder):
        self.id = folder.name
        self._log, self._gate = folder / "starts", folder / "gate"
        self.quick = f"echo $$ >> {self._log}; echo begun"
        self.held = f"{self.quick}; until [ -e {self._gate} ]; do sleep 0.02; done; echo ended"

    def starts(self):
        return [*map(int, self._log.read_text().split())] if self._log.exists() else []

    def release(self):
        self._gate.touch()


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path)


def run(device, line, **options):
    with device.connect() as mesh:
        return mesh.run("study", line, shell=True, **options)


def wait(device, id):
    with device.connect() as mesh:
        return mesh.wait(id)


def shown(device, id):
    return device.json("jobs", id)["state"]


def restart(device):
    device.kill()
    device.up()


def swallow(inbound, lost):
    def tamper(message):
        if message.inbound != inbound:
            return [message.data]
        lost.append(message.data)
        return []

    return tamper


def test_one_id_sent_many_times_runs_once_even_across_restarts(laptop, study, job):
    with ThreadPoolExecutor() as threads:
        results = [*threads.map(lambda _: run(laptop, job.quick, id=job.id), range(4))]
    for device in (laptop, study):
        restart(device)
        results.append(run(laptop, job.quick, id=job.id))
    assert {(done.state, done.stdout) for done in results} == {("succeeded", b"begun\n")}
    assert len(job.starts()) == 1


def test_one_id_with_other_arguments_is_a_conflict_even_if_the_caller_forgot(laptop, job):
    run(laptop, "true", id=job.id)
    with pytest.raises(MeshError) as refusal:
        run(laptop, job.quick, id=job.id)
    assert refusal.value.code == "conflict"
    laptop.kill()
    for file in laptop.state.glob("calls.db*"):
        file.unlink()
    assert run(laptop.up(), job.quick, id=job.id).error.code == "conflict"
    assert not job.starts()


def test_a_call_that_was_never_sent_is_unreachable_and_its_id_stays_free(laptop, study, proxy, job):
    proxy.cut()
    eventually(lambda: not laptop.sees(study))
    with pytest.raises(MeshError) as failure:
        run(laptop, job.quick, id=job.id)
    assert failure.value.code == "unreachable"
    proxy.heal()
    assert run(laptop, "echo other", id=job.id).stdout == b"other\n"
    assert not job.starts()


@pytest.mark.parametrize("inbound", [True, False], ids=["the call is lost", "the answer is lost"])
def test_a_call_that_was_sent_is_stale_and_then_runs_once(laptop, study, proxy, job, inbound):
    proxy.tamper = swallow(inbound, lost := [])
    with laptop.connect() as mesh:
        sent = mesh.start("study", "run", {"command": job.quick})
        eventually(lambda: any(len(data) > 200 for data in lost) if inbound else job.starts())
        proxy.cut()
        assert next(iter(sent)).stale
        assert shown(laptop, sent.id) == "stale"
        proxy.heal()
        done = sent.wait()
    assert (done.state, done.stdout, len(job.starts())) == ("succeeded", b"begun\n", 1)


def test_a_run_that_ends_during_a_partition_gives_all_its_output(laptop, proxy, job):
    client = laptop.spawn("run", "study", "--shell", job.held)
    assert client.stdout.readline() == b"begun\n"
    proxy.cut()
    assert b"stale" in client.stderr.readline()
    job.release()
    eventually(lambda: not is_alive(job.starts()[0]))
    proxy.heal()
    assert (client.stdout.read(), client.wait(), len(job.starts())) == (b"ended\n", 0, 1)


def test_input_and_output_arrive_once_and_in_order_through_many_cuts(laptop, proxy):
    data, chance, before = random.Random(1).randbytes(24 << 20), random.Random(2), proxy.connections

    def tamper(message):
        if message.number > 20 and chance.random() < 0.02:
            raise Cut
        return [message.data]

    proxy.tamper = tamper
    done = run(laptop, "cat", input=data)
    assert (done.state, done.error) == ("succeeded", None)
    assert hashlib.sha256(done.stdout).digest() == hashlib.sha256(data).digest()
    assert proxy.connections > before + 2


def test_an_archive_larger_than_the_spool_is_exact_through_a_partition(
    laptop, new_device, new_proxy
):
    desk = new_device("desk", run_output_mib=2)
    proxy = new_proxy(desk)
    pair(laptop, desk, at=proxy.address)
    (desk.shared / "data").write_bytes(random.Random(3).randbytes(40 << 20))
    client = laptop.spawn("run", "desk", "--", "tar", "c", "data")
    first = client.stdout.read(1 << 20)
    proxy.cut()
    with ThreadPoolExecutor() as threads:
        rest = threads.submit(client.stdout.read)
        assert b"stale" in client.stderr.readline()
        held_up = desk.request("status")["runs"]
        proxy.heal()
        archive = first + rest.result()
    assert (held_up, client.wait()) == (1, 0)
    expected = subprocess.check_output(["tar", "c", "data"], cwd=desk.shared)
    assert hashlib.sha256(archive).digest() == hashlib.sha256(expected).digest()


def test_a_hand_restored_from_an_older_backup_says_lost(laptop, study, job, tmp_path):
    study.kill()
    for file in study.state.glob("journal.db*"):
        shutil.copy(file, tmp_path)
    study.up()
    assert run(laptop, job.quick, id=job.id).state == "succeeded"
    study.kill()
    for file in tmp_path.glob("journal.db*"):
        shutil.copy(file, study.state)
    study.up()
    again = run(laptop, job.quick, id=job.id)
    assert (again.state, len(job.starts())) == ("lost", 1)
    assert "reported it as succeeded" in again.error.message
    assert shown(laptop, job.id) == "succeeded"


@pytest.mark.parametrize("dies", ["client", "daemon"])
def test_losing_the_writer_of_piped_input_cancels_the_run(laptop, job, dies):
    line = f"cat; {job.quick}"
    client = laptop.spawn("run", "study", "--id", job.id, "--shell", line, stdin=subprocess.PIPE)
    client.stdin.write(b"half\n")
    client.stdin.flush()
    assert client.stdout.readline() == b"half\n"
    client.kill() if dies == "client" else restart(laptop)
    assert (wait(laptop, job.id).state, job.starts()) == ("cancelled", [])


def test_a_stop_during_a_partition_outlives_the_caller_and_the_call_never_starts(
    laptop, proxy, job
):
    proxy.tamper = swallow(True, lost := [])
    with laptop.connect() as mesh:
        sent = mesh.start("study", "run", {"command": job.quick})
        eventually(lambda: any(len(data) > 200 for data in lost))
        proxy.cut()
        assert sent.cancel().state == "stopping"
    restart(laptop)
    assert shown(laptop, sent.id) == "stopping"
    proxy.heal()
    assert (wait(laptop, sent.id).state, job.starts()) == ("cancelled", [])


def test_a_run_that_ends_while_its_caller_is_down_gives_its_result_later(laptop, job):
    client = laptop.spawn("run", "study", "--id", job.id, "--shell", f"{job.held}; exit 3")
    eventually(job.starts)
    laptop.kill()
    assert client.wait() == 255
    assert f"meshd wait {job.id}".encode() in client.stderr.read()
    job.release()
    eventually(lambda: not is_alive(job.starts()[0]))
    done = laptop.up().cli("wait", job.id)
    assert (done.returncode, done.stdout) == (3, "begun\nended\n")


def test_a_hand_killed_during_a_run_says_lost_and_leaves_no_process(laptop, study, job):
    with laptop.connect() as mesh:
        line = f"setsid sleep 600 & echo $!; {job.held}"
        sent = mesh.start("study", "run", {"command": line}, id=job.id)
        child = int(next(event for event in sent if isinstance(event, Output)).data.split()[0])
        (shell,) = eventually(job.starts)
        restart(study)
        assert sent.wait().state == "lost"
    assert not is_alive(shell)
    assert not is_alive(child)
    assert (run(laptop, line, id=job.id).state, job.starts()) == ("lost", [shell])


def test_a_cancel_that_races_the_result_leaves_one_terminal_state(laptop, study):
    with laptop.connect() as mesh:
        states = {}
        for delay in range(30):
            sent = mesh.start("study", "run", {"argv": ["true"]})
            for _ in range(delay):
                mesh.request("status")
            sent.cancel()
            states[sent.id] = sent.wait().state
        assert set(states.values()) <= {"succeeded", "cancelled"}
        assert {id: mesh.wait(id).state for id in states} == states
    audit = study.request("audit", {"limit": 100})["entries"]
    assert all(states.get(entry["id"], entry["state"]) == entry["state"] for entry in audit)


def test_a_call_that_was_cancelled_first_never_starts(laptop, job):
    laptop.request("call.stop", {"peer": "study", "id": job.id})
    assert (run(laptop, job.quick, id=job.id).state, job.starts()) == ("cancelled", [])


def test_with_one_target_offline_the_others_finish_and_the_summary_names_it(laptop, study, proxy):
    proxy.cut()
    eventually(lambda: not laptop.sees(study))
    done = laptop.cli("run", "study,local", "--", "echo", "here")
    assert (done.returncode, done.stdout) == (255, "local: here\n")
    assert "1 of 2 succeeded. Not: study (unreachable)" in done.stderr
