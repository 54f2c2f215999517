"""When a plan is due. Times are whole seconds of Unix time, and nothing here reads a clock."""

from datetime import datetime, timedelta
from typing import Final
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from cronsim import CronSim, CronSimError

from meshd_protocol.errors import Code, MeshError, nearest
from meshd_protocol.workflows.schedules import Plan

_NICKNAMES: Final = {
    "@hourly": "0 * * * *",
    **dict.fromkeys(("@daily", "@midnight"), "0 0 * * *"),
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    **dict.fromkeys(("@yearly", "@annually"), "0 0 1 1 *"),
}
_LONGEST_LINE: Final = 500
_FORM: Final = "Write minute, hour, day of month, month and day of week, as in '30 6 * * mon-fri'."
_UNITS: Final = {"d": 86400, "h": 3600, "m": 60, "s": 1}


def next_due(plan: Plan, added: int, after: float) -> int:
    """The first time later than `after`. Intervals count from `added`, so they never drift."""
    if plan.every:
        return added + plan.every * (int((after - added) // plan.every) + 1)
    line = _line(plan)
    wrong = f"The cron line '{plan.cron:.80}'"
    if line.lstrip().startswith("@"):
        raise MeshError(Code.INVALID, f"{wrong} is none of {', '.join(_NICKNAMES)}. {_FORM}")
    # cronsim would take a sixth field for seconds, where other programs have a year or a user.
    if len(line.split()) != 5 or len(line) > _LONGEST_LINE:
        raise MeshError(Code.INVALID, f"{wrong} must have 5 short fields. {_FORM}")
    is_wildcard = any(field.startswith("*") for field in line.split()[:2])
    try:
        due = (_next_match if is_wildcard else _next_time_of_day)(
            line, zone_named(plan.zone), after
        )
    except CronSimError as error:
        raise MeshError(Code.INVALID, f"{wrong} has a {str(error).lower()}. {_FORM}") from None
    if due is None:
        raise MeshError(Code.INVALID, f"{wrong} names a day that never comes. {_FORM}")
    return int(due)


def _next_time_of_day(line: str, zone: ZoneInfo, after: float) -> float | None:
    """A time that the clocks skip comes as they jump. One that they repeat comes only once."""
    times = (each.timestamp() for each in CronSim(line, datetime.fromtimestamp(int(after), zone)))
    return next((each for each in times if each > after), None)


def _next_match(line: str, zone: ZoneInfo, after: float) -> float | None:
    """Whenever the clocks show a match. Given the zone, cronsim misses some at a half-hour jump."""

    def wall(seconds: float) -> datetime:
        return datetime.fromtimestamp(int(seconds), zone).replace(tzinfo=None)

    jump = abs(wall(after + _UNITS["d"]) - wall(after) - timedelta(days=1))
    found: list[float] = []
    for shown in CronSim(line, wall(after) - jump):
        times = (shown.replace(tzinfo=zone, fold=fold).timestamp() for fold in (0, 1))
        found += (each for each in times if each > after and wall(each) == shown)
        if found and shown >= wall(after) + jump:
            break
    return min(found, default=None)


def in_words(plan: Plan) -> str:
    if not plan.every:
        return f"{' '.join(plan.cron.split())} ({plan.zone})"
    return f"every {interval_text(plan.every)}"


def explained(plan: Plan) -> str:
    """The times of a plan that `next_due` takes, for someone who reads no cron."""
    if plan.every:
        return f"Every {interval_text(plan.every)}"
    return CronSim(_line(plan), datetime.min).explain()


def interval_text(seconds: int) -> str:
    """As a person types it, such as `1h30m`."""
    text = ""
    for unit, length in _UNITS.items():
        count, seconds = divmod(seconds, length)
        text += f"{count}{unit}" if count else ""
    return text


def _line(plan: Plan) -> str:
    return _NICKNAMES.get(plan.cron.strip().lower(), plan.cron)


def zone_named(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        hint = nearest(name, available_timezones()) or " Write one such as Europe/Berlin or UTC."
        raise MeshError(Code.INVALID, f"There is no time zone '{name:.60}'.{hint}") from None
