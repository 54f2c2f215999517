"""`meshd forward` as a person or a script runs it: what it says, and what ends it."""

import json
import signal
import socket

import anyio
import pytest

import meshd
from meshd_protocol.errors import MeshError
from tests.devices import eventually, pair
from tests.policies import answer, set_policy
from tests.servers import Server, dial, echoes, is_closed, serves


@pytest.fixture
def server():
    with Server() as server:
        yield server


@pytest.fixture
def hand(study, laptop):
    set_policy(study, {laptop: "work"})
    return study


def next_event(process, kind):
    events = map(json.loads, process.stdout)
    return next(event for event in events if event.get("type", "error") == kind)


def start(laptop, *words):
    """The process, its run's id, and its first port."""
    process = laptop.spawn("--json", "forward", "study", *words)
    ready = next_event(process, "ready")
    return process, ready["id"], ready["ports"][0]["port"]


def test_it_says_where_ports_lead_and_names_a_refusal(laptop, hand, server):
    with Server() as gone:
        pass
    process = laptop.spawn("forward", "study", f"0:{server.port}", f"0:{gone.port}", text=True)
    lines = [process.stdout.readline() for _ in range(2)]
    assert lines[0].endswith(f" here leads to localhost:{server.port} on study.\n")
    good, bad = (int(line.split()[0].removeprefix("localhost:")) for line in lines)
    assert not serves(bad)
    refusal = f"meshd: study cannot connect to localhost:{gone.port}: connection refused."
    assert process.stderr.readline().startswith(refusal)
    assert serves(good)
    process.send_signal(signal.SIGINT)
    assert process.wait() == 130
    eventually(lambda: is_closed(good))


def test_wrong_usage_and_a_busy_port(laptop, hand, server):
    wrong = laptop.cli("forward", "study", "http://localhost:80")
    assert wrong.returncode == 2
    assert "is not [LOCAL:][HOST:]PORT" in wrong.stderr
    assert laptop.json("forward", "study", server.port)["error"]["code"] == "busy"


def test_a_killed_client_leaves_nothing_on_the_hand(laptop, hand, server):
    process, id, port = start(laptop, f"0:{server.port}", "--reverse")
    with dial(port) as connection, laptop.connect() as mesh:
        assert echoes(connection)
        process.kill()
        assert mesh.wait(id).state == "cancelled"
        assert not echoes(connection)
    assert is_closed(port)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(
    ("access", "rule", "why"),
    [
        ("read", {"effect": "deny", "tool": "grep"}, "has `read` access"),
        ("work", {"effect": "deny", "tool": "forward", "host": "127.0.0.1"}, "rule 1 says"),
        ("work", {"effect": "ask", "tool": "run"}, "now asks for approval"),
    ],
)
def test_a_tightened_policy_ends_it(laptop, hand, server, access, rule, why, reverse):
    with laptop.connect() as mesh:
        forward = mesh.forward("study", f"0:{server.port}", reverse=reverse)
        with dial(forward.ports[0].port) as connection:
            hand.add_rule(effect="deny", command="rm")
            assert echoes(connection)
            if access == "work":
                set_policy(hand, {laptop: access}, rule)
                hand.view_of(laptop)  # Has it look at the file now.
            else:
                hand.grant(laptop, access=access)
            with pytest.raises(MeshError, match=why):
                forward.wait()
            eventually(lambda: not echoes(connection))
        eventually(lambda: is_closed(forward.ports[0].port))


def test_each_target_of_an_open_forward_is_judged_and_stays_so(laptop, hand, server):
    async def main():
        async with meshd.connect_async(laptop.state) as mesh:
            forward = await mesh.forward("study")
            kept, lost = [await forward.connect(f"localhost:{s.port}") for s in (server, other)]
            with kept, lost:
                kept.settimeout(45)
                lost.settimeout(45)
                hand.cli("policy", "deny", "laptop", "--tool", "forward", "--host", closed)
                assert lost.recv(1) == b""
                assert echoes(kept)
            with pytest.raises(MeshError, match="rule 1 says"):
                await forward.connect(f"127.1:{other.port}")

    with Server() as other:
        closed = f"localhost:{other.port}"
        anyio.run(main)
    assert hand.json("policy", "check", "laptop", "--host", closed)["verdict"] == "deny"


def test_an_ask_rule_waits_for_a_person(laptop, hand, server):
    hand.add_rule(effect="ask", tool="forward", host=f"*:{server.port}")
    process = laptop.spawn("--json", "forward", "study", f"0:{server.port}")
    waiting = next_event(process, "state")
    assert waiting["state"] == "waiting"
    assert f"localhost:{server.port}" in laptop.cli("approvals").stdout
    answer(laptop, waiting["id"])
    assert serves(next_event(process, "ready")["ports"][0]["port"])
    laptop.request("call.stop", {"peer": "study", "id": waiting["id"]})
    assert next_event(process, "error")["error"]["code"] == "cancelled"
    assert process.wait() == 1


def test_the_card_of_a_forward_without_ports_says_how_far_it_reaches(laptop, hand):
    hand.add_rule(effect="ask", tool="forward")
    with laptop.connect() as mesh:
        run = mesh.start("study", "forward", {})
        assert any(getattr(event, "state", "") == "waiting" for event in run)
        assert "Any host and port" in laptop.cli("approvals").stdout
        run.cancel()


def test_it_goes_on_after_either_daemon_restarts_and_ends_with_an_unpair(new_device, server):
    laptop, study = new_device("laptop"), new_device("study")
    pair(laptop, study)
    ways = ([], ["--reverse"], ["--reverse"])
    forwards = [start(laptop, f"0:{server.port}", *way) for way in ways]

    def restart_while_a_port_is_taken():
        study.cli("down", "--force")
        with socket.create_server(("127.0.0.1", forwards[1][2])):
            study.up()
            eventually(lambda: "'busy'" in str(study.request("audit", {})))

    for restart in (
        restart_while_a_port_is_taken,
        lambda: (laptop.kill(), laptop.up()),
        lambda: laptop.cli("restart", check=True),
    ):
        restart()
        for process, _, port in forwards:
            assert next_event(process, "ready")["ports"][0]["port"] == port
            assert serves(port)
    with dial(forwards[0][2]) as connection:
        assert echoes(connection)
        study.request("unpair", {"peer": "laptop"})
        assert not echoes(connection)
    for process, _, port in forwards:
        assert process.wait(45) == 1
        eventually(lambda port=port: is_closed(port))
