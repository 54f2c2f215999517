"""One conversation's commands share a loopback, which nothing else does."""

import json
import socket
from contextlib import ExitStack

import psutil
import pytest

from meshd import MeshError
from meshd_nodes.hand.environment import PYTHON
from tests.devices import eventually, pair
from tests.hand.network.conftest import PUBLIC
from tests.hand.network.rig import COMMANDS, approved, connections, first_line, set_rules, shell
from tests.servers import Server, dial, read_all

pytestmark = pytest.mark.needs("root", "ip", "unshare", "mount", "bwrap", "curl")

SERVE = """exec {python} -S -c "
import socket
server = socket.create_server(('{address}', 3000), family=socket.AF_{family})
print(flush=True)
while client := server.accept()[0]:
    client.recv(9999), client.sendall(b'HTTP/1.0 200 OK\\r\\n\\r\\n{text}'), client.close()"
"""


@pytest.fixture(scope="module")
def hand(world):
    return world.hand("hand")


@pytest.fixture
def serve(hand):
    """`serve(scope)` starts a server on port 3000 that answers with the scope."""

    def start(scope, address="127.0.0.1"):
        model = started.enter_context(hand.connect("model", scope))
        family = "INET6" if ":" in address else "INET"
        line = SERVE.format(python=PYTHON, address=address, family=family, text=scope)
        first_line(run := model.start("local", "run", {"command": line}))
        started.callback(run.wait)
        started.callback(run.cancel)
        return model, run

    set_rules(hand, COMMANDS)
    with ExitStack() as started:
        yield start


def fetched(world, port):
    with world.home.call(dial, port) as client:
        client.sendall(b"GET / HTTP/1.0\r\n\r\n")
        return read_all(client).partition(b"\r\n\r\n")[2].decode()


def test_a_command_reaches_its_conversations_server_and_no_other(hand, serve, world):
    (one, _), (two, _) = serve("one"), serve("two")
    by_proxy = "curl -s --noproxy '' localhost:3000"
    assert shell(one, f"id -u; curl -s localhost:3000; {by_proxy}").stdout == b"1000\noneone"
    assert shell(two, "curl -s 127.0.0.1:3000").stdout == b"two"
    assert shell(one, "curl -s localhost").exit_code == 7 and not world.inside.asked
    candidate = {"command": "curl -s localhost:3000", "within": str(hand.shared)}
    assert one.call("local", "run", candidate).exit_code == 7
    with hand.connect("model", "three") as three:
        assert shell(three, "curl -s localhost:3000").exit_code == 7
    with pytest.raises(ConnectionRefusedError):
        world.home.call(socket.create_connection, ("127.0.0.1", 3000))


def test_its_owner_forwards_to_that_server(hand, serve, world, new_device):
    (_, first), _ = serve("one"), serve("two", "::1")
    command = hand.spawn("--json", "forward", "local", "3000", "--in", "one")
    assert any(json.loads(line)["type"] == "ready" for line in command.stdout)
    assert {fetched(world, 3000) for _ in range(20)} == {"one"}
    command.kill()
    with hand.connect() as own:
        for name, text in (("last", "two"), (first.id, "one")):
            with own.forward("local", "0:3000", inside=name) as forward:
                assert fetched(world, forward.ports[0].port) == text
        with pytest.raises(MeshError, match="These have one: one, two"):
            own.forward("local", "0:3000", inside="none")
        with pytest.raises(MeshError, match="only with ports of localhost"):
            own.forward("local", "0:site.test:80", inside="one")
    guest = new_device("guest", host=world.home)
    pair(guest, hand, "work")
    with guest.connect() as mesh, pytest.raises(MeshError, match=r"s network\.$"):
        mesh.forward("hand", "0:3000", inside="one")


def test_the_loopback_and_open_connections_live_through_a_restart(hand, serve, world):
    model, _ = serve("one")
    line = (
        "(echo before; until [ -e go ]; do sleep 0.02; done; echo after) |"
        " { exec 3<>/dev/tcp/127.0.0.1/${http_proxy##*:}; login=${http_proxy#*//};"
        r" printf 'CONNECT site.test:7 HTTP/1.0\r\nProxy-Authorization: Basic %s\r\n\r\n'"
        ' $(printf %s "${login%@*}" | base64 -w0) >&3; read <&3; read <&3;'
        " while read it; do echo $it >&3; read back <&3; echo $back; done; };"
        "curl -sf site.test other.test"
    )
    with world.away.call(Server, address=PUBLIC, port=7):
        run = approved(hand, model, line, "site.test")
        assert first_line(run) == "before"
        hand.request("restart", {"id": "once"})
        (hand.shared / "go").touch()
        done = run.wait()
    assert done.stdout.endswith(b"after\nPublic") and b"other.test" in done.stderr
    assert [state for _, state in connections(hand, run)] == ["succeeded"] * 2 + ["rejected"]
    assert shell(model, "curl -s localhost:3000").stdout == b"one"


def test_a_forward_goes_on_after_a_restart_with_no_command_since(hand, serve, world):
    serve("one")
    command = hand.spawn("--json", "forward", "local", "3000", "--in", "last")
    ready = (line for line in command.stdout if json.loads(line)["type"] == "ready")
    next(ready)
    hand.request("restart", {"id": "forwarded"})
    next(ready)
    assert fetched(world, 3000) == "one"
    command.kill()


def test_only_a_few_idle_loopbacks_are_kept(hand):
    set_rules(hand, COMMANDS)

    def descriptors_after(scopes):
        for scope in scopes:
            with hand.connect("model", f"idle{scope}") as model:
                assert shell(model, "true").exit_code == 0
        return psutil.Process(hand.pid).num_fds()

    full = descriptors_after(range(16))
    descriptors_after(range(16, 22))
    eventually(lambda: descriptors_after([]) <= full + 3)
