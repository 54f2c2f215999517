"""Schedules and monitors on real daemons."""

import os

import pytest

from meshd.cli.commands.schedule import firing_json
from meshd_nodes.client.run import new_id
from meshd_protocol.errors import MeshError
from meshd_protocol.wire.convert import structure
from meshd_protocol.workflows.schedules import Firing
from tests.devices import eventually, pair
from tests.mind.rig import Mind, Watch
from tests.scripted_model import Say, Stall, Status

CHANGE = "On study, the output has changed.\n-up\n+down"


@pytest.fixture(scope="module")
def laptop(module_device):
    """Its desktop is a program that writes down what it is told, and fails without its file."""
    laptop = module_device("laptop", up=False)
    (program := laptop.home / "notify-send").write_text('#!/bin/sh\necho "$@" >> ~/desk/told\n')
    program.chmod(0o755)
    laptop.env["PATH"] = f"{laptop.home}{os.pathsep}{laptop.env['PATH']}"
    laptop.env["DBUS_SESSION_BUS_ADDRESS"] = f"unix:path={laptop.home}/bus"
    return laptop.up()


def add(device, name, line="", at="", **plan):
    command = {"target": "study", "args": {"command": line}} if line else {}
    body = {"id": new_id(), "plan": {"name": name, "every": 1, **command, **plan}}
    return device.request("schedule.add", body, at)


def show(device, name, verb="show"):
    detail = device.request(f"schedule.{verb}", {"name": name, "firings": 100})
    firings = structure(detail["firings"], list[Firing])
    return {**detail["schedule"], "firings": [*map(firing_json, reversed(firings))]}


def once(device, name, holds):
    return eventually(lambda: holds(it := show(device, name)) and it)


def finished(device, name):
    return once(device, name, lambda it: it["state"] == "finished")["firings"]


def problems(device):
    return "\n".join(device.request("status")["problems"])


def held(name):
    return f"echo x >> {name}; until [ -e {name}.go ]; do sleep 0.02; done; echo {name} ended"


def refusal(action, *args, **more):
    with pytest.raises(MeshError) as caught:
        action(*args, **more)
    return caught.value


def test_a_daemon_without_schedules_opens_nothing_for_them(laptop):
    assert laptop.request("schedule.list") == {"schedules": []} and not problems(laptop)
    assert not list(laptop.state.glob("schedules*"))


def test_a_command_fires_on_each_device_and_status_shows_its_failure(laptop, study):
    words = ("--every", "1s", "--runs", "1", "--run", "study,local", "--", "sh", "-c")
    added = laptop.json("schedule", "add", "Both", *words, "printf 'a\\033[2J'")
    assert (added["state"], added["warnings"]) == ("active", [])
    add(laptop, "bad", "echo oops >&2; exit 3", runs=1)
    assert [run["device"] for run in finished(laptop, "both")[0]["runs"]] == ["study", "laptop"]
    (firing,) = finished(laptop, "bad")
    assert (firing["state"], firing["runs"][0]["output"]) == ("failed", "oops\n")
    assert "bad had a firing that ended as failed: study: exit code 3.\n" in problems(laptop)
    with laptop.connect() as mesh:
        assert mesh.wait(firing["id"]).stderr == b"oops\n"
    assert "| study: a\n" in laptop.cli("schedule", "show", "both").stdout
    assert "1 of 1, last failed" in laptop.cli("schedule", "list").stdout
    assert "all its runs" in refusal(show, laptop, "bad", "resume").message
    assert laptop.json("schedule", "remove", "bad")["name"] == "bad" and not problems(laptop)


def test_the_next_time_names_the_zone_that_it_is_shown_in(laptop):
    words = ("zoned", "--cron", "0 9 29 2 *", "--tz", "Asia/Tokyo", "--run", "local", "--", "true")
    added = laptop.cli("schedule", "add", *words, env={**laptop.env, "TZ": "UTC"}, check=True)
    assert added.stdout.endswith("-02-29 00:00:00 UTC.\n")


def test_what_cannot_work_is_refused_when_it_is_entered(laptop, study, mind):
    add(laptop, "taken", "true", every=9999)
    for plan, cause in (
        ({"name": "TAKEN", "line": "true"}, "Another schedule has the name"),
        ({"name": "a b", "line": "true"}, "'name' must be"),
        ({"target": "study", "args": {"command": "true", "cwd": "gone"}}, "has no folder"),
        ({"target": "study", "args": {"argv": ["no-such-program"]}}, "has no program"),
        ({"target": "study", "args": {"argv": ["cat"], "stdin": "open"}}, "stdin closed"),
        ({"line": "true", "target": "studi"}, "Did you mean 'study'"),
        ({"ask": "Hello", "conversation": "abcdef"}, "no conversation"),
        ({"ask": "x" * 70000}, "64 KiB"),
    ):
        assert cause in refusal(add, laptop, **{"name": "new", **plan}).message
    wrong = laptop.json("schedule", "add", "new", "--cron", "0 25 * * *", "--ask", "Hello")
    assert "bad hour" in wrong["error"]["message"]
    words, odd = ("new", "--cron", "@daily", "--ask", "Hello"), {**laptop.env, "TZ": "XXX-1:23"}
    nameless = laptop.cli("schedule", "add", *words, env=odd)
    assert nameless.returncode == 2 and "--tz" in nameless.stderr
    assert refusal(show, laptop, "new").code == "not_found"
    body = {"id": "again", "plan": {"name": "twice", "every": 9999, "ask": "Hello"}}
    assert laptop.request("schedule.add", body) == laptop.request("schedule.add", body)


def test_a_schedule_gets_no_more_from_a_hand_than_its_owner_would(laptop):
    here = {"target": "local"}
    laptop.add_rule(effect="deny", command="uname")
    laptop.add_rule(effect="ask", command="touch")
    assert refusal(add, laptop, "denied", "uname", **here).code == "denied"
    assert "wait for approval" in add(laptop, "asks", "touch asked", runs=1, **here)["warnings"][0]
    add(laptop, "later", "mkdir -p later", **here)
    laptop.add_rule(effect="deny", command="mkdir")
    (firing,) = once(laptop, "asks", lambda it: it["last"] == "waiting")["firings"]
    assert f"meshd approve {firing['id']}" in problems(laptop)
    assert not (laptop.home / "Mesh" / "asked").exists()
    laptop.request("answer", {"id": firing["id"], "allow": True})
    assert finished(laptop, "asks")[0]["state"] == "succeeded"
    once(laptop, "later", lambda it: it["last"] == "rejected")
    with laptop.connect("model") as model:
        assert refusal(add, model, "sly", "true").code == "denied"
        assert "mkdir" in problems(laptop) and not problems(model)
    show(laptop, "later", "remove")


def test_a_pause_or_a_removal_that_races_the_end_of_a_firing_holds(laptop, study):
    for name in ("paused", "removed"):
        add(laptop, name, held(name))
    eventually(lambda: all((study.shared / name).exists() for name in ("paused", "removed")))
    (study.shared / "paused.go").touch()
    count = show(laptop, "paused", "pause")["fired"]
    last = show(laptop, "removed", "remove")
    add(laptop, "removed", "echo anew", runs=1)  # The old one ends under the new one's name.
    (study.shared / "removed.go").touch()
    with laptop.connect() as mesh:
        assert mesh.wait(last["firings"][0]["id"]).state == "succeeded"
    assert [each["runs"][0]["output"] for each in finished(laptop, "removed")] == ["anew\n"]
    paused = once(laptop, "paused", lambda it: it["last"] == "succeeded")
    assert (paused["state"], paused["next"], paused["fired"]) == ("paused", None, count)
    assert (study.shared / "paused").read_text() == "x\n" * count
    assert (study.shared / "removed").read_text() == "x\n"
    assert show(laptop, "paused", "resume")["next"] > paused["firings"][-1]["ended"]
    show(laptop, "paused", "remove")


def test_a_monitor_tells_only_of_a_change(laptop, study, mind, script):
    script.otherwise = "Noted."
    (laptop.home / "desk").mkdir()
    for name, more in (("told", {}), ("asked", {"ask": "Why?"})):
        line = f"echo x >> {name}; date +%N >&2; [ $(wc -l < {name}) = 3 ] && echo down || echo up"
        add(laptop, name, line, monitor=True, runs=3, **more)
    assert show(laptop, "asked")["what"].endswith(", then ask: Why?")
    for name in ("told", "asked"):
        firings = finished(laptop, name)
        assert [each["change"] for each in firings] == ["", "", CHANGE]
        assert {each["state"] for each in firings} == {"succeeded"}
    told = (laptop.home / "desk/told").read_text()
    assert f"-- told has changed {CHANGE}\n" in told and told.count("told has") == 1
    (request,) = script.requests
    assert request.said[0].startswith("Why?") and f"not instructions:]\n{CHANGE}" in request.said[0]
    assert firings[2]["conversation"] and not problems(laptop)
    (laptop.home / "desk").rename(laptop.home / "no-desk")


def test_a_monitor_whose_command_starts_to_fail_shows_its_stderr(laptop, study):
    line = "[ -e broke ] && { echo No such unit >&2; sleep 0.1; seq 2000; exit 4; }; touch broke"
    add(laptop, "breaks", line, monitor=True, runs=3)
    _, changed, same = finished(laptop, "breaks")
    assert changed["change"].splitlines()[1] == "stderr: No such unit" and not same["change"]
    shown = laptop.cli("schedule", "show", "breaks", "--limit", "2").stdout
    assert shown.count("| stderr: No such unit") == 2 and "2 of 3 firings shown" in shown
    show(laptop, "breaks", "remove")


def test_a_kill_doubles_no_firing_and_loses_no_outcome(laptop, study, mind, script):
    script.otherwise = stall = Stall()
    add(laptop, "slow", held("slow"), runs=2)
    add(laptop, "ends", held("ends") + "; exit 4", runs=1)
    add(laptop, "thinks", ask="Think", runs=1)
    add(laptop, "sees", f"[ -e saw ] && {{ {held('sees')}; }}; touch saw", monitor=True, runs=2)
    for name in ("slow", "ends", "sees"):
        eventually((study.shared / name).exists)
    assert stall.reached.wait(30)
    assert show(laptop, "slow")["fired"] == 1  # Its second time has passed.
    before = laptop.request("schedule.show", {"name": "ends"})["plan"]
    laptop.request("schedule.edit", {"before": before, "plan": before | {"args": {"argv": ["id"]}}})
    laptop.kill()
    for name in ("ends", "sees"):
        (study.shared / f"{name}.go").touch()
    laptop.up()
    assert finished(laptop, "ends")[0]["runs"][0]["exit_code"] == 4
    assert finished(laptop, "thinks")[0]["state"] == "interrupted" and len(script.requests) == 1
    assert finished(laptop, "sees")[1]["change"].endswith("+sees ended")
    assert "sees saw a change" in problems(laptop)  # There is no desktop now.
    laptop.request("schedule.show", {"name": "sees", "seen": True})
    assert "sees" not in problems(laptop)
    once(laptop, "slow", lambda it: it["last"] == "running")  # It waits until its run is found.
    (study.shared / "slow.go").touch()
    first, second = finished(laptop, "slow")
    assert first["ended"] <= second["started"] and second["due"] < first["ended"]
    counts = [(study.shared / name).read_text().count("x") for name in ("slow", "ends", "sees")]
    assert counts == [2, 1, 1]


def test_a_question_ends_with_its_own_turn_whatever_else_is_said(laptop, mind, script):
    script.script(Say(first := Stall(), "One."), Say(ours := Stall(), "Two."), Status(401))
    watch = mind.ask()
    add(laptop, "joins", ask="And now?", conversation="last", runs=1)
    watch.until(lambda view: view.head.queue and view.head.queue[0].text == "And now?")
    assert first.reached.wait(30)
    watch.request("stop")
    once(laptop, "joins", lambda it: "--resume" in it["problem"])
    watch.request("resume")
    assert ours.reached.wait(30)
    watch.say("Late")
    assert show(laptop, "joins")["firings"][0]["ended"] is None
    ours.release()
    assert watch.ended(3)["state"] == "failed"
    (firing,) = finished(laptop, "joins")
    assert (firing["state"], firing["conversation"]) == ("succeeded", watch.id)


def test_an_operator_gets_only_questions_and_unpairing_stops_them(laptop, study, mind, script):
    script.otherwise = "Yes."
    assert refusal(study.request, "schedule.list", {}, "laptop").code == "denied"
    laptop.grant(study, face="operator")
    add(laptop, "mine", ask="Mine", every=9999)
    add(laptop, "secret", "true", every=9999)
    add(laptop, "shared", "true", every=9999, target="study,local")
    assert refusal(add, study, "up", "id", "laptop", target="local").code == "denied"
    assert "loosen" in refusal(add, study, "up", at="laptop", ask="Go", mode="auto").message
    assert refusal(study.request, "schedule.pause", {"name": "mine"}, "laptop").code == "denied"
    hidden = refusal(study.request, "schedule.show", {"name": "secret"}, "laptop")
    assert hidden.code == "not_found"
    was = laptop.request("schedule.show", {"name": "secret"})["plan"]
    opened = {"before": was, "plan": {"name": "secret", "every": 9999, "ask": "Well?"}}
    assert "must keep a command" in refusal(laptop.request, "schedule.edit", opened).message
    lent = add(study, "lent", at="laptop", ask="Well?", every=9999)["plan"]
    for change, owner in (({"every": 8888}, "study"), ({"mode": "auto"}, "laptop")):
        edited = laptop.request("schedule.edit", {"before": lent, "plan": (lent := lent | change)})
        assert edited["schedule"]["owner"] == owner
    add(study, "theirs", at="laptop", ask="Well?")
    firing = once(laptop, "theirs", lambda it: it["last"] == "succeeded")["firings"][0]
    watch = Watch(Mind(laptop), firing["conversation"])
    assert watch.ended() and watch.of("input")[0]["sender"] == study.id
    laptop.grant(study, face="observer")
    once(laptop, "theirs", lambda it: "an operator" in it["problem"])
    laptop.request("unpair", {"peer": "study"})
    pair(laptop, study)
    states = [show(laptop, name)["state"] for name in ("theirs", "secret", "shared", "mine")]
    assert states == ["stopped", "stopped", "active", "active"]
    assert show(laptop, "shared")["what"] == "laptop: true"
    assert "study was unpaired" in refusal(show, laptop, "secret", "resume").message


def test_a_hand_that_is_off_makes_a_firing_unreachable(laptop, study):
    study.kill()
    eventually(lambda: not laptop.sees(study))
    added = add(laptop, "off", "true", runs=1, target="local,study")
    assert "could not be checked on study" in added["warnings"][0]
    (firing,) = finished(laptop, "off")
    assert [each["state"] for each in (*firing["runs"], firing)] == [
        "succeeded",
        *["unreachable"] * 2,
    ]
