"""The wording of schedules and their firings, which all Faces share."""

import shlex
from collections.abc import Callable
from typing import Final

from meshd_nodes.face.text.log import Log
from meshd_nodes.face.text.states import word
from meshd_protocol.text import one_line
from meshd_protocol.workflows.schedules import FIRINGS_KEPT, Firing, Schedule, ScheduleDetail

STILL_RUNS: Final = "Its last firing still runs."
_LATE: Final = 5.0  # Seconds from which a firing's delay is worth telling.


def standing(schedule: Schedule) -> str:
    """A schedule's state, and whether it is a monitor."""
    return f"{schedule.state} monitor" if schedule.monitor else schedule.state


def progress(schedule: Schedule) -> str:
    """How often a schedule has fired, and how its latest firing went."""
    count = f"{schedule.fired} of {schedule.runs}" if schedule.runs else str(schedule.fired)
    return f"{count}, last {schedule.last}" if schedule.last else count


def plan_facts(detail: ScheduleDetail) -> dict[str, str]:
    """What a schedule runs or asks, by label. Nothing is shortened."""
    plan, where = detail.plan, detail.schedule.what.partition(": ")[0]
    args = plan.args
    facts = {
        "Runs": args.get("command") or shlex.join(map(str, args.get("argv", ()))),
        "On": args and where,
        "Folder": args.get("cwd"),
        "Environment": shlex.join(f"{key}={value}" for key, value in args.get("env", {}).items()),
        "Timeout": args.get("timeout") and f"{args['timeout']} s",
        "Asks": plan.ask,
        "In": plan.conversation,
        "Mode": plan.mode,
    }
    return {name: str(value) for name, value in facts.items() if value}


def detail_lines(detail: ScheduleDetail, moment: Callable[[float], str]) -> list[str]:
    """A schedule and its firings, for a terminal. `moment` writes out a time."""
    schedule = detail.schedule
    title = f"{schedule.name}: {standing(schedule)}, {schedule.when}, fired {progress(schedule)}"
    facts = {
        "Next": moment(schedule.next) if schedule.next else "",
        **plan_facts(detail),
        "Problem": schedule.problem and f"It {schedule.problem}",
    }
    told = (f"{name}: {value}" for name, value in facts.items() if value)
    lines = [*map(one_line, (title, *told))]
    for firing in detail.firings:
        lines += ["", *_firing_lines(firing, moment)]
    if (shown := len(detail.firings)) < schedule.fired:
        more = f"For more: meshd schedule show {schedule.name} --limit {FIRINGS_KEPT}"
        way_on = more if shown < FIRINGS_KEPT else forgotten(schedule)
        lines += ["", one_line(f"{shown} of {schedule.fired:,} firings shown. {way_on}")]
    return lines


def forgotten(schedule: Schedule) -> str:
    return f"Only the latest {FIRINGS_KEPT} are kept." if schedule.fired > FIRINGS_KEPT else ""


def firing_facts(firing: Firing) -> str:
    """How long a firing took, how late it was, and what came of it, in one line."""
    facts = []
    if firing.ended:
        facts.append(f"took {firing.ended - firing.started:.1f} s")
    if (late := firing.started - firing.due) > _LATE:
        facts.append(f"{late:,.0f} s late")
    if firing.change:
        facts.append("changed")
    if firing.conversation:
        facts.append(f"conversation {firing.conversation}")
    return ", ".join(facts)


def firing_text(firing: Firing) -> str:
    """What a monitor saw change, or else the end of each run's output, and a failure's stderr.

    It is raw, for a `Log`.
    """
    texts = [firing.change] if firing.change else []
    for run in firing.runs:
        text, stderr = "" if firing.change else run.output.rstrip(), run.stderr.strip()
        if stderr and stderr.splitlines()[-1] not in (firing.change or text):
            text = f"{text}\nstderr: {stderr}".lstrip()
        if text.strip():
            texts.append(f"{run.device}: {text}" if len(firing.runs) > 1 else text)
    return "\n".join(texts)


def _firing_lines(firing: Firing, moment: Callable[[float], str]) -> list[str]:
    state = ", ".join(filter(None, (word(firing.state), firing_facts(firing))))
    told = [f"{moment(firing.due)}  {state}  {firing.id}"]
    told += (f"  {line}" for line in firing.reason.splitlines())
    # Each line of the output is marked, so that none can pose as ours.
    output = Log(firing_text(firing)).text().plain.splitlines()
    return [*map(one_line, told), *(f"  | {line}" for line in output)]
