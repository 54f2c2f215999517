"""What becomes of a call when its program, its reader or the Hand's disk misbehaves."""

import signal

import psutil
import pytest

from meshd import MeshError
from tests.devices import eventually, is_alive, pair

MIB = 1024 * 1024
STUBBORN = """
trap '' TERM INT
setsid sh -c 'sleep 600 & echo $!' > pid
sleep 600 & echo $$ $! $(cat pid)
wait
"""


@pytest.fixture(scope="module")
def study(module_device, laptop):
    study = module_device("study", kill_grace_seconds=0.2, run_output_mib=16)
    pair(laptop, study)
    return study


@pytest.mark.parametrize(("how", "status"), [("timeout", 124), ("interrupt", 130), ("cancel", 137)])
def test_the_whole_tree_is_gone_before_the_end_is_reported(laptop, study, how, status):
    timeout = ["--timeout", 1.5] if how == "timeout" else []
    client = laptop.spawn("run", "study", "--id", how, *timeout, "--shell", STUBBORN)
    tree = [*map(int, client.stdout.readline().split())]
    assert len(tree) == 3
    if how == "interrupt":
        client.send_signal(signal.SIGINT)
    elif how == "cancel":
        laptop.request("call.stop", {"peer": "study", "id": how})
    assert client.wait() == status
    assert not any(map(is_alive, tree))


@pytest.mark.parametrize("detach", [False, True], ids=["slow reader", "absent reader"])
def test_endless_output_keeps_memory_flat_and_holds_up_no_other_call(laptop, study, detach):
    daemons = [psutil.Process(device.pid) for device in (laptop, study)]
    before = [daemon.memory_info().rss for daemon in daemons]
    with laptop.connect() as slow, laptop.connect() as other:
        pid = study.shared / f"pid-{detach}"
        line = f"echo $$ > {pid}; exec yes"
        endless = slow.start("study", "run", {"command": line}, detach=detach)
        program = psutil.Process(int(eventually(lambda: pid.exists() and pid.read_text())))
        eventually(lambda: program.io_counters().write_chars > (200 if detach else 8) * MIB)
        for _ in range(20):
            assert other.run("study", ["echo", "here"]).stdout == b"here\n"
        grown = [
            daemon.memory_info().rss - rss for daemon, rss in zip(daemons, before, strict=True)
        ]
        assert max(grown) < 48 * MIB
        other.request("call.stop", {"peer": "study", "id": endless.id})
        eventually(lambda: not is_alive(program.pid))


@pytest.mark.parametrize(
    ("tool", "args", "code", "says"),
    [
        ("read_fiel", {}, "unknown_tool", "Did you mean 'read_file'?"),
        ("read_file", {"pth": "x"}, "invalid", "Unknown key 'pth'. Did you mean 'path'?"),
        ("read_file", {"path": 7}, "invalid", "'path' must be text"),
        ("run", {"argv": ["slep"]}, "not_found", "Did you mean 'sleep'?"),
    ],
)
def test_a_mistake_is_refused_with_the_nearest_valid_choice(laptop, study, tool, args, code, says):
    with laptop.connect() as mesh:
        error = mesh.call("study", tool, args).error
    assert error.code == code
    assert says in error.message


def test_an_unknown_peer_is_refused_with_the_nearest_name(laptop, study):
    with laptop.connect() as mesh, pytest.raises(MeshError, match="Did you mean 'study'"):
        mesh.call("stduy", "info")


def test_a_daemon_with_a_bare_path_finds_what_the_login_shell_finds(new_device):
    service = new_device("service", up=False)
    program = service.home / "bin" / "only-mine"
    program.parent.mkdir()
    program.write_text("#!/bin/sh\necho found\n")
    program.chmod(0o755)
    (service.home / ".profile").write_text('PATH="$HOME/bin:$PATH"\n')
    service.env["PATH"] = "/usr/bin:/bin"
    assert service.up().cli("run", "local", "--", "only-mine").stdout == "found\n"


def test_a_glance_at_a_running_program_gives_the_sizes_of_its_output(laptop, study):
    with laptop.connect() as mesh:
        run = mesh.start("study", "run", {"command": "printf abc; sleep 99"})
        next(event for event in run if getattr(event, "data", b""))
        glance = mesh.follow(run.id, holds=False, until="now", output=False)
        assert glance.wait().state == "running"
        assert glance.exchange.reply["sizes"] == [3, 0]
        run.cancel()
