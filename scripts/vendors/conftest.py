import shutil
import socket
from pathlib import Path

import pytest

from tests.devices import Device
from vendors.model import VendorModel


def pytest_configure():
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        raise pytest.UsageError("These programs call their makers. Run scripts/interop.")


@pytest.fixture(scope="session")
def installed():
    """The folder node_modules, whose programs are first on PATH."""
    return Path(shutil.which("codex-acp")).parent.parent


@pytest.fixture
def model():
    with VendorModel() as model:
        yield model


@pytest.fixture
def desk(tmp_path):
    """A device that is not up yet, with the folder `site` in its shared one."""
    desk = Device(tmp_path, "desk")
    desk.site = desk.shared / "site"
    desk.site.mkdir()
    yield desk
    desk.close()
