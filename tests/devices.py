"""Real daemons for tests, each with its own state and home folder, on loopback or our own hosts."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from meshd.launch import ask_daemon
from meshd_nodes.client.blocking import Mesh
from meshd_nodes.client.endpoint import open_socket
from meshd_nodes.home import Home
from tests.fork_server import fork_daemon

ROOT = Path(__file__).parent.parent
PYTHONPATH = os.pathsep.join(str(ROOT / part) for part in (".", "nodes", "protocol"))
MESHD = [sys.executable, "-P", "-m", "meshd"]


def eventually(probe, seconds=45):
    """Poll until `probe` gives something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (found := probe()):
        assert time.monotonic() < deadline, f"never came true: {probe}"
        time.sleep(0.02)
    return found


def is_alive(pid):
    try:
        process = psutil.Process(pid)  # Its files stay open until its last thread has gone.
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    except psutil.NoSuchProcess:
        return False


class Device:
    def __init__(self, folder, name, prefix=(), host=None):
        """`prefix` goes before each command. On a `host` it has the default network settings."""
        self.name = name
        self.host = host
        self.home = Path(folder, "home")
        self.state = Path(folder, "state")
        self.shared = self.home / "shared"
        self.policy = self.state / "policy.toml"
        self.config = self.state / "config.toml"
        self.shared.mkdir(parents=True)
        self.state.mkdir()
        # Even a daemon that a command starts by itself stays on loopback.
        confined = "" if host else 'listen = "127.0.0.1:0"\ndiscovery = false\n'
        self.config.write_text(f'name = "{name}"\n{confined}')
        self.env = {
            **{name: os.environ[name] for name in ("SYSTEMROOT", "TEMP") if name in os.environ},
            **({"USERPROFILE": str(self.home)} if os.name == "nt" else {}),
            "PATH": os.environ["PATH"],
            "HOME": str(self.home),
            "SHELL": "/bin/sh",
            "LANG": "C.UTF-8",
            "MESHD_HOME": str(self.state),
            "PYTHONPATH": PYTHONPATH,
        }
        self.command = [*(host.prefix if host else ()), *prefix, *MESHD]
        self._plain = MESHD, dict(self.env)
        self._clients = []

    def set_limits(self, **limits):
        """Before `up`."""
        with self.config.open("a") as file:
            file.write("[limits]\n" + "".join(f"{k} = {v}\n" for k, v in limits.items()))

    def cli(self, *words, input=None, check=False, text=True, **options):
        stdin = {"stdin": subprocess.DEVNULL} if input is None else {"input": input}
        options = {"env": self.env, "cwd": self.home, "timeout": 90, **stdin, **options}
        done = subprocess.run(
            [*self.command, *map(str, words)], capture_output=True, text=text, **options
        )
        assert "Traceback" not in str(done.stderr), done.stderr
        assert not check or done.returncode == 0, (done.stdout, done.stderr)
        return done

    def json(self, *words, **options):
        """The last JSON value that the command prints."""
        return json.loads(self.cli("--json", *words, **options).stdout.splitlines()[-1])

    def spawn(self, *words, **options):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        options = {"env": self.env, "cwd": self.home, **pipes, **options}
        self._clients.append(subprocess.Popen([*self.command, *map(str, words)], **options))
        return self._clients[-1]

    def connect(self, origin="direct", scope=""):
        return Mesh(open_socket(home := Home(self.state), origin, scope), home)

    def request(self, method, body=None, device=""):
        with self.connect() as mesh:
            return mesh.request(method, body, device)

    def up(self, *flags):
        """As `meshd up`. To save time, a start with nothing special about it is a fork."""
        plain = sys.platform == "linux" and not flags and (self.command, self.env) == self._plain
        if plain and not ask_daemon(Home(self.state), "status") and self._fork() == {}:
            status = self.request("status")
        else:
            status = self.json("up", *flags, check=True)
        self.pid, self.port, self.id = status["pid"], status["port"], status["id"]
        return self

    def _fork(self):
        return fork_daemon(self.env, self.state / "crash.log")

    def kill(self):
        psutil.Process(self.pid).kill()
        eventually(lambda: not is_alive(self.pid))

    def sees(self, other):
        peers = self.request("peers")["peers"]
        return any(peer["id"] == other.id and peer["paired"] and peer["online"] for peer in peers)

    def view_of(self, other):
        """What `meshd peers` says of it, or None."""
        return next((p for p in self.request("peers")["peers"] if p["id"] == other.id), None)

    def grant(self, other, **grant):
        self.request("grant", {"peer": other.id, "grant": grant})

    def add_rule(self, **rule):
        self.request("policy.add", {"rule": rule})

    def close(self):
        for client in self._clients:
            client.kill()
            with client:
                pass
        with suppress(Exception):
            self.pid = self.request("status")["pid"]
            os.kill(self.pid, signal.SIGTERM)
            eventually(lambda: not is_alive(self.pid))
        crashes = self.state / "crash.log"
        assert "Traceback" not in (crashes.read_text() if crashes.exists() else "")


def pair(caller, hand, access="admin", at=None, **grant):
    """`hand` shows a code and shares its `shared` folder. `caller` types it."""
    with hand.connect() as showing:
        gives = {"access": access, "share": [str(hand.shared)], **grant}
        offer = showing.open("pair", {"grant": gives})
        code = next(showing.events([offer]))[1]["code"]
        caller.request("pair", {"grant": {}, "code": code, "at": at or f"127.0.0.1:{hand.port}"})
        showing.result(offer)
