import subprocess
from contextlib import ExitStack
from functools import cache

import pytest

from tests.devices import pair


class Ssh:
    """OpenSSH's clients on a device, under the configuration that it prints."""

    def __init__(self, device):
        self.device = device
        self.config = device.home / "ssh_config"
        self.config.write_text(device.cli("ssh-config", check=True).stdout)
        self.line = f"ssh -F {self.config}"
        self.children = ExitStack()

    def __call__(self, *words, **options):
        return self.run("ssh", "-F", self.config, *words, **options)

    def run(self, *argv, input="", check=False, **options):
        options = {"env": self.device.env, "cwd": self.device.home, "timeout": 90, **options}
        text = isinstance(input, str)
        done = subprocess.run(argv, input=input, text=text, capture_output=True, **options)
        assert not check or done.returncode == 0, (done.stdout, done.stderr)
        return done

    def spawn(self, *words, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        argv = ["ssh", "-F", self.config, *words]
        child = subprocess.Popen(argv, env=self.device.env, **{**pipes, **options})
        self.children.enter_context(child)
        self.children.callback(child.kill)
        return child


@pytest.fixture(scope="module")
def shed(module_device, laptop):
    """A Hand that gives `laptop` work access."""
    shed = module_device("shed")
    pair(laptop, shed, "work")
    return shed


@pytest.fixture(params=["study", pytest.param("shed", marks=pytest.mark.needs("bwrap"))])
def hand(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def ssh(laptop):
    with (ssh := _ssh_on(laptop)).children:
        yield ssh


_ssh_on = cache(Ssh)
