"""Two real daemons on loopback, in a temporary folder, driven as a user would drive them."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import trio

from meshd_nodes.hand.sandbox.availability import sandbox_problem
from meshd_nodes.home import Home

CHECKOUT = Path(__file__).resolve().parent.parent


class Device:
    def __init__(self, folder: str, name: str) -> None:
        self.name = name
        self.state = Path(folder, name)
        self.state.mkdir()
        # In the file too, so that no command can start a daemon that listens beyond loopback.
        (self.state / "config.toml").write_text('listen = "127.0.0.1:0"\n')

    def start(self, *words: str, shown: bool = True) -> subprocess.Popen[str]:
        if shown:
            print(f"\n{self.name}$ meshd {shlex.join(words)}", flush=True)
        return subprocess.Popen(
            [sys.executable, "-m", "meshd", *words],
            env={**os.environ, "MESHD_HOME": str(self.state)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def run(self, *words: str, status: int = 0, lines_shown: int = 8) -> str:
        command = self.start(*words, shown=lines_shown > 0)
        printed = command.communicate()[0]
        lines = printed.splitlines()
        if lines_shown:
            print(*lines[:lines_shown], *["..."] * (len(lines) > lines_shown), sep="\n")
        if command.returncode != status:
            print(*lines[lines_shown:], sep="\n")
            sys.exit(f"That ended with status {command.returncode}, and {status} was expected.")
        return printed


def say(text: str) -> None:
    print(f"\n# {text}", flush=True)


def pair(study: Device, laptop: Device) -> None:
    access = []
    if problem := trio.run(sandbox_problem):
        say(f"There is no sandbox here, so the throwaway peer gets `admin`. {problem}")
        access = ["--access", "admin"]
    with study.start("pair", "--share", str(CHECKOUT), *access) as offer:
        try:
            assert offer.stdout
            print(shown := offer.stdout.readline(), end="")
            laptop.run("pair", shown.split()[-1])
            offer.wait()
        finally:
            offer.kill()


def ask(laptop: Device) -> None:
    """With the model that this user has chosen for their own meshd, if any."""
    own = Home()
    if not Path(own.settings, "model.toml").exists():
        say("No model is set, so there is no `meshd ask` here. To set one, run this and repeat")
        print("# the demo:  .venv/bin/meshd model set")
        return
    for file in (Path(own.settings, "model.toml"), Path(own.state, "keys.toml")):
        if file.exists():
            shutil.copy(file, laptop.state)
    say("Ask in words. The Mind calls the Hand, under the same policy.")
    laptop.run("ask", "Read README.md on study and summarise it in two sentences.", lines_shown=40)


def tour(study: Device, laptop: Device) -> None:
    for device, roles in ((study, "hand"), (laptop, "mind,face")):
        device.run("up", "--name", device.name, "--role", roles, "--listen", "127.0.0.1:0")
    say("One short code pairs them. They find each other with zeroconf.")
    pair(study, laptop)
    say("Read a file, and run a command.")
    laptop.run("call", "study", "read_file", "path=README.md")
    laptop.run("run", "study", "--", "wc", "-l", "README.md", "pyproject.toml")
    say("The Hand decides, and says why.")
    laptop.run("call", "study", "read_file", "path=/etc/hosts", status=1)
    say("A repeated id runs once: both get the same random number.")
    dice = ("run", "study", "--id", "dice", "--", "od", "-An", "-N4", "-tu4", "/dev/urandom")
    if laptop.run(*dice) != laptop.run(*dice):
        sys.exit("It ran twice.")
    study.run("audit")
    ask(laptop)


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="meshd-demo-") as folder:
        devices = Device(folder, "study"), Device(folder, "laptop")
        try:
            tour(*devices)
        finally:
            for device in devices:
                device.run("down", "--force", lines_shown=0)
    say("Both daemons are stopped, and their folder is gone.")


if __name__ == "__main__":
    main()
