"""A mission is complete when its checks have passed since all else, and at no other time."""

import pytest

from meshd_nodes.client.run import new_id
from meshd_protocol.errors import MeshError
from tests.devices import eventually
from tests.mind.rig import Watch, processes, sleeper
from tests.mind.workflows.rig import begin, govern, restarted, shell, write
from tests.scripted_model import Call, Say, Stall, Status

pytestmark = pytest.mark.needs("bwrap")

SITE = {"device": "local", "folder": "site"}
GATED = "echo x >> ../ran; until [ -e ../go ]; do sleep 0.02; done"


def start(mind, *checks, **more):
    return begin(mind, "mission.start", place=SITE, checks=[*checks], **more)


def report(watch):
    return watch.mind.mesh.request("mission.show", {"conversation": watch.id})


def amend(watch, **body):
    body = {"id": new_id(), "conversation": watch.id, **body}
    return watch.mind.mesh.request("mission.amend", body)


def standings(watch):
    return [check.get("standing", "unchecked") for check in report(watch)["checks"]]


def test_a_failed_check_goes_back_to_the_model_until_it_passes(mind, desk, site, script):
    script.script("All done!", write("page"), "Now it is.")
    flags = ("--on", "desk:site", "--check", "cat page", "--mode", "auto")
    watch = Watch(mind, desk.json("mission", "start", *flags, "Make  a\npage")["id"])
    assert watch.ended()["state"] == "done" and (site / "page").exists()
    assert "page: No such file" in script.requests[1].said[-1]
    shown = desk.cli("mission", "show", "last", check=True).stdout
    shown, _, diff = shown.partition("\nDiff\n")
    assert "+++ desk:~/shared/site/page\n  @@ -0,0 +1 @@\n  +x\n" in diff
    assert shown.split("\n\n")[1:] == [
        "Requirements\n  1. Make  a\n     page",
        "Changes\n  desk: write_file site/page  [succeeded]",
        "Checks\n  passed     cat page",
        "Outcome\n  complete, 1 of 1 checks pass\n"
        "  The model's last words, which are no evidence:\n    | Now it is.\n",
    ]
    assert mind.mesh.request("mission.list")["missions"][0]["state"] == "complete"


def test_the_word_of_the_model_and_its_own_run_of_a_check_are_no_evidence(mind, script):
    script.script(shell("touch ok"), shell("cat ok"), shell("rm ok"))
    script.otherwise = "Every check passes. The mission is complete."
    watch = start(mind, "cat ok")
    assert "stopped making changes" in watch.ended()["error"]["message"]
    assert (report(watch)["state"], standings(watch)) == ("unfinished", ["failed"])


def test_a_model_that_only_runs_the_check_again_is_not_kept_going(mind, script):
    script.script(*[shell("cat ok"), "I cannot."] * 10)
    assert "stopped making changes" in start(mind, "cat ok").ended()["error"]["message"]
    assert len(script.requests) == 6


def test_new_calls_that_change_no_file_end_a_mission_and_a_change_starts_the_count_anew(
    mind, script
):
    lines = [f"sed -i s/absent{number}// a" for number in range(12)]
    lines[0], lines[3] = "echo one > a", "echo two > a"
    script.script(*(step for line in lines for step in (shell(line), "Done.")))
    watch = start(mind, "echo ran >> log; mkae test")
    assert "failed 5 times with no change to a file" in watch.ended()["error"]["message"]
    assert report(watch)["state"] == "unfinished" and len(script.requests) == 2 * (3 + 5)


def test_a_failure_whose_output_always_differs_ends_a_mission_too(mind, script):
    script.script(*(step for number in range(20) for step in (shell(f": {number}"), "Done.")))
    assert "failed 15 times" in start(mind, "date +%N; false").ended()["error"]["message"]


@pytest.mark.parametrize("denier", ["Hand", "Mind"])
def test_a_mission_goes_on_if_its_changes_cannot_be_seen(mind, desk, script, denier):
    if denier == "Hand":
        govern(desk, {"effect": "deny", "tool": "show_changes"})
    else:
        mind.configure('deny = [{tool = "show_changes"}]')
    script.script(*(step for name in "abcdef" for step in (write(name), "Done.")))
    assert start(mind, "test -e f").ended()["state"] == "done"


def test_a_strict_mission_does_not_ask_to_see_its_changes(mind, script):
    script.script("Done.", write("a"), "Done.")
    watch = start(mind, "test -e a", mode="strict")
    tools = ["read_file", "run", "write_file", "run"]  # First AGENTS.md.
    assert [watch.answer().pending.call.tool for _ in tools] == tools
    assert watch.ended()["state"] == "done"


def test_a_mission_that_waits_for_an_approval_says_how_to_answer(mind, desk, script):
    script.script("Done.")
    flags = ("--on", "desk:site", "--check", "true", "--mode", "strict")
    started = desk.cli("mission", "start", *flags, "Wait", check=True)
    assert "--for 8h" in started.stderr
    watch = Watch(mind, started.stdout.strip())
    watch.until(lambda view: view.head.questions)
    assert "meshd approvals" in desk.cli("mission", "show", watch.id).stderr
    assert "Waiting for approval: 1." in desk.cli("status").stdout
    watch.answer(allow=False)
    watch.ended()


def test_a_change_by_a_subtask_outdates_a_pass(mind, script):
    breaking = [Call("subtask", task="Help"), write("a"), write("b"), "Helped.", gate := Stall()]
    script.script("Done.", *breaking)
    watch = start(mind, "test ! -e a", "test -e b")
    assert gate.reached.wait(30)
    assert standings(watch) == ["outdated", "outdated"]
    assert [change["summary"] for change in report(watch)["changes"]] == ["site/a", "site/b"]
    watch.request("stop")
    watch.ended()


def test_checks_wait_for_runs_in_the_background(mind, script):
    def cancel(request):
        return Call("cancel_run", id=request.said[-1].split()[-1].rstrip("]"))

    script.script(shell(line := sleeper(), "start_run"), "Done.", cancel, "Done now.")
    watch = start(mind, "true")
    assert watch.ended()["state"] == "done" and not processes(line)
    assert len(script.requests) == 4 and report(watch)["state"] == "complete"


@pytest.mark.parametrize("way", ["amend", "send"])
def test_a_requirement_that_comes_during_the_last_check_is_worked_on(mind, desk, script, way):
    ran, go = desk.shared / "ran", desk.shared / "go"
    ran.unlink(missing_ok=True), go.unlink(missing_ok=True)
    script.script("Done.", gate := Stall())
    watch = start(mind, GATED)
    eventually(ran.exists)
    amend(watch, text="In blue.") if way == "amend" else watch.say("In blue.")
    go.touch()
    assert gate.reached.wait(30) and script.requests[-1].said[-1] == "In blue."
    assert (report(watch)["state"], standings(watch)) == ("running", ["outdated"])
    gate.release()
    eventually(lambda: report(watch)["state"] == "complete")
    assert ran.read_text() == "x\nx\n" and report(watch)["requirements"] == ["Go.", "In blue."]


def test_paused_added_to_killed_and_resumed(mind, desk, site, script):
    script.script(paused := Stall(), "Done.", write("more"), "Done again.")
    watch = start(mind, f"test -e go || {(line := sleeper())}")
    assert paused.reached.wait(30)
    assert desk.json("mission", "pause", watch.id)["state"] in ("pausing", "paused")
    for _ in range(2):
        amend(watch, id="again", text="And more.", checks=["test -e more"])
    watch.ended()
    assert report(watch)["state"] == "paused" and len(script.requests) == 1
    assert desk.json("mission", "stop", watch.id)["state"] == "paused"
    amend(watch)
    eventually(lambda: processes(line))
    assert "And more." in script.requests[-1].system
    watch = restarted(desk, watch)
    assert watch.ended(2)["state"] == "interrupted"
    assert (report(watch)["state"], standings(watch)) == ("interrupted", ["unchecked"] * 2)
    (site / "go").touch()
    desk.cli("mission", "resume", watch.id, check=True)
    assert watch.ended(3)["state"] == "done" and report(watch)["state"] == "complete"
    assert report(watch)["requirements"] == ["Go.", "And more."]


def test_a_check_is_a_call_of_the_model_and_waits_for_a_person(mind, site, script):
    script.script("Done.")
    watch = start(mind, "touch checked", mode="normal")
    pending = watch.answer(allow=False).pending
    assert (pending.call.origin, pending.sandboxed, pending.online) == ("model", True, False)
    assert watch.ended()["error"]["code"] == "denied" and not (site / "checked").exists()
    assert standings(watch) == ["unchecked"]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"place": {"device": "desk", "folder": "nowhere"}}, "nowhere"),
        ({"place": {"device": "desk", "folder": "/usr"}}, "outside the shared folders"),
        ({"place": {"device": "dusk"}}, "dusk"),
        ({"checks": []}, "needs a command"),
        ({"checks": [" "]}, "empty command"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_stored(mind, body, cause):
    before = mind.request("list")
    with pytest.raises(MeshError, match=cause):
        begin(mind, "mission.start", **{"place": SITE, "checks": ["true"], **body})
    assert mind.request("list") == before


def test_the_same_id_starts_one_mission(mind, site, script):
    watch = start(mind, "true", id="once")
    watch.ended()
    site.rmdir()
    assert start(mind, "true", id="once").id == watch.id
    with pytest.raises(MeshError, match="other input"):
        start(mind, "false", id="once")


def test_a_check_that_undoes_an_earlier_one_leaves_the_mission_unfinished(mind, script):
    script.otherwise = "Done."
    watch = start(mind, "test ! -e litter", "touch litter")
    assert watch.ended()["state"] == "failed" and "$ test ! -e" in script.requests[-1].said[-1]
    assert (report(watch)["state"], standings(watch)) == ("unfinished", ["failed", "passed"])


def test_checks_that_write_each_time_still_complete_it(mind, site, script):
    script.script("Done.")
    watch = start(mind, *(f"printf {name} >> log" for name in "abc"))
    assert watch.ended()["state"] == "done" and report(watch)["state"] == "complete"
    assert (site / "log").read_text() == "abcab"


def test_no_check_passes_for_a_requirement_that_the_model_has_not_had(mind, site, script):
    def read(request):
        return "Done." if request.said[-1] != "In blue." else Say(heard, "Blue.")

    heard = Stall()
    script.script(Say("Done.", gate := Stall()))
    script.otherwise = read
    watch = start(mind, "echo x >> ran")
    assert gate.reached.wait(30)
    watch.say("In blue.")
    gate.release()
    assert heard.reached.wait(30) and not (site / "ran").exists()
    heard.release()
    assert watch.ended(2)["state"] == "done" and report(watch)["state"] == "complete"


def test_it_is_not_complete_while_a_stop_holds_a_requirement(mind, script):
    script.script(gate := Stall())
    script.otherwise = "Done."
    watch = start(mind, "true")
    assert gate.reached.wait(30)
    watch.say("In blue.")
    watch.request("stop")
    watch.ended()
    watch.say("Go on.")
    watch.ended(2)
    assert report(watch)["state"] == "paused"
    amend(watch)
    eventually(lambda: report(watch)["state"] == "complete")
    assert "In blue." in script.requests[-1].said[-1]


def test_a_requirement_whose_input_was_dropped_still_reaches_the_model(mind, script):
    script.script(Say("Done.", gate := Stall()))
    script.otherwise = "Done."
    watch = start(mind, "true")
    assert gate.reached.wait(30)
    amend(watch, id="blue", text="In blue.")
    watch.request("drop", id="blue")
    gate.release()
    assert watch.ended()["state"] == "done" and report(watch)["state"] == "complete"
    assert "In blue." in script.requests[-1].system


def remove(watch, check, mesh=None, **more):
    body = {"id": new_id(), "conversation": watch.id, "check": check, **more}
    return (mesh or watch.mind.mesh).request("mission.remove_check", body)


def test_a_person_removes_a_check_even_while_it_runs_and_a_model_cannot(mind, desk, script):
    script.otherwise = "Done."
    watch = start(mind, "true", line := sleeper())
    eventually(lambda: processes(line))
    with desk.connect("model") as model, pytest.raises(MeshError, match="not open to a model"):
        remove(watch, line, model)
    with pytest.raises(MeshError, match="Did you mean 'true'"):
        remove(watch, "treu")
    assert remove(watch, line, id="twice")["removed"] == remove(watch, line, id="twice")["removed"]
    assert watch.ended()["state"] == "done" and not processes(line)
    assert script.requests[-1].said[-1] == f"This check no longer counts: {line}"
    assert (report(watch)["state"], report(watch)["requirements"]) == ("complete", ["Go."])
    assert f"removed    {line}  [by desk]" in desk.cli("mission", "show", watch.id).stdout


def test_the_only_check_goes_only_for_another(mind, desk, script):
    script.otherwise = "Done."
    watch = start(mind, "ture")
    assert watch.ended()["state"] == "failed"
    with pytest.raises(MeshError, match="only check"):
        remove(watch, "ture")
    desk.cli("mission", "remove-check", watch.id, "ture", "--instead", "true", check=True)
    assert watch.ended(2)["state"] == "done" and standings(watch) == ["passed"]


def test_a_list_pages_through_all_and_leaves_out_none_that_runs(mind, desk, script):
    script.script(gate := Stall())
    script.otherwise = Status(400)
    oldest = start(mind, "true")
    assert gate.reached.wait(30)
    later = [start(mind, "true") for _ in range(3)]
    assert [watch.ended()["state"] for watch in later] == ["failed"] * 3

    def page(**body):
        found = mind.mesh.request("mission.list", body)
        return [each["id"] for each in found["missions"]], found.get("more", 0)

    (first, more), (rest, none) = page(limit=2), page(skip=2, limit=1000)
    assert first == [later[2].id, oldest.id] and rest[:2] == [later[1].id, later[0].id]
    assert (more, none) == (len(rest), 0) and oldest.id not in rest
    listed = desk.cli("mission", "list", "--limit", "1", check=True)
    assert oldest.id in listed.stdout and f"1 of {more + 2} shown" in listed.stderr
    oldest.request("stop")


@pytest.mark.parametrize("mode", ["normal", "strict"])
def test_a_check_that_waits_for_approval_takes_its_question_with_it(mind, script, mode):
    script.otherwise = "Done."
    watch = start(mind, "touch wrong", mode=mode)
    while watch.question().pending.call.tool != "run":
        watch.answer()
    remove(watch, "touch wrong", instead="touch right")
    watch.until(lambda view: "touch right" in str(view.head.questions))
    watch.answer()
    assert watch.ended()["state"] == "done" and standings(watch) == ["passed"]


def test_a_retry_is_no_requirement(mind, script):
    script.script(Status(400), write("site/a"), Status(400), "Done.")
    watch = start(mind, "true")
    for count in (1, 2):
        assert watch.ended(count)["state"] == "failed"
        watch.retry()
    watch.ended(3)
    assert (report(watch)["state"], report(watch)["requirements"]) == ("complete", ["Go."])
