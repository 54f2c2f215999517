"""Long work belongs to a device's key, whatever becomes of its name."""

import pytest

from meshd_nodes.client.run import new_id
from meshd_protocol.errors import MeshError
from tests.devices import pair
from tests.mind.rig import Mind
from tests.mind.workflows.candidates.test_candidates import git, order, shown
from tests.mind.workflows.rig import begin, govern, restarted
from tests.scripted_model import Call, Say, Stall

pytestmark = pytest.mark.needs("bwrap", "git")


def hand(desk, far):
    pair(desk, far, "work")
    far.add_rule(effect="allow", tool="run")
    return far


def entrust(mind, script, device):
    """A project and a team on the device, and a mission and a candidate that have ended there."""
    place = {"device": device.name}
    git(device.shared, "init", "-q"), git(device.shared, "commit", "--allow-empty", "-qm", "Start")
    mind.mesh.request("project.save", {"name": "kept", "place": place})
    agents = {"one": {"instructions": "", "devices": [device.name]}}
    mind.mesh.request("team.save", {"name": "kept", "agents": agents})
    script.script(Call("run", device=device.name, command="touch tried"))
    script.otherwise = "Done."
    trial = begin(mind, "candidates.start", places=[place], count=1)
    assert trial.ended()["state"] == "done"
    mission = begin(mind, "mission.start", place=place, checks=["touch checked"])
    assert mission.ended()["state"] == "done"
    return trial, mission


def test_a_new_device_under_an_old_name_gets_none_of_its_work(mind, desk, new_device, script):
    trial, mission = entrust(mind, script, hand(desk, new_device("far")))
    touch = Call("run", device="far", command="touch late")
    script.script(Say(gate := Stall(), touch))
    under_way = begin(mind, "project.ask", project="kept")
    assert gate.reached.wait(30)
    desk.request("unpair", {"peer": "far"})
    other = hand(desk, new_device("far"))
    gate.release()
    under_way.ended()
    assert "another device" in script.requests[-1].results[-1]

    for method, body in (("project.ask", {"project": "kept"}), ("team.run", {"team": "kept"})):
        with pytest.raises(MeshError, match="no longer paired"):
            begin(mind, method, **body)
    mind.mesh.request("mission.amend", {"id": new_id(), "conversation": mission.id, "text": "Go"})
    trial.say("Again")
    for ended in (mission.ended(2), trial.ended(2), order(trial, apply=1)):
        assert "no longer paired" in ended["error"]["message"]
    assert not [*other.shared.iterdir()]
    desk.request("unpair", {"peer": "far"})
    for kind in ("project", "team"):
        mind.mesh.request(f"{kind}.remove", {"name": "kept"})


def test_work_follows_a_device_to_its_new_name(new_device, script):
    govern(desk := new_device("old"))
    with Mind(desk, script) as mind:
        trial, mission = entrust(mind, script, desk)
        desk.config.write_text(desk.config.read_text().replace('"old"', '"new"'))
        trial = restarted(desk, trial)
        (desk.shared / "checked").unlink()
        assert order(trial, apply=1)["state"] == "done" and (desk.shared / "tried").exists()
        mind.ask("More", conversation=mission.id).ended(2)
        assert (desk.shared / "checked").exists()
        assert begin(mind, "team.run", team="kept", project="kept").ended()["state"] == "done"
        assert "Devices: new." in script.requests[-1].system
        assert "new:." in desk.cli("project", "list").stdout
        assert "on new:." in desk.cli("mission", "show", "last").stdout
        assert shown(trial)[0]["place"]["device"] == "new"
        assert desk.json("team", "list")[0]["agents"]["one"]["devices"] == ["new"]
