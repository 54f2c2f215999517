import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest

from meshd import MeshError
from meshd_protocol.crypto.pairing import KeyExchange, PairingCode
from meshd_protocol.wire.codec import pack, unpack
from tests.devices import eventually, pair
from tests.proxy import Cut


@pytest.fixture(scope="module")
def devices(module_device):
    return [module_device(name, handshake_seconds=2) for name in ("laptop", "study")]


@pytest.fixture
def strangers(devices):
    for device in devices:
        for peer in device.request("peers")["peers"]:
            device.request("unpair", {"peer": peer["id"]})
    return devices


@contextmanager
def showing(device, **grant):
    """Yields the code, and a function that waits for the outcome."""
    with device.connect() as mesh:
        offer = mesh.open("pair", {"grant": grant})
        yield next(mesh.events([offer]))[1]["code"], lambda: mesh.result(offer)


def join(joiner, offerer, code, at=None, **grant):
    at = at or f"127.0.0.1:{offerer.port}"
    return joiner.request("pair", {"grant": grant, "code": code, "at": at})


def wrong(code, attempt=0):
    return f"{code.partition('-')[0]}-not-{'x' * (attempt + 1)}"


def access_given(device):
    peers = device.request("peers")["peers"]
    return [peer["gave"].get("access", "none") for peer in peers if peer["paired"]]


def cut_at(inbound, number):
    def tamper(message):
        if message[:3] == (b"meshd/P", inbound, number):
            raise Cut
        return [message.data]

    return tamper


def test_a_code_typed_with_capitals_and_spaces_pairs_and_both_say_what_they_gave(strangers):
    laptop, study = strangers
    shown = study.spawn("pair", text=True)
    code, at = shown.stdout.readline().split()[-1], shown.stdout.readline().split()[-1]
    typed = laptop.cli("pair", *f" {code.title()} ".split("-"), "--at", at, check=True).stdout
    assert "Paired with study. You may read ~/Mesh there, and run commands in it." in typed
    assert "You may also write in it." in typed
    assert "study may do nothing here." in typed
    assert "laptop may read ~/Mesh here" in shown.stdout.read()
    assert shown.wait() == 0
    assert (access_given(study), access_given(laptop)) == (["work"], ["none"])
    with study.connect() as mesh:
        assert mesh.call("laptop", "info").error.code == "denied"


def test_a_wrong_code_stores_nothing_and_the_right_one_still_pairs_once(strangers):
    laptop, study = strangers
    policies = [device.policy.read_text() for device in strangers]
    with showing(study) as (code, outcome):
        with pytest.raises(MeshError, match=r"Wrong code.*Attempts left: 2"):
            join(laptop, study, wrong(code))
        assert laptop.request("peers") == study.request("peers") == {"peers": []}
        assert [device.policy.read_text() for device in strangers] == policies
        assert join(laptop, study, code)["paired"] == "study"
        assert outcome()["paired"] == "laptop"
    with pytest.raises(MeshError, match="already used"):
        join(laptop, study, code)


def test_the_third_wrong_code_kills_the_offer(strangers):
    laptop, study = strangers
    with showing(study) as (code, outcome):
        for attempt, says in enumerate(["left: 2", "left: 1", "three times, so it is dead"]):
            with pytest.raises(MeshError, match=says):
                join(laptop, study, wrong(code, attempt))
        for ending in (outcome, lambda: join(laptop, study, code)):
            with pytest.raises(MeshError, match="dead after three"):
                ending()
    assert laptop.request("peers") == study.request("peers") == {"peers": []}


def test_an_expired_code_says_so_on_both_sides(strangers, new_device):
    hasty = new_device("hasty", pairing_seconds=0.05)
    with showing(hasty) as (code, outcome):
        for ending in (outcome, lambda: join(strangers[0], hasty, code)):
            with pytest.raises(MeshError, match="has expired"):
                ending()


def test_a_code_dies_with_the_command_that_shows_it(strangers):
    laptop, study = strangers
    shown = study.spawn("pair", "--json")
    code = json.loads(shown.stdout.readline())["code"]
    shown.kill()
    shown.wait()
    study.request("status")
    with pytest.raises(MeshError, match="withdrawn"):
        join(laptop, study, code)


def test_of_ten_guesses_at_once_only_three_are_tried(strangers):
    study = strangers[1]
    with showing(study) as (code, _), ExitStack() as sockets:
        typed = PairingCode.parse(wrong(code))
        element = KeyExchange(typed, offerer=False).element
        guess = pack({"version": 1, "number": typed.number, "element": element})
        address = ("127.0.0.1", study.port)
        guessers = [sockets.enter_context(socket.create_connection(address)) for _ in range(10)]
        for each in guessers:
            each.sendall(b"meshd/P" + len(guess).to_bytes(2) + guess)
        answers = [unpack(each.recv(4096)[2:]) for each in guessers]
    assert sorted("element" in answer for answer in answers) == [False] * 7 + [True] * 3


def test_two_open_codes_each_give_their_own_grant(strangers, new_device):
    (laptop, study), tablet = strangers, new_device("tablet")
    with (
        showing(study, access="read") as (one, _),
        showing(study, access="admin") as (other, _),
        ThreadPoolExecutor() as threads,
    ):
        paired = threads.map(join, [laptop, tablet], [study] * 2, [one, other])
        assert [each["got"]["access"] for each in paired] == ["read", "admin"]
    eventually(lambda: access_given(study) == ["read", "admin"])


@pytest.mark.parametrize(
    ("inbound", "number"), [*((True, n) for n in range(5)), *((False, n) for n in range(4))]
)
def test_a_pairing_cut_at_any_step_ends_in_agreement(strangers, new_proxy, inbound, number):
    laptop, study = strangers
    proxy = new_proxy(study)
    proxy.tamper = cut_at(inbound, number)
    with showing(study) as (code, outcome):
        if (inbound, number) == (False, 3):  # Only the receipt is lost, and the first link tells.
            join(laptop, study, code, proxy.address)
            outcome()
            assert (access_given(study), access_given(laptop)) == (["work"], ["none"])
        else:
            with pytest.raises(MeshError, match="again"):
                join(laptop, study, code, proxy.address)
            assert laptop.request("peers") == study.request("peers") == {"peers": []}
    pair(laptop, study)
    assert (access_given(study), access_given(laptop)) == (["admin"], ["none"])


def test_pairing_again_keeps_old_grants_and_never_claims_one_that_was_cut_off(strangers, new_proxy):
    laptop, study = strangers
    pair(laptop, study, "read")
    proxy = new_proxy(study)
    proxy.tamper = cut_at(True, 4)
    with showing(study, access="admin") as (code, _), pytest.raises(MeshError, match="broke off"):
        join(laptop, study, code, proxy.address, access="read")
    assert (access_given(study), access_given(laptop)) == (["read"], ["none"])
    pair(study, laptop, "work")
    assert (access_given(study), access_given(laptop)) == (["read"], ["work"])


def test_a_reinstalled_device_is_a_stranger_with_a_label_of_its_own(strangers, new_device):
    laptop, desk = strangers[0], new_device("desk")
    pair(laptop, desk)
    old_id = desk.id
    desk.kill()
    for name in ("identity", "policy.toml", "peers.db", "peers.db-wal"):
        (desk.state / name).unlink()
    desk.up()
    error = laptop.json("call", "desk", "info")["error"]
    assert error["code"] == "unreachable"
    assert "If it was reinstalled, pair again" in error["message"]
    pair(laptop, desk)
    labels = {peer["name"]: peer["id"] for peer in laptop.json("peers")}
    assert labels == {"desk": old_id, "desk-2": desk.id}


def test_a_device_cannot_pair_with_itself(strangers):
    study = strangers[1]
    with showing(study) as (code, _), pytest.raises(MeshError, match="Type it on the other one"):
        join(study, study, code)
    assert study.request("peers") == {"peers": []}


@pytest.mark.parametrize(
    ("words", "says"),
    [
        (["tiger"], "not a pairing code"),
        (["7-amber-tiger"], "--at"),
        (["7-amber-tiger", "--at", "127.0.0.1:port"], "Write HOST:PORT"),
        (["--share", "missing"], "missing"),
    ],
)
def test_bad_input_gets_one_clear_error(strangers, words, says):
    done = strangers[0].cli("pair", *words)
    assert (done.returncode, done.stdout) == (1, "")
    assert says in done.stderr
