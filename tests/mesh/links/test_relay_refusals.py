"""What a relay, and a Hand that is asked to revoke, do with requests that meshd never sends."""

import pytest

from meshd_protocol import methods
from meshd_protocol.errors import MeshError
from meshd_protocol.messages.links import ById
from tests.devices import pair
from tests.nodes import impersonated


async def test_a_relay_is_no_open_proxy_and_an_approver_cannot_revoke_the_hand_itself(new_device):
    gateway = new_device("gateway", relayed=2)
    laptop, study = new_device("laptop"), new_device("study")
    for device in (laptop, study):
        pair(device, gateway)
    laptop.kill()
    async with impersonated(laptop) as node:
        link = (await node.links.wait_for(node.peers.named("gateway"))).connection

        async def refusal(method, id):
            with pytest.raises(MeshError) as refused:
                await link.request(method, ById(id))
            return refused.value.code

        assert await refusal(methods.RELAY_OPEN, study.id) == "denied"  # Though it has admin.
        gateway.grant(laptop, relay=True)
        for target in ("0" * 64, f"127.0.0.1:{study.port}", "study", gateway.id, laptop.id):
            assert await refusal(methods.RELAY_OPEN, target) == "unreachable"
        for _ in range(2):
            link.open_unchecked(methods.RELAY_OPEN.name, {"id": study.id})
        assert await refusal(methods.RELAY_OPEN, study.id) == "busy"

        policy = gateway.policy.read_text()
        for target in (gateway.id, laptop.id, "local", "study", ""):
            assert await refusal(methods.PEER_REVOKE, target) == "invalid"
        assert gateway.policy.read_text() == policy
