"""Editing projects, teams and schedules: never over another's change, and never twice."""

import pytest
import trio

from meshd import connect_async
from meshd_nodes.face.forms.form import Draft, Which
from meshd_nodes.face.forms.table import form_of
from meshd_protocol.errors import MeshError
from tests.devices import eventually

SITE = {"device": "desk", "folder": "site"}
TEAM = {"agents": {"writer": {"instructions": "Write.", "devices": ["desk"]}}}


@pytest.mark.parametrize(("kind", "rest"), [("project", {"place": SITE}), ("team", TEAM)])
def test_an_edit_replaces_only_what_it_has_read(mind, kind, rest):
    def edit(name, before=None):
        return mind.mesh.request(f"{kind}.edit", {kind: {"name": name, **rest}, "before": before})

    first, other = edit("first"), edit("other")
    assert edit("first") == first
    renamed = edit("First", first)
    for name, before, why in (
        ("FIRST", None, "has the name"),
        ("other", renamed, "has the name"),
        ("third", first, "was changed or removed"),
    ):
        with pytest.raises(MeshError, match=why):
            edit(name, before)
    assert edit("third", renamed) == edit("third", renamed)
    names = {each["name"] for each in mind.mesh.request(f"{kind}.list", {})[f"{kind}s"]}
    assert names & {"first", "First", "other", "third"} == {"third", other["name"]}
    for name in ("third", "other"):
        mind.mesh.request(f"{kind}.remove", {"name": name})


def test_hands_and_their_folders_are_listed(mind, site):
    (site / "docs").mkdir()
    (site / "file").touch()
    assert mind.mesh.request("place.list", {}) == {"names": ["desk"]}
    assert mind.mesh.request("place.list", {"place": SITE}) == {"names": ["docs"]}
    with pytest.raises(MeshError):
        mind.mesh.request("place.list", {"place": {"device": "desk", "folder": "/etc"}})


@pytest.mark.parametrize("field", ["place", "documents", "skills"])
def test_a_missing_folder_of_a_project_is_told_at_its_own_field(mind, site, field):
    values = {"name": "p", "place": "desk:site"}
    values[field] = values.get(field, "") + "x"

    async def submit():
        async with connect_async(mind.device.state) as mesh:
            return await form_of(Which("project"), mesh, {}).submit(Draft("id", values))

    assert [*trio.run(submit).problems] == [field]


def test_a_schedule_keeps_its_past_and_a_monitor_starts_afresh(mind, site):
    def edit(before, **changes):
        return mind.mesh.request("schedule.edit", {"before": before, "plan": before | changes})

    def shown(name):
        return mind.mesh.request("schedule.show", {"name": name})

    waits = {"command": "until test -e site/go; do sleep 0.05; done"}
    plan = {"name": "m", "every": 1, "runs": 1, "target": "desk", "args": waits, "monitor": True}
    mind.mesh.request("schedule.add", {"id": "edited", "plan": plan})
    eventually(lambda: shown("m")["firings"])
    with pytest.raises(MeshError, match="has the name m"):
        mind.mesh.request(
            "schedule.add", {"id": "q", "plan": {"name": "m", "every": 9, "ask": "?"}}
        )
    other = {"command": "echo other"}
    edited = edit(plan, name="n", args=other, runs=2)["plan"]  # While it fires.
    assert edit(plan, name="n", args=other, runs=2)["plan"] == edited
    (site / "go").touch()
    eventually(lambda: shown("n")["schedule"]["state"] == "finished")
    assert [each.get("change") for each in shown("n")["firings"]] == [None, None]
    assert [each["runs"][0]["output"] for each in shown("n")["firings"]] == ["other\n", ""]
    with pytest.raises(MeshError, match="Allow 2 or more"):
        edit(edited, runs=1)
    daily = edit(edited, every=86400, runs=None)
    assert edit(daily["plan"], runs=9)["schedule"]["next"] == daily["schedule"]["next"]
    with pytest.raises(MeshError, match="was changed"):
        edit(edited, every=60)
    mind.mesh.request("schedule.remove", {"name": "n"})
