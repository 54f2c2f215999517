"""`meshd unpair PEER --everywhere`."""

import psutil
import pytest

from tests.devices import eventually, pair


@pytest.fixture
def phone(new_device, laptop, study):
    """The device that gets lost. The study trusts it, as it does the laptop."""
    phone = new_device("phone")
    pair(phone, laptop)
    pair(phone, study)
    yield phone
    if laptop.view_of(phone):
        laptop.request("unpair", {"peer": phone.id})


def states(revocations):
    return {each["hand"]: each["state"] for each in revocations}


def unpairings(hand):
    entries = reversed(hand.request("audit")["entries"])
    return [(e["peer"], e["summary"], e["state"]) for e in entries if e["tool"] == "unpair"]


def test_each_hand_revokes_it_at_once_or_when_it_is_back_or_shows_its_refusal(
    laptop, study, phone, new_device
):
    shed, attic = new_device("shed"), new_device("attic")
    pair(laptop, shed)
    pair(laptop, attic, "read")
    for hand in (shed, attic):
        pair(phone, hand)
    shed.kill()
    running = phone.spawn("run", "study", "--shell", "echo started; sleep 600")
    assert running.stdout.readline() == b"started\n"

    done = laptop.cli("unpair", "phone", "--everywhere")

    assert done.returncode == 1
    assert "study has revoked phone." in done.stdout
    assert "shed has yet to revoke phone." in done.stdout
    assert "attic refused to revoke phone. This device is not one of its approvers" in done.stdout
    for revoker in (laptop, study):
        assert not revoker.view_of(phone)
        assert phone.id not in revoker.policy.read_text()
    assert running.wait() == 255
    eventually(lambda: study.request("status")["runs"] == 0)
    assert phone.json("run", "study", "true")["error"]["code"] == "denied"
    assert attic.sees(phone)
    assert unpairings(study)[-1] == ("laptop", "phone", "succeeded")
    assert unpairings(attic) == [("laptop", "phone", "rejected")]

    laptop.kill()
    laptop.up()
    assert states(laptop.json("status")["revocations"]) == {"shed": "waiting", "attic": "refused"}
    assert states(laptop.view_of(shed)["revocations"]) == {"shed": "waiting"}
    for command in ("status", "peers"):
        assert "shed has yet to revoke phone." in laptop.cli(command).stdout
    shed.up()
    eventually(lambda: states(laptop.request("status")["revocations"]) == {"attic": "refused"})
    assert not shed.view_of(phone)

    attic.grant(laptop, approver=True)
    again = laptop.json("unpair", "phone", "--everywhere", check=True)
    assert set(states(again["hands"]).values()) == {"revoked"}
    assert not attic.view_of(phone)
    assert laptop.request("status")["revocations"] == []
    for hand in (shed, attic):
        laptop.request("unpair", {"peer": hand.name})


def test_an_approver_with_no_access_gains_the_revocation_and_nothing_else(study, phone, new_device):
    guest = new_device("guest")
    pair(guest, study, "none", approver=True)
    study.add_rule(effect="deny", tool="info")
    study.add_rule(effect="deny", tool="grep", peer="guest")
    before = study.json("policy", "show")
    del before["peers"]["phone"]

    known, unknown = (
        guest.json("unpair", id, "--everywhere", check=True)["hands"] for id in (phone.id, "0" * 64)
    )

    assert states(known) == states(unknown) == {"study": "revoked"}
    assert "phone" not in str(known)
    assert study.json("policy", "show") == before
    assert guest.json("run", "study", "true")["error"]["code"] == "denied"
    assert guest.json("unpair", guest.id, "--everywhere")["error"]["code"] == "invalid"


def test_a_request_outlasts_a_broken_policy_until_it_is_given_up_or_the_device_pairs_again(
    laptop, study, phone
):
    def ask():
        study.policy.write_text("[broken")
        (asked,) = laptop.json("unpair", phone.id, "--everywhere", check=True)["hands"]
        assert asked["state"] == "waiting"
        assert "policy.toml" in asked["why"]

    policy = study.policy.read_text()
    ask()
    assert "study" in laptop.cli("unpair", "phone", "--give-up", check=True).stdout
    assert laptop.request("status")["revocations"] == []
    ask()
    pair(phone, laptop)
    assert laptop.request("status")["revocations"] == []
    ask()
    study.policy.write_text(policy)
    eventually(lambda: not laptop.request("status")["revocations"])
    assert not study.view_of(phone)


def test_a_replacement_with_the_lost_devices_name_is_not_taken_for_it(
    laptop, study, phone, new_device
):
    study.grant(laptop, approver=False)
    assert laptop.cli("unpair", "phone", "--everywhere").returncode == 1
    study.grant(laptop, approver=True)
    pair(replacement := new_device("phone"), laptop)

    error = laptop.json("unpair", "phone", "--everywhere")["error"]

    assert error["code"] == "conflict"
    assert f"{phone.id} for the lost one" in error["message"]
    (withdrawn,) = laptop.json("unpair", "phone", "--give-up")["withdrawn"]
    assert withdrawn["id"] == phone.id
    assert laptop.view_of(replacement)["paired"]
    laptop.request("unpair", {"peer": replacement.id})
    study.request("unpair", {"peer": phone.id})


def test_a_request_that_is_given_up_while_it_waits_is_not_shown_as_met(laptop, study, phone):
    paused = psutil.Process(study.pid)
    paused.suspend()
    try:
        asking = laptop.spawn("unpair", "phone", "--everywhere", text=True)
        eventually(lambda: laptop.request("status")["revocations"])
        laptop.request("unpair.give_up", {"peer": phone.id})
        assert "has revoked" not in asking.communicate()[0]
    finally:
        paused.resume()


def test_an_unknown_name_is_refused_with_the_way_to_name_a_device_by_its_id(laptop):
    error = laptop.json("unpair", "tablet", "--everywhere")["error"]
    assert error["code"] == "unknown_peer"
    assert "give its id" in error["message"]
