"""One Mind for all the tests here. Its own device is the Hand, which takes the word of `auto`."""

import shutil
import sys

import pytest
import tomlkit

from tests.devices import Device
from tests.mind.rig import Mind
from tests.mind.workflows.rig import CODER, govern


@pytest.fixture(scope="package")
def desk(tmp_path_factory):
    desk = Device(tmp_path_factory.mktemp("w") / "desk", "desk")
    desk.set_limits(kill_grace_seconds=1)
    # The folder among its words tells its processes from those of another run of the tests.
    agents = {
        "coder": {
            "command": sys.executable,
            "args": [CODER, str(desk.home)],
            "env": {"KEY": "hush"},
        }
    }
    locked = {**agents["coder"], "env": {"NEEDS_LOGIN": "1"}}
    agents["locked"] = locked
    agents["keyed"] = locked | {"env": {"NEEDS_LOGIN": "1", "KEY": "hush"}}
    agents["lent"] = locked | {"auth": "browser", "login": ["~/.coder/login"]}
    agents["broken"] = {"command": "sh", "args": ["-c", "echo Not JSON; echo No key. >&2; exit 3"]}
    with desk.config.open("a") as file:
        file.write(tomlkit.dumps({"agents": agents}))
    yield desk.up()
    desk.close()


@pytest.fixture
def site(desk):
    """An empty folder in the shared one."""
    shutil.rmtree(site := desk.shared / "site", ignore_errors=True)
    site.mkdir()
    return site


@pytest.fixture
def mind(desk, site, script):
    govern(desk)
    with Mind(desk, script) as mind:
        yield mind
