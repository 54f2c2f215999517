"""Today's daemon beside, and after, the real code of release 0.1.0, which comes from git."""

import os
import subprocess
import sys
from random import Random

import pytest

from meshd_protocol.errors import MeshError
from tests.devices import PYTHONPATH, ROOT, eventually, pair
from tests.mind.rig import Mind, Watch
from tests.pictures import plain
from tests.policies import waiting
from tests.scripted_model import Call, ScriptedModel

RELEASED = "0c07757"
_PACKAGES = ("meshd", "nodes", "protocol")
_LARGE = Random(0).randbytes(10 * 2**20)  # More than a stream's window.

pytestmark = pytest.mark.needs("git", "tar")


@pytest.fixture(scope="module")
def old_code(tmp_path_factory):
    """The PYTHONPATH under which today's interpreter runs the released meshd."""
    archive = subprocess.run(
        ["git", "archive", RELEASED, *_PACKAGES], cwd=ROOT, capture_output=True
    )
    if archive.returncode:
        why = f"needs commit {RELEASED} (try `git fetch --unshallow`): {archive.stderr.decode()}"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(why)
    folder = tmp_path_factory.mktemp("released")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
    path = os.pathsep.join(str(folder / part) for part in (".", "nodes", "protocol"))
    # Today's packages are installed too, and must not be the ones that are found.
    where = "for name in 'meshd', 'meshd_nodes', 'meshd_protocol': print(__import__(name).__file__)"
    found = subprocess.check_output(
        [sys.executable, "-P", "-c", where], env={**os.environ, "PYTHONPATH": path}, text=True
    )
    assert [line.startswith(str(folder)) for line in found.splitlines()] == [True] * 3
    return path


@pytest.fixture(scope="module")
def start_old(module_device, old_code):
    def start(name):
        """Its daemon and its commands are both the released ones."""
        device = module_device(name, up=False)
        device.env["PYTHONPATH"] = old_code
        return device.up()

    return start


@pytest.fixture(scope="module")
def new(module_device):
    return module_device("new")


@pytest.fixture(scope="module")
def old(start_old, new):
    """Each has shown a code once and typed one once, and gives the other all rights."""
    old = start_old("old")
    pair(old, new, face="operator")
    pair(new, old, face="operator")
    return old


@pytest.fixture(params=["old to new", "new to old"])
def ends(request, old, new):
    """The device that asks, and the one that is asked."""
    return (old, new) if request.param == "old to new" else (new, old)


def test_they_are_paired_and_linked(ends):
    near, far = ends
    eventually(lambda: near.sees(far))
    (peer,) = (each for each in near.json("peers") if each["id"] == far.id)
    assert peer["name"] == far.name
    assert (peer["gave"]["access"], peer["gave"]["face"]) == ("admin", "operator")


def test_an_old_hand_is_named_as_unable_to_undo(old, new):
    eventually(lambda: new.sees(old))
    old.add_rule(effect="allow", tool="write_file", path=str(old.shared / "undone"))
    with ScriptedModel() as model, Mind(new, model) as mind:
        model.script(Call("write_file", device="old", path="undone", content="x"), "Done.")
        assert mind.ask().ended()["state"] == "done" and (old.shared / "undone").exists()
    done = new.cli("undo", "last")
    assert done.returncode == 1 and "old could not be asked. Its meshd is too old" in done.stderr


def test_an_old_hand_is_named_where_it_cannot_answer(old, new):
    eventually(lambda: new.sees(old))
    (peer,) = (each for each in new.json("peers") if each["id"] == old.id)
    assert peer["release"] == "0.1.0"
    assert peer["problems"] == ["Its meshd is too old to report problems. Upgrade it."]
    done = new.cli("audit", "--on", "old,local", "--search", "true")
    assert done.returncode == 1
    assert "Calls on old are missing. old does not know the method 'audit.read'" in done.stderr


def test_a_run_carries_input_output_and_status(ends):
    near, far = ends
    line = "cat; echo $MESHD_TEST >&2; exit 3"
    words = ("run", far.name, "--env", "MESHD_TEST=Grüße", "--shell", line)
    done = near.cli(*words, input=_LARGE, text=False)
    assert (done.returncode, done.stderr.decode()) == (3, "Grüße\n")
    assert done.stdout == _LARGE


@pytest.mark.needs("ssh")
def test_ssh_runs_commands_on_an_old_hand_and_names_what_it_lacks(old, new):
    (config := new.home / "ssh_config").write_text(new.cli("ssh-config").stdout)
    how = {"env": new.env, "input": "in", "text": True, "capture_output": True}
    assert subprocess.run(["ssh", "-F", config, "old.mesh", "cat"], **how).stdout == "in"
    sftp = subprocess.run(["ssh", "-F", config, "-s", "old.mesh", "sftp"], **how)
    assert "Upgrade meshd" in sftp.stderr and sftp.returncode == 255


def test_a_file_is_read(ends):
    near, far = ends
    (far.shared / "note").write_text("Blue whales.\n")
    read = near.cli("call", far.name, "read_file", "path=note", check=True)
    assert "Blue whales." in read.stdout


def test_a_folder_is_copied_there_and_back(ends):
    near, far = ends
    files = {"large": _LARGE, "Grüße": b"small", "empty": b""}
    (near.home / "sent").mkdir()
    for name, content in files.items():
        (near.home / "sent" / name).write_bytes(content)
    near.cli("cp", "-r", "sent", f"{far.name}:there", check=True)
    near.cli("cp", "-r", f"{far.name}:there", "back", check=True)
    for folder in (far.shared / "there", near.home / "back"):
        assert {file.name: file.read_bytes() for file in folder.iterdir()} == files


def test_holes_and_changes_arrive_and_what_is_unchanged_is_skipped(ends):
    near, far = ends
    (tree := near.home / "changing").mkdir()
    with (tree / "sparse").open("wb") as file:
        os.pwrite(file.fileno(), b"end", 3 * 2**20)
    for content in (_LARGE[: 2**21], b"new" + _LARGE[: 2**21]):
        (tree / "large").write_bytes(content)
        near.cli("cp", "-r", "changing", f"{far.name}:", check=True)
        back = near.json("cp", "-r", f"{far.name}:changing/.", "returned", check=True)
        for name in ("large", "sparse"):
            assert (near.home / "returned" / name).read_bytes() == (tree / name).read_bytes()
    assert back["result"]["reused" if near.name == "new" else "resumed"] == 0
    assert near.json("cp", "changing/large", f"{far.name}:changing")["result"]["unchanged"] == 1


def test_the_old_one_refuses_the_options_of_a_mirror_by_name(old, new):
    for device in (old, new):
        (device.shared / "mirror").mkdir()
        (device.shared / f"mirror/{device.name}").touch()
    here, there = f"{new.shared}/mirror", "old:mirror"
    with new.connect() as mesh:
        for option, value in {"delete": 1, "dry_run": 1, "gitignore": 1, "exclude": "x"}.items():
            for source, destination in ((here, there), (there, here)):
                error = mesh.copy(f"{source}/.", destination, **{option: value == 1 or value}).error
                assert error.code == "version" and f"no --{option[:3]}" in error.message
    for source, destination in ((here, there), (there, here)):
        refused = new.cli("cp", "--watch", f"{source}/.", destination)
        assert refused.returncode == 1 and "has no --watch" in refused.stderr
    assert [os.listdir(device.shared / "mirror") for device in (old, new)] == [["old"], ["new"]]


def test_a_call_waits_until_the_other_device_approves_it(ends):
    near, far = ends
    with near.connect("model", "chat") as mesh:
        run = mesh.start(far.name, "write_file", {"path": "approved", "content": "yes"})
        eventually(lambda: run.id in waiting(near))
        assert not (far.shared / "approved").exists()
        near.cli("approve", run.id, check=True)
        assert run.wait().state == "succeeded"
    assert (far.shared / "approved").read_text() == "yes"
    assert far.json("audit")[-1]["approved_by"] == f"{near.name} (person, cli)"


def test_the_other_mind_is_asked_and_works_on_the_device_that_asks(ends):
    near, far = ends
    (near.shared / "report").write_bytes(_LARGE)
    with ScriptedModel() as model:
        model.install(far.state)
        model.script(Call("write_file", device=near.name, path="asked", content="Krill."))
        model.script(Call("deliver", device=near.name, path="report"), "Delivered.")
        with Mind(near, name=far.name) as mind:
            (watch := mind.ask("Write it down, and fetch the report.")).answer()
            assert watch.ended()["state"] == "done"
        model.script(Call("read_file", device=near.name, path="asked"), "They eat krill.")
        asked = near.cli("ask", "--mind", far.name, "What do they eat?", check=True)
    assert asked.stdout == "They eat krill.\n"
    assert "Krill." in model.requests[-1].results[0]
    (artifact,) = near.json("artifacts", "--mind", far.name)
    fetched = near.cli("artifacts", "get", "--mind", far.name, artifact["id"], "-", text=False)
    assert fetched.stdout == _LARGE


def test_images_are_refused_by_name(old, new):
    (picture := old.shared / "dot.png").write_bytes(plain())
    refused = new.cli("ask", "-n", "What?", "--mind", "old", "--attach", str(picture))
    assert "'conversation.attach', and may need a newer meshd" in refused.stderr
    with ScriptedModel() as model, Mind(new, model) as mind:
        model.script(Call("read_file", device="old", path="dot.png"), "I cannot read it.")
        mind.ask().ended()
    assert "dot.png is binary" in model.requests[-1].results[0]


def test_introductions_and_new_keys_are_refused_by_name(old, new, module_device):
    pair(third := module_device("third"), new)
    asked = new.request("introduce", {"peer": "third", "target": "old", "grant": {}})
    (hand,) = asked["hands"]
    assert (hand["state"], "knows no introductions" in hand["why"]) == ("refused", True)
    assert old.view_of(third) is None
    with pytest.raises(MeshError, match="old has a meshd that knows no introductions"):
        new.request("introduce", {"peer": "old", "target": "third", "grant": {}})
    with pytest.raises(MeshError, match=r"old had meshd 0\.1\.0"):
        new.request("rekey", {})
    new.request("unpair", {"peer": "third"})
    invited = new.cli("invite", check=True)
    assert "not a pairing code" in old.cli("pair", invited.stdout.strip()).stderr


def still_holds(before, now):
    """Whether `now` says all that `before` did. A record may have gained keys."""
    if isinstance(before, dict):
        return all(key in now and still_holds(value, now[key]) for key, value in before.items())
    if isinstance(before, list):
        return len(before) == len(now) and all(map(still_holds, before, now))
    return before == now


def holdings(device, conversation):
    """All that a device says of what it has stored."""
    with Mind(device) as mind:
        (watch := Watch(mind, conversation)).ended()
    return {
        "journal": device.request("audit")["entries"],
        "calls": device.request("call.list")["jobs"],
        "conversations": device.request("conversation.list")["conversations"],
        "events": watch.events,
        "schedule": device.request("schedule.show", {"name": "nightly"}),
        "artifacts": device.request("artifact.list")["artifacts"],
    }


def test_the_old_daemon_is_replaced_from_afar_once_it_has_no_runs(start_old, new):
    pair(new, box := start_old("box"))
    assert "meshd run box -- meshd restart" in new.cli("restart", "box").stderr
    box.env["PYTHONPATH"] = PYTHONPATH
    assert "meshd restart" in box.cli("status").stdout
    with new.connect() as mesh:
        job = mesh.start("box", "run", {"command": "echo up; cat"}, feeds=True)
        assert any(getattr(event, "data", b"") for event in job)
        assert "0.1.0, which cannot hand its runs over" in box.cli("restart").stderr
        done = mesh.run("box", [*box.command, "restart"], env=box.env)
        assert b"as soon as it has none" in done.stdout, done
        job.write(b"still here")
        job.close_stdin()
        assert job.wait().stdout == b"still here"
        eventually(lambda: box.json("status").get("release"))
        eventually(lambda: new.sees(box))
        assert mesh.run("box", ["true"]).state == "succeeded"


def test_todays_daemon_finds_all_that_the_old_one_stored(start_old, new):
    study = start_old("study")
    pair(new, study)
    pair(study, new)
    study.cli("tag", "new", "portable", check=True)
    study.add_rule(effect="deny", command="rm")
    (study.shared / "note").write_text("Blue whales.\n")
    counted = ("run", "study", "--id", "once", "--shell", "echo ran >> count; seq 8000")
    printed = new.cli(*counted, check=True).stdout
    study.cli("run", "new", "--id", "sent", "--", "echo", "from new", check=True)
    plan = {"name": "nightly", "cron": "0 3 1 1 *", "zone": "UTC", "target": "new"}
    study.request("schedule.add", {"id": "nightly", "plan": {**plan, "args": {"argv": ["true"]}}})
    with ScriptedModel() as model:
        model.install(study.state)
        model.script(Call("deliver", device="study", path=str(study.shared / "note")), "Here.")
        with Mind(study) as mind:
            (watch := mind.ask("Deliver the note.")).answer()
            assert watch.ended()["state"] == "done"
        id, policy, peer = study.id, study.policy.read_text(), study.view_of(new)
        before = holdings(study, watch.id)
        assert all(before.values())

        study.cli("down", check=True)
        (study.shared / "note").unlink()
        study.env["PYTHONPATH"] = PYTHONPATH
        study.up()

        assert (study.id, study.policy.read_text()) == (id, policy)
        assert study.request("status")["problems"] == []
        eventually(lambda: study.sees(new) and new.sees(study))
        kept = {key: peer[key] for key in ("name", "id", "roles", "tags", "gave")}
        assert kept["tags"] == ["portable"] and still_holds(kept, study.view_of(new))
        now = holdings(study, watch.id)
        for part in before:
            assert still_holds(before[part], now[part]), (part, before[part], now[part])
        model.script("You are welcome.")
        study.cli("ask", "--in", watch.id, "Thanks.", check=True)
        assert model.requests[-1].said == ["Deliver the note.", "Thanks."]
    assert new.cli(*counted, check=True).stdout == printed
    assert (study.shared / "count").read_text() == "ran\n"
    assert study.cli("logs", "sent", check=True).stdout == "from new\n"
    with new.connect() as mesh:
        assert mesh.run("study", ["rm", "count"]).state == "rejected"
    (artifact,) = now["artifacts"]
    assert study.cli("artifacts", "get", artifact["id"], "-").stdout == "Blue whales.\n"


@pytest.mark.parametrize("reverse", [False, True])
def test_an_old_hand_refuses_a_forward_by_name(old, new, reverse):
    with new.connect() as mesh, pytest.raises(MeshError, match="old cannot forward ports"):
        mesh.forward("old", "0:9", reverse=reverse)


def test_an_old_mind_is_not_asked_with_a_model_that_it_would_ignore(old, new):
    eventually(lambda: new.sees(old))
    done = new.cli("ask", "-n", "--mind", "old", "--model", "private", "A secret.")
    assert done.returncode == 1
    assert "Cannot choose a model with --model. old does not know" in done.stderr
