"""The wording of missions, candidates, projects and teams, which all Faces share."""

from collections.abc import Iterable
from typing import Final

from meshd_protocol.text import one_line, prose
from meshd_protocol.workflows.candidates import Candidate, FileChange, Trial
from meshd_protocol.workflows.missions import CheckOutcome, Mission
from meshd_protocol.workflows.specs import Place, Team

_OUTPUT_LINES: Final = 12
_DIFF_SHOWN: Final = 64 * 1024


def diff_text(patch: bytes) -> str:
    """The start of a candidate's diff, with a note if there is more."""
    text = patch[:_DIFF_SHOWN].decode(errors="replace")
    if len(patch) > _DIFF_SHOWN:
        text += "\n[It goes on. `meshd candidates diff` prints all.]"
    return text


def place_text(place: Place) -> str:
    return one_line(str(place))


def team_text(team: Team) -> str:
    """A team's agents, each with those that it waits for."""
    agents = (
        f"{name} (after {', '.join(member.after)})" if member.after else name
        for name, member in team.agents.items()
    )
    return one_line(", ".join(agents))


def mission_checks(mission: Mission) -> str:
    passed = sum(check.standing == "passed" for check in mission.checks)
    return f"{passed} of {len(mission.checks)} checks pass"


def mission_standing(mission: Mission) -> str:
    """A mission's state and how many of its checks pass, in one line."""
    return f"{_state(mission)}, {mission_checks(mission)}"


def mission_report(mission: Mission, diff: str) -> str:
    """A mission's requirements, changes, checks, outcome and `diff`, for a terminal."""
    requirements = (
        f"{number}. " + prose(text).replace("\n", "\n     ")
        for number, text in enumerate(mission.requirements, start=1)
    )
    changes = []
    if mission.earlier_changes:
        changes.append(f"({mission.earlier_changes} earlier ones are in `meshd history`)")
    for change in mission.changes:
        code = f", exit {change.exit_code}" if change.exit_code else ""
        what = f"{change.device}: {change.tool} {change.summary}"
        changes.append(one_line(f"{what}  [{change.state}{code}]"))
    checks = [line for check in mission.checks for line in _check_lines(check)]
    checks += (one_line(f"removed    {each.command}  [by {each.who}]") for each in mission.removed)
    outcome = [mission_standing(mission)]
    if mission.error:
        outcome.append(one_line(mission.error.message))
    if mission.claim:
        outcome += ["The model's last words, which are no evidence:", *_quoted(mission.claim)]
    sections = (
        _section("Requirements", requirements),
        _section("Changes", changes),
        _section("Checks", checks),
        _section("Outcome", outcome),
        _section("Diff", diff.split("\n")),
    )
    return "\n\n".join([f"Mission {mission.id} on {place_text(mission.place)}", *sections])


def apply_question(number: int) -> str:
    return f"Apply candidate {number}? It changes the files in its diff."


def candidate_title(candidate: Candidate) -> str:
    return f"Candidate {candidate.number} on {place_text(candidate.place)}"


def candidate_size(candidate: Candidate) -> str:
    """How many files and lines a candidate's diff changes."""
    if (files := candidate.files) is None:
        return "no diff saved"
    added = sum(file.added or 0 for file in files)
    removed = sum(file.removed or 0 for file in files)
    return f"{len(files)} {'file' if len(files) == 1 else 'files'}, +{added} -{removed}"


def file_size(file: FileChange) -> str:
    return "binary" if file.added is None else f"+{file.added} -{file.removed}"


def unfinished_apply(candidate: Candidate) -> str:
    """A warning if applying the candidate has begun and not ended, or else nothing."""
    if not candidate.applying:
        return ""
    where = place_text(candidate.applying.place)
    return f"Applying it to {where} has not ended. If that was cut short: meshd candidates collect"


def trial_standing(trial: Trial) -> str:
    """The state of a task that is tried several times, in one line."""
    return _state(trial)


def trial_report(trial: Trial) -> str:
    """Each candidate's files, checks and report, for a terminal."""
    title = one_line(f"{trial.id}, {trial_standing(trial)}: {trial.title}")
    return "\n\n".join([title, *map(_candidate_section, trial.candidates)])


def _state(work: Mission | Trial) -> str:
    return f"{work.state}, needs approval" if work.questions else str(work.state)


def _candidate_section(candidate: Candidate) -> str:
    lines = [one_line(f"{file_size(file):9}  {file.path}") for file in candidate.files or ()]
    lines += (line for check in candidate.checks for line in _check_lines(check))
    if candidate.scratch:
        lines.append(one_line(f"Its folder is still there: {candidate.scratch}"))
    if candidate.applying:
        lines.append(unfinished_apply(candidate))
    if candidate.problem:
        lines.append(one_line(candidate.problem))
    if report := _quoted(candidate.report):
        lines += ["Its report:", *report]
    state = f"{candidate.state}, applied" if candidate.applied else candidate.state
    return _section(f"{candidate_title(candidate)}: {state}, {candidate_size(candidate)}", lines)


def _check_lines(check: CheckOutcome) -> list[str]:
    output = _quoted(check.text)[-_OUTPUT_LINES:] if check.standing != "passed" else []
    return [one_line(f"{check.standing:9}  {check.command}"), *output]


def _quoted(text: str) -> list[str]:
    """The lines of someone else's text, marked so that none can pose as ours."""
    return [f"  | {line}" for line in prose(text).splitlines()]


def _section(heading: str, lines: Iterable[str]) -> str:
    return "\n  ".join([heading, *(list(lines) or ["None."])])
