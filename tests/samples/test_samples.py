"""Today's daemon on the files of earlier ones. `scripts/sample` says what they hold."""

import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from meshd_nodes.home import Home
from meshd_nodes.mind.log.schema import open_database
from meshd_nodes.mind.models.model_file import load_settings
from meshd_protocol import RELEASE
from meshd_protocol.crypto.identity import Identity
from tests.devices import ROOT
from tests.mind.rig import Mind, Watch
from tests.scripted_model import ScriptedModel

SAMPLES = sorted(identity.parent for identity in Path(__file__).parent.glob("*/identity"))


@pytest.fixture(scope="module", params=SAMPLES, ids=lambda sample: sample.name)
def sample(request):
    return request.param


@pytest.fixture(scope="module")
def study(sample, module_device):
    study = module_device("study", up=False)
    shutil.copytree(sample, study.state, dirs_exist_ok=True)
    return study.up()


def test_each_database_has_a_sample_by_its_first_release():
    unreleased = {"records.db"} if ".dev" in RELEASE else set()
    source = "".join(file.read_text() for file in ROOT.glob("nodes/**/*.py"))
    stored = {file.name for sample in SAMPLES for file in sample.glob("*.db")}
    assert stored | unreleased >= set(re.findall(r'"(\w+\.db)"', source)) > set()


def test_the_device_keeps_its_key_settings_and_peer(sample, study):
    assert study.id == Identity((sample / "identity").read_bytes()).id
    assert study.request("status")["problems"] == []
    assert load_settings(Home(sample)).provider == "openai"
    (peer,) = study.request("peers")["peers"]
    assert (peer["name"], peer["tags"], peer["gave"]["access"]) == ("laptop", ["portable"], "admin")


def test_each_call_has_its_outcome_output_and_result(study):
    outcomes = {"short": "failed", "long": "succeeded", "read": "succeeded"}
    outcomes |= {"refused": "rejected", "early": "cancelled", "crashed": "lost"}
    with study.connect() as mesh:
        done = {id: mesh.wait(id) for id in outcomes}
    assert {id: each.state for id, each in done.items()} == outcomes
    short = done["short"]
    assert (short.stdout, short.stderr, short.exit_code) == (b"out\n", b"err\n", 3)
    assert done["long"].stdout == b"".join(b"%d\n" % number for number in range(1, 8001))
    assert "Grüße" in str(done["read"].result)


def test_an_old_id_is_not_run_again_and_the_old_rules_hold(study):
    with study.connect() as mesh:
        again = mesh.run("local", "echo Grüße > note", shell=True, id="write")
        assert again.state == "succeeded"
        assert mesh.run("local", ["rm", "note"]).state == "rejected"
    assert not (study.home / "Mesh" / "note").exists()


def test_the_audit_trail_has_a_peers_call(study):
    (entry,) = study.request("audit", {"peer": "laptop"})["entries"]
    assert (entry["id"], entry["args"]) == ("remote", {"argv": ["true"]})


def test_a_schedule_is_as_it_was_left(study):
    assert study.request("schedule.show", {"name": "nightly"})["schedule"]["state"] == "paused"


def test_an_artifact_can_be_fetched(sample, study):
    (artifact,) = study.json("artifacts")
    assert (artifact["name"], artifact["device"], artifact["version"]) == ("shells", "study", 1)
    (kept,) = sample.glob("artifacts/*")
    assert study.cli("artifacts", "get", artifact["id"], "-").stdout == kept.read_text() != ""


def test_migrations_keep_every_event_and_a_sound_index(sample, tmp_path):
    path = shutil.copy(sample / "mind.db", tmp_path)
    sql = "SELECT conversation, seq, record, head, private, whole FROM events ORDER BY number"
    with closing(sqlite3.connect(path)) as old:
        events = old.execute(sql).fetchall()
    with closing(open_database(path)) as new:
        assert [*map(tuple, new.read(sql))] == events != []
        new.write("INSERT INTO said (said) VALUES ('integrity-check')")
        assert all(size > 0 for (size,) in new.read("SELECT size FROM conversations"))


def test_a_conversation_goes_on(study):
    with ScriptedModel() as model, Mind(study, model) as mind:
        model.script("You are welcome.")
        (found,) = mind.request("search", words="greets")["matches"]
        watch = Watch(mind, found["conversation"])
        watch.say("Thanks.")
        assert watch.ended(2)["state"] == "done"
        (request,) = model.requests
    assert request.said[0] == "What does the note say?"
    assert "Grüße" in str(request.messages)


def test_a_conversation_is_deleted_with_its_calls(study):
    (found,) = study.request("conversation.search", {"words": "Deliver"})["matches"]
    study.request("conversation.delete", {"conversation": found["conversation"]})
    files = [each for each in study.state.rglob("*") if each.is_file()]
    assert [each.name for each in files if b"shells" in each.read_bytes()] == []
