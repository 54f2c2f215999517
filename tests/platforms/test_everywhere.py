"""What must work on every system. These tests need no program but Python."""

import os
import sys

import psutil
import pytest

from tests.devices import eventually, is_alive, pair
from tests.hand.tools.mcp.test_tools import RAW, with_servers

SLEEP = [sys.executable, "-c", "import time; time.sleep(1000)"]
LEAVE_A_CHILD = f"""
import subprocess as s, time
child = s.Popen({SLEEP}, stdout=s.DEVNULL, stderr=s.DEVNULL, start_new_session=True)
print(child.pid, flush=True)
"""
windows = pytest.mark.skipif(sys.platform != "win32", reason="is about Windows")


def python(code):
    return "--", sys.executable, "-c", code


def call(laptop, tool, **args):
    return laptop.json("call", "study", tool, *(f"{key}={value}" for key, value in args.items()))


def test_bytes_pass_through_a_run_untouched(laptop, study):
    data = bytes(range(256)) * 20_000 + b"\r\n\x1a\n"
    echo = "import sys; sys.stdout.buffer.write(sys.stdin.buffer.read()); sys.exit(7)"
    done = laptop.cli("run", "study", "--id", "echo", *python(echo), input=data, text=False)
    assert (done.returncode, done.stderr) == (7, b"")
    assert done.stdout == data


def test_spooled_output_is_read_back_untouched(laptop, study):
    write = "import sys; sys.stdout.buffer.write(bytes(range(256)) * 20_000)"
    laptop.cli("run", "study", "--id", "spooled", "--detach", *python(write), check=True)
    eventually(lambda: laptop.json("jobs", "spooled")["state"] == "succeeded")
    assert laptop.cli("logs", "spooled", text=False).stdout == bytes(range(256)) * 20_000


def test_a_cancel_kills_the_whole_tree(laptop, study):
    client = laptop.spawn(
        "run", "study", "--id", "tree", *python(f"{LEAVE_A_CHILD}time.sleep(999)")
    )
    child = int(client.stdout.readline())
    laptop.cli("cancel", "tree")
    assert laptop.json("wait", "tree")["state"] == "cancelled"
    assert not is_alive(child)


def test_a_killed_daemon_leaves_no_process_behind(new_device):
    hand = new_device("study")
    client = hand.spawn("run", "local", "--id", "x", *python(f"{LEAVE_A_CHILD}time.sleep(999)"))
    child = int(client.stdout.readline())
    hand.kill()
    hand.up()
    eventually(lambda: not is_alive(child))
    assert hand.json("wait", "x")["state"] == "lost"


def test_a_second_daemon_is_kept_off_and_down_waits_for_the_first(new_device):
    hand = new_device("study")
    assert "Another daemon" in hand.cli("up", "--foreground").stderr
    assert hand.json("down") == {"stopped": True}
    first = hand.pid
    assert hand.up().pid != first


def test_files_are_written_edited_read_listed_and_searched(laptop, study):
    assert call(laptop, "write_file", path="a/b.txt", content="one\ntwo\n")["error"] is None
    assert call(laptop, "edit_file", path="a/b.txt", old="two", new="2")["error"] is None
    assert (study.shared / "a" / "b.txt").read_bytes() == b"one\n2\n"
    assert call(laptop, "read_file", path="a/b.txt")["result"]["content"] == "one\n2\n"
    assert "b.txt" in str(call(laptop, "list_dir", path="a")["result"])
    assert "b.txt" in str(call(laptop, "grep", pattern="one", path=".")["result"])
    assert os.listdir(study.shared / "a") == ["b.txt"]


def test_secrets_state_and_denied_paths_stay_closed(laptop, study):
    for name in (".ssh/key", "keys/a.pem"):
        (study.shared / name).parent.mkdir()
        (study.shared / name).write_text("secret")
    study.add_rule(effect="deny", path=str(study.shared / "**" / "*.pem"))
    for path in (".ssh/key", ".SSH/key", "keys/a.pem", study.state / "identity"):
        assert call(laptop, "read_file", path=path)["error"]["code"] == "denied"


def test_a_deny_rule_knows_a_program_by_any_of_its_names(new_device):
    hand = new_device("study")
    hand.add_rule(effect="deny", command=os.path.basename(sys.executable).removesuffix(".exe"))
    assert hand.json("run", "local", *python("pass"))["error"]["code"] == "denied"


@pytest.mark.skipif(sys.platform == "win32", reason="has no sandbox")
@pytest.mark.needs("sandbox-exec" if sys.platform == "darwin" else "bwrap")
def test_a_sandboxed_command_is_kept_to_its_shared_folder(new_device):
    laptop, study = new_device("laptop"), new_device("study")
    pair(laptop, study, access="work")
    (study.home / "diary").write_text("dear diary")
    line = f"echo made > here; echo x > $HOME/own; cat {study.home}/diary; echo x > ../outside"
    done = laptop.json("run", "study", "--shell", line)
    assert (study.shared / "here").read_text() == "made\n", done
    assert done["stdout"] == ""
    assert not {"own", "outside"} & {*os.listdir(study.home)}


def test_a_tool_server_answers_and_is_ended_by_a_timeout(new_device):
    hand = with_servers(new_device, raw={**RAW, "call_seconds": 5})
    assert hand.json("call", "local", "raw.chatty")["state"] == "succeeded"
    assert hand.json("call", "local", "raw.quiet")["state"] == "timed_out"


def test_a_program_that_ends_by_itself_may_leave_a_daemon(laptop, study):
    child = int(laptop.cli("run", "study", *python(LEAVE_A_CHILD), check=True).stdout)
    assert laptop.cli("run", "study", *python("pass")).returncode == 0
    assert is_alive(child)
    psutil.Process(child).kill()


def test_a_tree_is_copied_there_and_back(laptop, study):
    (source := laptop.home / "site" / "inner").mkdir(parents=True)
    (source / "a.bin").write_bytes(data := bytes(range(256)) * 5000)
    laptop.cli("cp", "-r", "site", "study:", check=True)
    assert (study.shared / "site" / "inner" / "a.bin").read_bytes() == data
    laptop.cli("cp", "-r", "study:site", "back", check=True)
    assert (laptop.home / "back" / "inner" / "a.bin").read_bytes() == data


def test_the_doctor_finds_no_problem_on_a_sound_device(study):
    found = study.json("doctor")
    assert [it for it in found if it["level"] == "problem" and it["check"] != "sandbox"] == []


@windows
def test_what_windows_cannot_do_safely_is_refused_by_name(laptop, study):
    assert "no terminals" in laptop.cli("run", "study", "-t", *python("pass")).stderr
    assert "Windows file" in call(laptop, "read_file", path="a.txt:stream")["error"]["message"]
    with laptop.connect(origin="model") as mesh:
        assert mesh.run("study", [sys.executable]).error.code == "no_sandbox"
