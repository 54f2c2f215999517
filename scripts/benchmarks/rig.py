"""Real daemons and a throwaway sshd on loopback, in a temporary folder."""

import getpass
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

from tests.devices import Device, eventually, pair

SCRIPT = Path(sys.executable).with_name("meshd")
PACKAGES = "sudo apt install bubblewrap chromium openssh-server pssh ripgrep rsync"


def program(name):
    found = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
    return found or sys.exit(f"The benchmark needs {name}: {PACKAGES}")


class Rig(ExitStack):
    def folder(self, parent=None):
        return Path(self.enter_context(tempfile.TemporaryDirectory(prefix="meshd-", dir=parent)))

    def device(self, name, *flags, host=None):
        device = Device(self.folder(), name, host=host)
        if SCRIPT.exists():  # What users type.
            device.command = [*(host.prefix if host else ()), str(SCRIPT)]
            del device.env["PYTHONPATH"]
        self.callback(device.close)
        return device.up(*flags)

    @cached_property
    def laptop(self):
        return self.device("laptop")

    def hand(self, name, access="admin"):
        hand = self.device(name)
        pair(self.laptop, hand, access)
        return hand

    @cached_property
    def study(self):
        return self.hand("study")

    @cached_property
    def mesh(self):
        return self.enter_context(self.laptop.connect())

    @cached_property
    def ssh(self):
        return Ssh(self)

    def shell(self, line, device=None):
        """An action that runs a shell line, in which `meshd` is the laptop's."""
        device = device or self.laptop
        line = line.replace("meshd ", f"{' '.join(device.command)} ", 1)
        return self.action(["bash", "-o", "pipefail", "-c", line], device)

    def meshd(self, *words, device=None):
        device = device or self.laptop
        return self.action([*device.command, *map(str, words)], device)

    def same(self, original, copy):
        """An action that fails unless two files or trees hold the same bytes."""
        return self.action(["diff", "--recursive", "--brief", original, copy])

    def action(self, argv, device=None):
        nothing = subprocess.DEVNULL
        env = (device or self.laptop).env
        return lambda: subprocess.run(argv, env=env, stdin=nothing, stdout=nothing, check=True)


class Ssh:
    def __init__(self, rig):
        self.folder = folder = rig.folder()
        self.key, self.user = folder / "key", getpass.getuser()
        for key in (self.key, folder / "host"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        (folder / "home").mkdir()
        (folder / "sshd_config").write_text(
            f"ListenAddress 127.0.0.1:{self.port}\nHostKey {folder}/host\nPidFile none\n"
            f"AuthorizedKeysFile {self.key}.pub\nStrictModes no\nUsePAM no\nMaxSessions 100\n"
            f"MaxStartups 100\nSubsystem sftp internal-sftp\nSetEnv HOME={folder}/home\n"
        )
        known = folder / "known_hosts"
        known.write_text(f"[127.0.0.1]:{self.port} {(folder / 'host.pub').read_text()}")
        self.config = folder / "config"
        self.config.write_text(
            f"Host *\nHostName 127.0.0.1\nPort {self.port}\nIdentityFile {self.key}\n"
            f"UserKnownHostsFile {known}\nBatchMode yes\nIdentitiesOnly yes\n"
        )
        if os.geteuid() == 0:
            os.makedirs("/run/sshd", exist_ok=True)
        server = subprocess.Popen([program("sshd"), "-D", "-f", folder / "sshd_config"])
        rig.enter_context(server)
        rig.callback(server.terminate)
        self.command = ["ssh", "-F", str(self.config)]
        probe = [*self.command, "study", "true"]
        eventually(lambda: subprocess.run(probe, capture_output=True).returncode == 0)
