"""Whatever cuts into `candidates apply`, it ends wholly applied or not at all."""

import os
import shutil

import psutil
import pytest

from meshd_nodes.client.run import new_id
from tests.devices import eventually, is_alive, pair
from tests.mind.rig import Mind
from tests.mind.workflows.candidates.test_candidates import attempt, files, git, order, shown
from tests.mind.workflows.rig import govern, restarted
from tests.policies import set_policy
from tests.scripted_model import Call

pytestmark = pytest.mark.needs("bwrap", "git")

BEFORE = dict.fromkeys(("a", "lib/b", "lib/c", "old/deep/gone", "turns"), b"old\n")
AFTER = dict.fromkeys(("a", "lib/b", "lib/c", "turns/new", "-é\udcff"), b"new\n")
WORK = r"rm -r old turns; mkdir turns; echo new | tee -- a lib/? turns/new $(printf -- '-é\377')"
# A program that waits when its words are those that `hold` names, for as long as that file exists.
SLOW = """#!/bin/sh
if [ -e ../hold ] && echo "$*" | grep -qaf ../hold; then
  touch ../held; while [ -e ../hold ]; do sleep 0.02; done
fi
exec {} "$@"
"""


@pytest.fixture(scope="module")
def slow(module_device, tmp_path_factory):
    device, programs = module_device("slow", up=False), tmp_path_factory.mktemp("bin")
    for name in ("git", "mv", "rm", "rmdir"):
        (programs / name).write_text(SLOW.format(shutil.which(name)))
        (programs / name).chmod(0o755)
    (device.home / ".profile").write_text(f"PATH={programs}:$PATH\n")
    govern(device.up())
    return device


@pytest.fixture
def folder(slow):
    shutil.rmtree(folder := slow.shared / "site", ignore_errors=True)
    for name in ("hold", "held"):
        (slow.shared / name).unlink(missing_ok=True)
    for name, content in BEFORE.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    git(folder, "init", "-q"), git(folder, "commit", "--allow-empty", "-qm", "Start")
    return folder


@pytest.fixture
def own(slow, script):
    with Mind(slow, script) as mind:
        yield mind


def held_at(words, mind, script, folder, line=WORK):
    """A candidate that is being applied, and waits in the program that has these words."""
    work = Call("run", device="slow", command=line)
    watch = attempt(mind, script, [work], places=[{"device": "slow", "folder": "site"}])
    assert watch.ended()["state"] == "done"
    (folder.parent / "hold").write_text(words)
    mind.mesh.request("candidates.order", {"id": new_id(), "conversation": watch.id, "apply": 1})
    eventually((folder.parent / "held").exists)
    return watch


def kill(device):
    """Kill the daemon, and wait for its sandbox, which a supervisor ends a moment later."""
    started = psutil.Process(device.pid).children(recursive=True)
    device.kill()
    eventually(lambda: not any(is_alive(process.pid) for process in started))


def release(folder):
    (folder.parent / "hold").unlink()


def holds(folder):
    assert not [name for name in os.listdir(folder) if name.startswith(".meshd")]
    return {name: data for name, data in files(folder).items() if not name.startswith(".git/")}


def test_a_stop_lets_the_writing_end(own, slow, folder, script):
    watch = held_at("after/lib/b", own, script, folder)
    watch.request("stop")
    eventually(lambda: "stopping" in slow.cli("jobs").stdout)
    release(folder)
    assert watch.ended(2)["state"] == "stopped" and shown(watch)[0]["applied"]
    assert holds(folder) == AFTER and not (folder / "old").exists()


def test_a_stop_before_the_writing_applies_nothing(own, folder, script):
    watch = held_at("checkout-index", own, script, folder)
    watch.request("stop")
    assert watch.ended(2)["state"] == "stopped"
    release(folder)
    assert order(watch)["state"] == "done" and holds(folder) == BEFORE
    assert not {"applied", "applying"} & shown(watch)[0].keys()


@pytest.mark.parametrize(
    ("words", "outcome"),
    [("checkout-index", BEFORE), ("old/deep ", AFTER), ("after/lib/b", AFTER), ("rf.*done", AFTER)],
)
def test_after_a_kill_it_is_settled_with_no_further_order(
    own, slow, folder, script, words, outcome
):
    watch = held_at(words, own, script, folder)
    kill(slow)
    release(folder)
    watch = restarted(slow, watch, kill=False)
    assert watch.ended(3)["state"] == "done" and holds(folder) == outcome
    assert shown(watch)[0].get("applied", False) == (outcome == AFTER)


def test_all_its_commands_are_plain_enough_for_a_deny_rule(own, slow, folder, script):
    own.configure('deny = [{path = ".env"}]')
    watch = held_at("old/deep ", own, script, folder, "rm -r old && echo new > a")
    kill(slow)
    release(folder)
    assert "Applied" in restarted(slow, watch, kill=False).ended(3)["text"]


@pytest.mark.parametrize("killed", [False, True])
def test_more_files_than_a_command_line_or_a_listing_holds(own, slow, folder, script, killed):
    count, stem = (10_100, "n") if killed else (1000, "n" * 150)
    line = f"{WORK}; for n in $(seq {count}); do echo new > lib/{stem}$n; done"
    watch = held_at("after/lib/b", own, script, folder, line)
    if killed:
        kill(slow)
    release(folder)
    watch = restarted(slow, watch, kill=False) if killed else watch
    assert watch.ended(2 + killed)["text"].startswith("Applied")
    assert holds(folder) == AFTER | {f"lib/{stem}{n + 1}": b"new\n" for n in range(count)}


def test_a_scratch_folder_that_someone_removed_is_no_proof_of_success(own, slow, folder, script):
    watch = held_at("checkout-index", own, script, folder)
    kill(slow)
    shutil.rmtree(*folder.glob(".meshd-*"))
    release(folder)
    watch = restarted(slow, watch, kill=False)
    assert "is not known" in watch.ended(3)["error"]["message"] and holds(folder) == BEFORE
    assert not {"applied", "applying"} & shown(watch)[0].keys()
    assert order(watch, apply=1)["state"] == "done" and holds(folder) == AFTER


def test_an_edit_after_a_kill_is_not_overwritten(own, slow, folder, script):
    watch = held_at("after/lib/b", own, script, folder)
    kill(slow)
    release(folder)
    for name in ("a", "lib/c"):
        (folder / name).write_text("mine")
    watch = restarted(slow, watch, kill=False)
    assert "lib/c changed meanwhile" in watch.ended(3)["error"]["message"]
    assert (folder / "lib/c").read_text() == "mine"
    (folder / "lib/c").write_text("old\n")
    assert order(watch, apply=1)["state"] == "done" and holds(folder) == AFTER | {"a": b"mine"}


@pytest.mark.parametrize("victim", ["mind", "hand"])
def test_a_kill_of_one_of_two_devices(slow, folder, script, new_device, victim):
    pair(desk := new_device("desk"), slow, "work")
    set_policy(slow, {desk: {"access": "work", "accept": ["auto"]}})
    with Mind(desk, script) as mind:
        watch = held_at("after/lib/b", mind, script, folder)
        if victim == "mind":
            watch = restarted(desk, watch)
            watch.ended(2)
            release(folder)
        else:
            kill(slow)
            release(folder)
            slow.up("--listen", f"127.0.0.1:{slow.port}")
        assert "Applied" in watch.ended(3 if victim == "mind" else 2)["text"]
        assert holds(folder) == AFTER
    slow.request("unpair", {"peer": desk.id})
    govern(slow)
