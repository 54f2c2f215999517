"""The poller of the chat and the web page, on a virtual clock."""

import trio

from meshd_nodes.face.polling import Poll, Poller
from meshd_protocol.errors import Code, MeshError


async def test_only_changes_are_told_and_a_failure_keeps_the_last_value(nursery, autojump_clock):
    async def fetch():
        outcome = next(outcomes, "b")
        if outcome == "hang":
            await trio.sleep_forever()
        if outcome == "fail":
            raise MeshError(Code.DENIED, "No.")
        return outcome

    def note():
        told.append((trio.current_time(), poll.value, poll.failure and poll.failure.code))

    outcomes, told, poller = iter(["a", "a", "fail", "fail", "hang"]), [], Poller()
    poll = poller.add(Poll(fetch, note, every=2, timeout=10))
    poller.start(nursery)
    await trio.sleep(100)
    assert told == [(0, "a", None), (4, "a", "denied"), (18, "a", "timed_out"), (20, "b", None)]


async def test_a_hurry_during_a_query_is_not_lost(nursery, autojump_clock):
    async def fetch():
        began.append(trio.current_time())
        await trio.sleep(2)

    began, poller = [], Poller()
    poller.start(nursery)
    poller.add(Poll(fetch, lambda: None, every=60))
    for pause in (1, 9):
        await trio.sleep(pause)
        poller.hurry()
    await trio.sleep(30)
    assert began == [0, 2, 10]
