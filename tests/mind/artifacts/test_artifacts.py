"""Files that a model delivers."""

import hashlib
import json
import os
import signal
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
import trio
import trio.testing

from meshd_nodes.client.artifacts import pieces, save, source_of
from meshd_nodes.face.view import Notice, ToolUse
from meshd_nodes.home import Home
from meshd_nodes.mind.artifacts.store import ArtifactStore
from meshd_nodes.storage.files import Files
from meshd_protocol.errors import MeshError
from meshd_protocol.workflows.artifacts import Artifact, ArtifactStart
from tests.devices import eventually, pair
from tests.mind.rig import Mind, Watch
from tests.scripted_model import Call, Say

LARGE = 1024**3


def deliver(path, device="study"):
    return Call("deliver", device=device, path=str(path))


def listed(device, watch, mind=""):
    return device.request("artifact.list", {"conversation": watch.id}, mind)["artifacts"]


def content(device, artifact, mind=""):
    with device.connect() as mesh:
        return b"".join(pieces(mesh, Artifact(**artifact), mind))


def stored(device):
    return {file.name for file in device.state.glob("artifacts/*")}


def refusal(action, *args):
    with pytest.raises(MeshError) as caught:
        action(*args)
    return caught.value.code


def test_the_same_path_keeps_its_id_and_its_latest_content(mind, laptop, study, script):
    (report := study.shared / "report é.txt").write_text("first")
    script.script(deliver(report.name), "Here.", deliver(f"{study.shared}/./{report.name}"), "Ok.")
    watch = mind.ask()
    watch.ended()
    (first,) = listed(laptop, watch)
    report.write_text("\ufeffsecond \x1b[2J\r\n")
    watch.say("Again")
    watch.ended(2)
    (second,) = laptop.json("artifacts", "--in", "last")
    assert (second["id"], second["version"], second["path"]) == (first["id"], 2, str(report))
    assert [event["id"] for event in watch.of("artifact")] == [first["id"]] * 2
    assert f"meshd artifacts get {first['id']}" in watch.items(Notice)[0].text
    assert refusal(content, laptop, first) == "conflict"
    assert stored(laptop) == {second["delivery"]}
    assert laptop.cli("artifacts", "show", first["id"][:6]).stdout.endswith("\nsecond \\x1b[2J\n")
    assert laptop.json("artifacts", "get", first["id"])["saved"] == str(laptop.home / report.name)
    assert (laptop.home / report.name).read_bytes() == report.read_bytes()
    assert laptop.json("artifacts", "get", first["id"])["error"]["code"] == "conflict"
    laptop.request("artifact.remove", {"id": first["id"]})
    assert not listed(laptop, watch) and not stored(laptop)


def test_a_file_that_cannot_be_fetched_is_reported_and_gets_no_entry(mind, laptop, study, script):
    mind.configure('artifact_mib = 1\ndeny = [{path = ".env"}]')
    (study.shared / "folder").mkdir()
    (study.shared / ".env").touch()
    (study.shared / "big").write_bytes(bytes(1024**2 + 1))
    causes = {
        "missing": "No such file",
        "folder": "Make an archive",
        ".env": "deny rule",
        "bi*": "by its name",
        "big": "mind.artifact_mib",
        study.state / "identity": "own state",
    }
    script.script(Say(*map(deliver, causes), deliver("a", "nowhere")), "None.")
    watch = mind.ask()
    assert watch.ended()["state"] == "done" and set(watch.states) == {"failed"}
    for cause, use in zip([*causes.values(), "No paired"], watch.items(ToolUse), strict=True):
        assert cause in use.result
    assert not (listed(laptop, watch) or watch.of("artifact") or stored(laptop))


def test_a_delivery_waits_for_the_approval_that_a_read_would_need(mind, laptop, study, script):
    (outside := study.home / "outside").write_text("private")
    script.script(deliver(outside), deliver(outside), "Done.")
    watch = mind.ask()
    assert watch.answer(False).pending.call.origin == "model"
    watch.answer()
    assert watch.ended() and watch.states == ["failed", "succeeded"]
    assert content(laptop, *listed(laptop, watch)) == b"private"


def test_late_input_a_stop_and_a_kill_in_mid_copy(mind, laptop, study, script):
    """The file is large, and each turn ends as soon as a part of it has come."""
    (file := study.shared / "data").write_text("old")
    script.script(deliver("data"), "Old.", deliver("data"), deliver("data"))
    watch = mind.ask()
    watch.ended()
    before, files = listed(laptop, watch), stored(laptop)
    with file.open("r+b") as opened:  # Holes would take no time.
        os.posix_fallocate(opened.fileno(), 0, 3 * LARGE)
    watch.say("Again")
    eventually(lambda: stored(laptop) - files)
    watch.say("And again")
    watch.request("stop")
    assert watch.ended(2)["state"] == "stopped" and stored(laptop) == files
    eventually(lambda: not study.request("status")["runs"])
    watch.request("resume")
    eventually(lambda: stored(laptop) - files)
    laptop.kill()
    with Mind(laptop.up()) as mind:
        watch = Watch(mind, watch.id)
        assert watch.ended(3)["state"] == "interrupted"
    assert len(watch.of("artifact")) == 1
    assert (listed(laptop, watch), stored(laptop)) == (before, files)
    assert content(laptop, *before) == b"old"
    eventually(lambda: not study.request("status")["runs"])
    file.unlink()


@pytest.mark.parametrize("meanwhile", ["nothing", "damage", "a new version"])
def test_an_interrupted_download_goes_on_from_a_start_that_is_right(
    mind, laptop, study, script, tmp_path, meanwhile
):
    (file := study.shared / "film").write_bytes(os.urandom(5_000_000))
    script.script(deliver("film"), "Here.", deliver("film"), "Again.")
    (watch := mind.ask()).ended()
    (film,) = listed(laptop, watch)

    def until_ctrl_c(start):
        yield from pieces(mind.mesh, Artifact(**film), "", 3_000_000, start)
        signal.default_int_handler(signal.SIGINT, None)

    with pytest.raises(KeyboardInterrupt):
        save(
            Artifact(**film),
            source_of(mind.mesh, Artifact(**film), "")._replace(pieces_from=until_ctrl_c),
            str(tmp_path),
        )
    (part,) = tmp_path.iterdir()
    if meanwhile == "damage":
        part.write_bytes(bytes(100) + part.read_bytes()[100:])
    elif meanwhile == "a new version":
        file.write_bytes(os.urandom(4_000_000))
        watch.say("Again")
        watch.ended(2)
    resumed = laptop.json("artifacts", "get", film["id"], tmp_path)["resumed"]
    assert resumed == (3_000_000 if meanwhile == "nothing" else 0)
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [file.read_bytes()]
    laptop.request("artifact.remove", {"id": film["id"]})


async def test_digests_of_a_huge_file_leave_threads_for_the_rest_and_can_be_cancelled(tmp_path):
    with ExitStack() as resources:
        shelf, size = ArtifactStore(Home(tmp_path), Files, resources), 2**40
        async with shelf.place_for("d") as path:
            with open(path, "wb") as sparse:
                sparse.truncate(size)
            huge = await shelf.add("c", SimpleNamespace(id="0", name="study"), "huge", "d")
        threads = trio.to_thread.current_default_thread_limiter()
        async with trio.open_nursery() as asking:
            for _ in range(threads.total_tokens):
                asking.start_soon(shelf.digest, ArtifactStart(huge.id, "d", size))
            await trio.testing.wait_all_tasks_blocked()
            assert threads.available_tokens  # Each sync of a database needs one.
            asking.cancel_scope.cancel()


def test_only_readers_of_the_conversation_get_it_even_with_the_hand_gone(
    mind, laptop, study, script, new_device, new_proxy
):
    (study.shared / "photo").write_bytes(data := os.urandom(12_000_001))
    (study.shared / "empty").touch()
    script.script(Call("subtask", task="Fetch"), Say(deliver("empty"), deliver("photo")), "A", "B")
    watch = mind.ask()
    assert watch.ended() and len(watch.of("artifact")) == 2
    laptop.request("unpair", {"peer": "study"})
    photo, empty = listed(laptop, watch)
    assert content(laptop, empty) == b""
    assert "1 shown, and there are more" in laptop.cli("artifacts", "--limit", "1").stderr
    phone = new_device("phone")
    pair(phone, laptop, at=(proxy := new_proxy(laptop)).address)
    with laptop.connect("model") as model:
        assert refusal(listed, model, watch) == "denied"
    assert refusal(listed, phone, watch, "laptop") == "denied"
    assert refusal(content, phone, photo, "laptop") == "denied"
    start = "artifact.digest", {"id": photo["id"], "delivery": photo["delivery"], "size": 1}
    assert refusal(phone.request, *start, "laptop") == "denied"
    with laptop.connect("model") as model:
        assert refusal(model.request, *start) == "denied"
    laptop.grant(phone, face="observer")
    assert phone.request(*start, "laptop") == {"sha256": hashlib.sha256(data[:1]).hexdigest()}
    assert refusal(phone.request, "artifact.remove", {"id": photo["id"]}, "laptop") == "denied"
    shown = phone.cli("artifacts", "--mind", "laptop", "show", photo["id"], "--json").stdout
    assert json.loads(shown)["preview"] is None
    with phone.connect() as mesh:
        first = next(coming := pieces(mesh, Artifact(**photo), "laptop"))
        proxy.cut()
        proxy.heal()
        assert b"".join([first, *coming]) == data
        next(coming := pieces(mesh, Artifact(**photo), "laptop"))
        laptop.grant(phone, face="none")
        source = source_of(mesh, Artifact(**photo), "laptop")._replace(pieces_from=lambda _: coming)
        assert refusal(save, Artifact(**photo), source, str(phone.shared)) == "denied"
    assert not list(phone.shared.iterdir())


@pytest.mark.parametrize("name", ["../up", "..", "", "/abs"])
def test_a_name_from_a_mind_cannot_lead_out_of_the_folder(name, tmp_path):
    assert (
        refusal(save, Artifact("id", "", name, "", "", 0, 1, "", 0.0), None, str(tmp_path))
        == "denied"
    )
