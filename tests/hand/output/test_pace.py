from collections import deque

import pytest

from meshd import Output
from meshd_nodes.hand.output.pace import Pace
from tests.devices import eventually

FRAME = 4096


@pytest.mark.parametrize("rate", [30e3, 1e6, 10e6])
@pytest.mark.parametrize("round_trip", [0.001, 0.1, 0.6])
def test_a_screen_is_kept_busy_and_is_never_far_behind(rate, round_trip):
    pace, acks, now, free_at, sent, acknowledged = Pace(0), deque(), 0.0, 0.0, 0, 0
    drawn = []
    while now < 30:
        while sent < acknowledged + pace.window(now):
            pace.sent(sent := sent + FRAME, now)
            free_at = max(free_at, now + round_trip / 2) + FRAME / rate
            acks.append((free_at + round_trip / 2, sent))
            assert free_at - now < 0.8 + round_trip
        now, acknowledged = acks.popleft()
        pace.acknowledged(acknowledged, now)
        drawn.append(now)
    assert sum(at > 25 for at in drawn) * FRAME / 5 > 0.6 * min(rate, 2e6 / round_trip)


def test_a_program_does_not_wait_while_a_screen_catches_up(laptop, study):
    much = "head -c 5000000 /dev/zero"
    line = f"{much}; > behind; until [ -e watched ]; do sleep 0.02; done; {much}; > through"
    with laptop.connect() as mesh:
        laptop.cli("run", "study", "--detach", "--id", "backlog", "--shell", line, check=True)
        eventually((study.shared / "behind").exists)
        run = mesh.follow("backlog", "study", screen=True)
        next(event for event in run if isinstance(event, Output))  # It reads no more.
        (study.shared / "watched").touch()
        eventually((study.shared / "through").exists)
