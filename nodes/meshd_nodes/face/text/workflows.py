"""The wording of missions, candidates, projects and teams, which all Faces share."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Final

from meshd_nodes.face.text.log import Log
from meshd_nodes.face.text.states import word, work_state
from meshd_protocol.text import one_line, prose
from meshd_protocol.workflows.candidates import (
    Candidate,
    FileChange,
    Trial,
    applied_besides,
    standing_of,
)
from meshd_protocol.workflows.missions import CheckOutcome, Mission
from meshd_protocol.workflows.specs import Place, Team
from meshd_protocol.workflows.teams import Effects, Part, TeamRun, effects_text

_OUTPUT_LINES: Final = 12


def place_text(place: Place) -> str:
    return one_line(str(place))


def team_text(team: Team) -> str:
    """A team's agents, each with those that it waits for."""
    agents = (
        f"{name} (after {', '.join(member.after)})" if member.after else name
        for name, member in team.agents.items()
    )
    return one_line(", ".join(agents))


def checks_text(checks: Sequence[CheckOutcome]) -> str:
    passed = sum(check.standing == "passed" for check in checks)
    return f"{passed} of {len(checks)} checks pass"


def mission_checks(mission: Mission) -> str:
    return checks_text(mission.checks)


def check_question(command: str) -> str:
    return f"Remove the check `{one_line(command)}`? The mission can then be complete without it."


def mission_standing(mission: Mission) -> str:
    """A mission's state and how many of its checks pass, in one line."""
    return f"{state_of(mission)}, {mission_checks(mission)}"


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
        changes.append(one_line(f"{what}  [{word(change.state)}{code}]"))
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


def apply_question(trial: Trial, number: int, undo: str = "") -> str:
    """It names what speaks against applying that candidate. `undo` is a Face's own way to."""
    undo = undo or f"meshd undo {trial.id}"
    lines = [f"Apply candidate {number}? It changes the files in its diff."]
    checks = (check for each in trial.candidates if each.number == number for check in each.checks)
    if any(check.standing != "passed" for check in checks):
        lines.append("Not all of its checks have passed.")
    if others := ", ".join(map(str, applied_besides(trial, number))):
        lines.append(
            f"You have already applied candidate {others}, so this one would come on top. "
            f"To have only this one, undo that first: {undo}"
        )
    return " ".join(lines)


def trial_text(trial: Trial) -> str:
    """How many candidates there are, and what came of them."""
    standings = Counter(map(standing_of, trial.candidates))
    applied = (f"candidate {each.number} applied" for each in trial.candidates if each.applied)
    return ", ".join([*(f"{count} {word}" for word, count in standings.items()), *applied])


def candidate_text(candidate: Candidate) -> str:
    checks = checks_text(candidate.checks) if candidate.checks else ""
    return ", ".join(filter(None, (checks, candidate_size(candidate))))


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


def applying_text(trial: Trial, candidate: Candidate) -> str:
    """That the candidate is being applied, or that this was cut short, or else nothing."""
    if candidate.number in trial.ordered:
        return "It is being applied."
    if not candidate.applying:
        return ""
    where = place_text(candidate.applying.place)
    return f"It may have been applied to {where}. To find out: meshd candidates collect {trial.id}"


def trial_standing(trial: Trial) -> str:
    """The state of a task that is tried several times, in one line."""
    return state_of(trial)


def trial_report(trial: Trial) -> str:
    """Each candidate's files, checks and report, for a terminal."""
    title = one_line(f"{trial.id}, {trial_standing(trial)}: {trial.title}")
    return "\n\n".join([title, *(_candidate_section(trial, each) for each in trial.candidates)])


def part_state(part: Part) -> str:
    """That an agent has replied is no success yet, so what it did is shown in place of that."""
    return effects_text(part.effects) if part.effects and part.state == "succeeded" else part.state


def part_text(part: Part) -> str:
    """What an agent has done, unless its state says so, and whom it comes after."""
    did = effects_text(part.effects) if part.effects and part.state != "succeeded" else ""
    after = f"after {', '.join(part.after)}" if part.after else ""
    return ", ".join(filter(None, (did, after)))


def parts_text(run: TeamRun) -> str:
    """A team's name, and how far its agents are."""
    reported = [part for part in run.parts if part.state == "succeeded"]
    text = f"{run.team}, {len(reported)} of {len(run.parts)} agents reported"
    is_idle = all(part.effects == Effects() for part in run.parts)
    return f"{text}, changed nothing" if is_idle else text


def team_standing(run: TeamRun) -> str:
    return f"{state_of(run)}, {parts_text(run)}"


def team_report(run: TeamRun, diff: str) -> str:
    """Each agent's state and report, and the team's `diff`, for a terminal."""
    sections = [one_line(f"{run.id}, {team_standing(run)}: {run.title}")]
    for part in run.parts:
        heading = ", ".join(filter(None, (word(part_state(part)), part_text(part))))
        cause = [one_line(part.error.message)] if part.error else []
        sections.append("\n  ".join([f"{part.agent}: {heading}", *cause, *_quoted(part.report)]))
    return "\n\n".join([*sections, _section("Diff", diff.split("\n"))])


def state_of(work: Mission | Trial | TeamRun) -> str:
    """The word for it. Candidates are not `done`, which would read as a success of all."""
    if isinstance(work, Trial) and work.state == "done":
        return "applied" if any(each.applied for each in work.candidates) else "tried"
    return work_state(work.state, work.questions)


def _candidate_section(trial: Trial, candidate: Candidate) -> str:
    lines = [one_line(f"{file_size(file):9}  {file.path}") for file in candidate.files or ()]
    lines += (line for check in candidate.checks for line in _check_lines(check))
    if candidate.scratch:
        lines.append(one_line(f"Its folder is still there: {candidate.scratch}"))
    remarks = applying_text(trial, candidate), candidate.not_applied, candidate.problem
    lines += map(one_line, filter(None, remarks))
    if report := _quoted(candidate.report):
        lines += ["Its report:", *report]
    state = standing_of(candidate) + (", applied" if candidate.applied else "")
    return _section(f"{candidate_title(candidate)}: {state}, {candidate_size(candidate)}", lines)


def _check_lines(check: CheckOutcome) -> list[str]:
    output = _quoted(Log(check.text).text().plain) if check.standing != "passed" else []
    if (earlier := len(output) - _OUTPUT_LINES) > 0:
        output = [f"  ({earlier} earlier lines: meshd logs {check.run})", *output[earlier:]]
    return [one_line(f"{check.standing:9}  {check.command}"), *output]


def _quoted(text: str) -> list[str]:
    """The lines of someone else's text, marked so that none can pose as ours."""
    return [f"  | {line}" for line in prose(text).splitlines()]


def _section(heading: str, lines: Iterable[str]) -> str:
    return "\n  ".join([heading, *(list(lines) or ["None."])])
