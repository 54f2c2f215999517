"""The part of a schedule's form that says when it fires, and its next firings in words."""

import re
import time
from datetime import datetime
from typing import Final
from zoneinfo import ZoneInfo

from attrs import evolve

from meshd_nodes.face.forms.fields import Field, Option, Typed, Values, choice, whole_number, wrong
from meshd_nodes.face.text.values import duration
from meshd_nodes.timing import explained, interval_text, next_due, zone_named
from meshd_protocol.errors import MeshError
from meshd_protocol.workflows.schedules import Plan, ScheduleDetail

BLANK: Final = {"when": "daily", "at": "09:00", "days": "*"}
_SHOWN: Final = 3
_KINDS: Final = [
    Option("daily", "At a time of day"),
    Option("every", "At an interval"),
    Option("cron", "By a cron line"),
]
_WEEK: Final = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_DAYS: Final = [
    Option("*", "Every day"),
    Option("mon-fri", "Monday to Friday"),
    Option("sat,sun", "Saturday and Sunday"),
    *(Option(day[:3].lower(), f"{day}s") for day in _WEEK),
]


def fields(values: Values, stored: ScheduleDetail | None) -> list[Field]:
    def line(name: str, label: str, example: str, help: str = "") -> Field:
        return Field(name, label, help=help, example=example, code=True, steers=True)

    zone = line("zone", "Time zone", "Europe/Berlin")
    form = "Minute, hour, day of month, month and day of week. Or @daily."
    own = {
        "daily": [line("at", "Time", "06:30"), choice("days", "Days", values, _DAYS), zone],
        "every": [line("every", "Interval", "10m", "Such as 90s, 10m, 1h30m or 1d.")],
        "cron": [line("cron", "Cron line", "30 6 * * mon-fri", form), zone],
    }
    return [
        choice("when", "When", values, _KINDS),
        *own.get(values.get("when", ""), ()),
        Field("next", "Next firings", "note", forecast(values, stored, time.time())),
        evolve(line("runs", "Most firings", "No limit", "It ends after so many."), rare=True),
    ]


def values_of(plan: Plan) -> Values:
    values = {"when": "cron", "cron": plan.cron, "zone": plan.zone}
    daily = re.fullmatch(r"([1-5]?[0-9]) (1?[0-9]|2[0-3]) \* \* (\S+)", plan.cron)
    if plan.every:
        values = {"when": "every", "every": interval_text(plan.every)}
    elif daily and daily[3] in dict(_DAYS):
        values |= {"when": "daily", "at": f"{daily[2]:0>2}:{daily[1]:0>2}", "days": daily[3]}
    return BLANK | values | {"runs": str(plan.runs or "")}


def read(typed: Typed, plan: Plan) -> Plan:
    """`plan` with the times that were typed."""
    runs, when = typed.optional("runs", whole_number), typed.line("when")
    if when == "every":
        every = typed.parsed("every", _whole_seconds, "Give an interval, such as 10m.")
        return evolve(plan, cron="", zone="", every=every, runs=runs)
    if when == "daily":
        at = typed.parsed("at", _minute_and_hour, "Give a time, such as 06:30.")
        cron = f"{at} * * {typed.line('days')}"
    else:
        cron = typed.line("cron", "Give five fields, as in 30 6 * * mon-fri")
    zone = typed.line("zone", "Give a time zone, such as Europe/Berlin or UTC.")
    plan = evolve(plan, cron=cron, zone=zone, every=None, runs=runs)
    try:
        zone_named(zone)
    except MeshError as error:
        raise wrong("zone", error.message) from None
    try:
        next_due(plan, 0, time.time())
    except MeshError as error:
        raise wrong("cron", error.message) from None
    return plan


def forecast(values: Values, stored: ScheduleDetail | None, now: float) -> str:
    """When it would fire if it were saved `now`: the rule, and then a line for each time."""
    try:
        plan = read(Typed(values, {}), Plan("any", every=1, ask="any"))
    except MeshError as error:
        return error.message
    added, left, rule = int(now), plan.runs, f"{explained(plan)}."
    if stored:
        left = left and left - stored.schedule.fired
        if plan.every == stored.plan.every:
            added = stored.schedule.next or added
        if stored.schedule.state == "paused":
            return f"{rule}\nIt is paused, and stays so until you resume it."
    try:
        zone = zone_named(values.get("zone", "").strip())
    except MeshError:  # An interval needs none.
        zone = ZoneInfo("UTC")
    lines, due = [rule], now
    for _ in range(_SHOWN if left is None else min(left, _SHOWN)):
        due = next_due(plan, added, due)
        lines.append(_moment(*(datetime.fromtimestamp(each, zone) for each in (due, now))))
    return "\n".join([*lines, "Then it ends."] if left is not None and left <= _SHOWN else lines)


def _moment(due: datetime, now: datetime) -> str:
    year = f" {due.year}" if due.year != now.year else ""
    date = f"{due:%A} {due.day} {due:%B}{year}"
    day = {0: "Today", 1: "Tomorrow"}.get((due.date() - now.date()).days, date)
    seconds = f":{due:%S}" if due.second and due.timestamp() - now.timestamp() < 600 else ""
    return f"{day} at {due:%H:%M}{seconds} {due:%Z}"


def _whole_seconds(text: str) -> int:
    if (seconds := duration(text)) % 1:
        raise ValueError("An interval takes whole seconds.")
    return int(seconds)


def _minute_and_hour(text: str) -> str:
    if found := re.fullmatch(r"([01]?[0-9]|2[0-3])(?:[:.]([0-5][0-9]))?", text):
        return f"{int(found[2] or 0)} {int(found[1])}"
    raise ValueError(f"'{text:.70}' is not a time of day. Write, say, 06:30 or 18:00.")
