import json
import os
import signal
import socket
import stat
import subprocess

import pytest
from attrs import asdict

from meshd import MeshError
from meshd.config import load_config
from meshd_nodes.home import Home
from meshd_nodes.limits import Limits
from tests.devices import ROOT, eventually, is_alive, pair


def test_up_status_and_down_can_each_be_repeated(new_device):
    desk = new_device("desk", up=False)
    absent = desk.cli("status", "--json")
    assert (absent.returncode, json.loads(absent.stdout)["error"]["code"]) == (1, "no_daemon")
    first = desk.json("up", "--name", "shed", "--role", "Hand, face")
    assert (first["name"], first["roles"]) == ("shed", ["hand", "face"])
    assert desk.json("up", "--name", "shed") == desk.json("status") == first
    assert [desk.json("down"), desk.json("down")] == [{"stopped": True}, {"stopped": False}]
    started = desk.cli("peers", check=True)
    assert "started the daemon" in started.stderr
    assert {**desk.request("status"), "pid": first["pid"]} == first


def test_ctrl_c_while_the_daemon_starts_in_the_foreground_prints_no_traceback(new_device):
    desk = new_device("desk", up=False)
    os.mkfifo(port := desk.state / "port")  # It holds the start up.
    daemon = desk.spawn("up", "--foreground")
    with port.open("w"):
        daemon.send_signal(signal.SIGINT)
        assert daemon.stderr.read() == b""


def test_down_needs_force_while_a_run_is_active(new_device):
    desk = new_device("desk")
    client = desk.spawn("run", "local", "--shell", "echo $$; exec sleep 600")
    program = int(client.stdout.readline())
    for words in (["down"], ["up", "--role", "face"]):
        assert desk.json(*words)["error"]["code"] == "busy"
    assert is_alive(program)
    desk.cli("down", "--force", check=True)
    assert not is_alive(program)
    assert client.wait() != 0


def test_commands_that_start_at_once_share_one_daemon_and_a_second_is_refused(new_device):
    desk = new_device("desk", up=False)
    starters = [desk.spawn("up", "--json") for _ in range(3)]
    assert len({json.loads(each.stdout.read())["pid"] for each in starters}) == 1
    second = desk.cli("up", "--foreground")
    assert second.returncode == 1
    assert "Another daemon is using" in second.stderr
    assert desk.request("status")["name"] == "desk"


def test_options_that_do_not_work_leave_the_daemon_and_its_settings_as_they_were(laptop):
    settings = laptop.config.read_text()
    for words in (["--name", "two words"], ["--role", "hnad"], ["--listen", "127.0.0.1:port"]):
        assert laptop.cli("up", *words).returncode == 2
    with socket.create_server(("127.0.0.1", 0)) as taken:
        error = laptop.json("up", "--listen", f"127.0.0.1:{taken.getsockname()[1]}")["error"]
    assert "Address already in use" in error["message"]
    assert laptop.config.read_text() == settings
    assert laptop.request("status")["port"] == laptop.port


def test_up_applies_an_edited_file_and_never_ignores_a_misspelt_one(new_device):
    desk = new_device("desk")
    desk.set_limits(runing=3)
    error = desk.json("up")["error"]
    assert error["code"] == "bad_config"
    assert (
        f"{desk.config}, line 5: Unknown key 'runing'. Did you mean 'running'?" in error["message"]
    )
    desk.config.write_text(desk.config.read_text().replace("runing", "running"))
    before, after = desk.request("status"), desk.json("up")
    assert before["settings"] != after["settings"] and after["pid"] == desk.pid


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ('nmae = "a"', "line 1: Unknown key 'nmae'. Did you mean 'name'?"),
        ('\ndiscovery = "false"', "line 2: 'discovery' must be true or false, not text"),
        ("[limit]", "line 1: Unknown key 'limit'. Did you mean 'limits'?"),
        ("[limits]\r\nrunning = 0\r\n", "line 2: 'running' must be above 0"),
        ("[limits]\nsilence_seconds = nan", "line 2: 'silence_seconds' must be above 0"),
        ("roles = []", "line 1: 'roles' must name at least one"),
        ('listen = "7420"', "line 1: '7420' is not an address"),
        ('\nname =\u00a0"a"', "column 7). The character there is U+00A0 NO-BREAK SPACE."),
        ("name = \u201ca\u201d", "U+201C LEFT DOUBLE QUOTATION MARK"),
        ("name = study", "not valid TOML"),
    ],
)
def test_a_mistake_in_the_settings_is_named_with_its_line(tmp_path, text, says):
    (tmp_path / "config.toml").write_bytes(text.encode())
    with pytest.raises(MeshError) as refusal:
        load_config(Home(tmp_path), {})
    assert says in refusal.value.message


def test_settings_saved_on_windows_read_the_same(tmp_path):
    (tmp_path / "config.toml").write_bytes(b'\xef\xbb\xbfname = "a"\r\n[limits]\r\nrunning = 3')
    config = load_config(Home(tmp_path), {})
    assert (config.name, config.limits.running) == ("a", 3)


def test_all_state_is_for_its_owner_only_whatever_the_umask(laptop, new_device):
    desk = new_device("desk", up=False)
    desk.state.chmod(0o777)
    desk.cli("up", "--name", "open", umask=0, check=True)
    pair(laptop, desk.up())
    words = ("run", "open", "--", "head", "-c", "20000000", "/dev/zero")
    assert laptop.spawn(*words, stdout=subprocess.DEVNULL).wait() == 0
    laptop.cli("run", "--detach", *words[1:], check=True)
    eventually(
        lambda: any((desk.state / "output").iterdir()) and not desk.request("status")["runs"]
    )
    modes = {
        path: stat.S_IMODE(path.stat().st_mode) for path in (desk.state, *desk.state.rglob("*"))
    }
    assert {"identity", "endpoint", "journal.db-wal", "meshd.log"} <= {path.name for path in modes}
    assert not {path: oct(mode) for path, mode in modes.items() if mode & 0o077}


def test_a_damaged_key_is_named_and_never_replaced(new_device):
    desk = new_device("desk", up=False)
    (desk.state / "identity").write_bytes(b"half")
    assert "identity is damaged" in desk.json("up")["error"]["message"]
    assert (desk.state / "identity").read_bytes() == b"half"


def test_grants_and_tags_change_only_what_is_named(laptop, study):
    (more := study.home / "more").mkdir()
    gave = study.json("grant", "LAPTOP", "--share", more)["gave"]
    assert (gave["access"], gave["share"]) == ("admin", ["~/shared", "~/more"])
    assert study.json("grant", "laptop", "--unshare", more)["gave"]["share"] == ["~/shared"]
    laptop.cli("tag", "study", "@home", check=True)
    assert laptop.request("targets", {"peer": "@home,study"})["peers"] == ["study"]
    laptop.cli("tag", "study", "home", "--remove", check=True)
    with pytest.raises(MeshError, match="No device has the tag 'home'"):
        laptop.request("targets", {"peer": "@home"})


def test_the_manual_gives_every_limit_with_its_default():
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    rows = [f"| `{name}` | {default:.10g} |" for name, default in asdict(Limits()).items()]
    assert not [row for row in rows if row not in manual]


def test_a_request_for_a_missing_role_names_the_role(new_device):
    desk = new_device("desk", up=False).up("--role", "face")
    assert "desk is not a Hand" in desk.cli("run", "local", "--", "true").stderr
    assert "desk is not a Mind" in desk.cli("schedule", "list").stderr
