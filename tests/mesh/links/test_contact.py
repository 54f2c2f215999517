import trio

from meshd_nodes.mesh.links.contact import Contact


async def test_a_flood_of_relay_offers_cannot_keep_every_dial_from_ending():
    contact = Contact()

    def offer_cuts_it_short():
        contact.dial = trio.CancelScope()
        contact.try_new_route()
        return contact.dial.cancel_called

    assert [offer_cuts_it_short() for _ in range(3)] == [True, False, False]
    assert contact.nudges == 3  # Each route is still tried, by the next dial.
    contact.nudges_tried = contact.nudges
    assert offer_cuts_it_short()
