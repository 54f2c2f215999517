"""The proxy and the shared loopback of a model's commands."""

from itertools import count

from benchmarks.rig import program
from benchmarks.timing import Row, against, cpu_seconds, in_turns
from tests.policies import set_policy
from tests.servers import Server

MEGABYTES = 1000
GOAL = 200


def _download(connection):
    connection.recv(65536)
    connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % (MEGABYTES * 10**6))
    piece = bytes(10**6)
    for _ in range(MEGABYTES):
        connection.sendall(piece)


def rows(rig):
    hand, server = rig.hand("hand", "work"), rig.enter_context(Server(_download))
    host = f"127.0.0.1:{server.port}"
    commands = {"effect": "allow", "tool": "run"}
    set_policy(hand, {rig.laptop: "work"}, commands, {**commands, "host": host})
    model, scopes = rig.enter_context(rig.laptop.connect("model", "kept")), count()

    def run(mesh, *argv, **args):
        done = mesh.call("hand", "run", argv=[*argv], **args)
        assert done.exit_code == 0, done

    def first():
        with rig.laptop.connect("model", f"new{next(scopes)}") as new:
            run(new, "true")

    curl = (program("curl"), "-sSf", "-o", "/dev/null", host)
    before, rounds = cpu_seconds(hand.pid), 3
    proxied, direct = in_turns(
        lambda: run(model, *curl, "--proxytunnel"), lambda: run(rig.mesh, *curl), rounds=rounds
    )
    speed, spent = MEGABYTES / proxied.median, cpu_seconds(hand.pid) - before
    peer = f"no proxy: {MEGABYTES / direct.median:.0f} MB/s"
    work = f"curl gets {MEGABYTES:,} MB through the proxy"
    yield Row(work, f"{speed:.0f} MB/s", peer, None, f"{GOAL} MB/s", met=speed >= GOAL)
    yield Row("the daemon's CPU time for each download", f"at most {spent / rounds:.2f} s")
    later, new, alone = in_turns(
        lambda: run(model, "true"), first, lambda: run(rig.mesh, "true", network=False), rounds=30
    )
    yield against("`true` on a conversation's loopback", later, "on its own", alone)
    yield against("the same, as a conversation's first command", new, "on its own", alone)
