"""Starting processes and finding all that they start, on Linux."""

import os
import shutil
import signal
import subprocess
import sys
from functools import partial

import psutil
import pytest
import trio

from meshd import MeshError
from meshd_nodes.platforms.children import Process
from meshd_nodes.platforms.marks import new_mark
from meshd_nodes.platforms.posix import supervision
from meshd_nodes.platforms.posix.tree import members
from meshd_protocol.messages.runs import Window
from meshd_protocol.wire.streams import STDOUT
from tests.devices import eventually, is_alive, pair

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux adopts orphans")

ORPHAN = "env -i setsid -f sh -c 'echo $$; exec sleep 99'"
ESCAPES = [
    pytest.param(f"ulimit -x unlimited; {ORPHAN}; sleep 99", id="ulimit"),
    pytest.param(
        f'su nobody -s /bin/sh -c "{ORPHAN.replace("$", chr(92) + "$")}"; sleep 99',
        marks=pytest.mark.needs("root", "su"),
        id="su",
    ),
]


async def start(line, **options):
    usual = {"program": shutil.which("bash"), "folder": "/", "stdin": "closed", "mark": new_mark()}
    process = Process(
        ["bash", "-c", line], environment=dict(os.environ), window=Window(), **usual | options
    )
    await process.started()
    return process


async def heard(process):
    await process.outputs[STDOUT].readable()
    return process.outputs[STDOUT].read_now()


async def outcome(process):
    try:
        return await process.wait(), process.outputs[STDOUT].read_now()
    finally:
        process.close()


@pytest.mark.parametrize("line", ESCAPES)
def test_a_cancel_kills_an_orphan_that_has_shed_every_mark(laptop, study, line):
    with laptop.connect() as mesh:
        run = mesh.start("study", "run", {"command": line})
        orphan = int(next(event.data for event in run if getattr(event, "data", b"")))
        eventually(lambda: psutil.Process(orphan).parent().name() != "setsid")
        run.cancel()
        assert run.wait().state == "cancelled"
    assert not is_alive(orphan)


def test_such_an_orphan_is_killed_after_a_crash_though_its_command_has_ended(new_device):
    desk = new_device("desk")
    line = f"ulimit -x unlimited; echo $$ $PPID; {ORPHAN}; sleep 99"
    client = desk.spawn("run", "local", "--shell", line)
    command, supervisor = map(int, client.stdout.readline().split())
    orphan = int(client.stdout.readline())
    client.kill()
    desk.kill()
    os.kill(command, signal.SIGKILL)
    assert is_alive(orphan)
    desk.up()
    assert not is_alive(orphan)
    eventually(lambda: not is_alive(supervisor))


@pytest.mark.needs("bwrap")
def test_a_sandbox_and_the_idle_supervisors_end_with_the_daemon(laptop, new_device):
    pair(laptop, desk := new_device("desk"), "work")
    laptop.spawn("run", "desk", "--shell", "echo up; sleep 99").stdout.readline()
    laptop.cli("run", "desk", "true", check=True)
    family = psutil.Process(desk.pid).children(recursive=True)
    desk.kill()
    assert len(family) > 4
    eventually(lambda: not any(is_alive(each.pid) for each in family))


async def test_runs_that_start_at_once_are_told_apart():
    processes = []

    async def add():
        processes.append(await start(ESCAPES[0].values[0]))

    async with trio.open_nursery() as nursery:
        for _ in range(8):
            nursery.start_soon(add)
    orphans = [int(await heard(process)) for process in processes]
    for done, process in enumerate(processes, 1):
        assert await process.kill("TERM", 5) == set()
        assert await outcome(process) == (143, b"")
        assert [*map(is_alive, orphans)] == [False] * done + [True] * (8 - done)


async def test_a_daemon_that_one_run_left_is_no_part_of_the_next():
    first = await start(f"ulimit -x unlimited; {ORPHAN}")
    left = int(await heard(first))
    await outcome(first)
    second = await start("sleep 99")
    assert await second.kill("TERM", 5) == set()
    assert await outcome(second) == (143, b"")
    assert is_alive(left)
    os.kill(left, signal.SIGKILL)


async def test_a_command_gets_the_descriptors_it_is_given_under_their_numbers_and_no_others():
    kept = [os.open(os.devnull, os.O_RDONLY) for _ in range(450)]
    try:
        _, listing = await outcome(await start("ls /proc/$$/fd; true", keep=kept))
    finally:
        for descriptor in kept:
            os.close(descriptor)
    assert {*map(int, listing.split())} == {0, 1, 2, *kept}


async def test_a_program_that_cannot_start_raises_and_spoils_nothing():
    with pytest.raises(FileNotFoundError):
        await start("true", folder="/no/such/folder")
    assert await outcome(await start(f"exit 3 # {'x' * 100_000}")) == (3, b"")


async def test_a_command_that_kills_its_parent_is_lost_and_can_still_be_killed():
    assert await outcome(await start("kill $PPID; echo on")) == (0, b"on\n")
    process = await start("echo $$; read; kill -9 $PPID; sleep 99", stdin="open")
    pid = int(await heard(process))
    await process.end_input()
    with pytest.raises(MeshError, match="outcome is unknown"):
        await process.wait()
    assert await process.kill("TERM", 5) == set()
    process.close()
    assert not is_alive(pid)


@pytest.fixture
def hung_folder(tmp_path):
    (real := tmp_path / "real").mkdir()
    (mount := tmp_path / "mount").mkdir()
    with subprocess.Popen(["bindfs", "-f", real, mount]) as server:
        eventually(lambda: os.path.ismount(mount))
        server.send_signal(signal.SIGSTOP)
        os.waitpid(server.pid, os.WUNTRACED)
        yield mount
        server.send_signal(signal.SIGCONT)
        server.terminate()


@pytest.mark.needs("root", "bindfs")
@pytest.mark.parametrize("which", ["folder", "program"])
async def test_a_start_on_a_hung_mount_holds_up_nothing_else(hung_folder, which):
    reader, mark = await start("cat", stdin="open"), new_mark()

    def is_stuck():
        limits = (each.rlimit(psutil.RLIMIT_LOCKS) for each in psutil.Process().children(True))
        return sum(soft == mark for soft, _ in limits) == 2

    async with trio.open_nursery() as nursery:
        nursery.start_soon(partial(start, "true", mark=mark, **{which: str(hung_folder / "inner")}))
        await trio.to_thread.run_sync(partial(eventually, is_stuck))
        await reader.end_input()  # The stuck child must hold no copy of this pipe.
        assert await outcome(reader) == (0, b"")
        assert await outcome(await start("echo on")) == (0, b"on\n")
        nursery.cancel_scope.cancel()
    assert not members(mark)


async def test_supervisors_end_when_they_are_not_needed(monkeypatch):
    monkeypatch.setattr(supervision, "_IDLE_SECONDS", 0.1)
    for _ in range(2):
        _, parents = await outcome(await start("echo $PPID $(ps -o ppid= $PPID)"))
        eventually(lambda pids=parents: not any(is_alive(int(pid)) for pid in pids.split()))
