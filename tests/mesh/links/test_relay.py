"""A laptop and a study that cannot reach each other, and a gateway that reaches both."""

import json
import random
import subprocess

import psutil
import pytest

from meshd import MeshError
from meshd_nodes.client.outcome import Output, Progress
from tests.devices import eventually, is_alive, pair
from tests.namespaces import NO_MULTICAST

pytestmark = pytest.mark.needs("root", "ip", "nft")
MIB = 2**20


def wall_off(study, laptop):
    study.host.firewall(
        NO_MULTICAST, "meta nfproto ipv6 drop", f"ip saddr {laptop.host.address} drop"
    )


def route(caller, hand):
    view = caller.view_of(hand)
    return view["online"] and (view["via"] or "direct")


def show_code(study):
    showing = study.spawn("pair", "--json", "--access", "admin", "--share", study.shared)
    return json.loads(showing.stdout.readline())["code"]


@pytest.fixture(scope="module")
def devices(module_network, module_device):
    laptop, gateway, study = (
        module_device(name, host=module_network.host(), handshake_seconds=1.5)
        for name in ("laptop", "gateway", "study")
    )
    wall_off(study, laptop)
    for device in (laptop, study):
        pair(device, gateway, "none", at=f"{gateway.host.address}:{gateway.port}")
    code = show_code(study)
    refusal = laptop.json("pair", code, "--via", "gateway")["error"]["message"]
    assert "meshd grant laptop --relay" in refusal
    assert "relay" in gateway.cli("grant", "laptop", "--relay", check=True).stdout
    eventually(lambda: laptop.json("pair", code, "--via", "gateway").get("paired") == "study")
    return laptop, gateway, study


@pytest.fixture
def relayed(devices):
    laptop, gateway, study = devices
    if not is_alive(gateway.pid):  # A test has left the two on a direct link.
        gateway.up()
        wall_off(study, laptop)
        laptop.kill()
        laptop.up()
    eventually(lambda: route(laptop, study) == route(study, laptop) == "gateway")
    return devices


def test_devices_that_paired_through_a_relay_work_through_it_and_peers_shows_that(relayed):
    laptop, gateway, _ = relayed
    data = random.Random(1).randbytes(12 * MIB)
    assert laptop.cli("run", "study", "cat", input=data, text=False).stdout == data
    (line,) = (each for each in laptop.cli("peers").stdout.splitlines() if "study" in each)
    assert [*line.split()[:2], *line.split()[4:6]] == ["study", "online", "via", "gateway"]
    assert gateway.json("audit") == []


def test_a_wrong_name_behind_the_relay_is_refused_with_the_right_one(relayed):
    laptop, _, _ = relayed
    error = laptop.json("pair", "7-amber-tiger", "--via", "gateway", "--at", "stduy")["error"]
    assert "Did you mean 'study'?" in error["message"]


def test_the_relay_never_holds_what_it_carries_in_the_clear(relayed):
    laptop, gateway, _ = relayed
    secret = random.Random(2).randbytes(16).hex().encode()
    with laptop.connect() as mesh:
        assert mesh.run("study", ["cat"], input=secret * 50_000).stdout == secret * 50_000

    def holds(device):
        with (
            open(f"/proc/{device.pid}/maps") as maps,
            open(f"/proc/{device.pid}/mem", "rb", 0) as mem,
        ):
            for span, modes, *_ in map(str.split, maps):
                start, end = (int(each, 16) for each in span.split("-"))
                if modes == "rw-p" and mem.seek(start) and secret in mem.read(end - start):
                    return True
        return False

    assert holds(laptop)
    assert not holds(gateway)


def test_a_receiver_that_has_stopped_costs_the_relay_little_and_holds_up_nobody_else(relayed):
    laptop, gateway, study = relayed
    memory, receiver = psutil.Process(gateway.pid).memory_info, psutil.Process(laptop.pid)
    floods = [
        laptop.spawn("run", "study", "cat", "/dev/zero", stdout=subprocess.DEVNULL)
        for _ in range(4)
    ]
    before = memory().rss
    eventually(lambda: study.request("status")["runs"] == len(floods))
    receiver.suspend()
    try:
        for _ in range(30):  # Each lets the study send more, if it may.
            assert study.request("tool.list", device="gateway")["tools"]
        assert memory().rss - before < 16 * MIB  # The four runs' own windows come to 32.
    finally:
        receiver.resume()
    for flood in floods:
        flood.terminate()
    eventually(lambda: study.request("status")["runs"] == 0)


def test_taking_the_grant_away_ends_the_relayed_link(relayed):
    laptop, gateway, study = relayed
    gateway.cli("grant", "laptop", "--no-relay", check=True)
    with laptop.connect() as mesh, pytest.raises(MeshError) as refusal:
        mesh.request("tool.list", device="study")
    assert refusal.value.code == "unreachable"
    assert not route(study, laptop)
    gateway.grant(laptop, relay=True)


def test_a_new_key_is_learnt_through_a_relay_that_only_the_other_end_may_use(relayed):
    laptop, _, study = relayed
    old = study.id
    eventually(lambda: route(study, laptop))
    assert study.json("rekey", check=True)["waiting"] == []
    assert study.up().id != old
    eventually(lambda: route(laptop, study))
    assert laptop.cli("run", "study", "echo", "here", check=True).stdout == "here\n"


def test_a_run_goes_on_through_a_restart_of_the_relay_and_onto_a_direct_link(relayed):
    laptop, gateway, study = relayed
    with laptop.connect() as mesh:
        run = mesh.start("study", "run", {"command": "echo >> ran; cat"}, feeds=True)

        def echo(data):
            """The news that came before it was back."""
            run.write(data)
            news = []
            for event in run:
                if isinstance(event, Output):
                    assert event.data == data
                    return news
                news.append(event)
            pytest.fail("the run has ended")

        echo(b"relayed")
        gateway.kill()
        gateway.up()
        echo(b"relayed again")
        study.host.firewall()
        news = []
        while route(laptop, study) != "direct" or route(study, laptop) != "direct":
            news += echo(b"in between")
        gateway.kill()
        news += echo(b"direct")
        run.close_stdin()
        assert run.wait().exit_code == 0
    assert not any(each.stale for each in news if isinstance(each, Progress))
    assert (study.shared / "ran").read_text() == "\n"
