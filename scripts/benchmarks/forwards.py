"""A forwarded port beside `ssh -L`: rate, round trips, new connections, and memory for many."""

import json
import multiprocessing
import os
import resource
import socket
import subprocess
import threading
import time
import zlib
from contextlib import ExitStack, suppress
from functools import partial

import psutil

from benchmarks.bulk import GIB, rate
from benchmarks.timing import Row, against, in_turns, milliseconds
from tests.devices import eventually
from tests.servers import Server, echo, serves

BLOCK = os.urandom(2**20)
MANY = 1000
CIPHERS = {"ssh -L": [], "ssh -L, aes128-gcm": ["-c", "aes128-gcm@openssh.com"]}


def _handle(connection):
    """The first byte says what the client wants: a download, an upload or an echo."""
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    match first := connection.recv(1):
        case b"d":
            _send(connection)
        case b"u":
            connection.sendall(b"%d" % _receive(connection))
        case _:
            connection.sendall(first)
            echo(connection)


def _send(connection):
    for _ in range(GIB // len(BLOCK)):
        connection.sendall(BLOCK)


def _receive(connection, each=lambda data: None):
    buffer, total = memoryview(bytearray(len(BLOCK))), 0
    while count := connection.recv_into(buffer):
        each(buffer[:count])
        total += count
    return total


def _serve(ports):
    ports.put(Server(_handle).port)
    threading.Event().wait()


def _server(rig):
    """In a process of its own, so that it does not share the client's interpreter."""
    ports = multiprocessing.SimpleQueue()
    process = multiprocessing.Process(target=_serve, args=[ports], daemon=True)
    process.start()
    rig.callback(process.kill)
    return ports.get()


def _meshd(rig, target):
    process = rig.laptop.spawn("--json", "forward", rig.study.name, f"0:{target}")
    return process, json.loads(process.stdout.readline())["ports"][0]["port"]


def _ssh(rig, target, options):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    words = [
        *rig.ssh.command,
        *options,
        "-N",
        "-L",
        f"127.0.0.1:{port}:127.0.0.1:{target}",
        "study",
    ]
    process = rig.enter_context(subprocess.Popen(words, stdin=subprocess.DEVNULL))
    rig.callback(process.terminate)
    eventually(lambda: serves(port))
    return port


def _dial(port):
    connection = socket.create_connection(("127.0.0.1", port))
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


def _download(port, each=lambda data: None):
    with _dial(port) as connection:
        connection.sendall(b"d")
        assert _receive(connection, each) == GIB


def _upload(port):
    with _dial(port) as connection:
        connection.sendall(b"u")
        _send(connection)
        connection.shutdown(socket.SHUT_WR)
        assert int(connection.recv(20)) == GIB


def _checksum(port):
    def add(data):
        sums.append(zlib.crc32(data, sums.pop()))

    sums = [0]
    _download(port, add)
    return sums


def _round_trip(connection, data=b"x" * 64):
    connection.sendall(data)
    assert connection.recv(len(data), socket.MSG_WAITALL) == data


def _new_connection(port):
    with _dial(port) as connection:
        _round_trip(connection)


def rows(rig):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 10 * MANY), most))
    target = _server(rig)
    client, ours = _meshd(rig, target)
    theirs = {name: _ssh(rig, target, options) for name, options in CIPHERS.items()}
    yield from _memory(rig, client, ours)  # First, while nothing else has grown the daemons.
    yield from _latency(target, ours, theirs["ssh -L"])
    assert _checksum(ours) == _checksum(target)  # Not timed, since it would take a core.
    for way, transfer in (("from", _download), ("to", _upload)):
        own, *others = in_turns(*(partial(transfer, p) for p in (ours, *theirs.values())), rounds=2)
        for name, times, goal in zip(theirs, others, (1, None), strict=True):
            yield against(f"1 GiB {way} a forwarded port", own, name, times, goal, rate)


def _latency(*ports):
    with ExitStack() as stack:
        trips = [partial(_round_trip, stack.enter_context(_dial(port))) for port in ports]
        direct, ours, theirs = (each.median for each in in_turns(*trips, rounds=20, each=100))
    ours, theirs = ours - direct, theirs - direct
    peer = f"ssh -L: {milliseconds(theirs)}"
    yield Row(
        "added to a round trip", milliseconds(ours), peer, theirs / ours, "0.5 ms", ours < 5e-4
    )
    ours, theirs = in_turns(*(partial(_new_connection, p) for p in ports[1:]), rounds=5, each=20)
    yield against("a new connection, with one round trip", ours, "ssh -L", theirs)


def _memory(rig, client, port):
    """The growth of both daemons and the command together."""
    processes = [psutil.Process(pid) for pid in (rig.laptop.pid, rig.study.pid, client.pid)]

    def used():
        return sum(each.memory_info().rss for each in processes) / 1e6

    before = used()
    with ExitStack() as stack:
        connections = [stack.enter_context(_dial(port)) for _ in range(MANY)]
        for connection in connections:
            _round_trip(connection, b"x" * 20_000)
        grown = used() - before
        yield Row(f"{MANY:,} connections", f"+{grown:.0f} MB", goal="50 MB", met=grown <= 50)
        for connection in connections[:100]:  # They send, and never read the echo.
            connection.setblocking(False)
        for _ in range(40):
            time.sleep(0.05)
            for connection in connections[:100]:
                with suppress(BlockingIOError):
                    connection.send(BLOCK)
        _round_trip(connections[-1])
        yield Row("the same, with 100 stalled in both directions", f"+{used() - before:.0f} MB")
