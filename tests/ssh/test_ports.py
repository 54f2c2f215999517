"""-L, -R and -D, and the steps that an editor's remote mode takes."""

import socket
import sys

import pytest

from tests.devices import eventually
from tests.policies import set_policy
from tests.servers import Server, dial, is_closed, read_all

pytestmark = pytest.mark.needs("ssh")
BULK = bytes(range(256)) * 12_000


@pytest.fixture(scope="module")
def shouter():
    """The port of a server that greets, and answers in capitals once the input has ended."""

    def shout(connection):
        connection.sendall(b"hello ")
        connection.sendall(read_all(connection).upper())

    with Server(shout) as server:
        yield server.port


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def exchange(port, data):
    with dial(port) as client:
        client.sendall(data)
        client.shutdown(socket.SHUT_WR)
        return read_all(client)


def test_ports_are_forwarded_both_ways_until_ssh_ends(ssh, hand, shouter):
    here, target = free_port(), f"127.0.0.1:{shouter}"
    forwards = (f"-L127.0.0.1:{here}:{target}", f"-R0:{target}")
    client = ssh.spawn("-N", *forwards, f"{hand.name}.mesh")
    there = int(client.stderr.readline().removeprefix(b"Allocated port").split()[0])
    for port in (here, there):
        assert exchange(port, BULK) == b"hello " + BULK.upper()
    client.kill()
    eventually(lambda: not hand.request("status")["runs"])
    assert is_closed(there)


def test_failures_are_named(ssh, laptop, study, shouter):
    assert "refused" in ssh(f"-W127.0.0.1:{free_port()}", "study.mesh").stderr
    busy = ssh("-N", "-oExitOnForwardFailure=yes", f"-R{shouter}:127.0.0.1:{shouter}", "study.mesh")
    assert busy.returncode == 255 and "in use" in busy.stderr
    ssh.children.callback(set_policy, study, {laptop: "admin"})
    set_policy(
        study,
        {laptop: "admin"},
        {"effect": "deny", "tool": "forward", "host": f"*:{(shut := free_port())}"},
    )
    assert "prohibited" in ssh(f"-W127.0.0.1:{shut}", "study.mesh").stderr
    assert ssh(f"-W127.0.0.1:{shouter}", "study.mesh").stdout == "hello "
    trail = study.request("audit", {})["entries"]
    states = {
        each["summary"].split()[0]: each["state"] for each in trail if each["tool"] == "connect"
    }
    assert (states[f"127.0.0.1:{shut}"], states[f"127.0.0.1:{shouter}"]) == (
        "rejected",
        "succeeded",
    )
    set_policy(study, {laptop: "read"})
    assert "`read` access" in ssh(f"-W127.0.0.1:{shouter}", "study.mesh").stderr


SERVER = """
import socket
server = socket.create_server(("127.0.0.1", 0))
print(server.getsockname()[1], flush=True)
server.accept()[0].sendall(b"editor")
"""


def test_a_script_on_stdin_starts_a_server_that_socks_reaches(ssh, hand):
    client = ssh.spawn("-T", f"-D127.0.0.1:{(socks := free_port())}", f"{hand.name}.mesh", "bash")
    script = f"""mkdir -p ~/.server && cd ~/.server
        {sys._base_executable} -c '{SERVER}' > log 2>&1 < /dev/null &
        until [ -s log ]; do sleep 0.02; done; cat log\n"""
    client.stdin.write(script.encode())
    client.stdin.flush()
    port = int(client.stdout.readline())
    request = b"\4\1" + port.to_bytes(2) + socket.inet_aton("127.0.0.1") + b"\0"
    with dial(socks) as proxied:
        proxied.sendall(request)
        assert proxied.makefile("rb").read(14)[8:] == b"editor"
    assert client.communicate() == (b"", b"")
    assert ssh(f"{hand.name}.mesh", "cat ~/.server/log").stdout == f"{port}\n"
