"""Removing meshd from a device that has been used."""

import sys

import pytest

from tests.devices import eventually, is_alive, pair
from tests.platforms.test_service import stand_ins, units


def files(device):
    return {
        str(path.relative_to(device.home))
        for path in device.home.rglob("*")
        if path.is_file() or path.is_symlink()
    }


@pytest.mark.skipif(sys.platform != "linux", reason="stands in for systemd")
@pytest.mark.needs("bwrap")
def test_all_goes_but_a_persons_files_and_peers_are_told(laptop, study, new_device):
    pi = new_device("pi", up=False)
    pi.env["PATH"] = stand_ins(pi.home / "stand-ins")
    (ssh := pi.home / ".ssh/config").parent.mkdir()
    ssh.write_text("Host old\n  Port 2\n")
    (pi.shared / "thesis.txt").write_text("mine")
    before = files(pi)
    pi.cli("service", "install", check=True)
    pi.cli("ssh-config", "--install", check=True)
    pair(laptop, pi.up(), "work")
    pair(pi, study)
    study.kill()
    with laptop.connect() as mesh:
        line = f"echo mine > ~/notes; mkdir -p ~/go/a; ln -s {pi.shared} ~/go/b; chmod 0 ~/go"
        assert mesh.run("pi", line, shell=True).exit_code == 0
        mesh.run("pi", ["sleep", "600"], detach=True)

    assert "--yes" in pi.cli("uninstall").stderr
    assert "Runs are active" in pi.cli("uninstall", "--yes").stderr
    assert str(pi.state / "identity") in pi.json("uninstall", "--dry-run")["deleted"]
    assert laptop.sees(pi)

    said = pi.cli("uninstall", "--yes", "--force", check=True).stdout
    assert "laptop was told" in said
    assert f"study was not told. It cannot be reached. Run on study: meshd unpair {pi.id}" in said
    eventually(lambda: not is_alive(pi.pid) and not laptop.view_of(pi))
    assert [path.name for path in pi.state.iterdir()] == ["homes"]
    assert [path.read_text() for path in pi.state.glob("homes/*/home/notes")] == ["mine\n"]
    assert (ssh.read_text(), units(pi)) == ("Host old\n  Port 2\n", [])

    pi.cli("uninstall", "--yes", "--delete-files", check=True)
    assert not pi.state.exists()
    assert files(pi) - {"asked", "pid"} == before  # Those two are the stand-ins'.


def test_a_headless_device_is_uninstalled_through_a_run(laptop, new_device):
    pair(laptop, shed := new_device("shed"), "admin")
    env = {name: shed.env[name] for name in ("MESHD_HOME", "PYTHONPATH", "HOME")}
    with laptop.connect() as mesh:
        words = [*shed.command, "uninstall", "--yes", "--delete-files"]
        done = mesh.run("shed", words, env=env)
    assert done.exit_code == 0 and b"as soon as this run has ended" in done.stdout
    eventually(lambda: not (shed.state.exists() or is_alive(shed.pid) or laptop.view_of(shed)))


def test_what_meshd_did_not_make_stays_and_so_does_a_linked_settings_file(new_device):
    desk = new_device("desk", up=False)
    (dotfile := desk.home / "dotfile.toml").write_text("broken")
    desk.config.unlink()
    desk.config.symlink_to(dotfile)
    for name in ("taxes.db", "peers.db"):
        (desk.state / name).write_text("data")
    assert "--no-tell" in desk.cli("uninstall", "--yes").stderr
    done = desk.json("uninstall", "--yes", "--delete-files", "--no-tell", check=True)
    assert done["kept"] == [*map(str, desk.state.iterdir())] == [str(desk.state / "taxes.db")]
    assert dotfile.read_text() == "broken"


def test_a_folder_in_which_meshd_never_ran_keeps_its_namesakes(new_device):
    desk = new_device("desk", up=False)
    (page := desk.state / "web/index.html").parent.mkdir()
    page.touch()
    desk.cli("uninstall", "--yes", check=True)
    assert page.exists() and desk.config.exists()
