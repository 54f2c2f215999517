import os
import random
import signal
import socket
import struct
from contextlib import ExitStack, suppress

import psutil
import pytest

from meshd import MeshError
from meshd_nodes.client import requests
from meshd_protocol.wire import frames
from meshd_protocol.wire.codec import pack
from tests.devices import eventually, is_alive, pair
from tests.proxy import Cut, Proxy

MIB = 1024 * 1024


@pytest.fixture(scope="module")
def linked(module_device):
    laptop, study = module_device("laptop"), module_device("study", handshake_seconds=2)
    proxy = Proxy(study)
    pair(laptop, study, at=proxy.address)
    yield laptop, study, proxy
    proxy.close()


def echoes(caller, target="study"):
    with caller.connect() as mesh:
        return mesh.run(target, ["echo", "here"]).stdout == b"here\n"


def links_of(device):
    sockets = psutil.Process(device.pid).net_connections("tcp")
    return [each for each in sockets if each.status == psutil.CONN_ESTABLISHED]


def is_dropped_in_silence(connection):
    with suppress(ConnectionResetError):
        return connection.recv(1) == b""
    return True


SPOILERS = {
    "altered": lambda data: [data[:-1] + bytes([data[-1] ^ 1])],
    "replayed": lambda data: [data, data],
    "dropped": lambda data: [],
}


@pytest.mark.parametrize("fault", [*SPOILERS, "reordered"])
def test_a_spoilt_frame_closes_the_link_and_is_not_acted_on(linked, fault):
    laptop, study, proxy = linked
    eventually(lambda: laptop.sees(study))
    log, held = study.shared / fault, []

    def tamper(message):
        if message.number == 0:  # No new link until the test has looked.
            return []
        if not message.inbound or (len(message.data) < 200 and not held):
            return [message.data]
        held.append(message.data)
        if fault == "reordered":
            return held[::-1] if len(held) == 2 else []
        return SPOILERS[fault](message.data) if len(held) == 1 else [message.data]

    proxy.tamper = tamper
    with laptop.connect() as mesh:
        run = mesh.start("study", "run", {"command": f"echo ran >> {log}"})
        eventually(lambda: held)
        mesh.open("tool.list", device="study")  # The frame after it shows that one is missing.
        eventually(lambda: not study.sees(laptop))
        assert fault == "replayed" or not log.exists()
        proxy.heal()
        proxy.drop()
        assert run.wait().state == "succeeded"
    assert log.read_text() == "ran\n"


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"GET / HTTP/1.1\r\nHost: study\r\n\r\n",
        random.Random(1).randbytes(4096),
        b"meshd/L\0\x30" + random.Random(2).randbytes(48),
        b"meshd/L\0\0",
        b"meshd/L\xff\xff",
        b"meshd/P\0\3abc",
        b"meshd/P\x10\0" + b"\x91" * 4096,
    ],
    ids=["silence", "http", "noise", "stranger", "empty", "huge", "bad guess", "deep guess"],
)
def test_garbage_on_the_port_gets_no_answer(linked, data):
    laptop, study, _ = linked
    with socket.create_connection(("127.0.0.1", study.port), timeout=60) as connection:
        connection.sendall(data)
        assert is_dropped_in_silence(connection)
    assert echoes(laptop)


def test_500_idle_connections_cost_little_and_lock_no_peer_out(linked):
    laptop, study, proxy = linked
    daemon = psutil.Process(study.pid)
    memory, descriptors = daemon.memory_info().rss, daemon.num_fds()
    with ExitStack() as flood:
        address = ("127.0.0.1", study.port)
        idle = [flood.enter_context(socket.create_connection(address, 60)) for _ in range(500)]
        proxy.drop()
        eventually(lambda: laptop.sees(study))
        assert echoes(laptop)
        assert daemon.num_fds() < descriptors + 80
        assert daemon.memory_info().rss < memory + 8 * MIB
        assert all(map(is_dropped_in_silence, idle))


def test_a_10_mib_argument_or_result_arrives_whole_and_a_larger_one_is_refused_by_name(linked):
    laptop, study, proxy = linked
    eventually(lambda: laptop.sees(study))
    before = proxy.connections
    with laptop.connect() as mesh:
        text = random.Random(3).randbytes(5 * MIB).hex()
        assert mesh.call("study", "write_file", path="large", content=text).error is None
        read = mesh.call("study", "read_file", path="large")["content"]
        assert {read, (study.shared / "large").read_text()} == {text}
        (study.shared / "large").write_text(2 * text)
        assert mesh.call("study", "read_file", path="large").error.code == "too_large"
        with pytest.raises(MeshError, match=r"16 MiB \(limits.message_mib\)"):
            mesh.call("study", "run", command="x" * (17 * MIB))
        assert mesh.run("study", ["true"]).state == "succeeded"
    assert proxy.connections == before


def test_a_hand_with_a_lower_limit_refuses_by_name_and_the_link_lives(linked, new_device):
    laptop, small = linked[0], new_device("small", message_mib=1)
    pair(laptop, small)
    with laptop.connect() as mesh:
        runs = [mesh.start("small", "run", {"command": "x" * (2 * MIB)}, id="big") for _ in "ab"]
        for done in [run.wait() for run in runs]:
            assert (done.state, done.error.code) == ("rejected", "too_large")
    assert echoes(laptop, "small")


@pytest.mark.parametrize("target", ["local", "study"])
@pytest.mark.parametrize("fault", ["a gap in stdin", "an oversized note"])
def test_a_faulty_client_harms_only_itself(linked, target, fault):
    laptop = linked[0]
    with laptop.connect() as mesh:
        run = mesh.start(target, "run", {"argv": ["cat"]}, feeds=True)
        assert run.wants_input()
        put, channel = run.exchange.session.outgoing.put, run.exchange.number
        if fault == "a gap in stdin":
            mesh.act(put, frames.DATA, channel, b"x", frames.POSITION.pack(0, 99))
        else:
            mesh.act(put, frames.NOTE, channel, bytes(17 * MIB))
        with suppress(MeshError):
            mesh.result(mesh.act(requests.cancel, run.exchange))
    assert laptop.request("status")["pid"] == laptop.pid
    assert echoes(laptop, target)


def test_a_client_with_the_wrong_token_gets_nothing(linked):
    login, request = pack({"token": "guess"}), pack(["status", {}])
    with socket.socket(socket.AF_UNIX) as client:
        client.connect(str(linked[0].state / "socket"))
        header = struct.pack("!IBQ", 9 + len(request), frames.OPEN, 1)
        client.sendall(len(login).to_bytes(2) + login + header + request)
        assert is_dropped_in_silence(client)


def test_an_unknown_method_is_refused_by_name(linked):
    with pytest.raises(MeshError, match=r"method 'statis'.*Did you mean 'status'"):
        linked[0].request("statis")


def test_a_silent_link_is_declared_dead_and_a_quiet_one_is_not(new_device, new_proxy):
    laptop, study = new_device("laptop", silence_seconds=1.5), new_device("study")
    proxy, heard = new_proxy(study), []
    pair(laptop, study, at=proxy.address)
    proxy.tamper = lambda message: heard.append(message) or [message.data]
    # The study's own limit is ten times as long, so it must beat at the laptop's pace.
    eventually(lambda: sum(message.inbound for message in heard) > 6)
    assert all(message.number for message in heard), "the link was dialled again"
    proxy.stall()
    eventually(lambda: not laptop.sees(study))
    proxy.heal()
    eventually(lambda: laptop.sees(study))


def test_one_link_stands_after_a_new_port_and_after_both_dial_at_once(new_device):
    laptop, study = new_device("laptop"), new_device("study")
    pair(laptop, study)

    def settled():
        eventually(lambda: laptop.sees(study) and study.sees(laptop))
        assert echoes(laptop)
        eventually(lambda: len(links_of(laptop)) == len(links_of(study)) == 1)
        return len(laptop.request("peers")["peers"]) == len(study.request("peers")["peers"]) == 1

    assert settled()  # After a pairing, both dial.
    study.kill()
    (study.state / "port").unlink()
    study.up()
    assert settled()
    os.kill(laptop.pid, signal.SIGSTOP)  # Asleep, while the other restarts and dials.
    try:
        study.kill()
        study.up()
    finally:
        os.kill(laptop.pid, signal.SIGCONT)
    assert settled()


def test_unpairing_stops_the_peers_run_and_refuses_its_next_call(linked, new_device):
    laptop, desk = linked[0], new_device("desk")
    pair(laptop, desk)
    client = laptop.spawn("run", "desk", "--shell", "echo $$; exec sleep 600", text=True)
    program = int(client.stdout.readline())
    assert desk.json("unpair", "laptop") == {"unpaired": "laptop"}
    eventually(lambda: not is_alive(program))
    assert client.wait() == 255
    assert "unpaired" in client.stderr.read()
    assert laptop.json("call", "desk", "info")["error"]["code"] == "denied"
    assert not laptop.sees(desk)
    assert laptop.id not in desk.policy.read_text()


def test_a_broken_policy_does_not_hold_up_an_unpair(linked, new_device):
    laptop, shed = linked[0], new_device("shed")
    pair(laptop, shed)
    shed.policy.write_text("nonsense")
    done = shed.cli("unpair", "laptop")
    assert "laptop is unpaired" in done.stderr
    assert shed.request("peers") == {"peers": []}


def test_a_signal_whose_answer_is_lost_is_not_sent_again(linked):
    laptop, _, proxy = linked

    def lose_one_answer(message):
        if message.inbound:
            return [message.data]
        proxy.heal()
        raise Cut

    with laptop.connect() as mesh:
        assert echoes(laptop)
        proxy.tamper = lose_one_answer
        with pytest.raises(MeshError) as raised:
            mesh.request("run.nudge", {"id": "any", "signal": "INT"}, "study")
    assert raised.value.code == "link_lost"
