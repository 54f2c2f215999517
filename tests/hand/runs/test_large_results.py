"""A result that gets a file holds up no other call, and is kept for a caller who has not had it."""

import sys

import pytest

from meshd_nodes.limits import MIB
from tests.devices import eventually, pair

TEXT = "word\n" * MIB

# A disk on which a result's sync lasts for as long as the file ~/slow exists.
SLOW_DISK = """
import os, sys, time
sync, slow = os.fsync, os.path.expanduser("~/slow")
def fsync(file):
    while ".result" in os.readlink(f"/proc/self/fd/{file}") and os.path.exists(slow):
        time.sleep(0.01)
    sync(file)
os.fsync = fsync
from meshd.daemon import main
sys.exit(main())
"""


def results(hand):
    return [*hand.state.glob("output/*.result/*")]


def fill(hand):
    """With output that is all delivered."""
    with hand.connect() as mesh:
        for _ in range(20):
            assert len(mesh.run("local", ["head", "-c", str(MIB), "/dev/zero"]).stdout) == MIB


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_slow_disk_holds_up_only_that_call_and_a_late_cancel_changes_nothing(new_device):
    desk = new_device("desk", up=False)
    desk.command = [sys.executable, "-c", SLOW_DISK]
    desk.spawn()
    eventually((desk.state / "endpoint").exists)
    (desk.home / "Mesh").mkdir(exist_ok=True)
    (desk.home / "Mesh" / "book").write_text(TEXT)
    (slow := desk.home / "slow").touch()
    with desk.connect() as mesh:
        mesh.start("local", "read_file", {"path": "book"}, id="book", detach=True).wait()
        eventually(lambda: results(desk))
        assert mesh.call("local", "list_dir").state == "succeeded"
        assert mesh.request("call.stop", {"peer": "local", "id": "book"})["state"] == "stopping"
        slow.unlink()
        done = mesh.wait("book")
    assert (done.state, done.error, done.result["content"] == TEXT) == ("succeeded", None, True)


@pytest.fixture
def hand(new_device):
    hand = new_device("hand", all_output_mib=16)
    (hand.shared / "book").write_text(TEXT)
    return hand


def test_it_outlasts_delivered_output_until_it_has_been_fetched(new_device, hand):
    pair(caller := new_device("caller"), hand)
    with caller.connect() as mesh:
        mesh.start("hand", "read_file", {"path": "book"}, id="book", detach=True).wait()
        eventually(lambda: results(hand))
        fill(hand)
        assert mesh.wait("book").result
        assert mesh.call("hand", "read_file", path="book").result
    fill(hand)
    assert not results(hand)


def test_a_reply_that_is_stuck_in_a_dead_link_is_not_a_delivery(new_device, hand, new_proxy):
    proxy = new_proxy(hand)
    pair(caller := new_device("caller"), hand, at=proxy.address)
    hand.add_rule(effect="ask", tool="read_file")
    with caller.connect("model") as mesh:
        reading = mesh.start("hand", "read_file", {"path": "book"}, id="book")
        eventually(lambda: "book" in hand.cli("approvals").stdout)
        proxy.stall()
        hand.cli("approve", "book", check=True)
        eventually(lambda: results(hand))
        fill(hand)
        proxy.drop()
        proxy.heal()
        assert reading.wait().result
