"""A mount in a shared folder whose program has stopped holds up only the calls that need it."""

import os
import signal
import subprocess
from contextlib import contextmanager
from itertools import count

import pytest

from tests.devices import eventually, pair
from tests.mind.rig import Mind
from tests.policies import set_policy
from tests.scripted_model import Call, ScriptedModel

pytestmark = pytest.mark.needs("root", "bindfs", "bwrap")
NUMBERS = count()


@pytest.fixture
def hand(new_device, laptop):
    pair(laptop, hand := new_device(f"nas{next(NUMBERS)}"), "work")
    (hand.home / "far/inner/.git").mkdir(parents=True)
    (hand.home / "far/.env").write_text("hunter2")
    (hand.shared / "near/nas").mkdir(parents=True)
    (hand.shared / "near/a").write_text("here")
    return hand


@contextmanager
def mounted(hand):
    point = hand.shared / "near/nas"
    options = "attr_timeout=0,entry_timeout=0"
    with subprocess.Popen(["bindfs", "-f", "-o", options, hand.home / "far", point]) as server:
        try:
            eventually(lambda: os.path.ismount(point))
            yield server
        finally:
            server.kill()
            subprocess.run(["umount", "-l", point], check=True)


@pytest.mark.parametrize("origin", ["direct", "model"])
def test_only_the_calls_that_need_it_wait(hand, laptop, origin):
    shares = [str(hand.shared / name) for name in ("", "near/nas/inner")]
    allowed = [{"effect": "allow", "tool": tool} for tool in ("run", "write_file")]
    with mounted(hand) as server, laptop.connect(origin) as mesh:
        server.send_signal(signal.SIGSTOP)
        deny = {"effect": "deny", "path": f"{hand.shared}/**/.env"}
        for rules in (allowed, [*allowed, deny]):
            set_policy(hand, {laptop: {"access": "work", "share": shares}}, *rules)
            stuck = [
                mesh.start(hand.name, tool, args)
                for tool, args in [
                    *[("read_file", {"path": "near/nas/x"})] * 50,
                    ("write_file", {"path": "near/nas/x", "content": ""}),
                    ("run", {"command": "true", "cwd": "near/nas/inner"}),
                ]
            ]
            done = mesh.run(hand.name, "cat near/a && touch b", shell=True)
            assert (done.exit_code, done.stdout) == (0, b"here"), done
            assert mesh.call(hand.name, "read_file", path="near/a").result["content"] == "here"
            assert mesh.call(hand.name, "info").state == "succeeded"
            assert hand.cli("policy", "check", "laptop", "--", "true").returncode == 0
            assert hand.json("status")["pid"] == hand.pid
            for run in stuck:
                run.cancel()
            assert {run.wait().state for run in stuck} == {"cancelled"}


@pytest.mark.parametrize("access", ["work", "admin"])
def test_a_timeout_ends_what_waits_and_the_daemon_stops(hand, laptop, access):
    set_policy(hand, {laptop: access})
    with mounted(hand) as server, laptop.connect() as mesh:
        server.send_signal(signal.SIGSTOP)
        assert mesh.run(hand.name, ["ls", "near/nas"], timeout=0.5).state == "timed_out"
        assert mesh.run(hand.name, ["true"], cwd="near/nas", timeout=0.5).error.code == "timed_out"
        mesh.start(hand.name, "read_file", {"path": "near/nas/x"})
        hand.cli("down", "--force", check=True)


def test_a_mount_that_answers_is_guarded_too(hand, laptop):
    deny = {"effect": "deny", "path": f"{hand.shared}/**/.env"}
    set_policy(hand, {laptop: "work"}, {"effect": "allow", "tool": "run"}, deny)
    with mounted(hand), laptop.connect("model") as mesh:
        outside = mesh.run(hand.name, ["cat", "near/nas/.env"])
        assert b"near/nas is hidden" in outside.stderr
        line = "touch new && ! cat .env && ! touch inner/.git/config"
        assert mesh.run(hand.name, line, shell=True, cwd="near/nas").exit_code == 0


def test_the_overview_and_a_search_by_name_pass_over_it(hand, laptop):
    with ScriptedModel() as script, Mind(laptop, script) as mind, mounted(hand) as server:
        script.script(Call("find_files", device=hand.name, name="a"), "Done.")
        server.send_signal(signal.SIGSTOP)
        assert mind.ask().ended()["state"] == "done"
    assert "near/a" in script.requests[0].overview
    assert "near/a\n" in (found := script.requests[1].results[0]) and "does not answer" in found
