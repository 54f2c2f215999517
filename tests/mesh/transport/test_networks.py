"""Real networks and their faults: devices with the default settings, on hosts of their own."""

import hashlib
import json
import os
import random
import signal
import subprocess

import pytest

from tests.devices import eventually, pair
from tests.namespaces import NO_MULTICAST

pytestmark = pytest.mark.needs("root", "ip", "nft", "ss")
NO_CALLERS = "tcp flags & (syn | ack) == syn counter drop"
# Prints, waits for the file `go`, and prints again.
TWO_PARTS = "echo >> ran; echo one; until [ -e go ]; do sleep 0.02; done; echo two"


@pytest.fixture
def two(network, new_device):
    def make(*rules, ipv6=False, **limits):
        hosts = network.host(ipv6=ipv6), network.host(ipv6=ipv6)
        for host in hosts if rules else ():
            host.firewall(*rules)
        return [
            new_device(name, host=host, **limits)
            for name, host in zip(("laptop", "study"), hosts, strict=True)
        ]

    return make


@pytest.fixture(scope="module")
def impatient(module_network, module_device):
    laptop, study = (
        module_device(name, host=module_network.host(), silence_seconds=1)
        for name in ("laptop", "study")
    )
    pair(laptop, study, at=at(study))
    return laptop, study


def at(device):
    return f"{device.host.address}:{device.port}"


def pair_as_shown(joiner, offerer, *, with_at=False):
    showing = offerer.spawn("pair", "--json", "--access", "admin", "--share", offerer.shared)
    shown = json.loads(showing.stdout.readline())
    where = ["--at", shown["at"][0]] if with_at else []
    paired = joiner.json("pair", shown["code"], *where)
    assert paired.get("paired") == offerer.name, paired
    assert showing.wait() == 0


def echoes(caller, target="study"):
    with caller.connect() as mesh:
        return mesh.run(target, ["echo", "here"]).stdout == b"here\n"


def connections(device):
    listing = [*device.host.prefix, "ss", "-Htn", "state", "established"]
    return subprocess.check_output(listing, text=True).splitlines()


def have_one_link(*devices):
    return all(
        len(connections(device)) == 1
        and [peer["online"] for peer in device.request("peers")["peers"]] == [True]
        for device in devices
    )


def begin_two_parts(laptop):
    client = laptop.spawn("run", "study", "--shell", TWO_PARTS)
    assert client.stdout.readline() == b"one\n"
    return client


def finish_two_parts(client, study):
    (study.shared / "go").touch()
    assert (client.stdout.read(), client.wait()) == (b"two\n", 0)
    assert (study.shared / "ran").read_text() == "\n"


def test_the_reachable_address_wins_with_no_wait_for_a_bridge_a_vpn_or_a_link_local_one(
    network, new_device
):
    near, far = network.host(), network.host(plugged=False)
    far.ip("link", "add", "docker0", "up", "type", "bridge")
    far.ip("address", "add", "198.51.100.1/24", "dev", "docker0")
    far.ip("address", "add", "fe80::d0c/64", "nodad", "dev", "docker0")
    for number in range(1, 11):  # More than a device tells its peers.
        far.ip("address", "add", f"203.0.113.{number}/32", "dev", "eth0")
    far.plug_in()
    near.ip("route", "add", "default", "via", far.address)
    silent = "ip daddr { 198.51.100.1, 203.0.113.0/24 } counter drop"
    far.firewall(silent, "meta nfproto ipv6 meta l4proto tcp drop")
    near.firewall(NO_CALLERS)
    # A dial that waited for a silent address would outlast the test.
    laptop = new_device("laptop", host=near, handshake_seconds=600)
    study = new_device("study", host=far)
    pair_as_shown(laptop, study)
    assert laptop.view_of(study)["address"] == at(study)

    near.firewall(NO_CALLERS, NO_MULTICAST)
    laptop.kill()
    assert echoes(laptop.up())
    eventually(lambda: have_one_link(laptop, study))


def test_with_only_ipv6_the_code_alone_pairs_and_so_does_the_form_with_at(two):
    laptop, study = two(ipv6=True)
    pair_as_shown(laptop, study)
    assert echoes(laptop)
    pair_as_shown(study, laptop, with_at=True)
    assert echoes(study, "laptop")


def test_with_no_multicast_at_pairs_and_a_new_address_leaves_one_link_and_the_run_whole(two):
    laptop, study = two(NO_MULTICAST, silence_seconds=600)
    pair_as_shown(laptop, study, with_at=True)
    client = begin_two_parts(laptop)
    for device, other, address in ((study, laptop, "192.0.2.50"), (laptop, study, "192.0.2.60")):
        device.host.move(address)
        eventually(lambda d=device, o=other: o.view_of(d)["address"] == at(d))
    finish_two_parts(client, study)
    eventually(lambda: have_one_link(laptop, study))


def test_discovery_mends_the_link_when_both_move_or_the_one_that_moves_cannot_dial(two):
    no_ipv6 = "meta nfproto ipv6 drop"  # Their link-local addresses stay the same.
    laptop, study = two(no_ipv6, silence_seconds=600)
    pair(laptop, study, at=at(study))

    def is_found_at(address):
        study.host.move(address)
        eventually(lambda: laptop.view_of(study)["address"] == at(study))
        return echoes(laptop) and eventually(lambda: have_one_link(laptop, study))

    laptop.host.firewall(NO_CALLERS, no_ipv6)
    assert is_found_at("192.0.2.50")
    laptop.host.move("192.0.2.60")
    assert is_found_at("192.0.2.51")


def test_with_no_network_at_start_the_daemon_works_and_discovery_starts_when_it_can(
    network, new_device
):
    laptop = new_device("laptop", host=network.host())
    host = network.host(plugged=False)
    host.ip("link", "set", "lo", "down")
    study = new_device("study", host=host)
    assert echoes(study, "local")
    host.ip("link", "set", "lo", "up")
    host.plug_in()
    eventually(lambda: laptop.view_of(study) and study.view_of(laptop))
    pair_as_shown(laptop, study)
    assert echoes(laptop)
    assert study.request("status")["problems"] == []


def test_a_hand_behind_a_firewall_takes_calls_over_the_link_that_it_dialled(two):
    laptop, study = two(NO_MULTICAST)
    study.host.firewall(NO_MULTICAST, NO_CALLERS)
    showing = laptop.spawn("pair", "--json", "--access", "none")
    code = json.loads(showing.stdout.readline())["code"]
    gives = ("--access", "admin", "--share", study.shared)
    study.cli("pair", code, "--at", at(laptop), *gives, check=True)
    assert echoes(laptop)
    laptop.kill()
    assert echoes(laptop.up())
    assert study.host.counted()
    eventually(lambda: have_one_link(laptop, study))


def test_a_paused_daemon_goes_offline_and_comes_back_to_one_link_and_its_run(impatient):
    laptop, study = impatient

    def pause(paused, awake):
        eventually(lambda: awake.sees(paused))
        os.kill(paused.pid, signal.SIGSTOP)
        try:
            eventually(lambda: not awake.sees(paused))
        finally:
            os.kill(paused.pid, signal.SIGCONT)

    client = begin_two_parts(laptop)
    pause(study, laptop)
    pause(laptop, study)
    finish_two_parts(client, study)
    eventually(lambda: have_one_link(laptop, study))


def test_a_stream_is_exact_through_packet_loss_and_a_partition(impatient):
    laptop, study = impatient
    data = random.Random(7).randbytes(4 * 2**20)
    lossy = "meta l4proto tcp numgen inc mod 25 == 0 counter drop"
    for device in (laptop, study):
        device.host.ip("link", "set", "eth0", "gso_max_segs", "4")  # Or a packet is 64 KiB.
        device.host.firewall(lossy)
    with laptop.connect() as mesh:
        run = mesh.start("study", "run", {"argv": ["tee", "copy"]}, feeds=True)
        run.write(data[: len(data) // 2])
        first = next(event for event in run if hasattr(event, "data")).data
        study.host.firewall("meta l4proto tcp drop")
        run.write(data[len(data) // 2 :])
        run.close_stdin()
        eventually(lambda: not laptop.sees(study))
        study.host.firewall(lossy)
        done = run.wait()
    assert done.exit_code == 0
    copies = (first + done.stdout, (study.shared / "copy").read_bytes())
    assert {hashlib.sha256(each).digest() for each in copies} == {hashlib.sha256(data).digest()}
    assert laptop.host.counted()
    for device in impatient:
        device.host.firewall()
