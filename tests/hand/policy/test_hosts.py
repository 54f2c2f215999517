"""Verdicts on forwarded ports, with no daemon, and a name server that is a table."""

import socket

import pytest

from meshd_nodes.hand.policy.evaluate import Evaluator
from meshd_nodes.hand.policy.protected import Protected
from meshd_nodes.hand.policy.rules import PeerPolicy, Policy, Rule
from meshd_nodes.home import Home
from meshd_protocol.tools import Forward, Reach

NAMES = {
    "db.test": ["192.0.2.7", "2001:db8::7"],
    "alias.test": ["192.0.2.8", "192.0.2.7"],
    "web.test": ["192.0.2.9"],
    "home.test": ["127.0.0.1"],
}


@pytest.fixture(autouse=True)
def names(monkeypatch):
    def look_up(name, port, **options):
        numeric = {**options, "flags": socket.AI_NUMERICHOST}
        return [found for each in NAMES.get(name, [name]) for found in real(each, port, **numeric)]

    real = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", look_up)


@pytest.fixture
def evaluator(tmp_path):
    def make(*rules, access="work", origin="direct"):
        policy = Policy({"laptop": PeerPolicy("0" * 64, access, [str(tmp_path)])}, list(rules))
        return Evaluator(
            policy, "laptop", "laptop", origin, lambda: Protected(Home(tmp_path / "s"))
        )

    return make


@pytest.mark.parametrize(
    ("tool", "host", "denied", "open"),
    [
        (
            "forward",
            "localhost:5432",
            "127.0.0.1 127.0.0.9 127.1 [::1] [::ffff:127.0.0.1] 0.0.0.0 home.test LOCALHOST.",
            "db.test",
        ),
        ("forward", "db.test", "192.0.2.7 [2001:db8::7] [::ffff:c000:207] alias.test", "web.test"),
        ("forward", "192.0.2.7:5432", "db.test alias.test", "192.0.2.8 localhost"),
        ("forward", "*:5432", "localhost web.test nowhere.test", ""),
        ("forward", "*:80", "", "localhost"),
        ("forward", "db.test:80", "", "db.test 192.0.2.7"),
        ("listen", "0.0.0.0", "* 0.0.0.0 [::] 192.0.2.7", "localhost [::1]"),
        ("listen", "localhost:5432", "127.0.0.2 * [::]", "192.0.2.7"),
    ],
)
def test_a_deny_holds_under_every_name_and_address(evaluator, tool, host, denied, open):
    judge = evaluator(Rule("deny", tool=tool, host=host), Rule("allow", tool=tool))
    expected = dict.fromkeys(denied.split(), "deny") | dict.fromkeys(open.split(), "allow")
    assert {each: judge.endpoint(tool, f"{each}:5432")[0].effect for each in expected} == expected


def test_an_allow_opens_only_its_tool_port_and_addresses(evaluator):
    hosts = ("127.0.0.1:3000", "*.test:80")
    judge = evaluator(*(Rule("allow", tool="forward", host=each) for each in hosts), access="read")
    verdict, addresses = judge.endpoint("forward", "localhost:3000")
    assert (verdict.effect, addresses) == ("allow", ["127.0.0.1"])
    for each in ("localhost:3001", "127.0.0.2:3000", "home.test:80", "/run/a.sock"):
        assert judge.endpoint("forward", each)[0].effect == "deny"
    assert judge.endpoint("listen", "localhost:3000")[0].effect == "deny"
    both = Forward(["localhost:3000", "localhost:22"])
    assert judge.call("forward", Reach.NETWORK, both).effect == "deny"


@pytest.mark.parametrize(
    ("rules", "how", "effects"),
    [
        ([], {"access": "read"}, "deny deny deny"),
        ([], {"access": "work"}, "ask ask deny"),
        ([], {"access": "admin"}, "ask ask ask"),
        ([Rule("deny", tool="run")], {"access": "admin"}, "deny deny deny"),
        ([Rule("deny", tool="forward")], {"access": "admin"}, "deny deny deny"),
        ([Rule("deny", command="rm"), Rule("deny", tool="web_fetch")], {}, "ask ask deny"),
        ([Rule("deny", tool="web_fetch", host="localhost")], {}, "deny ask deny"),
        ([Rule("allow", tool="web_fetch", host="localhost")], {"access": "read"}, "deny deny deny"),
        ([Rule("allow", tool="forward")], {"origin": "model"}, "ask ask deny"),
    ],
)
def test_it_needs_what_a_command_with_the_network_needs(evaluator, rules, how, effects):
    judge = evaluator(*rules, **how)
    asked = [("forward", "localhost:80"), ("listen", "localhost:80"), ("forward", "/run/a.sock")]
    assert [judge.endpoint(*each)[0].effect for each in asked] == effects.split()
