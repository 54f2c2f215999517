import os
import plistlib
import stat
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from meshd.services.logon_task import LogonTask
from meshd_nodes.home import Home
from tests.devices import eventually, is_alive
from tests.scripted_model import _FORMATS, ScriptedModel

if sys.platform != "linux":
    pytest.skip("stands in for systemd", allow_module_level=True)

from meshd.services.launchd import LaunchAgent
from meshd.services.systemd import SystemUnit, UserUnit

AWKWARD = "a b%h%PATH%$HOME&<é>"


def stand_ins(folder):
    folder.mkdir()
    script = Path(__file__).with_name("systemctl.py")
    for name in ("systemctl", "loginctl", "sudo"):
        (folder / name).write_text(f'#!/bin/sh\nexec {sys.executable} {script} {name} "$@"\n')
        (folder / name).chmod(0o755)
    return f"{folder}:{os.environ['PATH']}"


@pytest.fixture
def study(new_device):
    study = new_device("study", up=False)
    study.env["PATH"] = stand_ins(study.home / "stand-ins")
    return study


def units(device):
    return list(device.home.glob(".config/systemd/user/*"))


def under_service(device):
    return device.json("status")["pid"] == int((device.home / "pid").read_text())


def asked(device):
    return (device.home / "asked").read_text()


@pytest.mark.needs("systemd-analyze")
@pytest.mark.parametrize("scope", ["--user", "--system"])
def test_systemd_accepts_the_unit_whatever_its_paths_hold(tmp_path, scope):
    home = Home(tmp_path / f'{AWKWARD}"\\\n')
    unit = UserUnit(home) if scope == "--user" else SystemUnit(home, str(tmp_path))
    unit.python = str(tmp_path / AWKWARD)
    os.symlink(sys.executable, unit.python)
    (path := tmp_path / "meshd.service").write_text(unit.definition())
    variables = {"HOME": tmp_path, "XDG_RUNTIME_DIR": tmp_path, "PATH": os.environ["PATH"]}
    verify = ["systemd-analyze", scope, "verify", "--recursive-errors=no", path]
    done = subprocess.run(verify, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "meshd.service" not in done.stderr


def test_install_hands_the_daemon_to_the_service_and_uninstall_takes_it_back(study):
    study.env["OPENAI_API_KEY"] = "hunter2"
    study.up()
    assert study.json("service", "show")["state"] == "not installed"
    shown = study.json("service", "install", check=True)
    assert (shown["state"], shown["problems"]) == ("running", [])
    assert "hunter2" not in shown["definition"]
    assert under_service(study)
    assert study.json("status")["id"] == study.id
    assert f"systemctl enable {units(study)[0].name}" in asked(study)
    assert "loginctl enable-linger" in asked(study)
    assert "NOTIFY_SOCKET" not in study.cli("run", "local", "env").stdout

    assert study.json("service", "uninstall") == {"removed": True}
    assert units(study) == []
    assert study.cli("status").returncode == 1
    assert study.json("service", "uninstall") == {"removed": False}


def test_every_way_of_starting_goes_through_the_service(study):
    study.cli("service", "install", check=True)
    for words in (["up"], ["peers"], ["up", "--name", "attic"]):
        pid = study.json("status")["pid"]
        study.cli("down", check=True)
        eventually(lambda pid=pid: not is_alive(pid))
        study.cli(*words, check=True)
        assert under_service(study)
    assert study.json("up", "--name", "cellar")["name"] == "cellar"
    assert under_service(study)


def test_down_ends_a_service_that_keeps_failing(study):
    study.cli("service", "install", check=True)
    study.cli("down", check=True)
    assert "systemctl stop" not in asked(study)
    (study.home / "loops").touch()
    eventually(lambda: study.json("service", "show")["state"] == "restarting")
    assert study.json("down") == {"stopped": True}
    assert "systemctl stop" in asked(study)


def test_a_service_that_cannot_start_the_daemon_hides_no_cause(study):
    study.cli("service", "install", check=True)
    study.cli("down", check=True)
    good = study.config.read_text()
    study.config.write_text(good + "nmae = 1\n")
    assert "Unknown key 'nmae'" in study.cli("up").stderr
    study.config.write_text(good)
    (study.home / "no-bus").touch()
    assert "started outside its systemd user unit" in study.cli("up", check=True).stderr


def test_a_failed_install_leaves_the_daemon_running_and_no_unit(study):
    study.up()
    (study.home / "no-bus").touch()
    assert "service install --system" in study.cli("service", "install").stderr
    assert units(study) == []
    assert study.cli("status").returncode == 0


@pytest.mark.parametrize("obstacle", ["start", "enable", "bus"])
def test_a_failed_install_puts_back_the_unit_that_was_there(study, obstacle):
    study.cli("service", "install", check=True)
    [unit] = units(study)
    unit.write_bytes(before := unit.read_bytes() + b"# By hand.\r\n")
    (study.home / "asked").unlink()
    if obstacle == "start":  # Only the new unit leads to this.
        (study.home / "broken").mkdir()
        (study.home / "broken/sitecustomize.py").write_text(
            "import os\nif 'NOTIFY_SOCKET' in os.environ: os._exit(1)"
        )
        study.env["PYTHONPATH"] += f":{study.home}/broken"
    else:
        (study.home / f"no-{obstacle}").touch()
    assert study.cli("service", "install").returncode == 1
    assert unit.read_bytes() == before
    assert under_service(study) == (obstacle != "bus")
    assert ("systemctl enable" in asked(study)) == (obstacle == "enable")


def test_install_does_not_write_through_the_link_that_masks_a_unit(study):
    unit = Path(study.json("service", "show")["path"])
    unit.parent.mkdir(parents=True)
    os.mknod(null := study.home / "null", stat.S_IFSOCK)
    unit.symlink_to(null)
    assert "systemctl --user unmask" in study.cli("service", "install").stderr
    assert null.is_socket()


def test_install_does_not_cut_runs_short(study):
    study.up().cli("run", "local", "--detach", "sleep", "1000", check=True)
    assert study.json("service", "install")["error"]["code"] == "busy"
    assert units(study) == []


def test_a_systemd_that_does_not_linger_is_named_with_its_remedy(study):
    (study.home / "no-linger").touch()
    mend = f"sudo loginctl enable-linger {os.getuid()}"
    assert mend in study.cli("service", "install", check=True).stdout
    assert mend in study.cli("doctor").stdout


def test_install_under_sudo_is_refused(study):
    study.env |= {"SUDO_USER": "someone", "USER": "root"}
    assert "without sudo" in study.cli("service", "install").stderr
    assert units(study) == []


@pytest.mark.needs("root")
def test_a_system_unit_is_installed_and_removed(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", stand_ins(tmp_path / "stand-ins"))
    monkeypatch.setenv("HOME", str(tmp_path))
    unit = SystemUnit(Home(tmp_path / "state"), str(tmp_path))
    unit.install()
    unit.enable()
    assert "User=0\n" in unit.saved()
    assert unit.starts_this_python()
    assert f"systemctl enable {Path(unit.path).name}" in (tmp_path / "asked").read_text()
    unit.uninstall()
    assert not unit.installed


def test_the_launchd_agent_keeps_its_paths_and_restarts_only_failures(tmp_path):
    home = Home(tmp_path / AWKWARD)
    agent = plistlib.loads(LaunchAgent(home).definition().encode())
    assert agent["EnvironmentVariables"]["MESHD_HOME"] == home.state
    assert agent["KeepAlive"] == {"SuccessfulExit": False}


def test_the_logon_task_is_xml_that_the_scheduler_expands_nothing_in(tmp_path):
    task = ElementTree.fromstring(LogonTask(Home(tmp_path / AWKWARD)).definition().encode("utf-16"))
    assert "%" not in task.findtext(".//{*}Arguments")
    assert task.findtext(".//{*}ExecutionTimeLimit") == "PT0S"


def test_the_logon_task_restarts_the_daemon_until_it_ends_well(tmp_path, monkeypatch):
    home, statuses, seen = Home(tmp_path / AWKWARD), [0, 1, 137], []

    def call(command, env, creationflags):
        seen.append(env["MESHD_HOME"])
        return statuses.pop()

    monkeypatch.setattr("subprocess.call", call)
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    exec(LogonTask(home).keeper(), {})
    assert seen == [home.state] * 3


def test_a_service_does_not_import_from_the_folder_that_it_starts_in(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", ":/opt/code:lib")  # As `$PYTHONPATH:/opt/code` leaves it.
    assert '"PYTHONPATH=/opt/code"' in UserUnit(Home(tmp_path)).definition()


def test_a_service_reaches_its_model_through_the_proxy_of_the_shell_that_set_it(study, monkeypatch):
    study.cli("service", "install", check=True)
    with ScriptedModel() as proxy:
        url = proxy.url().replace("127.0.0.1", "127.0.0.2")  # Nothing listens there.
        monkeypatch.setitem(_FORMATS, f"{url}/chat/completions", _FORMATS["/v1/chat/completions"])
        proxy.script(*["Through the proxy."] * 5)
        shell = {**study.env, "http_proxy": proxy.root}
        words = ("model", "set", "--provider", "openai", "--url", url, "--name", proxy.name)
        assert "Kept this shell's http_proxy" in study.cli(*words, env=shell, check=True).stderr
        assert "Through the proxy." in study.cli("ask", "Hello?", check=True).stdout
    assert under_service(study)


@pytest.mark.needs("bwrap")
def test_commands_get_the_proxy_and_the_authority_and_a_sandbox_no_password(study):
    (study.home / "ca.pem").write_text("a certificate\n")
    (study.home / "both.pem").write_text("-----BEGIN PRIVATE KEY-----\n")
    proxy = "http://me:hunter2@127.0.0.1:1"
    shell = {**study.env, "HTTPS_PROXY": proxy, "CURL_CA_BUNDLE": "ca.pem"}
    shell["GIT_SSL_CAINFO"] = "both.pem"
    shown = study.json("service", "install", env=shell, check=True)
    assert "hunter2" not in shown["definition"]
    assert stat.S_IMODE((study.state / "proxies.json").stat().st_mode) == 0o600
    line = 'echo $HTTPS_PROXY; cat "$CURL_CA_BUNDLE" $GIT_SSL_CAINFO'
    with study.connect() as mesh:
        assert mesh.run("local", line, shell=True).stdout.decode().splitlines() == [
            *(proxy, "a certificate", "-----BEGIN PRIVATE KEY-----")
        ]
        mesh.request("grant", {"peer": "local", "grant": {"access": "work"}})
        assert mesh.run("local", line, shell=True).stdout == b"http://127.0.0.1:1\na certificate\n"
    assert "No longer kept" in study.cli("up", check=True).stderr
