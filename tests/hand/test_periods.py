"""Telling from a file's time whether a sandboxed command may have changed it."""

from types import SimpleNamespace

import pytest

from meshd_nodes.hand.sandbox import periods


@pytest.mark.parametrize(
    ("changed", "suspect"),
    [
        *((5.5, False), (9.99, True), (9.0, True)),  # Before, within a tick, in whole seconds.
        *((15.5, True), (25.5, True)),  # The two oldest periods have become one.
        *((45.5, False), (55.5, True), (65.5, False)),
    ],
)
def test_only_a_change_in_a_period_is_suspect(monkeypatch, changed, suspect):
    facts, times = SimpleNamespace(st_ctime=changed), iter([10, 20, 30, 40, 50, 60])
    monkeypatch.setattr(periods, "time", SimpleNamespace(time=times.__next__))
    monkeypatch.setattr(periods, "os", SimpleNamespace(lstat=lambda path: facts))
    monkeypatch.setattr(periods, "_MOST_EDGES", 4)
    known = periods.Periods()
    for _ in range(3):
        with known.running(), known.running():
            pass
    assert known.may_have_changed("file") == suspect
