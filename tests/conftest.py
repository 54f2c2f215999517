import gc
import os
import shutil
import signal
from contextlib import ExitStack, closing
from itertools import count

import pytest
from hypothesis import HealthCheck, settings

from tests.devices import Device, pair
from tests.namespaces import Network
from tests.proxy import Proxy

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


def pytest_configure(config):
    # Under `nohup` or `&` these are ignored, and the commands under test would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for name in {"SIGHUP", "SIGQUIT"} & set(dir(signal)):
        signal.signal(getattr(signal, name), signal.SIG_DFL)
    config.addinivalue_line("markers", "needs(*names): programs that the test runs, or 'root'")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    # What is imported stays to the end, and each search of it for garbage would take half a second.
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_runtest_setup(item):
    for mark in item.iter_markers("needs"):
        for name in mark.args:
            if not (os.geteuid() == 0 if name == "root" else shutil.which(name)):
                (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {name}")


def _devices(folder):
    numbers = count()
    with ExitStack() as devices:

        def make(name, *, up=True, prefix=(), host=None, **limits):
            device = Device(folder / f"{name}{next(numbers)}", name, prefix, host)
            devices.callback(device.close)
            if limits:
                device.set_limits(**limits)
            return device.up() if up else device

        yield make


@pytest.fixture
def new_device(tmp_path_factory):
    """`new_device(name, **limits)` starts a daemon that lasts for this test."""
    yield from _devices(tmp_path_factory.mktemp("d"))


@pytest.fixture(scope="module")
def module_device(tmp_path_factory):
    """The same, for all the tests of a file."""
    yield from _devices(tmp_path_factory.mktemp("m"))


@pytest.fixture(scope="module")
def laptop(module_device):
    return module_device("laptop")


@pytest.fixture(scope="module")
def study(module_device, laptop):
    """A Hand that gives `laptop` admin access, starting in `study.shared`."""
    study = module_device("study")
    pair(laptop, study)
    return study


@pytest.fixture
def new_proxy():
    """`new_proxy(device)` puts a proxy in front of it. See tests/proxy.py."""
    with ExitStack() as proxies:
        yield lambda device: proxies.enter_context(closing(Proxy(device)))


@pytest.fixture
def network():
    """Network namespaces on one bridge. See tests/namespaces.py."""
    with closing(Network()) as network:
        yield network


@pytest.fixture(scope="module")
def module_network():
    with closing(Network()) as network:
        yield network
