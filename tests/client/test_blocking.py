import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import meshd
from meshd import MeshError, Output
from meshd_nodes.client.blocking import Mesh
from tests.devices import eventually

pytestmark = pytest.mark.usefixtures("study")


@pytest.fixture
def mesh(laptop):
    with meshd.connect(laptop.state) as mesh:
        yield mesh


def test_a_run_gives_its_bytes_and_status_and_a_call_its_result(mesh, study):
    done = mesh.run("study", "cat; echo warning >&2; exit 3", shell=True, input=b"\xff\0")
    assert (done.state, done.exit_code) == ("failed", 3)
    assert (done.stdout, done.stderr) == (b"\xff\0", b"warning\n")
    (study.shared / "note").write_text("remember")
    assert "remember" in mesh.call("study", "read_file", path="note").result.values()
    with pytest.raises(MeshError, match="absent"):
        mesh.call("study", "read_file", path="absent")["content"]


def test_threads_share_one_connection_and_each_gets_its_own_output(mesh):
    inputs = [bytes([number]) * number**3 for number in range(0, 128, 2)]
    with ThreadPoolExecutor(16) as threads:
        echoed = threads.map(lambda data: mesh.run("study", ["cat"], input=data).stdout, inputs)
        assert all(map(bytes.__eq__, echoed, inputs))


def test_one_thread_writes_while_another_reads(mesh):
    run, piece = mesh.start("study", "run", {"argv": ["cat"]}, feeds=True), bytes(1 << 20)
    with ThreadPoolExecutor() as threads:
        reading = threads.submit(run.wait)
        for _ in range(20):
            run.write(piece)
        run.close_stdin()
        assert len(reading.result().stdout) == 20 << 20


def test_closing_wakes_a_thread_that_waits_and_leaves_the_run_alone(mesh, laptop):
    run = mesh.start("study", "run", {"command": "echo; exec sleep 600"})
    assert any(isinstance(event, Output) for event in run)
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(run.wait)
        mesh.close()
        assert f"meshd wait {run.id}" in str(waiting.exception())
    with laptop.connect() as other:
        found = other.follow(run.id)
        assert found.cancel().state in ("stopping", "cancelled")
        assert found.wait().state == "cancelled"


def test_a_shell_line_is_never_taken_for_a_program(mesh):
    with pytest.raises(MeshError, match="shell=True"):
        mesh.run("study", "ls -l")


def test_meshd_run_imports_nothing_heavy(laptop):
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-P",
        "-m",
        "meshd",
        "run",
        "study",
        "--",
        "true",
    ]
    done = subprocess.run(command, env=laptop.env, input="", capture_output=True, text=True)
    imported = {line.split("|")[-1].strip().split(".")[0] for line in done.stderr.splitlines()}
    assert done.returncode == 0
    assert "msgpack" in imported
    assert not imported & {"trio", "structlog", "rich", "cattrs", "attrs", "attr", "anyio"}


def test_an_interrupt_cancels_the_run(mesh, laptop, study):
    script = """
import meshd, signal
signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's `&` has it ignored.
meshd.connect().run("study", "touch begun; exec sleep 600", shell=True, id="x")
"""
    with subprocess.Popen(
        [sys.executable, "-c", script], env=laptop.env, stderr=subprocess.DEVNULL
    ) as client:
        eventually((study.shared / "begun").exists)
        client.send_signal(signal.SIGINT)
    assert mesh.wait("x").state == "cancelled"


def test_an_interrupt_inside_a_frame_ends_the_connection_instead_of_hanging_it():
    ours, theirs = socket.socketpair()
    main = threading.get_ident()

    def interrupt_once_it_sends():
        theirs.recv(1)
        signal.pthread_kill(main, signal.SIGINT)

    with Mesh(ours) as mesh, theirs:
        threading.Thread(target=interrupt_once_it_sends).start()
        with pytest.raises(KeyboardInterrupt):
            mesh.request("status", {"padding": bytes(2**23)})
        with pytest.raises(MeshError, match="stopped"):
            mesh.request("status")


@pytest.mark.parametrize("input", ["text", 5])
def test_input_that_is_not_bytes_is_refused_before_anything_runs(mesh, input):
    with pytest.raises(MeshError, match="must be bytes"):
        mesh.run("study", ["cat"], input=input, id=f"odd-{input}")
    assert mesh.run("study", ["true"], id=f"odd-{input}").state == "succeeded"
