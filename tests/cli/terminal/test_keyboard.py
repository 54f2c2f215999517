"""`-t`, and what a person at a terminal does to a run."""

import fcntl
import os
import select
import signal
import termios
import time
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from meshd.cli.terminal.keyboard import Escapes
from tests.devices import eventually, pair
from tests.policies import set_policy


class Terminal:
    """A pseudo-terminal with one meshd command on it."""

    def __init__(self, device, words, hears_hang_up):
        def take():
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            signal.signal(signal.SIGHUP, signal.SIG_DFL if hears_hang_up else signal.SIG_IGN)
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)

        self.keys, inner = os.openpty()
        self.resize(30, 100)
        self._screen = b""
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), inner)
        self.client = device.spawn(*words, start_new_session=True, preexec_fn=take, **streams)
        os.close(inner)

    def resize(self, rows, columns):
        termios.tcsetwinsize(self.keys, (rows, columns))

    def type(self, text):
        os.write(self.keys, text.encode())

    def is_raw(self):
        return not termios.tcgetattr(self.keys)[3] & termios.ICANON

    def shows(self, text):
        """Wait for it, and forget the screen up to there."""
        while text.encode() not in self._screen:
            assert select.select([self.keys], [], [], 45)[0], self._screen
            self._screen += os.read(self.keys, 65536)
        self._screen = self._screen.partition(text.encode())[2]

    def hang_up(self):
        with suppress(OSError):
            os.close(self.keys)
        self.keys = -1


@pytest.fixture
def terminal(laptop, study):
    opened = []
    set_policy(study, {laptop: "admin"})

    def open_terminal(*words, hears_hang_up=True):
        opened.append(Terminal(laptop, words, hears_hang_up))
        return opened[-1]

    yield open_terminal
    for each in opened:
        each.hang_up()


@pytest.mark.parametrize(
    "access", ["admin", pytest.param("work", marks=pytest.mark.needs("bwrap"))]
)
def test_a_terminal_has_a_size_job_control_and_an_exit_status(terminal, laptop, study, access):
    set_policy(study, {laptop: access})
    screen = terminal("run", "study", "-t", "--", "bash", "--norc")
    eventually(screen.is_raw)
    screen.type("stty size\r")
    screen.shows("30 100")
    screen.type("""sh -c 'trap "stty size" WINCH; echo re""ady; while :; do sleep 0.02; done'\r""")
    screen.shows("ready")
    screen.resize(40, 120)
    screen.shows("40 120")
    screen.type("\x03")
    screen.shows("bash-")
    screen.type("exit 5\r")
    assert screen.client.wait() == 5
    assert not screen.is_raw()


def test_a_terminal_outlives_its_link_and_its_client(terminal, laptop, new_device, new_proxy):
    far = new_device("far")
    proxy = new_proxy(far)
    pair(laptop, far, at=proxy.address)
    screen = terminal("run", "far", "-t", "--id", "shell", "--", "bash", "--norc")
    eventually(screen.is_raw)
    proxy.cut()
    screen.shows("out of reach")
    screen.type("kept=4\r")
    proxy.heal()
    screen.shows("far is back")
    screen.type("echo $((kept + 100))\r")
    screen.shows("104")
    proxy.cut()
    screen.shows("out of reach")
    screen.type("~")
    screen.type(".")
    screen.shows("meshd attach shell")
    assert screen.client.wait() == 255
    proxy.heal()
    for kept in ("204", "304"):
        screen = terminal("attach", "shell")
        eventually(screen.is_raw)
        screen.type(f"echo $((kept + {kept[0]}00))\r")
        screen.shows(kept)
        screen.hang_up()
        screen.client.wait()


def test_a_hang_up_is_neither_a_cancel_nor_an_end_of_input(terminal, laptop, study):
    line = "(cat; touch ended) <&0 & while [ ! -e enough ]; do echo more; sleep 0.02; done"
    screen = terminal("run", "study", "--id", "on", "--shell", line, hears_hang_up=False)
    screen.shows("more")
    screen.hang_up()
    assert screen.client.wait() == 129
    assert laptop.json("jobs", "on")["state"] == "running"
    assert not (study.shared / "ended").exists()
    laptop.cli("cancel", "on", check=True)


def test_ctrl_d_ends_the_input(terminal):
    screen = terminal("run", "study", "wc", "-l")
    screen.type("a\nb\n\x04")
    screen.shows("2")
    assert screen.client.wait() == 0


def test_ctrl_c_cancels_a_terminal_that_waits_for_approval(terminal, laptop, study):
    set_policy(study, {laptop: {"access": "admin", "approver": False}})
    screen = terminal("run", "study", "-t", "--id", "asks")
    screen.shows("waits for approval")
    screen.type("\x03")
    assert screen.client.wait() == 130
    assert laptop.json("jobs", "asks")["state"] == "cancelled"


def test_one_device_of_several_cannot_draw_on_the_screen(terminal):
    terminal("run", "study,local", "printf", "\\033[2J\\r").shows("study: \\x1b[2J\\r")


@pytest.mark.parametrize(
    ("typed", "sent", "detached"),
    [
        (b"ls ~.\r~.more", b"ls ~.\r", True),
        (b"~/bin\r~~.", b"~/bin\r~.", False),
        (b"~\r~.", b"~\r", True),
    ],
)
@given(cut=st.integers(0, 12))
def test_escapes_work_however_the_keys_arrive(typed, sent, detached, cut):
    escapes = Escapes()
    passed = escapes.filter(typed[:cut])
    passed += b"" if escapes.detached else escapes.filter(typed[cut:])
    assert (passed, escapes.detached) == (sent, detached)


def test_a_program_waits_for_a_slow_screen_so_ctrl_c_finds_little_backlog(terminal, laptop):
    screen = terminal("run", "study", "-t", "--id", "flood", "--", "yes")
    eventually(screen.is_raw)
    for _ in range(50):
        os.read(screen.keys, 1024)
        time.sleep(0.01)
    screen.type("\x03")
    eventually(lambda: laptop.json("jobs", "flood")["state"] != "running")
    assert len(laptop.cli("logs", "flood").stdout) < 400_000


def test_a_screen_that_keeps_up_misses_nothing_and_neither_does_a_pipe(terminal, laptop):
    words = ("run", "study", "-t", "--", "seq", "200000")
    numbers = "".join(f"{number}\r\n" for number in range(1, 200001))
    screen, drawn = terminal(*words), bytearray()
    with suppress(OSError):
        while data := os.read(screen.keys, 65536):
            drawn += data
    assert drawn.split() == numbers.encode().split()
    assert laptop.cli(*words, text=False).stdout == numbers.encode()
