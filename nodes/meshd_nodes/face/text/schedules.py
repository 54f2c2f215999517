"""Schedules and their firings in words. Every Face says the same about them."""

import shlex
from collections.abc import Callable
from typing import Any, Final

from meshd_protocol.text import one_line, prose

_LATE: Final = 5.0


def standing(schedule: dict[str, Any]) -> str:
    return f"{schedule['state']}{' monitor' * schedule['monitor']}"


def progress(schedule: dict[str, Any]) -> str:
    count = f"{schedule['fired']}" + f" of {schedule['runs']}" * bool(schedule["runs"])
    return f"{count}, last {schedule['last']}" if schedule["last"] else count


def plan_facts(detail: dict[str, Any]) -> dict[str, str]:
    """All that it does, with nothing cut."""
    plan, where = detail["plan"], detail["schedule"]["what"].partition(": ")[0]
    args = plan.get("args", {})
    facts = {
        "Runs": args.get("command") or shlex.join(map(str, args.get("argv", ()))),
        "On": args and where,
        "Folder": args.get("cwd"),
        "Environment": shlex.join(f"{key}={value}" for key, value in args.get("env", {}).items()),
        "Timeout": args.get("timeout") and f"{args['timeout']} s",
        "Asks": plan.get("ask"),
        "In": plan.get("conversation"),
        "Mode": plan.get("mode"),
    }
    return {name: str(value) for name, value in facts.items() if value}


def detail_lines(detail: dict[str, Any], moment: Callable[[float], str]) -> list[str]:
    """For a terminal."""
    it = detail["schedule"]
    title = f"{it['name']}: {standing(it)}, {it['when']}, fired {progress(it)}"
    facts = {
        "Next": it["next"] and moment(it["next"]),
        **plan_facts(detail),
        "Problem": it["problem"] and f"It {it['problem']}",
    }
    told = (f"{name}: {value}" for name, value in facts.items() if value)
    lines = [*map(one_line, (title, *told))]
    for firing in detail["firings"]:
        lines += ["", *_firing_lines(blanked(firing), moment)]
    return lines


def blanked(firing: dict[str, Any]) -> dict[str, Any]:
    """With the fields that the wire leaves out."""
    texts = dict.fromkeys(("reason", "change", "conversation"), "")
    return {"state": "running", "ended": None, "runs": [], **texts, **firing}


def firing_facts(firing: dict[str, Any]) -> str:
    late, talk = firing["started"] - firing["due"], firing["conversation"]
    facts = (
        firing["ended"] and f"took {firing['ended'] - firing['started']:.1f} s",
        late > _LATE and f"{late:,.0f} s late",
        firing["change"] and "changed",
        talk and f"conversation {talk}",
    )
    return ", ".join(filter(None, facts))


def firing_text(firing: dict[str, Any]) -> str:
    """What a monitor saw change, or else the end of the output."""
    runs = [run for run in firing["runs"] if run["output"].strip()]
    label = len(firing["runs"]) > 1
    outputs = (f"{run['device']}: " * label + run["output"].rstrip() for run in runs)
    return prose(firing["change"] or "\n".join(outputs))


def _firing_lines(firing: dict[str, Any], moment: Callable[[float], str]) -> list[str]:
    """Each line of the output is marked, so that none can pose as ours."""
    state = ", ".join(filter(None, (firing["state"], firing_facts(firing))))
    told = [f"{moment(firing['due'])}  {state}  {firing['id']}"]
    told += (f"  {line}" for line in firing["reason"].splitlines())
    return [*map(one_line, told), *(f"  | {line}" for line in firing_text(firing).splitlines())]
