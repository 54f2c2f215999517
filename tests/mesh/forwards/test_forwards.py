"""Forwarded connections between real daemons, with a proxy on their link."""

import random
import socket
import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress

import anyio
import pytest

import meshd
from meshd_nodes.client.forward import Ready
from meshd_protocol.errors import MeshError
from meshd_protocol.ports import PortMap
from tests.devices import eventually, pair
from tests.proxy import Proxy
from tests.servers import Server, dial, echoes, is_closed, read_all, serves

both_ways = pytest.mark.parametrize("reverse", [False, True], ids=["forward", "reverse"])


@pytest.fixture(scope="module")
def hand(module_device):
    return module_device("study")


@pytest.fixture(scope="module")
def proxy(laptop, hand):
    with closing(Proxy(hand)) as proxy:
        pair(laptop, hand, at=proxy.address)
        yield proxy


@pytest.fixture
def mesh(laptop, proxy):
    with laptop.connect() as mesh:
        yield mesh


@contextmanager
def forwarded(mesh, server, reverse=False):
    """The port that leads to `server`."""
    with server, mesh.forward("study", f"0:{server.port}", reverse=reverse) as forward:
        yield forward.ports[0].port


@both_ways
def test_no_byte_is_lost_or_doubled_while_the_link_drops(mesh, proxy, reverse):
    data = random.Random(1).randbytes(12_000_000)

    def send():
        connection.sendall(data)
        connection.shutdown(socket.SHUT_WR)

    with (
        forwarded(mesh, server := Server(), reverse) as port,
        dial(port) as connection,
        ThreadPoolExecutor() as threads,
    ):
        sending, got, drops = threads.submit(send), bytearray(), [6_000_000, 3_000_000, 1]
        while piece := connection.recv(1 << 16):
            got += piece
            if drops and len(got) >= drops[-1]:
                drops.pop()
                proxy.drop()
        sending.result()
    assert got == data
    assert server.connections == 1


@both_ways
def test_what_happens_during_a_cut_arrives_after_it(mesh, proxy, reverse):
    with forwarded(mesh, Server(), reverse) as port, dial(port) as old:
        assert echoes(old)
        proxy.cut()
        with dial(port) as new:
            for each in (old, new):
                each.sendall(b"late")
                each.shutdown(socket.SHUT_WR)
            proxy.heal()
            assert read_all(old) == read_all(new) == b"late"


@both_ways
def test_either_side_may_close_its_half_first(mesh, reverse):
    heard = []

    def speak_then_listen(connection):
        connection.sendall(b"hello")
        connection.shutdown(socket.SHUT_WR)
        heard.append(read_all(connection))

    with forwarded(mesh, Server(speak_then_listen), reverse) as port, dial(port) as connection:
        assert read_all(connection) == b"hello"
        connection.sendall(b"still here")
        connection.shutdown(socket.SHUT_WR)
        assert eventually(lambda: heard) == [b"still here"]


@both_ways
def test_a_reset_is_not_taken_for_the_end(mesh, reverse):
    def crash(connection):
        connection.sendall(connection.recv(4))
        connection.recv(1)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    with forwarded(mesh, Server(crash), reverse) as port, dial(port) as connection:
        assert echoes(connection)
        connection.sendall(b"!")
        with pytest.raises(ConnectionResetError):
            connection.recv(1)


def test_stalled_connections_stop_their_senders_and_nobody_else(mesh):
    stopped = threading.Semaphore(0)

    def flood_or_echo(connection):
        if (first := connection.recv(1)) == b"x":
            connection.sendall(first + read_all(connection))
            return
        connection.settimeout(0.5)
        with suppress(TimeoutError):
            for _ in range(100):
                connection.sendall(bytes(1 << 20))
            return
        stopped.release()
        connection.settimeout(None)
        connection.recv(1)

    with forwarded(mesh, Server(flood_or_echo)) as port, ExitStack() as stalled:
        for _ in range(12):
            stalled.enter_context(dial(port)).sendall(b"f")
        assert all(stopped.acquire(timeout=45) for _ in range(12))
        with dial(port) as lively:
            lively.sendall(data := b"x" * 3_000_000)
            lively.shutdown(socket.SHUT_WR)
            assert read_all(lively) == data


def test_a_client_that_leaves_a_download_ends_it(mesh):
    ended = threading.Event()

    def flood(connection):
        with suppress(OSError):
            while True:
                connection.sendall(bytes(1 << 16))
        ended.set()

    with forwarded(mesh, Server(flood)) as port:
        with dial(port) as connection:
            assert connection.recv(1)
        assert ended.wait(45)


@both_ways
def test_several_ports_on_loopback_only_and_over_ipv6(mesh, reverse):
    def greet(connection):
        connection.sendall(b"six")

    with Server() as four, Server(greet, "::1") as six:
        ports = (
            f"0:{four.port}",
            f"0:{six.port}",
            f"[::1]:0:[::1]:{six.port}",
            f"127.0.0.3:0:{four.port}",
        )
        with mesh.forward("study", *ports, reverse=reverse) as forward:
            first, second, third, chosen = (each.port for each in forward.ports)
            assert serves(first)
            assert serves(first, "::1")
            assert not serves(first, "127.0.0.3")
            assert serves(chosen, "127.0.0.3")
            for place in ((second,), (third, "::1")):
                with dial(*place) as connection:
                    assert read_all(connection) == b"six"
        eventually(lambda: is_closed(first))


@both_ways
def test_a_port_that_is_busy_on_either_loopback_is_named(mesh, reverse):
    for address in ("127.0.0.1", "::1"):
        with Server(address=address) as busy, pytest.raises(MeshError) as raised:
            mesh.forward("study", f"{busy.port}:1", reverse=reverse)
        device = "study" if reverse else "laptop"
        assert raised.value.code == "busy"
        assert f"localhost:{busy.port} is already in use on {device}" in raised.value.message


def test_it_is_one_journalled_run_that_stores_no_bytes(mesh, laptop, hand):
    with Server() as server, mesh.forward("study", f"0:{server.port}") as forward:
        for _ in range(3):
            with dial(forward.ports[0].port) as connection:
                connection.sendall(b"a private word")
                connection.shutdown(socket.SHUT_WR)
                assert read_all(connection) == b"a private word"
        id = forward.exchange.run.id
    assert mesh.wait(id).result == {"connections": 3, "ports": [f"localhost:{server.port}"]}
    (entry,) = [each for each in hand.request("audit")["entries"] if each["id"] == id]
    assert (entry["tool"], entry["summary"]) == ("forward", f"localhost:{server.port}")
    files = [f for each in (laptop, hand) for f in each.state.rglob("*") if f.is_file()]
    assert not any(b"a private word" in file.read_bytes() for file in files)


def test_a_cancel_closes_the_port_while_the_hand_is_away(mesh, laptop, proxy):
    with Server() as server, mesh.forward("study", f"0:{server.port}") as forward:
        with dial(forward.ports[0].port) as connection:
            assert echoes(connection)
            proxy.cut()
            laptop.request("call.stop", {"peer": "study", "id": forward.exchange.run.id})
            assert not echoes(connection)
        with pytest.raises(MeshError, match="Cancelled"):
            forward.wait()
        eventually(lambda: is_closed(forward.ports[0].port))
    proxy.heal()
    mesh.request("peer.reach", {"peer": "study", "wait": True})


def test_a_program_connects_anywhere_and_through_unix_sockets(laptop, hand, proxy):
    path, listening = str(hand.home / "a.sock"), hand.home / "b.sock"

    def greet(connection):
        connection.sendall(b"first ")
        connection.sendall(read_all(connection))

    async def main():
        async with (
            meshd.connect_async(laptop.state) as mesh,
            await mesh.forward("study") as forward,
        ):
            for target in (f"localhost:{server.port}", path):
                with await forward.connect(target) as connection:
                    connection.settimeout(45)
                    connection.sendall(b"second")
                    connection.shutdown(socket.SHUT_WR)
                    assert read_all(connection) == b"first second"
            with pytest.raises(MeshError, match=r"cannot connect to .*no such file"):
                await forward.connect(f"{path}.gone")
            with pytest.raises(MeshError, match="own state"):
                await forward.connect(str(hand.state / "socket"))
            socket.create_server(str(listening), family=socket.AF_UNIX).close()  # As after a kill.
            await mesh.forward("study", PortMap(str(listening), path), reverse=True)
            assert listening.stat().st_mode & 0o777 == 0o600
            with socket.socket(socket.AF_UNIX) as connection:
                connection.connect(str(listening))
                assert connection.recv(6) == b"first "

    with Server(greet) as server, Server(greet, path):
        anyio.run(main)
    eventually(lambda: not listening.exists())


def test_a_device_forwards_to_itself_but_not_for_a_model(mesh, laptop):
    with Server() as server:
        assert serves(mesh.forward("local", f"0:{server.port}").ports[0].port)
        with pytest.raises(MeshError, match="lead to itself"):
            mesh.forward("local", 3000)
        with (
            laptop.connect("model") as model,
            pytest.raises(MeshError, match="not open to a model"),
        ):
            model.forward("study", f"0:{server.port}")


def test_a_hand_bounds_connections_and_its_wait_for_a_caller(new_device, new_proxy, laptop):
    small = new_device("small", forwarded=1, forward_away_hours=0.0001)
    pair(laptop, small, at=(proxy := new_proxy(small)).address)
    with Server() as server, laptop.connect() as mesh:
        forward = mesh.forward("small", f"0:{server.port}")
        with dial(port := forward.ports[0].port) as first:
            assert echoes(first)
            assert not serves(port)
            events = (event for _, event in mesh.events([forward.exchange]))
            assert "limits.forwarded" in str(next(e for e in events if isinstance(e, MeshError)))
            proxy.cut()
            eventually(lambda: small.request("audit")["entries"][0]["state"] == "failed")
            proxy.heal()
            assert not echoes(first)
        assert any(isinstance(event, Ready) for event in events)
        assert serves(port)
