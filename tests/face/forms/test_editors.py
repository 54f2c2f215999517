"""What an edit keeps, what it does with another's change, and a schedule's next firings."""

from datetime import UTC, datetime

import pytest
from attrs import evolve
from hypothesis import given
from hypothesis import strategies as st

from meshd_nodes.face.forms import times
from meshd_nodes.face.forms.fields import Typed
from meshd_nodes.face.forms.form import merged
from meshd_nodes.face.forms.projects import ProjectForm
from meshd_nodes.face.forms.schedules import ScheduleForm
from meshd_nodes.face.forms.teams import TeamForm
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.wire.convert import ShapeError
from meshd_protocol.workflows.schedules import Plan
from meshd_protocol.workflows.specs import Member, Place, Project, Team

TEXT = st.text("a b'\"\\\n\r$,:é", max_size=6)
SAID = TEXT.filter(str.strip)
RUNS = st.fixed_dictionaries({"command": SAID}) | st.fixed_dictionaries(
    {"argv": st.lists(TEXT, min_size=1, max_size=3)}
)
OPTIONS = st.fixed_dictionaries(
    {},
    optional={
        "cwd": SAID,
        "env": st.dictionaries(SAID, TEXT, min_size=1, max_size=2),
        "timeout": st.sampled_from([0.25, 90.0, 100.5, 86401.0]),
        "hosts": st.just(["pypi.org"]),
    },
)
TIMES = st.fixed_dictionaries({"every": st.integers(1, 10**7)}) | st.fixed_dictionaries(
    {
        "cron": st.sampled_from(["5 6 * * sat,sun", "05 06 * * *", "0  1 * * *", "@daily"]),
        "zone": st.just("Asia/Tokyo"),
    }
)
NOW = datetime(2027, 3, 27, 12, tzinfo=UTC).timestamp()  # The day before Europe's clocks jump.


def edited(kind, before, **changes):
    form = kind("", None)
    values = (original := form.values_of(before)) | changes
    return form.read(values, Typed(values, original), before)


@given(RUNS, OPTIONS, TIMES, TEXT.filter(lambda text: text.strip() or not text))
def test_a_schedule_keeps_all_that_was_not_edited(run, options, when, ask):
    plan = Plan("a", **when, target="@all", args=run | options, monitor=bool(ask), ask=ask)
    assert edited(ScheduleForm, plan, name="b") == evolve(plan, name="b")
    assert edited(ScheduleForm, plan, timeout="1h").args == plan.args | {"timeout": 3600}


@given(TEXT, SAID, st.lists(SAID, max_size=2))
def test_a_project_keeps_all_that_was_not_edited(instructions, folder, folders):
    project = Project("a", Place("study", folder, "key"), instructions, folders, folders)
    assert edited(ProjectForm, project, name="b") == evolve(project, name="b")
    assert edited(ProjectForm, project, place="study:x").place == Place("study", "x", "key")
    assert edited(ProjectForm, project, place="nas:x").place == Place("nas", "x")


def test_two_edits_of_a_team_meet_agent_by_agent():
    def team(**agents):
        return Team(agents, "docs")

    form, kept = TeamForm("", None), Member("Read.", "small", 8192, ["nas"], keys=["key"])
    before = team(a=Member("Write."), b=kept, c=Member(""))
    now = team(a=Member("Write less."), b=evolve(kept, window=4096), d=Member("New."))
    base, theirs = form.values_of(before), form.values_of(now)
    mine = base | {"a/instructions": "Write more.", "b/after": "a"}
    values, notes = merged(base, mine, theirs)
    assert form.read(values, Typed(values, theirs), now) == team(
        a=Member("Write more."), b=evolve(kept, window=4096, after=["a"]), d=Member("New.")
    )
    assert notes["a/instructions"].endswith("Write less.")


@pytest.mark.parametrize(
    ("changes", "field"),
    [
        ({"name": "two words"}, "name"),
        ({"every": "0.5s"}, "every"),
        ({"every": "99999w"}, "every"),
        ({"runs": "-1"}, "runs"),
        ({"when": "daily", "at": "25:00"}, "at"),
        ({"when": "cron", "cron": "* * *", "zone": "UTC"}, "cron"),
        ({"when": "cron", "cron": "@daily", "zone": "Europe"}, "zone"),
        ({"env": "A=b c"}, "env"),
        ({"command": "echo 'a", "run_as": "argv"}, "command"),
        ({"command": "echo \0"}, "command"),
        ({"what": "question"}, "ask"),
    ],
)
def test_a_refusal_leads_to_its_field(changes, field):
    with pytest.raises(ShapeError) as refused:
        edited(ScheduleForm, Plan("a", every=5, target="nas", args={"command": "df"}), **changes)
    assert refused.value.location == (field,)


@pytest.mark.parametrize(
    ("values", "lines"),
    [
        (
            {"at": "2:30", "runs": "2"},
            [
                "At 02:30 every day.",
                "Tomorrow at 03:00 CEST",
                "Monday 29 March at 02:30 CEST",
                "Then it ends.",
            ],
        ),
        (
            {"when": "every", "every": "90m", "runs": "1"},
            ["Every 1h30m.", "Today at 14:30 CET", "Then it ends."],
        ),
    ],
)
def test_the_next_firings_are_told_in_words(values, lines):
    values = times.BLANK | {"zone": "Europe/Berlin"} | values
    assert times.forecast(values, None, NOW).split("\n") == lines


def test_a_missing_folder_of_documents_is_refused_at_its_own_field():
    error = MeshError(Code.NOT_FOUND, "Could not read study:site/dcos: No such file.")
    values = {"place": "study:site", "documents": "docs\ndcos"}
    assert ProjectForm("", None).culprit(error, values, []) == "documents"
