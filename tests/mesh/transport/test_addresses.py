import resource
import socket

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from meshd import MeshError
from meshd_nodes.mesh.transport.addresses import Address
from meshd_nodes.mesh.transport.dialer import race
from meshd_nodes.mesh.transport.network import TcpNetwork, watch_network


@pytest.mark.parametrize(
    ("typed", "host", "port"),
    [
        (" study.lan:80 ", "study.lan", 80),
        ("study", "study", 7420),
        (":80", "", 80),
        ("fd00::20", "fd00::20", 7420),
        ("[fd00::20]", "fd00::20", 7420),
        ("[fe80::1%eth0]:80", "fe80::1%eth0", 80),
    ],
)
def test_an_address_is_read_as_people_type_it(typed, host, port):
    assert Address.parse(typed) == (host, port)


@pytest.mark.parametrize(
    "typed", ["7420", "a:", "a:65536", "a:-1", "http://study:80", "study 80", "10.1:80", "a:1:2"]
)
def test_what_is_not_an_address_is_refused(typed):
    with pytest.raises(MeshError, match="Write HOST:PORT"):
        Address.parse(typed)


@given(st.ip_addresses().map(str), st.integers(0, 65535))
def test_an_address_reads_back(host, port):
    assert Address.parse(str(Address(host, port))) == (host, port)


async def test_the_address_that_answers_wins_with_no_wait_for_silent_ones():
    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        socket.create_server(("127.0.0.1", 0)) as live,
    ):
        addresses = [Address.of(each.getsockname()) for each in (silent, live)]

        async def greet(wire):
            if wire.socket.getpeername() == silent.getsockname():
                await trio.sleep_forever()

        wire, winner, _ = await race(TcpNetwork(live), addresses, {}, greet, float("inf"))
        wire.close()
    assert winner == addresses[1]


async def test_running_out_of_descriptors_does_not_end_the_watch_on_the_network(autojump_clock):
    limits, changes = resource.getrlimit(resource.RLIMIT_NOFILE), []

    async def changed(hosts):
        changes.append(hosts)

    async with trio.open_nursery() as tasks:
        tasks.start_soon(watch_network, changed)
        await trio.sleep(1)
        resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
        try:
            await trio.sleep(10)
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        tasks.cancel_scope.cancel()
    assert not changes
