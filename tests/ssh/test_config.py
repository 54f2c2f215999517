"""The configuration and its Include line, as ssh itself reads them."""

import os
import subprocess

import pytest

from meshd.ssh import config
from meshd_nodes.home import Home
from meshd_protocol.errors import MeshError

pytestmark = pytest.mark.needs("ssh")


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    return Home(tmp_path / "a [b]* 'c' \"d\" é")


@pytest.fixture
def own(home, tmp_path):
    (tmp_path / ".ssh").mkdir()
    return tmp_path / ".ssh/config"


def settings(path, host):
    said = subprocess.check_output(["ssh", "-G", "-T", "-F", path, host])
    return dict(os.fsdecode(line).partition(" ")[::2] for line in said.splitlines())


@pytest.mark.parametrize(
    "text",
    [
        b"",
        b"Port 2222",
        b"Port 2222\nHost *\n  ProxyJump gate\n  HostName %h.example.org\n",
        b"# caf\xe9\r\nHost other\r\n\tPort 2222\r\n",
    ],
)
def test_one_line_is_added_once_and_can_be_taken_out(home, own, text):
    own.write_bytes(text)
    before = settings(own, "other")
    assert config.install(home) and not config.install(home)
    line, rest = own.read_bytes().split(b"\n", 1)
    assert rest == text and line.endswith(b"\r") == (b"\r" in text)
    assert settings(own, "other") == before
    ours = settings(own, "study.mesh")
    assert "meshd.ssh.proxy" in ours["proxycommand"] and ours["hostname"] == "study.mesh"
    assert ours["userknownhostsfile"] == home.path("ssh", "known_hosts")
    assert config.uninstall(home) and not config.uninstall(home)
    assert own.read_bytes() == text


def test_a_line_that_was_moved_into_a_block_does_not_count(home, own):
    config.install(home)
    own.write_bytes(b"Host other\n" + own.read_bytes())
    assert config.install(home) and "proxycommand" in settings(own, "study.mesh")


def test_links_and_the_mode_are_kept(home, own, tmp_path):
    (real := tmp_path / "dotfile").write_text("Port 2222\n")
    real.chmod(0o640)
    os.link(real, tmp_path / "twin")
    own.symlink_to(real)
    config.install(home)
    assert own.is_symlink() and real.stat().st_mode & 0o777 == 0o640
    assert (tmp_path / "twin").read_text().startswith("Include ")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_ssh_cannot_read_is_left_alone(home, own, encoding):
    own.write_text("Port 2222\n", encoding)
    with pytest.raises(MeshError, match="byte order mark"):
        config.install(home)
    assert own.read_text(encoding) == "Port 2222\n"


def test_the_command_makes_a_private_file_where_there_is_none(new_device):
    device = new_device("laptop", up=False)
    own = device.home / ".ssh/config"
    assert device.json("ssh-config", "--install") == {"path": str(own), "changed": True}
    assert [path.stat().st_mode & 0o777 for path in (own.parent, own)] == [0o700, 0o600]
    assert device.json("ssh-config", "--uninstall")["changed"] and not own.read_text()


def test_the_command_suggests_a_peer(laptop, study):
    assert "Try: ssh study.mesh" in laptop.cli("ssh-config", "--install").stdout
