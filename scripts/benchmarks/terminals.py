"""`run -t` beside `ssh -t`, on a pseudo-terminal that draws at a given rate."""

import os
import subprocess
import time
from contextlib import AbstractContextManager

from benchmarks.delay import slow_link
from benchmarks.timing import Row, Times, against, in_turns, timed, within
from tests.devices import pair

SHELL = ["env", "PS1=ready$ ", "sh"]
PROMPT = b"ready$ "


class Terminal(AbstractContextManager):
    def __init__(self, argv, env, rate=float("inf")):
        self._keys, inner = os.openpty()
        self._rate = rate
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), inner)
        self._client = subprocess.Popen(argv, env=env, start_new_session=True, **streams)
        os.close(inner)

    def __exit__(self, *_):
        self._client.kill()
        self._client.wait()
        os.close(self._keys)

    def type(self, keys):
        os.write(self._keys, keys)

    def draw(self, *, until=None, seconds=float("inf")):
        """Draw until that text shows, or for that long."""
        began, count, latest = time.perf_counter(), 0, b""
        while (taken := time.perf_counter() - began) < seconds:
            if (ahead := count / self._rate - taken) > 0.001:
                time.sleep(ahead)
            data = os.read(self._keys, 4096)
            count, latest = count + len(data), latest[-32:] + data
            if until and until in latest:
                return


def rows(rig):
    # `far` sees the laptop come from 127.0.0.1, so it cannot dial back past the proxy.
    rig.laptop = rig.device("laptop", "--listen", "127.0.0.2:0")
    env = rig.laptop.env

    def meshd(peer, *flags):
        return [*rig.laptop.command, "run", peer, "-t", *flags, "--", *SHELL]

    def ssh(port=rig.ssh.port):
        known = f"-oHostKeyAlias=[127.0.0.1]:{rig.ssh.port}"
        return [*rig.ssh.command, known, f"-p{port}", "-tt", "study", "PS1='ready$ ' sh"]

    def interrupt(argv, rate):
        with Terminal(argv, env, rate) as terminal:
            terminal.draw(until=PROMPT)
            terminal.type(b"yes\r")
            terminal.draw(seconds=3)
            terminal.type(b"\x03")
            return timed(lambda: terminal.draw(until=PROMPT))

    far = rig.device("far")
    ours, theirs = (
        rig.enter_context(slow_link(port, 0.05, 250e3)).getsockname()[1]
        for port in (far.port, rig.ssh.port)
    )
    pair(rig.laptop, far, at=f"127.0.0.1:{ours}")
    for where, peer, port, rate in (
        ("a terminal that draws 1 MB/s", rig.study.name, rig.ssh.port, 1e6),
        ("a link of 2 Mbit/s and 50 ms", "far", theirs, float("inf")),
    ):
        times = Times(interrupt(meshd(peer), rate) for _ in range(3))
        row = against(
            f"Ctrl-C after 3 s of `yes`, on {where}",
            *(times, "ssh -t", Times([interrupt(ssh(port), rate)])),
        )
        yield Row(*row[:4], "1 s", times.median <= 1)

    line = "\x1b[32mPASSED\x1b[m the quick brown fox jumps over the lazy dog, and does so again\n"
    (log := rig.folder() / "log").write_text(line * (20_000_000 // len(line)))

    def printing(terminal):
        terminal.draw(until=PROMPT)
        return lambda: (terminal.type(f"cat {log}\r".encode()), terminal.draw(until=PROMPT))

    with Terminal(meshd("study", "--id", "long"), env) as ours, Terminal(ssh(), env) as theirs:
        times = in_turns(printing(ours), printing(theirs), rounds=3)
    yield against("20 MB in colour, on a fast terminal", times[0], "ssh -t", times[1])

    def attach():
        with Terminal([*rig.laptop.command, "attach", "long"], env, 1e6) as terminal:
            terminal.draw(until=PROMPT)

    yield within("`meshd attach` after 80 MB, at 1 MB/s", *in_turns(attach, rounds=5), 1)
