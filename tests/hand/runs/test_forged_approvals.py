"""A paired device whose meshd was changed: it holds its own key, and sends what it likes."""

import os

import pytest
import trio
from attrs import evolve

from meshd_protocol import methods
from meshd_protocol.crypto.digests import approve, digest
from meshd_protocol.errors import MeshError
from meshd_protocol.messages.admin import AddRule
from meshd_protocol.messages.approvals import Decide
from meshd_protocol.messages.runs import Attach, Call, Watch
from meshd_protocol.wire.convert import unstructure
from tests.nodes import impersonated
from tests.policies import set_policy

pytestmark = pytest.mark.needs("bwrap")


class Rogue:
    def __init__(self, device, hand, link):
        self.device, self.hand, self.link = device, hand, link

    def call(self, origin="model"):
        return Call(os.urandom(8).hex(), "run", {"argv": ["true"]}, origin)

    def sign(self, call, *, hand=None, epoch=None, **decision):
        facts = (digest(self.device.id, call), hand or self.hand.id, epoch or self.link.epoch)
        return approve(self.device.identity, *facts, **decision)

    async def send(self, call):
        """Whether the Hand cleared the call to run."""
        request = Attach(call.id, self.link.epoch, Watch("start", False), call)
        status = await self.link.connection.request(methods.RUN_ATTACH, request)
        return status.state not in ("waiting", "rejected")

    async def approves(self, call, **decision):
        """Whether the Hand takes its approval of a call that it has not cleared."""
        assert not await self.send(call)
        try:
            await self.decide(call, self.sign(call, **decision))
        except MeshError:
            return False
        return True

    async def decide(self, call, approval, **extra):
        decision = Decide(self.device.id, call.id, unstructure(approval) | extra)
        await self.link.connection.request(methods.APPROVAL_DECIDE, decision)


@pytest.fixture(scope="module")
def stopped(laptop, study):
    laptop.kill()


@pytest.fixture
async def rogue(stopped, laptop, study):
    set_policy(study, {laptop: "work"})
    async with impersonated(laptop) as node:
        yield Rogue(node.device, study, await node.links.wait_for(node.peers.named("study")))


FORGERIES = {
    "other arguments": lambda rogue, call: rogue.sign(evolve(call, args={"argv": ["false"]})),
    "another id": lambda rogue, call: rogue.sign(evolve(call, id="other")),
    "another origin": lambda rogue, call: rogue.sign(evolve(call, origin="direct")),
    "another hand": lambda rogue, call: rogue.sign(call, hand=rogue.device.id),
    "another epoch": lambda rogue, call: rogue.sign(call, epoch=b"before the restart"),
    "a denial turned round": lambda rogue, call: evolve(rogue.sign(call, allow=False), allow=True),
    "made to last": lambda rogue, call: evolve(rogue.sign(call), lasts=60.0),
    "in the owner's name": lambda rogue, call: evolve(rogue.sign(call), approver=rogue.hand.id),
    "no signature": lambda rogue, call: evolve(rogue.sign(call), signature=b""),
    "no key": lambda rogue, call: evolve(rogue.sign(call), approver="nobody"),
    "a kind not accepted": lambda rogue, call: rogue.sign(call, by="auto"),
}


async def test_a_forged_or_reused_approval_is_refused(rogue):
    for name, forge in FORGERIES.items():
        call = rogue.call()
        assert not await rogue.send(call), name
        with pytest.raises(MeshError, match="refused the approval"):
            await rogue.decide(call, forge(rogue, call))
        with pytest.raises(MeshError, match="Unknown key"):
            await rogue.decide(call, rogue.sign(call), sandbox=False)
        await rogue.decide(call, rogue.sign(call))
        with trio.fail_after(45):  # It leaves `waiting` once the policy has been asked again.
            while not await rogue.send(call):
                await trio.sleep(0.02)


async def test_the_owner_chooses_whose_approvals_count_and_of_what_kind(rogue, laptop, study):
    set_policy(study, {laptop: {"access": "work", "accept": ["auto"]}})
    assert await rogue.approves(rogue.call(), by="auto")
    assert not await rogue.approves(rogue.call(), by="review")
    assert await rogue.send(rogue.call("direct"))
    set_policy(study, {laptop: {"access": "work", "approver": False}})
    assert not await rogue.approves(rogue.call("direct"))
    assert not await rogue.approves(rogue.call())


async def test_no_approval_or_message_widens_the_policy(rogue, laptop, study):
    set_policy(study, {laptop: {"access": "read", "approver": True}})
    assert not await rogue.approves(rogue.call())
    assert not await rogue.send(rogue.call("direct"))
    rule = AddRule({"effect": "allow", "tool": "run"})
    with pytest.raises(MeshError, match="not open to another device"):
        await rogue.link.connection.request(methods.POLICY_ADD, rule)
