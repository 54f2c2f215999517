import os
import signal
import socket
from contextlib import suppress
from pathlib import Path

import pytest

from meshd_nodes.client.blocking import Mesh
from meshd_nodes.client.outcome import Output
from meshd_nodes.limits import MIB
from meshd_protocol.errors import MeshError
from meshd_protocol.wire.codec import pack, unpack
from tests.devices import eventually, is_alive, pair
from tests.scripted_model import Say, ScriptedModel, Stall

pytestmark = pytest.mark.needs("root", "unshare", "nsenter")


def connect_through(disk):
    connected = socket.socket(socket.AF_UNIX)
    folder = os.open(disk, os.O_PATH)  # The whole path may be too long for a socket.
    connected.connect(f"/proc/self/fd/{folder}/socket")
    os.close(folder)
    login = pack({"token": unpack((disk / "endpoint").read_bytes())["token"]})
    connected.sendall(len(login).to_bytes(2) + login)
    return Mesh(connected)


def fill(disk):
    with suppress(OSError):
        (disk / "filler").write_bytes(bytes(16 * MIB))


@pytest.fixture
def small_disk(new_device):
    """A device whose state is on 16 MiB of its own, and that disk as we can see it."""
    tiny = new_device("tiny", up=False)
    mount = 'cp "$0"/config.toml "$HOME"; mount -t tmpfs -o size=16m disk "$0"'
    script = f'{mount}; cp "$HOME"/config.toml "$0"; echo; exec sleep 600'
    tiny.command, meshd = ["unshare", "--mount", "sh", "-ec"], tiny.command
    holder = tiny.spawn(script, tiny.state)
    assert holder.stdout.readline()
    tiny.command = ["nsenter", f"--mount=/proc/{holder.pid}/ns/mnt", *meshd]
    # Reached from outside its namespace, so the clients are the usual ones.
    disk = Path(f"/proc/{holder.pid}/root{tiny.state}")
    tiny.connect = lambda: connect_through(disk)
    yield tiny.up(), disk
    os.kill(tiny.pid, signal.SIGTERM)
    eventually(lambda: not is_alive(tiny.pid))


def test_a_hand_with_a_full_disk_refuses_new_calls_and_a_cancel_still_kills(laptop, small_disk):
    tiny, disk = small_disk
    pair(laptop, tiny)
    with laptop.connect() as mesh:
        running = mesh.start(tiny.id, "run", {"command": "echo $$; exec sleep 600"})
        program = int(next(event for event in running if isinstance(event, Output)).data)
        fill(disk)
        (view,) = (p for p in mesh.request("peers.check")["peers"] if p["id"] == tiny.id)
        assert "is free on the disk" in view["problems"][0]
        for number in range(2000):  # The journal has some room of its own.
            if (done := mesh.run(tiny.id, ["touch", str(number)])).error:
                break
        assert (done.state, done.error.code) == ("rejected", "storage")
        assert "Free some disk space" in done.error.message
        assert not (tiny.shared / str(number)).exists()
        running.cancel()
        eventually(lambda: not is_alive(program))
        (disk / "filler").unlink()
        assert running.wait().state == "cancelled"
        assert mesh.run(tiny.id, ["true"]).state == "succeeded"


def test_a_caller_with_a_full_disk_sends_nothing_new_and_can_still_cancel(study, small_disk):
    tiny, disk = small_disk
    pair(tiny, study)
    with tiny.connect() as mesh:
        running = mesh.start("study", "run", {"command": "echo $$; exec sleep 600"})
        program = int(next(event for event in running if isinstance(event, Output)).data)
        fill(disk)
        with pytest.raises(MeshError, match=r"calls\.db.*Free some disk space") as refusal:
            for number in range(2000):
                mesh.run("study", ["touch", f"caller-{number}"], id=f"touch-{number}")
        assert refusal.value.code == "storage"
        assert not (study.shared / f"caller-{number}").exists()
        running.cancel()
        assert (running.wait().state, is_alive(program)) == ("cancelled", False)
        (disk / "filler").unlink()
        again = mesh.run("study", ["touch", f"caller-{number}"], id=f"touch-{number}")
        assert again.state == "succeeded"


def test_output_that_a_full_disk_refuses_still_arrives_whole(laptop, small_disk):
    tiny, disk = small_disk
    pair(laptop, tiny)
    with laptop.connect() as mesh:
        assert mesh.run(tiny.id, ["true"]).state == "succeeded"
        fill(disk)
        done = mesh.run(tiny.id, ["seq", "3000000"])
    assert (done.state, done.error) == ("succeeded", None)
    assert done.stdout == b"".join(b"%d\n" % number for number in range(1, 3000001))


def test_a_mind_with_a_full_disk_refuses_input_and_still_records_a_stop(small_disk):
    tiny, disk = small_disk
    with ScriptedModel() as model:
        model.install(disk)
        model.script(Say("Partly ", Stall()))
        asking = tiny.spawn("ask", "--json", "Go")
        while b'"delta"' not in (line := asking.stdout.readline()):
            assert line
        fill(disk)
        assert tiny.json("ask", "More")["error"]["code"] == "storage"
        assert tiny.json("stop", "last")["state"] == "stopped"
        assert asking.wait() == 1 and len(tiny.json("history")) == 1
