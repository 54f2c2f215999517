import os
import shlex
import signal
import socket
import subprocess

import pytest

from meshd_protocol import RELEASE
from tests.devices import eventually, pair


def findings(device, check):
    return [each for each in device.json("doctor") if each["check"] == check]


def trouble(device, check):
    return next((each for each in findings(device, check) if each["level"] != "ok"), None)


def mend(device, finding):
    """Type the remedy, as its reader would."""
    prefix = device.command[: device.command.index("-P") - 1]
    meshd = shlex.join(device.command[len(prefix) :])
    line = f'meshd() {{ {meshd} "$@"; }}; {finding["mend"].removeprefix("sudo ")}'
    subprocess.run([*prefix, "sh", "-c", line], env=device.env, check=True, capture_output=True)


def test_a_fresh_device_has_no_problem_and_nothing_is_started_or_written(new_device):
    study = new_device("study", up=False)
    study.state.chmod(0o700)
    done = study.cli("doctor")
    assert done.returncode == 0, done.stdout
    assert "To mend: meshd up" in done.stdout
    assert os.listdir(study.state) == ["config.toml"]


def test_all_that_keeps_the_daemon_down_is_found_at_once(new_device):
    study = new_device("study")
    study.cli("down", check=True)
    study.config.write_text(study.config.read_text() + "discovry = true\n")
    study.policy.write_text("[peers.local]\nacess = 'admin'\n")
    (study.state / "identity").write_bytes(b"short")
    (study.state / "journal.db").write_bytes(b"not a database" * 100)
    (study.state / "model.toml").write_text("provider = 'opnai'\nname = 'x'\n")
    before = set(os.listdir(study.state))
    found = study.json("doctor")
    assert set(os.listdir(study.state)) == before
    assert "port" not in [each["check"] for each in found]
    found = [each for each in found if each["level"] == "problem"]
    said = " ".join(each["message"] for each in found)
    for cause in ("'discovery'?", "'access'?", "identity is damaged", "db is damaged", "'openai'?"):
        assert cause in said
    assert all(each["mend"] for each in found)
    assert study.cli("doctor").returncode == 1


def test_a_port_in_use_is_mended(new_device):
    study = new_device("study", up=False)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        study.config.write_text(study.config.read_text().replace(":0", f":{port}"))
        finding = trouble(study, "port")
        assert finding["level"] == "problem"
        mend(study, finding)
        assert study.json("status")["port"] != port


def test_an_open_state_folder_a_missing_share_and_an_old_config_are_mended(new_device):
    study = new_device("study")
    study.state.chmod(0o755)
    study.policy.write_text("[peers.local]\naccess = 'admin'\nshare = ['~/my things']\n")
    study.set_limits(running=3)
    for check in ("permissions", "policy", "config"):
        mend(study, trouble(study, check))
        assert trouble(study, check) is None


def test_a_daemon_that_does_not_answer_does_not_hang_the_doctor(new_device):
    study = new_device("study")
    os.kill(study.pid, signal.SIGSTOP)
    try:
        assert "does not answer" in trouble(study, "daemon")["message"]
    finally:
        os.kill(study.pid, signal.SIGCONT)


def test_a_missing_sandbox_is_named(new_device):
    study = new_device("study", up=False)
    study.env["PATH"] = str(study.shared)
    assert trouble(study, "sandbox")["mend"] == "sudo apt install bubblewrap"


def test_a_hosted_model_needs_a_stored_key(new_device):
    study = new_device("study", up=False)
    assert trouble(study, "model")["mend"] == "meshd model set"
    (study.state / "model.toml").write_text("provider = 'openai'\nname = 'x'\n")
    assert trouble(study, "model")["mend"] == "meshd model set --provider openai --name x"
    (study.state / "keys.toml").write_text("[keys]\n'https://api.openai.com/v1' = 'hunter2'\n")
    assert trouble(study, "model") is None
    assert "hunter2" not in study.cli("doctor").stdout


def test_each_peer_is_shown_with_addresses_and_version_even_with_no_daemon(new_device):
    laptop, study = new_device("laptop"), new_device("study")
    pair(laptop, study)
    eventually(lambda: laptop.sees(study))
    facts = f"meshd {RELEASE}; addresses: 127.0.0.1:{study.port}"
    for stopping, state in ((study, "is online"), (laptop, "is offline"), (None, "was not tried")):
        [finding] = findings(laptop, "peers")
        assert finding["message"].startswith(f"study {state}")
        assert facts in finding["message"]
        if stopping:
            stopping.cli("down", check=True)
        if stopping is study:
            eventually(lambda: not laptop.sees(study))


@pytest.mark.needs("root", "unshare")
def test_a_full_disk_is_a_problem(new_device):
    small = 'mount -t tmpfs -o size=1m none "$MESHD_HOME" && exec "$@"'
    study = new_device("study", up=False, prefix=("unshare", "--mount", "sh", "-c", small, "sh"))
    assert trouble(study, "disk")["level"] == "problem"


@pytest.mark.needs("root", "ip", "nft")
def test_a_closed_firewall_and_an_interface_without_multicast_are_mended(network, new_device):
    host = network.host()
    study = new_device("study", host=host)
    assert trouble(study, "firewall") is trouble(study, "multicast") is None
    chain = "type filter hook input priority 0; policy drop; tcp dport { 22, 80-90 } accept;"
    subprocess.run(
        [*host.prefix, "nft", f"table inet wall {{ chain in {{ {chain} }}; }}"], check=True
    )
    host.ip("link", "set", "eth0", "multicast", "off")
    for check in ("firewall", "multicast"):
        mend(study, trouble(study, check))
        assert trouble(study, check) is None


@pytest.mark.needs("root", "ip")
@pytest.mark.parametrize(("rule", "level"), [("22/tcp", "warning"), ("22,7000:8000/tcp", "ok")])
def test_ufw_is_asked_about_the_port(network, new_device, rule, level):
    study = new_device("study", up=False, host=network.host())
    status = f"Status: active\nDefault: deny (incoming)\n\n{rule}     ALLOW IN    Anywhere"
    (study.shared / "ufw").write_text(f"#!/bin/sh\necho '{status}'\n")
    (study.shared / "ufw").chmod(0o755)
    study.env["PATH"] = f"{study.shared}:{study.env['PATH']}"
    assert [each["level"] for each in findings(study, "firewall")] == [level]


def test_an_emptied_or_missing_database_is_found_and_set_aside_with_its_log(new_device):
    study = new_device("study")
    study.cli("run", "local", "--", "true", check=True)
    study.kill()
    (study.state / "journal.db").write_bytes(b"")
    (study.state / "calls.db").unlink()
    found = findings(study, "disk")
    for cause in ("it is empty", "only its log"):
        (finding,) = (each for each in found if cause in each["message"])
        subprocess.run(finding["mend"], shell=True, check=True)
    assert (study.state / "journal.db-wal.damaged").stat().st_size
    assert study.cli("run", "local", "--", "true").returncode == 0
