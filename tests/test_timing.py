"""When schedules fire, with no daemon and no clock."""

from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from attrs import evolve
from hypothesis import example, given, settings
from hypothesis import strategies as st

from meshd_nodes.mind.schedules.entry import StoredSchedule
from meshd_nodes.timing import next_due
from meshd_protocol.errors import MeshError
from meshd_protocol.workflows.schedules import Plan

DAY = 86400
# Clocks that change at 2:00, at midnight, by half an hour and by two hours.
CHANGES = [
    (zone, int(datetime.fromisoformat(f"{day}T12:00").replace(tzinfo=ZoneInfo(zone)).timestamp()))
    for zone, days in {
        "Europe/Berlin": ("2025-03-29", "2025-10-25"),
        "America/New_York": ("2025-03-08", "2025-11-01"),
        "America/Santiago": ("2025-04-05", "2025-09-06"),
        "America/Havana": ("2025-03-08", "2025-11-01"),
        "Australia/Lord_Howe": ("2025-04-05", "2025-10-04"),
        "Antarctica/Troll": ("2025-03-29", "2025-10-25"),
    }.items()
    for day in days
]
changes = st.sampled_from(CHANGES)
small_hours = st.sampled_from([23, 0, 1, 2, 3])
around_the_change = st.floats(10 * 3600, 17 * 3600)


def cron(line, zone="UTC"):
    return Plan("p", cron=line, zone=zone, ask="?")


def times(plan, start, end):
    while (start := next_due(plan, 0, start)) <= end:
        yield start


def wall(seconds, zone):
    return datetime.fromtimestamp(seconds, ZoneInfo(zone)).replace(tzinfo=None)


@settings(max_examples=50)
@given(changes, small_hours, st.integers(0, 59), around_the_change)
def test_a_time_of_day_fires_once_a_day_as_soon_as_the_clock_has_reached_it(
    change, hour, minute, offset
):
    zone, noon = change
    plan, expected = cron(f"{minute} {hour} * * *", zone), []
    wanted = wall(noon, zone).replace(hour=hour, minute=minute)
    wanted += (wall(noon, zone) - wall(noon - DAY, zone)) * (hour < 12)
    for at in range(noon, noon + 2 * DAY, 60):
        if wall(at, zone) >= wanted:
            expected.append(at)
            wanted += wall(noon, zone) - wall(noon - DAY, zone)
    assert list(times(plan, noon, noon + 2 * DAY - 60)) == expected
    # Whenever a restart comes, even within the repeated hour.
    assert next_due(plan, 0, noon + offset) == next(at for at in expected if at > noon + offset)


@example(CHANGES[9], 15, 3, 10 * 3600)
@example(CHANGES[1], 1, 2, 14.9 * 3600)
@given(changes, st.sampled_from([1, 10, 15, 60]), small_hours | st.none(), around_the_change)
def test_a_wildcard_fires_whenever_the_clock_shows_a_match(change, step, hour, offset):
    zone, noon = change
    plan = cron(f"*/{step} {'*' if hour is None else hour} * * *", zone)
    minutes = range(noon + int(offset) // 60 * 60 + 60, noon + 3 * DAY, 60)
    shown = ((at, wall(at, zone)) for at in minutes)
    first = next(at for at, time in shown if not time.minute % step and hour in (None, time.hour))
    assert next_due(plan, 0, noon + offset) == first


@given(st.integers(1, 1000), st.lists(st.floats(-5000, 5000), max_size=40), st.integers(1, 50))
def test_missed_times_become_one_firing_and_no_id_is_used_twice(every, jumps, runs):
    """The clock jumps either way, as when the machine sleeps or its time is set."""
    plan, now, fired = Plan("é", every=every, runs=runs, ask="?"), 1_800_000_000, []
    entry = StoredSchedule("id", plan, "me", [], now, next_due(plan, now, now))
    for jump in jumps:
        now += jump
        entry = entry.rewound(now) if jump < 0 else entry
        assert entry.due <= now + 2 * every
        if entry.wakes and entry.wakes <= now:
            entry, firing = entry.begin(now)
            assert entry.after(firing).wakes is None
            entry = entry.after(evolve(firing, state="succeeded", ended=now))
            assert firing.due <= now < entry.due <= now + every
            fired.append(firing)
    assert all((firing.due - entry.added) % every == 0 for firing in fired)
    assert len({firing.id for firing in fired if firing.id.isascii()}) == len(fired) <= runs
    assert (entry.state == "finished") == (len(fired) == runs)


NOON = 1_800_014_400  # In UTC.


def added_at_noon(plan):
    return StoredSchedule("id", plan, "me", [], NOON, next_due(plan, NOON, NOON))


@pytest.mark.parametrize("ahead", [DAY, 40 * DAY, 365 * DAY])
@pytest.mark.parametrize("plan", [cron("30 2 * * *"), Plan("p", every=60, ask="?")])
def test_after_the_clock_was_ahead_the_next_time_fires_under_an_id_of_its_own(plan, ahead):
    before = added_at_noon(plan)
    entry, early = before.begin(NOON + ahead)
    entry = entry.rewound(NOON + 7)
    assert entry.due == before.due and not entry.restored(entry.due)
    assert entry.begin(entry.due)[1].id != early.id


def test_a_clock_that_is_set_back_slightly_does_not_repeat_a_daily_time():
    entry = added_at_noon(cron("30 2 * * *"))
    entry, firing = entry.begin(entry.due)
    assert entry.rewound(firing.due - 300) == entry


def test_a_boot_in_1970_fires_nothing_that_was_not_due():
    before = added_at_noon(cron("@monthly"))
    entry = before.rewound(60)
    assert entry.restored(NOON + DAY).due == before.due
    assert not entry.restored(before.due + 1)


@pytest.mark.parametrize(
    ("line", "zone", "cause"),
    [
        ("61 * * * *", "UTC", "bad minute"),
        ("0 0 30 2 *", "UTC", "bad day-of-month"),
        ("0 0 */31 2 mon#5", "UTC", "never comes"),
        ("* * * * * root", "UTC", "5 short fields"),
        ("@reboot", "UTC", "none of @hourly, @daily"),
        ("@daily", "Europe/Berln", "Did you mean 'Europe/Berlin'"),
        ("@daily", "../../etc/passwd", "no time zone"),
        ("@daily", "Europe", "no time zone"),
    ],
)
def test_a_wrong_line_or_zone_is_refused_with_its_cause(line, zone, cause):
    with pytest.raises(MeshError, match=cause):
        next_due(cron(line, zone), 0, 1_800_000_000)


@given(st.lists(st.text("0123456789*/,-#LW²", min_size=1, max_size=4), min_size=5, max_size=5))
def test_any_line_gives_a_later_time_or_a_refusal(fields):
    try:
        assert next_due(cron(" ".join(fields)), 0, 1_800_000_000.5) > 1_800_000_000.5
    except MeshError as error:
        assert "cron line" in error.message
