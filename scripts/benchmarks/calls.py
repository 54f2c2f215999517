"""Small calls, and a daemon at rest."""

import asyncio
import os
import subprocess
import time

import asyncssh
import mitogen.master
import psutil

from benchmarks.rig import program
from benchmarks.timing import (
    Row,
    Times,
    against,
    cpu_seconds,
    in_turns,
    milliseconds,
    timed,
    within,
)
from meshd import Output
from meshd_nodes.client.asynchronous import AsyncMesh
from meshd_nodes.client.endpoint import open_socket
from meshd_nodes.home import Home
from tests.devices import eventually, is_alive

AT_ONCE, BATCH = 16, 320
PAGE = "Sixteen letters\n" * 128


def rows(rig):
    yield from _idle(rig)
    loop = rig.enter_context(asyncio.Runner())
    peer = loop.run(connect(rig.ssh))
    rig.callback(peer.close)
    yield from _one_call(rig, loop, peer)
    yield _many_calls(rig, loop, peer)
    yield _read(rig, loop, peer)
    yield from _whole_process(rig)
    yield _sandboxed(rig)
    yield _cancel(rig)


def true(mesh, peer="study"):
    assert mesh.run(peer, ["/bin/true"]).exit_code == 0


async def connect(ssh):
    options = {"username": ssh.user, "client_keys": [ssh.key], "known_hosts": None, "config": None}
    return await asyncssh.connect("127.0.0.1", ssh.port, agent_path=None, **options)


def async_turns(loop, ours, theirs, rounds=10, each=100):
    """The peer is timed inside its event loop, so that it does not pay for entering it."""

    async def their_turn():
        times = []
        for _ in range(each):
            began = time.perf_counter()
            await theirs()
            times.append(time.perf_counter() - began)
        return times

    our_times, their_times = Times(), Times()
    for _ in range(rounds):
        our_times += [timed(ours) for _ in range(each)]
        their_times += loop.run(their_turn())
    return our_times, their_times


def _one_call(rig, loop, peer):
    name = rig.study.name
    ours, theirs = async_turns(
        loop, lambda: true(rig.mesh, name), lambda: peer.run("/bin/true", check=True)
    )
    yield against("`/bin/true` through `meshd.connect()`", ours, "asyncssh", theirs, 2)
    broker = mitogen.master.Broker()
    rig.callback(broker.shutdown)
    remote = mitogen.master.Router(broker).ssh(
        hostname="study", ssh_args=rig.ssh.command[1:], python_path="/usr/bin/python3"
    )
    ours, theirs = in_turns(
        lambda: true(rig.mesh),
        lambda: remote.call(subprocess.check_call, ["/bin/true"]),
        rounds=5,
        each=100,
    )
    yield against("the same", ours, "Mitogen (no policy, no journal)", theirs)


async def _batch(call):
    async def worker():
        for _ in range(BATCH // AT_ONCE):
            assert (await call()).stdout in ("", b"")

    await asyncio.gather(*(worker() for _ in range(AT_ONCE)))


def at_once(loop, our_batch, peer, goal=None):
    ours, theirs = in_turns(
        our_batch, lambda: loop.run(_batch(lambda: peer.run("/bin/true", check=True))), rounds=7
    )
    work = f"the same, {AT_ONCE} at once"
    return against(
        work, ours, "asyncssh", theirs, goal, lambda t: f"{BATCH / t.median:,.0f} a second"
    )


def _many_calls(rig, loop, peer):
    async def through_meshd():
        async def call():
            done = await mesh.run("study", ["/bin/true"])
            assert done.exit_code == 0
            return done

        async with AsyncMesh(open_socket(Home(rig.laptop.state))) as mesh:
            await _batch(call)

    return at_once(loop, lambda: loop.run(through_meshd()), peer, 2)


def sftp_read(loop, peer, file):
    async def start():
        return await peer.start_sftp_client()

    async def read():
        async with sftp.open(str(file)) as opened:
            assert await opened.read() == PAGE

    sftp = loop.run(start())
    return read


def _read(rig, loop, peer):
    (file := rig.study.shared / "page.txt").write_text(PAGE)

    def ours():
        assert rig.mesh.call("study", "read_file", path="page.txt")["content"] == PAGE

    our_times, their_times = async_turns(loop, ours, sftp_read(loop, peer, file))
    return against("`read_file` of 2 KB", our_times, "asyncssh SFTP", their_times, 2)


def _whole_process(rig):
    ssh = rig.ssh.command
    shared = [*ssh, "-S", str(rig.ssh.folder / "master")]
    rig.action([*shared, "-M", "-f", "-N", "study"])()
    rig.callback(rig.action([*shared, "-q", "-O", "exit", "study"]))
    ours, fresh, multiplexed = in_turns(
        rig.meshd("run", "study", "--", "true"),
        rig.action([*ssh, "study", "true"]),
        rig.action([*shared, "study", "true"]),
        rounds=30,
    )
    yield against("`meshd run study -- true`, whole process", ours, "ssh", fresh, 3)
    yield against("the same", ours, "ssh with ControlMaster", multiplexed)


def _sandboxed(rig):
    rig.hand("shed", "work")
    inside = rig.mesh.run("shed", ["readlink", "/proc/self/ns/mnt"])
    assert inside.stdout.decode().strip() not in ("", os.readlink("/proc/self/ns/mnt")), inside
    bare = [program("bwrap"), "--unshare-all", "--die-with-parent", "--ro-bind", "/usr", "/usr"]
    for link in ("bin", "lib", "lib64"):
        bare += "--symlink", f"usr/{link}", f"/{link}"
    bare += "--ro-bind", "/etc", "/etc", "--tmpfs", "/tmp", "--proc", "/proc", "--dev", "/dev"
    work, admin, alone = in_turns(
        lambda: true(rig.mesh, "shed"),
        lambda: true(rig.mesh),
        rig.action([*bare, "/bin/true"]),
        rounds=10,
        each=20,
    )
    total = admin.median + alone.median
    peer = f"`admin` plus bubblewrap alone: {milliseconds(total)}"
    met = work.median <= total + 0.002
    return Row("`/bin/true` under `work`", work, peer, total / work.median, "within 2 ms", met)


def _cancel(rig):
    times = Times()
    for _ in range(100):
        line = "sleep 60 & one=$!; setsid sleep 60 & sleep 0.01; echo $$ $one $!; wait"
        run = rig.mesh.start("study", "run", {"command": line})
        tree = [*map(int, next(event for event in run if isinstance(event, Output)).data.split())]
        assert [*map(is_alive, tree)] == [True] * 3
        began = time.perf_counter()
        run.cancel()
        assert run.wait().state == "cancelled"
        eventually(lambda tree=tree: not any(map(is_alive, tree)))
        times.append(time.perf_counter() - began)
    return within("cancel, until the tree is gone", times, 0.025)


def _idle(rig):
    """With every role, discovery on and a link standing."""
    device = rig.hand("idle").up("--discovery")
    true(rig.mesh, "idle")
    status = device.request("status")
    assert status["discovery"], status
    assert set(status["roles"]) == {"mind", "hand", "face"}, status
    time.sleep(5)
    daemon, seconds = psutil.Process(device.pid), 30
    # The process's own clock. A sum over its threads would fall when an idle one ends.
    before = cpu_seconds(device.pid)
    time.sleep(seconds)
    share = (cpu_seconds(device.pid) - before) / seconds * 100
    memory = sum(each.memory_info().rss for each in (daemon, *daemon.children(True))) / 1e6
    assert device.sees(rig.laptop)
    device.close()
    yield Row("idle daemon, resident", f"{memory:.1f} MB", goal="65 MB", met=memory <= 65)
    yield Row("idle daemon, CPU", f"{share:.3f}% of a core", goal="0.1%", met=share < 0.1)
