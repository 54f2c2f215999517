"""Tokens, introductions, names and keys, in one small mesh whose tests build on each other."""

import json
import shutil
import tomllib

import pytest

from meshd_protocol.crypto.tokens import Token
from meshd_protocol.errors import MeshError
from tests.devices import eventually, pair

RULES = """
[[rules]]  # Never this.
effect = "deny"
peer = "{}"  # Only for it.
command = "rm"
"""


@pytest.fixture(scope="module")
def pi(module_device):
    return module_device("pi")


@pytest.fixture(scope="module")
def new(module_device, laptop):
    """A second laptop, which has paired with the first in the usual way."""
    new = module_device("new")
    pair(new, laptop, "work")
    return new


def refusal(device, method, body, origin="direct"):
    with device.connect(origin) as mesh, pytest.raises(MeshError) as refused:
        mesh.request(method, body)
    return refused.value


def invite(device, **fields):
    return device.request("invite", {"grant": {}, **fields})


def use(token, **grant):
    return {"token": token, "grant": grant}


def problems(device):
    return "\n".join(device.request("status")["problems"])


def state_of(caller, hand, *argv):
    with caller.connect() as mesh:
        return mesh.run(hand, [*argv]).state


def audited(hand):
    entries = hand.request("audit")["entries"]
    return [(e["tool"], e["peer"], e["state"]) for e in entries if "introduce" in e["tool"]]


def schedule(device, name, target):
    plan = {"name": name, "every": 3600, "target": target, "args": {"argv": ["true"]}}
    device.request("schedule.add", {"id": name, "plan": plan})


def scheduled(device, name):
    found = device.request("schedule.show", {"name": name})["schedule"]
    return found["state"], found["what"], found["owner"]


def test_a_token_pairs_a_device_that_starts_before_its_inviter(laptop, pi):
    token = laptop.cli("invite", "--tag", "shed", check=True).stdout.strip()
    laptop.kill()
    secret = Token.parse(token).secret
    for file in laptop.state.glob("peers.db*"):
        assert secret not in file.read_bytes()
        assert token.encode() not in file.read_bytes()
    (pi.home / "token").write_text(f"{token}\r\n", encoding="utf-16")
    waiting = pi.json("pair", "--token-file", "token", "--access", "admin", check=True)
    assert "Cannot reach the inviter" in waiting["waiting"]
    pi.kill()
    assert "A token waits" in problems(pi.up())
    laptop.up()
    eventually(lambda: laptop.sees(pi) and pi.sees(laptop))
    assert problems(pi) == ""
    assert laptop.view_of(pi)["gave"].get("access", "none") == "none"
    assert pi.id not in laptop.policy.read_text()  # So no rule for all gives it anything.
    assert (
        state_of(laptop, laptop.request("targets", {"peer": "@shed"})["peers"][0], "true")
        == "succeeded"
    )
    assert pi.json("pair", "-", input=token)["paired"] == "laptop"  # A script may run twice.
    (listed,) = laptop.json("invite", "--list")
    assert (listed["state"], listed["used_by"]) == ("used", ["pi"])


def test_a_closed_token_is_refused_with_its_cause(laptop, study, new):
    used, expired, withdrawn = invite(study), invite(study, seconds=0.001), invite(study)
    new.request("token.use", use(used["token"]))
    study.request("invite.withdraw", {"id": withdrawn["invitation"]["id"]})
    forged = Token.parse(used["token"])._replace(secret=bytes(16))
    for token, code, cause in (
        (used["token"], "bad_code", "already used"),
        (expired["token"], "expired", "has expired"),
        (withdrawn["token"], "bad_code", "was withdrawn"),
        (str(forged), "bad_code", "not known there"),
        (used["token"][:-9], "bad_code", "mistyped"),
    ):
        error = refusal(laptop, "token.use", use(token))
        assert (error.code, cause in error.message) == (code, True), error
    assert problems(laptop) == ""
    study.request("unpair", {"peer": "new"})
    assert "already used" in refusal(new, "token.use", use(used["token"])).message
    new.request("unpair", {"peer": "study"})


def test_a_model_can_do_none_of_it(laptop):
    for method in ("invite", "token.use", "introduce", "newcomer.decide", "replace", "rekey"):
        assert refusal(laptop, method, {}, "model").code == "denied"


def test_an_admins_introduction_is_taken_at_once_or_when_the_hand_is_back(laptop, study, pi, new):
    pi.kill()
    hands = laptop.json("introduce", "new", "@all", "--access", "admin", check=True)["hands"]
    assert [(h["hand"], h["state"]) for h in hands] == [("pi", "waiting"), ("study", "accepted")]
    assert hands[1]["gave"]["share"] == study.view_of(laptop)["gave"]["share"]
    assert state_of(new, "study", "true") == "succeeded"
    assert audited(study) == [("introduce", "laptop", "succeeded")]
    assert study.id not in new.policy.read_text()  # So no rule gives it anything there.
    laptop.kill()
    assert "pi has yet to accept new" in problems(laptop.up())
    pi.up()
    eventually(lambda: new.sees(pi) and not problems(laptop))
    assert state_of(new, "pi", "true") == "succeeded"


def test_only_a_new_devices_one_peer_widens_its_all(laptop, study, pi, new, module_device):
    def everyone(device):
        return device.request("targets", {"peer": "@all"})["peers"]

    assert everyone(new) == ["laptop", "pi", "study"]
    pair(new, friend := module_device("friend"), "work")
    pair(friend, office := module_device("office"))
    friend.request("introduce", {"peer": "new", "target": "office", "grant": {}})
    assert state_of(new, "office", "true") == "succeeded"
    done = new.cli("run", "@all", "--", "true")
    assert "meshd accept office" in done.stderr and "meshd accept office" in problems(new)
    assert [entry["tool"] for entry in office.request("audit")["entries"]].count("run") == 1
    assert refusal(new, "accept", {"peer": "office"}, "model").code == "denied"
    new.cli("accept", "office", check=True)
    assert "office" in everyone(new) and not problems(new)
    new.grant(friend, access="work")
    new.request("replace", {"old": "office", "new": "friend"})  # Which had nothing.
    assert new.view_of(friend)["gave"].get("access", "none") == "none"
    new.request("unpair", {"peer": "office"})
    friend.close()
    office.close()


def test_all_names_and_leaves_out_only_a_hand_that_never_gave_anything(laptop, new):
    def everyone(target="@all"):
        found = laptop.request("targets", {"peer": target})
        return "new" in found["peers"], "paired: new." in "".join(found.get("warnings", ()))

    assert (everyone(), everyone("@all,new")) == ((False, True), (True, False))
    (note := laptop.home / "note").touch()
    with laptop.connect() as mesh, pytest.warns(UserWarning, match="@all leaves out.* new"):
        assert mesh.copy(note, "@all:").state == "succeeded"
    policy = new.policy.read_text()
    new.add_rule(effect="allow", peer="laptop", command="uptime")
    assert everyone() == (True, False)
    new.policy.write_text(policy)
    assert everyone() == (True, False)  # Now its refusal fails a command.


def test_a_device_that_came_by_a_token_cannot_add_hands(laptop, pi, new):
    error = refusal(pi, "introduce", {"peer": "laptop", "target": "new", "grant": {}})
    assert (error.code, "takes introductions only from" in error.message) == ("denied", True)


def test_anyone_elses_introduction_waits_for_the_hands_owner(laptop, study, new):
    study.request("unpair", {"peer": "new"})
    study.grant(laptop, access="work")

    def introduce():
        asked = laptop.request("introduce", {"peer": "new", "target": "study", "grant": {}})
        assert asked["hands"][0]["state"] == "asked"
        (waiting,) = study.request("newcomer.list")["newcomers"]
        return waiting["id"]

    study.request("newcomer.decide", {"id": introduce(), "allow": False})
    assert study.view_of(new) is None
    id = introduce()
    assert refusal(laptop, "answer", {"id": id, "allow": True}).code == "not_found"
    assert "Introductions wait" in problems(study)
    assert "`meshd approvals` there" in refusal(new, "peer.reach", {"peer": "study"}).message
    assert f"{id}  laptop introduces new to study" in study.cli("approvals").stdout
    study.cli("approve", id, check=True)
    assert study.view_of(new)["gave"]["access"] == "work"
    eventually(lambda: new.sees(study))
    assert [state for tool, _, state in audited(study) if tool == "introduce"] == [
        "succeeded",
        "rejected",
        "succeeded",
    ]
    introduce()
    laptop.request("introduce.give_up", {"peer": "new"})
    study.grant(laptop, access="admin")


def test_rules_and_schedules_follow_a_name(laptop, pi, new):
    schedule(laptop, "tick", "pi")
    laptop.grant(pi, access="read")
    policy = laptop.policy.read_text() + RULES.format("pi")
    laptop.policy.write_text(policy)
    with laptop.config.open("a") as file:
        file.write('[[mind.deny]]\ndevice = "PI"  # Fragile.\n')
    pi.up("--name", "kitchen")
    eventually(lambda: laptop.view_of(pi)["name"] == new.view_of(pi)["name"] == "kitchen")
    assert laptop.json("rename", "kitchen", "larder") == {"peer": "kitchen", "name": "larder"}
    assert laptop.policy.read_text() == policy.replace(".pi]", ".larder]").replace(
        '"pi"', '"larder"'
    )
    assert 'device = "larder"  # Fragile.' in laptop.config.read_text()
    assert scheduled(laptop, "tick") == ("active", "larder: true", "laptop")
    for name, code in (("NEW", "conflict"), ("laptop", "conflict"), ("Local", "invalid")):
        assert refusal(laptop, "rename", {"peer": "larder", "name": name}).code == code


def test_a_reinstalled_device_takes_the_place_of_the_old_one(laptop, pi, new, module_device):
    pi.kill()
    again = module_device("kitchen")
    again.request("token.use", use(invite(laptop, uses=2)["token"], access="admin"))
    laptop.request("rename", {"peer": "larder", "name": "Larder"})
    new.grant(laptop, access="admin")
    eventually(lambda: laptop.sees(again) and not laptop.sees(pi))
    swapped = laptop.cli("replace", "kitchen", "larder")
    assert swapped.returncode and "would unpair kitchen, and put Larder" in swapped.stderr
    assert laptop.view_of(pi) and laptop.view_of(again)["name"] == "kitchen"
    done = laptop.json("replace", "larder", "kitchen", "--everywhere", check=True)
    assert {h["hand"]: h["state"] for h in done["hands"]}["new"] == "accepted"
    assert (laptop.view_of(pi), new.view_of(pi)) == (None, None)
    assert (laptop.view_of(again)["name"], laptop.view_of(again)["tags"]) == ("Larder", ["shed"])
    policy = tomllib.loads(laptop.policy.read_text())
    assert (policy["peers"]["Larder"]["id"], policy["rules"][0]["peer"]) == (again.id, "Larder")
    assert scheduled(laptop, "tick") == ("active", "Larder: true", "laptop")
    assert new.view_of(again)["name"] == "kitchen"
    eventually(lambda: new.sees(again))
    assert "meshd introduce new Larder --access admin" in done["warnings"][-1]
    new.request("rename", {"peer": "kitchen", "name": "pantry"})
    with new.connect() as mesh:
        refused = mesh.run("pantry", ["true"]).error.message
    assert refused.startswith("pantry refused") and "kitchen" not in refused
    again.close()


def test_peers_take_a_new_key_and_refuse_the_old(laptop, study, new, module_device):
    schedule(laptop, "tock", "study")
    with laptop.connect() as mesh:
        mesh.run("study", ["echo", "before"], id="kept")
    study.add_rule(effect="deny", peer="laptop", command="rm")
    token, old = invite(laptop)["token"], laptop.id
    thief = module_device("thief", up=False)
    study.kill()
    for name in ("identity", "peers.db", "peers.db-wal", "policy.toml"):
        shutil.copy(laptop.state / name, thief.state)
    laptop.request("rekey", {})
    laptop.kill()
    assert laptop.up().id != old
    study.up()
    eventually(lambda: study.sees(laptop) and new.sees(laptop))
    assert state_of(laptop, "study", "true") == "succeeded"
    assert state_of(laptop, "study", "rm", "x") == "rejected"
    assert scheduled(laptop, "tock") == ("active", "study: true", "laptop")
    assert "was withdrawn" in refusal(study, "token.use", use(token)).message
    thief.up()
    eventually(lambda: "has unpaired this device" in thief.view_of(study)["problem"])
    thief.close()


def test_a_peer_that_alone_can_dial_learns_the_new_key(laptop, study):
    laptop.kill()
    study.request("rekey", {})
    study.kill()
    study.up()
    laptop.config.write_text(laptop.config.read_text().replace("127.0.0.1", "127.0.0.2"))
    laptop.up()  # Where study does not look.
    with laptop.connect() as mesh:
        assert mesh.run("study", ["true"]).state == "succeeded"
    assert laptop.request("call.list", {"id": "kept"})["jobs"][0]["peer"] == "study"
    assert scheduled(laptop, "tock") == ("active", "study: true", "laptop")


def test_a_hand_is_given_a_new_key_from_afar(laptop, new):
    old = new.id
    new.grant(laptop, access="admin")
    with laptop.connect() as mesh:
        env = {name: new.env[name] for name in ("MESHD_HOME", "PYTHONPATH")}
        done = mesh.run("new", [*new.command, "rekey", "--json"], env=env)
    assert done.exit_code == 0, done
    assert json.loads(done.stdout)["id"] == new.up().id != old
    assert laptop.view_of(new)["name"] == "new"


def test_a_clone_is_named_and_a_fresh_key_leaves_the_original_its_peers(new_device):
    desk, original, copy = (
        new_device("desk"),
        new_device("pi"),
        new_device("pi", up=False),
    )
    pair(desk, original)
    for name in ("identity", "peers.db", "peers.db-wal", "policy.toml"):
        shutil.copy(original.state / name, copy.state)
    copy.up()
    eventually(lambda: copy.view_of(desk).get("clone"))
    assert "it has a clone" in desk.view_of(original)["problem"]
    refused = desk.json("run", "pi", "--", "true")["error"]
    assert (refused["code"], "meshd rekey --fresh" in refused["message"]) == ("clone", True)
    eventually(lambda: original.view_of(desk).get("clone"))
    assert refusal(copy, "rekey", {}).code == refusal(original, "rekey", {}).code == "clone"
    copy.request("rekey", {"fresh": True})
    copy.kill()
    assert copy.up().id != original.id
    eventually(lambda: not desk.view_of(original)["problem"])
    with desk.connect() as mesh:
        assert mesh.run("pi", ["pwd"]).stdout.decode().strip() == str(original.shared)
    assert [peer["id"] for peer in desk.request("peers")["peers"]] == [original.id]


def test_a_lost_device_does_not_escape_by_a_new_key(laptop, study, new):
    old = new.id
    laptop.kill()
    new.request("rekey", {})
    new.kill()
    eventually(lambda: study.sees(new.up()) and new.id != old)
    new.kill()
    laptop.up()
    done = laptop.cli("unpair", "new", "--everywhere").stdout
    assert "cannot know what else new was paired with" in done
    assert f"meshd unpair {old}" in done
    eventually(lambda: study.view_of(new) is None)
    assert study.request("newcomer.list")["newcomers"] == []
