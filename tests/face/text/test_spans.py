"""Lengths of time on approvals."""

from meshd_nodes.face.text.approvals import span


def test_a_length_of_time_is_told_in_the_units_that_a_person_would_use():
    told = [span(seconds) for seconds in (45, 600, 3599, 477 * 60, 8 * 3600)]
    assert told == ["45 s", "10 min", "1 h", "7 h 57 min", "8 h"]
