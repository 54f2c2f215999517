"""Whatever cuts into `candidates apply`, it ends wholly applied or not at all."""

import os
import shutil

import pytest

from meshd_nodes.client.run import new_id
from tests.devices import eventually, pair
from tests.mind.rig import Mind
from tests.mind.workflows.candidates.test_candidates import attempt, files, git, shown
from tests.mind.workflows.rig import restarted
from tests.policies import set_policy
from tests.scripted_model import Call

pytestmark = pytest.mark.needs("bwrap", "git")

MANY = [f"lib/{number}" for number in range(400)]
BEFORE = dict.fromkeys(("a", "old/deep/gone", "turns", *MANY), b"old\n")
AFTER = dict.fromkeys(("a", "turns/new", "-é\udcff", *MANY), b"new\n")
WORK = r"rm -r old turns; mkdir turns; echo new | tee -- a lib/* turns/new $(printf -- '-é\377')"


@pytest.fixture(scope="module")
def devices(module_device):
    pair(near := module_device("near"), far := module_device("far"), "work")
    set_policy(far, {near: {"access": "work", "accept": ["auto"]}})
    return near, far


def holds(folder):
    return {name: data for name, data in files(folder).items() if not name.startswith(".git/")}


@pytest.mark.parametrize("cut", ["stop", "kill the Mind", "kill the Hand"])
def test_it_is_settled_with_no_further_order(devices, script, cut):
    near, far = devices
    shutil.rmtree(folder := far.shared / "site", ignore_errors=True)
    for name, content in BEFORE.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    git(folder, "init", "-q"), git(folder, "commit", "--allow-empty", "-qm", "Start")
    with Mind(near, script) as mind:
        work = Call("run", device="far", command=WORK)
        watch = attempt(mind, script, [work], places=[{"device": "far", "folder": "site"}])
        assert watch.ended()["state"] == "done"
        order = {"id": new_id(), "conversation": watch.id, "apply": 1}
        mind.mesh.request("candidates.order", order)
        while len(os.listdir(folder / "lib")) == len(MANY) and (folder / "old").exists():
            pass
        if cut == "stop":
            watch.request("stop")
        elif cut == "kill the Mind":
            watch = restarted(near, watch)
        else:
            far.kill()
            far.up("--listen", f"127.0.0.1:{far.port}")
        watch.ended(2)
        candidate = eventually(lambda: [each for each in shown(watch) if "applying" not in each])[0]
        assert candidate.get("applied") or cut == "stop"
        assert holds(folder) == (AFTER if candidate.get("applied") else BEFORE)
        assert (folder / "old").exists() != candidate.get("applied", False)
