"""`meshd restart`. Each restart costs seconds, so one carries many kinds of work."""

import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from random import Random

import psutil
import pytest

from meshd import MeshError, Output
from meshd_nodes.client.copy import Copy, locate
from meshd_nodes.face.view import ModelAnswer
from meshd_nodes.files.selection import CopyOptions
from tests.devices import ROOT, eventually, is_alive, pair
from tests.mind.rig import Mind, processes, sleeper
from tests.mind.workflows.rig import begin
from tests.policies import ask, set_policy, waiting
from tests.scripted_model import Call, Say, ScriptedModel, Stall
from tests.servers import Server, serves

pytestmark = pytest.mark.needs("bwrap")

UNTIL_GO = "until [ -e go ]; do sleep 0.05; done"
COUNT_UNTIL_GO = "i=0; until [ -e go ]; do echo $((i += 1)); sleep 0.002; done; echo end >&2"
DATA = Random(0).randbytes(12 * 2**20)  # More than a stream's window.


def heard(run, until=b"\n"):
    """Its output, up to and with the piece that holds `until`."""
    text = b""
    for event in run:
        if isinstance(event, Output) and until in (text := text + event.data):
            return text
    raise AssertionError((text, run.wait().error))


def is_a_count(output):
    return output and output.split() == [b"%d" % n for n in range(1, output.count(b"\n") + 1)]


def restarts(hand):
    entries = hand.request("audit", {"search": "restart"})["entries"]
    return [entry["state"] for entry in reversed(entries) if entry["tool"] == "restart"]


@contextmanager
def calls_all_the_time(caller, hand, ledger):
    """Each must succeed, and run once."""

    def call():
        calls = 0
        with caller.connect() as mesh:
            while not (calls and ended.wait(0.01)):
                done = mesh.run(hand, f"echo {(calls := calls + 1)} >> {ledger}", shell=True)
                assert done.state == "succeeded", done.error
        return calls

    ended = threading.Event()
    with ThreadPoolExecutor(1) as thread:
        calling = thread.submit(call)
        try:
            yield
        finally:
            ended.set()
    assert ledger.read_text().split() == [str(n + 1) for n in range(calling.result())]


@pytest.fixture
def server():
    with Server() as server:
        yield server


@pytest.fixture
def fresh(laptop, study):
    (study.shared / "go").unlink(missing_ok=True)
    set_policy(study, {laptop: {"access": "admin", "accept": ["auto"]}, study: "admin"})


@pytest.mark.usefixtures("fresh")
def test_all_kinds_of_run_and_client_live_through_a_restart_of_both_ends(laptop, study, server):
    (study.shared / "large").write_bytes(DATA)
    with laptop.connect() as mesh, laptop.connect("model") as model, ThreadPoolExecutor() as tasks:

        def start(line, **options):
            args = {"command": line, **options.pop("args", {})}
            return mesh.start("study", "run", args, **options)

        counting = laptop.spawn("run", "study", "--id", "counting", "--shell", COUNT_UNTIL_GO)
        eventually(lambda: any(j["id"] == "counting" for j in mesh.request("call.list")["jobs"]))
        following = laptop.spawn("logs", "-f", "counting")
        first_line = following.stdout.readline()
        piped = start(f"head -c 70000; {UNTIL_GO}; cat", feeds=True)
        piped.write(DATA[: 2**20])
        closed = start(f"{UNTIL_GO}; wc -c; exit 7", input=DATA[: 2**20])
        terminal = start(
            "echo up; read it; echo $it $(stty size)",
            feeds=True,
            window={"rows": 24, "columns": 80},
        )
        heard(terminal)
        unread = start("cat large")
        doomed, timed = start(line := sleeper()), start("sleep 99", args={"timeout": 6})
        left = start("(while :; do echo on; sleep 0.05; done) & echo $! > left")
        forward = laptop.spawn("forward", "study", f"0:{server.port}", "--json")
        port = json.loads(forward.stdout.readline())["ports"][0]["port"]
        with laptop.connect() as writer:
            orphaned = writer.start("study", "run", {"command": "echo up; cat"}, feeds=True)
            heard(orphaned)
            asking = ask(model, study, "echo approved")
            card = waiting(laptop)[asking.id]
            assert left.wait().state == "succeeded"
            with calls_all_the_time(laptop, "study", study.shared / "ledger"):
                done = laptop.cli("restart", "@all,local", check=True)
            assert "study now runs meshd" in done.stdout and "This device now" in done.stdout
            assert mesh.follow(orphaned.id, until="now").wait().state == "running"
        assert mesh.wait(orphaned.id).state == "cancelled"

        assert [each.request("status")["pid"] for each in (laptop, study)] == [
            laptop.pid,
            study.pid,
        ]
        (study.shared / "go").touch()
        out, err = counting.communicate()
        assert is_a_count(out) and err.endswith(b"end\n") and counting.returncode == 0
        assert first_line + following.stdout.read() == out
        echoed = tasks.submit(piped.wait)
        piped.write(DATA[2**20 :])
        piped.close_stdin()
        assert echoed.result().stdout == DATA == unread.wait().stdout
        assert ((done := closed.wait()).stdout, done.exit_code) == (b"1048576\n", 7)
        terminal.resize(30, 90)
        mesh.request("ping", {}, "study")
        terminal.write(b"typed\n")
        assert b"typed 30 90" in terminal.wait().stdout
        doomed.cancel()
        assert doomed.wait().state == "cancelled" and not processes(line)
        laptop.request("answer", {"id": asking.id, "allow": True, "basis": card["basis"]})
        assert asking.wait().stdout == b"approved\n"
        assert timed.wait().state == "timed_out"
        eventually(lambda: serves(port))
        forward.terminate()
        forward.wait()
    daemon = int((study.shared / "left").read_text())
    assert is_alive(daemon)
    os.kill(daemon, signal.SIGKILL)
    assert restarts(study) == restarts(laptop) == ["succeeded"]


@pytest.mark.usefixtures("fresh")
def test_turns_and_a_copy_go_on_and_force_ends_only_what_cannot(laptop, study):
    first = {
        "streaming": Say("Void words ", streaming := Stall()),
        "asking": Call("write_file", device="study", path="approved", content="x"),
        "running": Say(
            Call("run", device="study", command=f"echo x >> once; {UNTIL_GO}; echo first"),
            Call("run", device="study", command="echo second"),
        ),
        "delegating": Call("subtask", task="helper"),
        "helper": (helper := Stall()),
    }
    with ScriptedModel() as script, Mind(laptop, script) as mind, laptop.connect() as mesh:
        script.otherwise = lambda request: first.pop(
            request.said[-1], f"Done: {' '.join(request.results)}"
        )
        watches = {name: mind.ask(name) for name in [*first][:4]}
        watches["streaming"].until(lambda view: view.draft and "words" in view.draft.text)
        watches["asking"].question()
        watches["running"].answer(lasts=60)
        eventually((study.shared / "once").exists)
        check = f"echo x >> checked; {UNTIL_GO}"
        place = {"device": "study", "folder": str(study.shared)}
        watches["mission"] = begin(mind, "mission.start", place=place, checks=[check])
        eventually((study.shared / "checked").exists)
        script.script(in_team := Stall())
        mind.mesh.request("team.save", {"name": "one", "agents": {"a": {"instructions": "Go."}}})
        team = begin(mind, "team.run", team="one")
        assert in_team.reached.wait(30)
        assert helper.reached.wait(30) and streaming.reached.wait(30)

        (source := laptop.home / "source").write_bytes(DATA * 2)
        copy, restarted = Copy(mesh, [locate(source)], locate("study:copied"), CopyOptions()), []

        def restart_once(moved, wanted):
            if moved > len(DATA) and not restarted:
                restarted.append(laptop.cli("restart", "study,local", "--force", check=True))

        copy.on_bytes = restart_once
        with calls_all_the_time(laptop, "local", laptop.home / "ledger"):  # The team holds them up.
            done = copy.perform()
        assert restarted and done.state == "succeeded", done.error
        assert (study.shared / "copied").read_bytes() == DATA * 2

        (study.shared / "go").touch()
        watches["asking"].until(lambda _: len(watches["asking"].of("approval")) > 1)
        watches["asking"].answer()
        assert {watch.ended()["state"] for watch in watches.values()} == {"done"}
        assert team.ended()["state"] == "interrupted"
    assert (study.shared / "checked").read_text() == "x\n"
    assert [each.text.strip() for each in watches["streaming"].items(ModelAnswer)] == ["Done:"]
    assert watches["running"].states == ["succeeded"] * 2
    assert all(word in watches["running"].ended()["text"] for word in ("first", "second"))
    assert (study.shared / "once").read_text() == (study.shared / "approved").read_text() + "\n"
    assert watches["delegating"].states == ["succeeded"]


def test_sandboxes_stay_guarded_calls_stay_queued_and_a_crash_still_ends_all(laptop, new_device):
    pair(laptop, desk := new_device("desk", running=4), "work")
    (secret := desk.shared / "secret").write_text("old")
    desk.add_rule(effect="deny", peer="desk", path=str(secret))
    desk.grant(desk, share=[str(desk.shared)])
    boxed, bare = sleeper(), sleeper()
    with laptop.connect() as mesh, desk.connect() as own:

        def start(line):
            return mesh.start("desk", "run", {"command": line})

        runs = [
            start(f"echo up; {line}")
            for line in (COUNT_UNTIL_GO, f"{UNTIL_GO}; touch ~/note", boxed, sleeper())
        ]
        for run in runs[1:]:
            heard(run)
        queued = start("echo my turn")
        assert any(getattr(event, "reason", "") for event in queued)
        heard(crashed := own.start("local", "run", {"command": f"echo up; {bare}"}))
        guarded = own.start("local", "run", {"command": "echo up; sleep 99", "sandbox": True})
        heard(guarded)
        with pytest.raises(MeshError, match="meshd grant laptop --access admin"):
            laptop.request("restart", {"id": "no"}, "desk")
        with desk.connect("model") as model, pytest.raises(MeshError, match="not open to a model"):
            model.request("restart", {"id": "no"})

        assert own.request("restart", {"id": "yes"})["runs"] == 7
        assert own.request("restart", {"id": "yes"})["runs"] == 7  # And no second restart.
        assert restarts(desk) == ["rejected", "succeeded"]
        assert mesh.follow(queued.id, until="now").wait().state == "queued"
        (desk.shared / "go").touch()
        assert is_a_count(runs[0].wait().stdout.removeprefix(b"up\n"))
        assert b"~/note is in this caller's private home" in runs[1].wait().stderr
        assert queued.wait().stdout == b"my turn\n"

        assert own.follow(guarded.id, until="now").wait().state == "running"
        secret.with_name("new").write_text("new")
        secret.with_name("new").replace(secret)
        assert "secret was saved anew" in guarded.wait().error.message

        assert processes(boxed) and processes(bare)
        desk.kill()
        eventually(lambda: not processes(boxed))
        desk.up()
        assert not processes(bare) and runs[2].wait().state == "lost"
    with desk.connect() as own:
        assert own.wait(crashed.id).state == "lost"


def test_calls_wait_for_a_hand_that_only_dials_out(laptop, new_device):
    shed = new_device("shed", up=False)
    shed.config.write_text(shed.config.read_text().replace("127.0.0.1", "127.0.0.2"))
    token = laptop.request("invite", {"grant": {}})["token"]
    shed.up().request("token.use", {"token": token, "grant": {"access": "admin"}})
    with calls_all_the_time(laptop, "shed", shed.home / "ledger"):
        shed.request("restart", {"id": "once"})
    laptop.request("unpair", {"peer": "shed"})
    assert (shed.state / "crash.log").read_text() == ""


@pytest.fixture
def installed(tmp_path):
    """A copy of meshd that a test may upgrade."""
    for package in ("meshd", "nodes/meshd_nodes", "protocol/meshd_protocol"):
        shutil.copytree(ROOT / package, tmp_path / "site" / os.path.basename(package))
    return tmp_path / "site"


def replace(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


def test_an_upgrade_under_a_running_daemon(laptop, new_device, installed):
    desk = new_device("den", up=False)
    usual, desk.env["PYTHONPATH"] = desk.env["PYTHONPATH"], str(installed)
    desk.up().env["PYTHONPATH"] = usual
    assert not desk.request("status")["problems"]
    pair(laptop, desk, "read")

    # Half installed: what the daemon has not imported yet is gone, or of another version.
    installed.rename(aside := installed.with_name("aside"))
    with desk.connect() as mesh:
        assert mesh.run("local", ["true"]).state == "succeeded"
        aside.rename(installed)
        lazy = installed / "meshd_nodes/hand/sandbox/bubblewrap.py"
        replace(lazy, "import hashlib", "import no_such_library, hashlib")
        run = mesh.start("local", "run", {"command": f"echo up; {UNTIL_GO}", "sandbox": True})
        heard(run)
        assert "meshd restart" in desk.cli("status").stdout
        eventually(lambda: laptop.sees(desk))
        assert "Run: meshd restart den" in str(laptop.request("peers.check"))
        assert "meshd restart" in desk.cli("doctor").stdout
        settings, refusal = desk.config.read_text(), desk.cli("up", "--name", "other")
        assert refusal.returncode == 1 and "no_such_library" in refusal.stderr
        assert desk.config.read_text() == settings
        replace(lazy, "no_such_library, ", "")

        journal = installed / "meshd_nodes/hand/runs/journal.py"
        replace(journal, "\n]\n", "\n]\nMIGRATIONS.append('CREATE TABLE runs (newer)')\n")
        with pytest.raises(MeshError, match=f"goes on as it was.*{desk.state}/journal.db"):
            mesh.request("restart", {"id": "unfit"})
        replace(journal, "TABLE runs (newer)", "TABLE newer (newer)")

        desk.cli("up", check=True)
        assert not mesh.request("status")["problems"]
        (desk.home / "Mesh/go").touch()
        assert run.wait().state == "succeeded"
        assert not (desk.state / "trial").exists()
        eventually(lambda: not psutil.Process(desk.pid).children())

        # A version that passes its trial and then fails must not leave the device out of reach.
        heard(run := mesh.start("local", "run", {"command": f"echo up; {(line := sleeper())}"}))
        replace(installed / "meshd/daemon.py", "adopt_origins(taken.origins)", "1 / 0")
        assert "could not take over" in desk.cli("restart").stderr
    assert desk.request("status")["pid"] == desk.pid and not processes(line)
    assert restarts(desk) == ["failed", "failed", "succeeded", "lost", "rejected"]
    desk.close()
    with closing(sqlite3.connect(desk.state / "journal.db")) as database:
        assert database.execute("SELECT * FROM newer").fetchall() == []


@pytest.mark.usefixtures("fresh")
def test_a_run_can_rename_its_daemon_but_not_stop_it_by_mistake(laptop, study):
    meshd = " ".join(["env", f"PYTHONPATH={study.env['PYTHONPATH']}"])
    meshd = " ".join([meshd, *study.command])
    done = laptop.cli("run", "study", "--shell", f"{meshd} down --force")
    assert done.returncode == 1 and "Use `meshd restart`" in done.stderr
    settings = study.config.read_text()
    done = laptop.cli("run", "study", "--shell", f"{meshd} up --listen 127.0.0.2:0")
    assert "could lock you out" in done.stderr and study.config.read_text() == settings
    done = laptop.cli("run", "study", "--shell", f"{meshd} up --name shed --role hand", check=True)
    assert "shed is up as hand (" in done.stdout
    study.config.write_text(settings)  # It comes back under another name than it is asked by.
    assert "shed now runs" in laptop.cli("restart", "shed", check=True).stdout
    assert laptop.view_of(study)["name"] == "study"
    assert study.request("status")["pid"] == study.pid


def test_the_trial_passes_with_every_database_there(tmp_path):
    state = shutil.copytree(ROOT / "tests/samples/0.1.0", tmp_path / "state")
    env = {**os.environ, "MESHD_HOME": str(state), "HOME": str(tmp_path)}
    tried = subprocess.run([sys.executable, "-m", "meshd.trial"], env=env, capture_output=True)
    assert json.loads(tried.stdout) == {}
