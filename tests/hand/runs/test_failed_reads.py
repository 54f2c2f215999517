"""A read that fails ends with its cause, and is audited."""

import os
import signal

from meshd_protocol import methods
from meshd_protocol.messages.runs import Attach, Call, Cancel, Status, Watch
from meshd_protocol.wire.convert import decode
from tests.devices import pair
from tests.nodes import impersonated


def test_a_path_that_cannot_be_judged_is_refused_and_audited(laptop, new_device):
    pair(laptop, hand := new_device("hand"))
    with laptop.connect() as mesh:
        done = mesh.call("hand", "read_file", path="a\0b")
    assert done.state == "rejected"
    assert [entry["id"] for entry in hand.request("audit")["entries"]] == [done.id]


async def test_a_cancel_on_the_heels_of_a_failed_read_gives_one_outcome_with_its_cause(new_device):
    caller, hand = new_device("caller"), new_device("hand")
    pair(caller, hand)
    (hand.shared / "image").write_bytes(b"\0")
    caller.kill()
    async with impersonated(caller) as node:
        link = await node.links.wait_for(node.peers.named("hand"))
        for id in map(str, range(20)):  # The Hand runs its tasks in a random order.
            read = Attach(id, link.epoch, Watch(), Call(id, "read_file", {"path": "image"}))
            os.kill(hand.pid, signal.SIGSTOP)  # So that it hears both at once.
            reading = link.connection.open(methods.RUN_ATTACH, read)
            link.connection.open(methods.RUN_CANCEL, Cancel(id, link.epoch))
            os.kill(hand.pid, signal.SIGCONT)
            status = decode(await reading.reply(), Status)
            assert (status.state, status.error.code) in {("failed", "invalid"), ("cancelled",) * 2}
