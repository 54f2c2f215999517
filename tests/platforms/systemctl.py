"""Stands in for systemctl, loginctl and sudo, so that no test touches the machine's own systemd.

`start` does what systemd would: it runs the unit's command with only the unit's variables, and
waits for the readiness notice. All else is written down in $HOME/asked.
"""

import os
import re
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil

program, *words = [word for word in sys.argv[1:] if not word.startswith("--")]
home = Path.home()
with (home / "asked").open("a") as asked:
    print(program, *words, file=asked)


def values(unit, key):
    lines = re.findall(rf"(?m)^{key}=(.*)", (home / ".config/systemd/user" / unit).read_text())
    return [word.strip('"') for line in lines for word in re.findall(r'"[^"]*"|\S+', line)]


def running():
    try:
        return psutil.Process(int((home / "pid").read_text())).status() != psutil.STATUS_ZOMBIE
    except (OSError, psutil.Error):
        return False


def start(unit):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notices:
        notices.bind(f"\0meshd-test-{os.getpid()}")
        notices.settimeout(0.1)
        python, *arguments = values(unit, "ExecStart")
        variables = dict(setting.split("=", 1) for setting in values(unit, "Environment"))
        daemon = subprocess.Popen(
            [python.removeprefix(":"), *arguments],
            env={"HOME": str(home), "NOTIFY_SOCKET": f"@meshd-test-{os.getpid()}", **variables},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        (home / "pid").write_text(str(daemon.pid))
        while daemon.poll() is None:
            try:
                return sys.exit(notices.recv(100) != b"READY=1")
            except TimeoutError:
                pass
    sys.exit("Job failed")


if (home / "no-bus").exists():
    sys.exit("Failed to connect to bus")
match words:
    case ["start", unit] if not running():
        start(unit)
    case ["stop", _] if running():
        psutil.Process(int((home / "pid").read_text())).terminate()
        while running():
            time.sleep(0.02)
    case ["enable", _] if (home / "no-enable").exists():
        sys.exit("Failed to enable unit")
    case ["is-active", _]:
        print("active" if running() else "activating" if (home / "loops").exists() else "inactive")
    case ["show-user", _]:
        print("Linger=no" if (home / "no-linger").exists() else "Linger=yes")
