"""An approval is for what its card showed."""

import os
import subprocess

import psutil
import pytest

from meshd_protocol.crypto.digests import terms
from meshd_protocol.errors import MeshError
from meshd_protocol.messages.approvals import Pending
from meshd_protocol.wire.convert import structure
from tests.devices import eventually, pair
from tests.policies import answer, ask, set_policy, waiting

LINES = "".join(f"line {number}\n" for number in range(20))
CHANGES = {
    "write_file": {"content": LINES.replace("line 2\n", "two\n")},
    "edit_file": {"old": "line 2\n", "new": "two\n"},
}


@pytest.fixture(scope="module")
def study(module_device, laptop):
    study = module_device("study", running=2)
    pair(laptop, study)
    return study


@pytest.fixture
def model(laptop, study):
    set_policy(study, {laptop: "work"})
    with laptop.connect("model", "chat") as mesh:
        yield mesh
    for id in waiting(laptop):
        laptop.request("answer", {"id": id, "allow": False})


@pytest.fixture
def file(request, study):
    (file := study.shared / str(abs(hash(request.node.name)))).write_text(LINES)
    return file


def append(file):
    with file.open("a") as opened:
        opened.write("mine\n")


def start(model, file, tool="write_file", **args):
    run = model.start("study", tool, {"path": file.name, **(args or CHANGES[tool])})
    assert any(getattr(event, "state", "") == "waiting" for event in run), run.wait()
    return run


def polled(device, run):
    """The answer that a page or a chat would give to the card as it is now."""
    hands = device.request("approvals", {"polling": True, "id": run.id})["hands"]
    (shown,) = (terms(h["peer"], structure(p, Pending)) for h in hands for p in h["pending"])
    return {"id": run.id, "allow": True, "terms": shown}


def refused(device, answer):
    with pytest.raises(MeshError, match="has changed since it was shown") as refusal:
        device.request("answer", answer)
    assert refusal.value.code == "conflict"


@pytest.mark.parametrize("tool", CHANGES)
@pytest.mark.parametrize("listed", [True, False])
def test_a_file_that_changed_under_the_card_gets_a_fresh_one(laptop, model, file, tool, listed):
    run = start(model, file, tool)
    if listed:
        assert "  | +two\n" in laptop.cli("approvals").stdout
    append(file)
    stale = laptop.cli("approve", run.id)
    assert stale.returncode == 1 and file.read_text() == LINES + "mine\n"
    assert "  | +two\n" in stale.stderr
    assert ("  | -mine\n" in stale.stderr) == (tool == "write_file")
    laptop.cli("approve", run.id, check=True)
    assert run.wait().state == "succeeded"


def test_a_file_that_was_created_meanwhile_is_not_replaced(laptop, model, file):
    file.unlink()
    run = start(model, file)
    assert waiting(laptop)[run.id]["preview"].startswith("Creates")
    append(file)
    refused(laptop, {"id": run.id, "allow": True, "lasts": 600})
    assert not laptop.json("approvals", "--standing")
    assert "-mine" in waiting(laptop)[run.id]["preview"] and file.read_text() == "mine\n"


def test_a_listing_elsewhere_does_not_renew_the_card_that_is_answered(laptop, study, model, file):
    run = start(model, file)
    on_the_page = polled(laptop, run)
    laptop.request("approvals", {"viewer": "first terminal"})
    append(file)
    assert waiting(study) and polled(laptop, run) != on_the_page
    laptop.request("approvals", {"viewer": "second terminal"})
    for viewer in ("first terminal", "first terminal", "one that never listed"):
        refused(laptop, {"id": run.id, "allow": True, "viewer": viewer})
    refused(laptop, on_the_page)
    laptop.request("answer", {**on_the_page, "allow": False})  # An old card can still refuse.
    assert run.wait().state == "rejected" and file.read_text() == LINES + "mine\n"


def test_an_approver_that_names_no_card_is_told_of_each_change_once(laptop, study, model, file):
    run = start(model, file)
    blind = {"id": run.id, "allow": True, "viewer": "never listed"}
    for device in (laptop, laptop, study):
        append(file)
        refused(device, blind)
    study.request("answer", blind)
    assert run.wait().state == "succeeded"


def test_saving_the_same_content_changes_nothing(laptop, model, file):
    run = start(model, file)
    shown = polled(laptop, run)
    file.write_text(LINES)
    laptop.request("answer", shown)
    assert run.wait().state == "succeeded"


@pytest.mark.needs("bwrap")
@pytest.mark.parametrize("lasts", [0, 600])
def test_an_approved_call_that_is_queued_asks_again(laptop, model, file, lasts):
    run = start(model, file)
    with laptop.connect() as mesh:
        blockers = [mesh.run("study", ["sleep", "600"], detach=True) for _ in range(2)]
        answer(laptop, run.id, lasts=lasts)
        assert any("come first" in getattr(event, "reason", "") for event in run)
        append(file)
        for blocker in blockers:
            mesh.follow(blocker.id).cancel()
    assert "-mine" in eventually(lambda: waiting(laptop).get(run.id))["preview"]
    assert file.read_text() == LINES + "mine\n"
    answer(laptop, run.id)
    assert run.wait().state == "succeeded"
    if lasts:
        assert laptop.request("answer", {"id": run.id, "allow": False})["revoked"]


def test_edits_of_other_lines_that_were_shown_together_all_apply(laptop, model, file):
    runs = [start(model, file, "edit_file", old=f"line {n}\n", new=f"{n}\n+\n") for n in (3, 4, 9)]
    rival = start(model, file, "edit_file", old="ne 4", new="ne four")
    whole = start(model, file)
    *shown, of_rival, of_whole = (polled(laptop, run) for run in (*runs, rival, whole))
    for each in shown:
        laptop.request("answer", each)
    assert [run.wait().state for run in runs] == ["succeeded"] * 3
    assert file.read_text().count("+\n") == 3
    refused(laptop, of_rival)
    refused(laptop, of_whole)


@pytest.mark.needs("bwrap")
def test_of_two_approved_overwrites_the_second_asks_again(laptop, model, file):
    runs = [start(model, file, content=word) for word in ("one\n", "two\n")]
    with laptop.connect() as mesh:
        blockers = [mesh.run("study", ["sleep", "600"], detach=True) for _ in range(2)]
        for run in runs:
            answer(laptop, run.id)
        for blocker in blockers:
            mesh.follow(blocker.id).cancel()
    (second,) = eventually(lambda: waiting(laptop)).values()
    assert f"-{file.read_text()}" in second["preview"]


def test_a_card_names_the_encoding_that_its_diff_cannot_show(laptop, model, file):
    start(model, file, content=LINES.replace("line 2\n", "two\n"), encoding="utf-8-sig")
    card = laptop.cli("approvals").stdout
    assert "WRITES THE WHOLE FILE AS utf-8-sig" in card and "  | +two\n" in card


def test_the_card_of_an_edit_names_its_encoding_and_shows_its_text(laptop, model, file):
    file.write_text("a\né\n", "utf-16")
    edit = {"path": str(file), "old": "é", "new": "è", "encoding": "utf-16"}
    run = model.start("study", "edit_file", edit)
    assert any(event.state == "waiting" for event in run)
    card = laptop.cli("approvals").stdout
    assert "WRITES AS utf-16" in card and "  | -é\n  | +è\n" in card
    answer(laptop, run.id)
    assert run.wait()["replaced"] == 1 and file.read_text("utf-16") == "a\nè\n"


def test_an_overwrite_of_many_tables_that_repeat_their_lines_gets_its_diff(laptop, model, file):
    """To compare each of these tables line by line would outlast the test's time limit."""

    def tables(row):
        return "".join(f"table {n}\n" + "".join(map(row, range(990))) for n in range(600))

    file.write_text(tables(lambda n: f"{n % 100}\n"))
    run = start(model, file, content=tables(lambda n: f"{n % 100}\n" if n % 2 else "x\n"))
    assert "\n+x\n" in eventually(lambda: waiting(laptop)[run.id].get("preview"))


def test_a_large_overwrite_is_shown_as_a_diff(laptop, model, file):
    lines = [f"line {number}\n" for number in range(32_000)]
    file.write_text("".join(lines))
    ends = start(model, file, content="".join(["first\n", *lines[1:-1], "last\n"]))
    whole = start(model, file, content="".join(lines).upper())
    huge = start(model, file, content="".join(lines).upper() * 4)
    cards = {id: each["preview"] for id, each in waiting(laptop).items()}
    assert len(cards[ends.id]) < 1000 and "-line 31999\n+last\n" in cards[ends.id]
    assert "\n-line 31999\n" in cards[whole.id] and cards[whole.id].endswith("+LINE 31999\n")
    assert "NOT SHOWN: it also removes 0 lines and adds " in cards[huge.id][-100:]


@pytest.mark.needs("bwrap")
@pytest.mark.parametrize("restart", [False, True])
def test_a_revocation_for_an_offline_hand_arrives_before_any_call(new_device, new_proxy, restart):
    caller, hand = new_device("caller"), new_device("hand")
    proxy = new_proxy(hand)
    pair(caller, hand, "work", at=proxy.address)
    with caller.connect("model", "chat") as model:
        answer(caller, (first := ask(model, hand, "true")).id, lasts=600)
        first.wait()
        unanswered = ask(model, hand, "true", network=True)
    proxy.cut()
    eventually(lambda: not caller.sees(hand))
    assert "The revocation of" in caller.cli("deny", first.id, check=True).stdout
    for id in ("mistyped", unanswered.id):
        assert caller.json("deny", id)["error"]["code"] == "not_found"
    if restart:
        caller.kill()
        caller.up()
    assert hand.json("approvals", "--standing")
    proxy.heal()
    with caller.connect("model", "chat") as model:
        ask(model, hand, "true")
    (entry,) = (each for each in hand.json("audit") if each["tool"] == "revoke")
    assert (entry["summary"], entry["peer"], entry["state"]) == (first.id, "caller", "succeeded")


@pytest.mark.needs("root", "unshare", "nsenter", "mount")
@pytest.mark.skipif(not os.path.exists("/dev/fuse"), reason="needs FUSE")
def test_the_list_answers_while_a_mount_under_one_call_hangs(new_device):
    hand = new_device("hand", prefix=("unshare", "--mount"))
    (stuck := hand.home / "Mesh/stuck").mkdir(parents=True)
    with hand.connect("model") as model, open("/dev/fuse", "r+b", buffering=0) as unserved:
        hung, sound = (
            model.start("local", "write_file", {"path": path, "content": "new\n"})
            for path in ("stuck/f", "sound")
        )
        for run in (hung, sound):
            assert any(getattr(event, "state", "") == "waiting" for event in run)
        options = f"fd={unserved.fileno()},rootmode=40000,user_id=0,group_id=0"
        mount = ["mount", "-i", "-t", "fuse", "-o", options, "unserved", stuck]
        subprocess.run(
            ["nsenter", "-t", str(hand.pid), "-m", *mount], pass_fds=[unserved.fileno()], check=True
        )
        for _ in range(50):
            cards = waiting(hand)
        assert psutil.Process(hand.pid).num_threads() < 25
        assert "Its folder does not answer" in cards[hung.id]["reason"]
        assert "+new" in cards[sound.id]["preview"]
        answer(hand, sound.id)
        answer(hand, hung.id, allow=False)
        assert (sound.wait().state, hung.wait().state) == ("succeeded", "rejected")
