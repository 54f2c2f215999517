import trio

from meshd_nodes.mesh.links.state import LinkState


async def test_a_flood_of_relay_offers_cannot_keep_every_dial_from_ending():
    state = LinkState()

    def offer_cuts_it_short():
        state.dial = trio.CancelScope()
        state.try_new_route()
        return state.dial.cancel_called

    assert [offer_cuts_it_short() for _ in range(3)] == [True, False, False]
    assert state.dial_requests == 3  # Each route is still tried, by the next dial.
    state.requests_tried = state.dial_requests
    assert offer_cuts_it_short()
