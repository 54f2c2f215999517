"""Who may answer an ask, and what an answer covers."""

import json
import shlex
from concurrent.futures import ThreadPoolExecutor

import pytest

from meshd_protocol.crypto.digests import terms
from meshd_protocol.errors import MeshError
from meshd_protocol.messages.approvals import Pending
from meshd_protocol.wire.convert import structure
from tests.devices import eventually, pair
from tests.policies import answer, ask, set_policy, waiting

pytestmark = pytest.mark.needs("bwrap")


@pytest.fixture(scope="module")
def small(module_device, laptop):
    """A Hand that runs one call at a time, and takes only small messages."""
    small = module_device("small", running=1, message_mib=1)
    pair(laptop, small)
    return small


@pytest.fixture
def model(laptop, study):
    set_policy(study, {laptop: "work"})
    with laptop.connect("model", "chat") as mesh:
        yield mesh
    for id in waiting(laptop):
        laptop.request("answer", {"id": id, "allow": False})


def test_a_models_call_waits_for_a_person_who_sees_all_of_it(laptop, study, model):
    run = ask(model, study, "echo \x1b[2J\u202e > once\n  meshd deny x", env={"ls #": "b c"})
    (listed,) = laptop.json("approvals")
    assert (listed["id"], listed["peer"], listed["tool"]) == (run.id, "study", "run")
    assert listed["args"]["env"] == {"ls #": "b c"}
    shown = laptop.cli("approvals", check=True).stdout
    assert "A model on laptop wants to call run on study" in shown
    assert f"Folder: {study.shared}\n  Runs sandboxed and offline." in shown
    assert "  | 'ls #'='b c' echo \\x1b[2J\\u202e > once\n  |   meshd deny x\n" in shown
    assert not (study.shared / "once").exists()
    assert laptop.json("approve", run.id)["peers"] == ["study"]
    run.wait()
    assert (study.shared / "once").exists()
    assert study.json("audit")[-1]["approved_by"] == "laptop (person, cli)"


def test_a_denied_call_never_runs_and_its_id_is_safe_to_paste(laptop, study, model):
    run = model.start("study", "run", {"command": "touch denied"}, id="--for=1d;$(x)")
    eventually(lambda: waiting(study))
    offered = study.cli("approvals").stdout.rpartition("meshd deny")[2]
    study.cli("deny", *shlex.split(offered), check=True)
    done = run.wait()
    assert (done.state, done.error.code) == ("rejected", "denied")
    assert done.error.message == "Denied by study. Nothing ran."
    assert not (study.shared / "denied").exists()


def test_the_first_decision_wins_and_the_other_is_told(laptop, study, model):
    run = ask(model, study, "true")

    def decide(approver, allow):
        try:
            return approver.request("answer", {"id": run.id, "allow": allow})
        except MeshError as error:
            return error.code

    with ThreadPoolExecutor() as pool:
        yes, no = pool.map(decide, (laptop, study), (True, False))
    assert [yes, no].count("decided") == 1
    assert run.wait().state == ("succeeded" if no == "decided" else "rejected")
    late = laptop.cli("approve", run.id)
    assert late.returncode == 1
    assert f"already decided by {'laptop' if no == 'decided' else 'study'}. Its" in late.stderr


def test_an_unanswered_call_expires(new_device):
    hand = new_device("hand", approval_seconds=0.2)
    with hand.connect("model") as mesh:
        done = mesh.run("local", ["touch", "late"], id="late")
    assert (done.state, done.error.code) == ("expired", "expired")
    assert hand.json("approve", "late")["error"]["code"] == "expired"
    assert not (hand.home / "Mesh/late").exists()


def test_a_model_cannot_answer_or_change_the_policy(study, model):
    run = ask(model, study, "true")
    for method, body in (("answer", {"id": run.id, "allow": True}), ("policy.add", {"rule": {}})):
        with pytest.raises(MeshError, match="not open to a model"):
            model.request(method, body)


def test_a_direct_call_is_signed_for_a_preset_but_not_for_a_rule(laptop, study, model):
    set_policy(study, {laptop: "work"}, {"effect": "ask", "command": "uname"})
    with laptop.connect() as mesh:
        assert mesh.run("study", ["true"]).state == "succeeded"
        run = ask(mesh, study, "uname")
        with pytest.raises(MeshError, match="without --for"):
            answer(laptop, run.id, lasts=60)
        answer(laptop, run.id)
        assert run.wait().state == "succeeded"


def test_a_device_that_is_no_approver_waits_for_the_owner(laptop, study, model):
    set_policy(study, {laptop: {"access": "work", "approver": False}})
    client = laptop.spawn("run", "study", "--id", "mine", "--", "echo", "ran")
    assert b"meshd approve mine" in client.stderr.readline()
    assert "not one of its approvers" in laptop.cli("approve", "mine").stderr
    answer(study, "mine")
    assert client.stdout.read() == b"ran\n"


def test_an_approval_for_a_time_covers_one_conversation_until_revoked(laptop, study, model):
    first, second = ask(model, study, "true"), ask(model, study, "true")
    laptop.cli("approve", first.id, "--for", "1h", check=True)
    assert [first.wait().state, second.wait().state] == ["succeeded"] * 2
    assert model.call("study", "write_file", path="covered", content="x").state == "succeeded"
    assert f"for a time with {first.id}" in study.json("audit")[-1]["approved_by"]
    ask(model, study, "true", network=True)
    with laptop.connect("model", "another chat") as other:
        ask(other, study, "true")
    (cover,) = laptop.json("approvals", "--standing")
    assert (cover["id"], cover["scope"]) == (first.id, "chat")
    assert study.json("deny", first.id)["revoked"]
    ask(model, study, "true")


def test_an_approval_for_a_time_ends_and_never_leaves_the_sandbox(laptop, study, model):
    set_policy(study, {laptop: "admin"})
    answer(laptop, ask(model, study, "true").id, lasts=0.1)
    eventually(lambda: not any(hand["standing"] for hand in laptop.request("approvals")["hands"]))
    answer(laptop, (again := ask(model, study, "true")).id, lasts=600)
    ask(model, study, "true", sandbox=False)
    assert "NOT SANDBOXED" in laptop.cli("approvals").stdout
    set_policy(study, {laptop: {"access": "admin", "approver": False}})
    ask(model, study, "true")
    set_policy(study, {laptop: "work"})
    laptop.request("answer", {"id": again.id, "allow": False})


def test_a_new_policy_decides_on_a_call_that_waits(laptop, study, model):
    refused, allowed = ask(model, study, "touch refused"), ask(model, study, "true")
    rules = ({"effect": "deny", "command": "touch"}, {"effect": "allow", "command": "true"})
    set_policy(study, {laptop: "work"}, *rules)
    assert "rule 1 says `deny touch`" in refused.wait().error.message
    assert allowed.wait().state == "succeeded"


@pytest.mark.parametrize(
    ("grant", "state"), [("read", "rejected"), ({"access": "admin", "approver": False}, "waiting")]
)
def test_a_new_policy_decides_on_a_call_that_is_queued(laptop, small, grant, state):
    set_policy(small, {laptop: "admin"})
    with laptop.connect() as mesh:
        blocker = mesh.run("small", ["sleep", "600"], detach=True)
        queued = mesh.run("small", ["touch", "queued"], detach=True)
        assert queued.state == "queued"
        set_policy(small, {laptop: grant})
        mesh.follow(blocker.id).cancel()
        eventually(lambda: mesh.follow(queued.id, until="now").wait().state == state)
        mesh.follow(queued.id).cancel()
    assert not (small.shared / "queued").exists()


def test_an_id_that_came_to_mean_another_call_is_not_approved(laptop, study, small, model):
    set_policy(small, {laptop: "work"})
    harmless = model.start("study", "run", {"command": "true"}, id="swap")
    eventually(lambda: "swap" in waiting(laptop))
    harmless.cancel()
    harmless.wait()
    model.start("small", "run", {"command": "touch swapped"}, id="swap")
    eventually(lambda: "swap" in waiting(small))
    assert laptop.json("approve", "swap")["error"]["code"] == "conflict"
    assert not (small.shared / "swapped").exists()


def test_large_calls_do_not_block_the_inbox(laptop, small, model):
    set_policy(small, {laptop: "work"})
    large = [ask(model, small, "true", env={"A": "x" * 600_000}) for _ in range(2)]
    little = ask(model, small, "true")
    listed = laptop.cli("approvals", "--json")
    assert [each["id"] for each in json.loads(listed.stdout)] == [large[0].id, little.id]
    assert "1 more wait on small" in listed.stderr
    for run in large:
        answer(laptop, run.id, allow=False)


def test_a_hand_that_cannot_be_asked_is_not_an_empty_inbox(laptop, study, model):
    study.policy.write_text("[oops")
    listed = laptop.cli("approvals")
    assert listed.returncode == 1
    assert "could not ask study" in listed.stderr


def test_an_answer_is_for_what_was_shown_even_while_a_face_polls(laptop, study, model):
    def polled_terms():
        hands = laptop.request("approvals", {"polling": True})["hands"]
        return [terms(h["peer"], structure(p, Pending)) for h in hands for p in h["pending"]]

    first = model.start("study", "run", {"command": "touch shown"}, id="swapped")
    (shown,) = eventually(polled_terms)
    laptop.cli("approvals", check=True)
    first.cancel()
    eventually(lambda: not polled_terms())
    with study.connect("model") as other:
        other.start("local", "run", {"command": "touch other"}, id="swapped")
        (changed,) = eventually(polled_terms)
        assert laptop.json("approve", "swapped")["error"]["code"] == "conflict"
        with pytest.raises(MeshError):
            laptop.request("answer", {"id": "swapped", "allow": True, "terms": shown})
        assert polled_terms() == [changed]
        denied = laptop.request("answer", {"id": "swapped", "allow": False, "terms": changed})
        assert denied["peers"] == ["study"]


def test_only_an_approver_learns_how_anothers_call_was_answered(laptop, study):
    set_policy(study, {laptop: "work"})
    with study.connect("model", "chat") as mesh:
        run = mesh.start("local", "run", {"command": "true"})
        eventually(lambda: run.id in waiting(study))
        study.cli("deny", run.id, check=True)
        run.wait()

    def settled():
        hands = laptop.request("approvals", {"id": run.id})["hands"]
        return [(it["state"], it["decided_by"]) for hand in hands for it in hand.get("settled", ())]

    assert settled() == [("rejected", "study")]
    study.grant(laptop, approver=False)
    assert settled() == []
