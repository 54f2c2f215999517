"""Missions and other long work, in words. Every Face says the same about them."""

from collections.abc import Iterable
from typing import Any, Final, NamedTuple

from meshd_protocol.text import one_line, prose

RESUMABLE: Final = ("paused", "interrupted", "unfinished")
# By the first word of its methods: a heading, the key in its list's reply, and how to make one.
KINDS: Final = {
    "mission": ("Missions", "missions", "meshd mission start"),
    "candidates": ("Candidates", "trials", "meshd candidates try"),
    "project": ("Projects", "projects", "meshd project add"),
    "team": ("Teams", "teams", "meshd team add"),
    "agent": ("Agents", "agents", "[agents.NAME] in a Hand's config.toml"),
}
_OUTPUT_LINES: Final = 12
_DIFF_SHOWN: Final = 64 * 1024


class WorkflowRow(NamedTuple):
    """A row of a list of long work."""

    kind: str
    key: str
    title: str
    about: str
    state: str = ""  # Only a conversation has one. The others can be given a task.
    updated: float = 0.0


def entries(kind: str, reply: dict[str, Any]) -> list[WorkflowRow]:
    return [_entry(kind, each) for each in reply[KINDS[kind][1]]]


def _entry(kind: str, it: dict[str, Any]) -> WorkflowRow:
    match kind:
        case "project":
            return WorkflowRow(kind, it["name"], it["name"], place_text(it["place"]))
        case "team":
            return WorkflowRow(kind, it["name"], it["name"], team_text(it))
        case "agent":
            return WorkflowRow(
                kind, f"{it['device']}:{it['name']}", it["name"], f"on {it['device']}"
            )
    about = mission_checks(it) if kind == "mission" else f"{len(it['candidates'])} tried"
    state = "waiting" if it.get("questions") else it["state"]
    return WorkflowRow(kind, it["id"], it["title"], about, state, it["updated"])


def starting(
    kind: str, key: str, send: dict[str, Any], folder: str = ""
) -> tuple[str, dict[str, Any]]:
    """The method and the request that give a task to a project, a team or an agent."""
    if kind == "agent":
        device, _, name = key.partition(":")
        place = {"device": device, "folder": folder.strip() or "."}
        return "agent.ask", {"send": send, "agent": name, "place": place}
    return "team.run" if kind == "team" else "project.ask", {"send": send, kind: key}


def diff_text(patch: bytes) -> str:
    more = "\n[It goes on. `meshd candidates diff` prints all.]" * (len(patch) > _DIFF_SHOWN)
    return patch[:_DIFF_SHOWN].decode(errors="replace") + more


def place_text(place: dict[str, str]) -> str:
    return one_line(f"{place['device']}:{place.get('folder', '.')}")


def team_text(team: dict[str, Any]) -> str:
    def agent(name: str, after: list[str]) -> str:
        return f"{name} (after {', '.join(after)})" if after else name

    return one_line(", ".join(agent(n, a.get("after", [])) for n, a in team["agents"].items()))


def mission_checks(mission: dict[str, Any]) -> str:
    passed = sum(check.get("standing") == "passed" for check in mission["checks"])
    return f"{passed} of {len(mission['checks'])} checks pass"


def mission_standing(mission: dict[str, Any]) -> str:
    notes = ["needs approval"] * bool(mission.get("questions"))
    return ", ".join([mission["state"], *notes, mission_checks(mission)])


def mission_report(mission: dict[str, Any]) -> str:
    requirements = (
        f"{number}. " + prose(text).replace("\n", "\n     ")
        for number, text in enumerate(mission["requirements"], start=1)
    )
    earlier = mission.get("earlier_changes")
    changes = [f"({earlier} earlier ones are in `meshd history`)"] * bool(earlier)
    for change in mission["changes"]:
        code = f", exit {change['exit_code']}" if change.get("exit_code") else ""
        what = f"{change['device']}: {change['tool']} {change['summary']}"
        changes.append(one_line(f"{what}  [{change['state']}{code}]"))
    outcome = [mission_standing(mission)]
    if error := mission.get("error"):
        outcome.append(one_line(error["message"]))
    if claim := mission.get("claim"):
        outcome += ["The model's last words, which are no evidence:", *_quoted(claim)]
    sections = (
        _section("Requirements", requirements),
        _section("Changes", changes),
        _section("Checks", (line for check in mission["checks"] for line in _check_lines(check))),
        _section("Outcome", outcome),
    )
    return "\n\n".join([f"Mission {mission['id']} on {place_text(mission['place'])}", *sections])


def apply_question(number: int) -> str:
    return f"Apply candidate {number}? It changes the files in its diff."


def candidate_title(candidate: dict[str, Any]) -> str:
    return f"Candidate {candidate['number']} on {place_text(candidate['place'])}"


def candidate_size(candidate: dict[str, Any]) -> str:
    if (files := candidate.get("files")) is None:
        return "no diff saved"
    added, removed = (sum(file.get(key, 0) for file in files) for key in ("added", "removed"))
    return f"{len(files)} file{'s' * (len(files) != 1)}, +{added} -{removed}"


def candidate_standing(candidate: dict[str, Any]) -> str:
    applied = ["applied"] * candidate.get("applied", False)
    return ", ".join([candidate.get("state", "working"), *applied, candidate_size(candidate)])


def file_size(file: dict[str, Any]) -> str:
    return f"+{file['added']} -{file['removed']}" if "added" in file else "binary"


def candidate_details(candidate: dict[str, Any]) -> list[str]:
    files = candidate.get("files") or ()
    lines = [one_line(f"{file_size(file):9}  {file['path']}") for file in files]
    lines += (line for check in candidate.get("checks", ()) for line in _check_lines(check))
    if scratch := candidate.get("scratch"):
        lines.append(one_line(f"Its folder is still there: {scratch}"))
    lines += filter(None, [unfinished_apply(candidate)])
    lines += [one_line(candidate["problem"])] if "problem" in candidate else []
    report = _quoted(candidate.get("report", ""))
    return lines + ["Its report:"] * bool(report) + report


def unfinished_apply(candidate: dict[str, Any]) -> str:
    if not (left := candidate.get("applying")):
        return ""
    where = place_text(left["place"])
    return f"Applying it to {where} has not ended. If that was cut short: meshd candidates collect"


def trial_standing(trial: dict[str, Any]) -> str:
    return ", ".join([trial["state"], *["needs approval"] * bool(trial.get("questions"))])


def trial_report(trial: dict[str, Any]) -> str:
    sections = (
        _section(
            f"{candidate_title(each)}: {candidate_standing(each)}",
            candidate_details(each),
        )
        for each in trial["candidates"]
    )
    return "\n\n".join(
        [one_line(f"{trial['id']}, {trial_standing(trial)}: {trial['title']}"), *sections]
    )


def _check_lines(check: dict[str, Any]) -> list[str]:
    standing = check.get("standing", "unchecked")
    said = _quoted(check.get("text", ""))[-_OUTPUT_LINES:] if standing != "passed" else []
    return [one_line(f"{standing:9}  {check['command']}"), *said]


def _quoted(text: str) -> list[str]:
    """Marked, so that no line of it can pose as ours."""
    return [f"  | {line}" for line in prose(text).splitlines()]


def _section(heading: str, lines: Iterable[str]) -> str:
    return "\n  ".join([heading, *(list(lines) or ["None."])])
