"""The audit trails of several Hands as one, and the owner's hold on what others run."""

import os
import time

import pytest

from meshd import MeshError, Output
from tests.devices import eventually, is_alive, pair
from tests.mesh.links.test_clocks import DAY, SKEWED_CLOCK, set_clock


@pytest.fixture(scope="module")
def pi(module_device, laptop, study):
    """A Hand whose clock is a day behind. Both others call it, and `laptop` is no approver."""
    pi = module_device("pi", up=False)
    (pi.home / "sitecustomize.py").write_text(SKEWED_CLOCK)
    pi.env["PYTHONPATH"] += f"{os.pathsep}{pi.home}"
    set_clock(pi, -DAY)
    pair(laptop, pi.up(), "read")
    pair(study, pi, "work")
    return pi


def call(caller, hand, path, **more):
    with caller.connect() as mesh:
        return mesh.call(hand, "list_dir", path=path, **more).id


def test_trails_are_merged_page_by_page_in_order_though_a_clock_is_wrong(laptop, pi):
    began, made = time.time(), []
    with laptop.connect() as mesh:
        for hand, count in (("pi", 2), ("study", 130), ("pi", 110), ("study", 3)):
            made += [(hand, mesh.call(hand, "list_dir", path="paged").id) for _ in range(count)]
            time.sleep(0.3)  # Clocks are compared only to within a round trip.
    words = ("audit", "--on", "@all", "--search", "PAGED", "--since", "1h", "--limit")
    found = laptop.json(*words, 1000, check=True)
    assert [(entry["hand"], entry["id"]) for entry in found] == made
    assert all(began - 1 < entry["created"] < time.time() + 1 for entry in found)
    shown = laptop.cli(*words, 4, check=True)
    assert [line.split()[2] for line in shown.stdout.splitlines()[1:]] == ["pi", *["study"] * 3]
    assert "The clock of pi is 86400 s behind" in shown.stderr
    assert "Only this device's calls are shown for pi," in shown.stderr


def test_a_peer_sees_its_own_calls_an_approver_all_and_an_admin_their_arguments(laptop, study, pi):
    ids = [call(laptop, "pi", "seen"), call(study, "pi", "seen"), call(pi, "local", "seen")]

    def seen(viewer, **query):
        with viewer.connect() as mesh:
            merge = mesh.open("audit.merge", {"on": "pi", "query": {"search": "seen", **query}})
            pages = [note["entries"] for _, note in mesh.events([merge]) if note]
            assert "error" not in mesh.result(merge)["trails"][0]
        return [(entry["id"], bool(entry["args"])) for page in pages for entry in page][::-1]

    assert seen(laptop) == seen(laptop, peer="local") == [(ids[0], True)]
    assert seen(laptop, peer="study") == seen(laptop, peer="nobody") == []
    assert seen(study) == [(ids[0], False), (ids[1], True), (ids[2], False)]
    assert seen(study, peer="laptop") == [(ids[0], False)]
    assert seen(pi) == [(id, True) for id in ids]
    sound = pi.policy.read_text()
    pi.policy.write_text("broken")
    assert seen(study) == [(ids[1], True)]
    pi.policy.write_text(sound)
    pi.grant(study, access="admin")
    assert seen(study) == [(id, True) for id in ids]


def test_a_model_reads_no_trail_and_cancels_nothing(laptop, study):
    with laptop.connect("model") as mesh:
        for method in ("audit.read", "audit.merge", "hand.runs", "hand.cancel"):
            with pytest.raises(MeshError, match="not open to"):
                mesh.request(method, {}, "study")


def test_words_are_text_in_any_script_also_in_a_long_command(laptop, study):
    paths = ["100%_x", "it's", "Straße/ΟΔΟΣ", "备份数据库", "café", 'a" OR 1 --', "می\u200cروم"]
    ids = {path: call(laptop, "study", path) for path in paths}
    with laptop.connect() as mesh:
        long = mesh.run("study", ["true", "x" * 400, "needle's"]).id
    for search, wanted in {
        "%_": [ids["100%_x"]],
        "IT'S": [ids["it's"]],
        "οδος STRASSE": [ids["Straße/ΟΔΟΣ"]],
        "数据": [ids["备份数据库"]],
        "cafe\u0301": [ids["café"]],
        '" OR': [ids['a" OR 1 --']],
        "می\u200cروم": [ids["می\u200cروم"]],
        "true needle's": [long],
        "true 数据": [],
        long: [long],
        long[:-1]: [],
    }.items():
        found = study.request("audit", {"search": search})["entries"]
        assert [entry["id"] for entry in found] == wanted, search


def test_the_owner_lists_and_cancels_what_another_device_runs(laptop, study):
    with laptop.connect() as mesh, study.connect() as own:
        run = mesh.start("study", "run", {"command": "echo $$; exec sleep 600"}, id="long")
        program = int(next(event for event in run if isinstance(event, Output)).data)
        own.run("local", ["sleep", "600"], id="long", detach=True)
        listed = study.json("jobs", "--here")
        assert [(each["peer"], each["id"]) for each in listed] == [
            *(("laptop", "long"), ("study", "long"))
        ]
        assert "--from" in study.cli("cancel", "long", "--here").stderr
        said = study.cli("cancel", "long", "--from", "laptop", check=True).stdout
        assert said == "long from laptop: cancelled.\n"
        assert not is_alive(program)
        assert run.wait().error.message == "Cancelled by the owner of study."
        assert own.request("hand.cancel", {"id": "long"})["peer"] == "study"
        assert own.request("hand.runs")["runs"] == []


def test_a_hand_that_is_off_is_named_and_the_others_are_shown(laptop, study, pi):
    id = call(laptop, "study", "last")
    pi.kill()
    eventually(lambda: not laptop.sees(pi))
    done = laptop.cli("audit", "--on", "@all", "--limit", 1)
    assert done.returncode == 1
    assert id in done.stdout
    assert "Calls on pi are missing. Cannot reach pi" in done.stderr
