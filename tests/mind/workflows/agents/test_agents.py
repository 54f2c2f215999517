"""An agent on a Hand works under that Hand's policy, remembers, and dies with a stop."""

import os
import re
import sys

import pytest
import tomlkit

from meshd_protocol.errors import MeshError
from tests import policies
from tests.devices import eventually, pair
from tests.mind.rig import Mind, Watch, processes, sleeper
from tests.mind.workflows.candidates.test_candidates import git, shown
from tests.mind.workflows.rig import CODER, begin, govern, restarted, shell
from tests.policies import set_policy
from tests.scripted_model import Call

pytestmark = pytest.mark.needs("bwrap", "git")

SITE = {"device": "desk", "folder": "site"}
NAMED = {"effect": "allow", "tool": "agent.*"}
VISIBLE = [{"effect": "allow", "path": path} for path in (sys.prefix, sys.base_prefix, CODER)]


@pytest.fixture(autouse=True)
def allowed(mind, desk):
    govern(desk, NAMED, *VISIBLE)


def coders(desk):
    return processes(f"{sys.executable} {CODER} {desk.home}")


def ask(mind, line, agent="coder", **more):
    return begin(mind, "agent.ask", line, **{"agent": agent, "place": SITE, **more})


def test_each_step_is_an_approval_and_follow_ups_reach_the_same_agent(mind, desk, site):
    (desk.home / "private").touch()
    watch = ask(mind, "touch made; ls ~/private", mode="normal")
    start = watch.answer().pending
    assert (start.call.origin, start.sandboxed, start.online) == ("model", True, False)
    assert "touch made" in start.preview and "hush" not in str(start)
    watch.question()
    assert re.findall(r"(?m)^  \| (.*)", desk.cli("approvals").stdout) == [
        "The agent coder, which is running, asks for permission (cwd: site):",
        *("Run a line", "Input:", "  line: touch made; ls ~/private"),
    ]
    watch.say("touch late", interject=True)
    assert not (site / "made").exists()
    watch.answer()
    assert "No such file" in watch.ended()["text"] and (site / "made").exists()
    watch.until(lambda view: view.head.questions)
    assert watch.answer().pending.call.args["step"] == "prompt"
    watch.until(lambda view: view.head.questions)
    watch.answer(allow=False)
    assert watch.ended(2)["text"] == "Prompt 2: reject_once" and not (site / "late").exists()

    govern(desk, *VISIBLE)
    watch.say("touch forbidden")
    assert "meshd policy allow" in watch.ended(3)["error"]["message"] and coders(desk)
    watch.request("stop")
    eventually(lambda: not coders(desk))


def test_a_model_delegates_in_a_mission_and_the_agent_ends_before_the_checks(mind, desk, script):
    jobs = (
        Call("delegate", device="desk", agent="coder", task=t) for t in ("touch a", "echo $KEY")
    )
    script.script(*jobs, "Done.")
    watch = begin(mind, "mission.start", place=SITE, checks=["test -e a"])
    assert watch.ended()["state"] == "done" and not coders(desk)
    assert "coder on desk" in script.requests[0].system
    assert script.requests[-1].results[1].endswith("Prompt 2: hush")
    assert mind.mesh.request("mission.show", {"conversation": watch.id})["state"] == "complete"
    report = desk.cli("mission", "show", watch.id, check=True).stdout
    assert re.search(r"\nDiff\n  added +desk:~/shared/site/a\n  1 file", report)


def test_a_stop_or_a_killed_mind_ends_it_with_all_that_it_started(mind, desk, new_device):
    far = new_device("far", up=False)
    with far.config.open("a") as file:
        file.write(
            tomlkit.dumps(
                {"agents": {"coder": {"command": sys.executable, "args": [CODER, str(desk.home)]}}}
            )
        )
    pair(desk, far.up())
    set_policy(far, {desk: {"access": "work", "accept": ["auto"]}}, NAMED, *VISIBLE)
    watch = ask(mind, line := sleeper(), place={"device": "far"})
    eventually(lambda: processes(line))
    watch.request("stop")
    assert watch.ended()["state"] == "stopped"
    eventually(lambda: not (processes(line) or coders(desk)))
    watch.say(line)
    eventually(lambda: processes(line))
    watch = restarted(desk, watch)
    assert watch.ended(2)["state"] == "interrupted"
    eventually(lambda: not (processes(line) or coders(desk)))
    desk.request("unpair", {"peer": "far"})


def test_the_agent_of_a_candidate_is_confined_to_its_tree(mind, site, script):
    git(site, "init", "-q"), git(site, "commit", "--allow-empty", "-qm", "Start")
    job = Call("delegate", device="desk", agent="coder", task="touch ../../stray made")
    script.script(job, "Done.")
    watch = begin(mind, "candidates.start", places=[SITE], count=1)
    assert watch.ended()["state"] == "done" and not (site / "stray").exists()
    assert [each["path"] for each in shown(watch)[0]["files"]] == ["made"]


def test_an_agent_that_breaks_is_reported_in_its_own_words(mind, desk):
    flags = ("--on", "desk:site", "--mode", "auto")
    ended = desk.json("agent", "ask", "broken", *flags, "Go")
    assert ended["error"]["message"].endswith("exit code 3. No key.")
    watch = Watch(mind, ended["conversation"])
    watch.until(lambda view: view.current and not view.head.calls)


def test_it_is_logged_in_by_the_method_that_its_key_fits_and_no_other(mind):
    keyed, locked = (ask(mind, "echo $METHOD", agent) for agent in ("keyed", "locked"))
    assert keyed.ended()["text"] == "Prompt 1: key"
    keyed.request("stop")
    refusal = locked.ended()["error"]["message"]
    assert "Authentication required" in refusal and "`login`" in refusal
    assert refusal.endswith("browser, other, key.")


def test_a_lent_login_is_read_only_and_for_the_agent_alone(mind, desk, script):
    def refusal():
        watch = ask(mind, "true", "lent", mode="normal")
        return watch.ended()["error"]["message"]

    assert "~/.coder/login cannot be lent, since that is not a file" in refusal()
    (login := desk.home / ".coder/login").parent.mkdir(exist_ok=True)
    login.with_name("history").touch()
    login.symlink_to(desk.state / "identity")
    assert "meshd's own state" in refusal()
    login.unlink()
    login.write_text("token")
    govern(desk, NAMED, *VISIBLE, {"effect": "deny", "path": str(login.parent)})
    assert "a rule closes it" in refusal()

    govern(desk, NAMED, *VISIBLE)
    line = "cd ~/.coder; echo $METHOD $(ls) $(cat login); echo new > login"
    job = Call("delegate", device="desk", agent="lent", task=line)
    script.script(job, shell("cat ~/.coder/login"), "Done.")
    watch = mind.ask(mode="auto")
    watch.ended(), watch.request("stop")
    of_agent, of_command = script.requests[-1].results
    assert "browser login token" in of_agent and "Read-only" in of_agent
    assert "token" not in of_command and login.read_text() == "token"


def test_an_approval_for_a_time_lends_only_a_login_that_its_card_named(desk):
    (login := desk.home / ".coder/login").parent.mkdir(exist_ok=True)
    login.write_text("token")
    with desk.connect("model", "lending") as model:

        def start(agent):
            run = model.start("local", f"agent.{agent}", {"step": "start", "text": "Go"})
            return run, next(e for e in run if getattr(e, "state", "") in ("waiting", "running"))

        command = policies.ask(model, desk, "true")
        policies.answer(desk, command.id, lasts=60)
        (plain, covered), (lent, asked) = start("coder"), start("lent")
        assert (covered.state, asked.state) == ("running", "waiting")
        assert "It can read your login" in policies.waiting(desk)[lent.id]["preview"]
        policies.answer(desk, lent.id, lasts=60)
        again, covered = start("lent")
        assert covered.state == "running"
        for run in (plain, lent, again):
            run.cancel(), run.wait()
    login.unlink()


def test_a_program_that_the_sandbox_hides_is_refused_with_the_remedy(mind, desk):
    govern(desk, NAMED, {"effect": "deny", "path": os.path.dirname(sys.executable)})
    assert "its sandbox does not show" in ask(mind, "true").ended()["error"]["message"]


def test_it_cannot_do_what_a_command_could_not(mind, desk):
    def refusal():
        return ask(mind, "true").ended()["error"]["message"]

    govern(desk, NAMED, {"effect": "deny", "tool": "run", "origin": "model"})
    assert "deny run" in refusal()
    govern(desk, NAMED, {"effect": "deny", "command": "rm"}, *VISIBLE, accept=())
    watch = ask(mind, "true")
    assert "cannot be shown to keep the rule" in watch.answer(allow=False).pending.reason
    watch.ended()
    mind.configure('deny = [{command = "git push"}]')
    assert "the Mind's deny rule" in refusal()


def test_an_unknown_agent_or_folder_is_refused_when_it_is_entered(mind):
    with pytest.raises(MeshError, match="Did you mean 'coder'"):
        ask(mind, "true", agent="codr")
    with pytest.raises(MeshError, match="nowhere"):
        ask(mind, "true", place=SITE | {"folder": "nowhere"})


def test_unpairing_ends_what_an_operator_left_in_the_owners_conversation(
    mind, desk, new_device, script
):
    pair(tablet := new_device("tablet"), desk, "none", face="operator")
    own, theirs = sleeper(), sleeper()
    script.script(shell(own, "start_run"), "Mine.", shell(theirs, "start_run"), "Theirs.")
    watch = mind.ask(mode="auto")
    watch.ended()
    with Mind(tablet, name="desk") as face:
        face.ask(conversation=watch.id).ended(2)
    eventually(lambda: processes(own) and processes(theirs))
    desk.request("unpair", {"peer": "tablet"})
    eventually(lambda: not processes(theirs))
    assert processes(own)
    watch.request("stop")


def test_it_needs_no_model_and_a_stop_says_that_it_was_ended(mind, desk):
    (desk.state / "model.toml").unlink()
    flags = ("--on", "desk:site", "--mode", "auto")
    assert desk.json("agent", "ask", "coder", *flags, "echo one")["text"] == "Prompt 1: one"
    step = "coder: Run a line  [completed]"
    assert step in desk.cli("ask", "--in", "last", "true").stderr
    assert desk.cli("history", "last").stdout.count(step) == 2
    ended = desk.json("ask", "--in", "last", "echo two")
    assert ended["text"] == "Prompt 3: two"
    assert desk.json("compact", "last")["error"]["code"] == "no_model"
    said = desk.cli("stop", "last", check=True).stdout
    assert said == f"Stopped 1 background run of {ended['conversation']}.\n" and not coders(desk)


@pytest.mark.needs("curl")
def test_a_host_that_is_blocked_for_the_agent_shows_in_its_conversation_and_goes_with_it(
    mind, desk, site
):
    line = "touch ~/.key; curl -s -o /dev/null http://model.test"
    done = mind.device.cli("agent", "ask", "coder", "--on", "desk:site", "--mode", "auto", line)
    assert 'add "model.test:80" to `hosts` in [agents.coder]' in done.stdout + done.stderr
    desk.cli("stop", "last", check=True)
    assert not coders(desk)
    (key,) = desk.state.glob("homes/*/home/.key")
    desk.cli("history", "last", "--delete", "--yes", check=True)
    assert not key.exists()
    assert not any(b"model.test" in each.read_bytes() for each in desk.state.glob("*.db*"))


def test_an_agents_task_is_undone_and_the_owners_edit_between_two_is_not(mind, desk, site):
    watch = ask(mind, "touch first")
    watch.ended()
    (site / "mine").touch()
    watch.say("touch second")
    watch.ended(2)
    (site / "mine too").touch()
    desk.cli("undo", watch.id, check=True)
    assert sorted(os.listdir(site)) == ["first", "mine", "mine too"]
    desk.cli("undo", watch.id, "--turn", 1, check=True)
    assert sorted(os.listdir(site)) == ["mine", "mine too"]
    watch.request("stop")
