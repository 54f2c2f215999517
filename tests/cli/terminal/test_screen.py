"""Leaving a terminal and coming back to it, with real programs at both ends."""

import os
import sys

import pytest

from tests.devices import eventually, pair
from tests.tmux import Tmux

pytestmark = pytest.mark.needs("tmux")

DASHBOARD = """
import curses
def main(screen):
    screen.addstr(0, 0, "drawn only once")
    for turn in range(300):
        for row in range(2, 12):
            screen.addstr(row, 0, str(turn * 7919 * row % 997 + 1000) * 15)
        screen.refresh()
    screen.addstr(14, 0, "finished")
    while True:
        screen.getch()
curses.wrapper(main)
"""


@pytest.fixture
def tmux(laptop, study, tmp_path):
    yield (server := Tmux(tmp_path, laptop.env))
    server.close()


@pytest.fixture
def meshd(tmux, laptop):
    return lambda *words, **size: tmux.pane(*laptop.command, *words, **size)


def becomes(pane, picture):
    try:
        eventually(lambda: pane.picture() == picture)
    finally:
        assert pane.picture() == picture


@pytest.mark.needs("vim")
def test_vim_comes_back_as_it_was_and_leaves_the_terminal_clean(meshd, tmux, study):
    (study.shared / "poem").write_text("".join(f"line {number}\n" for number in range(200)))
    vim = ("vim", "--clean", "-n", "-c", "set mouse=a number noruler shortmess+=F", "poem")
    clean = tmux.pane("true").ended().modes()
    first = meshd("run", "study", "-t", "--id", "vim", "--", *vim).shows("line 9")
    first.type("100G", "Ahere", "Escape", "0")
    first.shows("99here").type(":echo 'ready'", "Enter")
    eventually(lambda: first.text().endswith("\nready\n"))
    text, modes = first.text("-e").splitlines()[:-1], first.modes()
    assert modes != clean
    first.type("~", ".")
    assert first.ended().modes() == clean
    assert "meshd attach vim" in first.text() and "line" not in first.text()

    second = meshd("attach", "vim")
    eventually(lambda: (second.text("-e").splitlines()[:-1], second.modes()) == (text, modes))
    larger = meshd("attach", "vim", rows=40, columns=120).shows("99here")
    eventually(lambda: larger.text().count(" line ") == 39)
    study.cli("restart", check=True)  # The new daemon knows the screen from the spool.
    last = meshd("attach", "vim", rows=40, columns=120)
    eventually(lambda: last.text().count(" line ") == 39 and last.picture() == larger.picture())
    last.type(":wq", "Enter")
    assert second.ended().modes() == clean
    assert larger.ended().modes() == clean.replace("lower=23", "lower=39")
    assert (study.shared / "poem").read_text().count("here") == 1


def test_a_shell_comes_back_after_much_output_and_its_log_is_whole(meshd, laptop):
    first = meshd("run", "study", "-t", "--id", "sh", "--env", "PS1=ready:", "--", "sh")
    first.shows("ready:").type("seq 100000", "Enter")
    first.shows("100000\nready:").type("ech")
    picture = first.shows("ready:ech").picture()
    first.ask("kill-pane")
    second = meshd("attach", "sh")
    becomes(second, picture)
    second.type("o $((6 * 7)); exit", "Enter")
    second.shows("\n42\n").ended()
    numbers = b"".join(b"%d\r\n" % number for number in range(1, 100001))
    assert numbers in laptop.cli("logs", "sh", text=False).stdout


def test_a_terminal_that_was_left_is_not_held_up_by_a_full_spool(meshd, laptop, new_device):
    small = new_device("small", run_output_mib=1)
    pair(laptop, small)
    line = "echo ready; until [ -e go ]; do sleep .02; done; seq 400000; touch done; cat"
    meshd("run", "small", "-t", "--id", "left", "--shell", line).shows("ready").ask("kill-pane")
    small.cli("restart", check=True)
    (small.shared / "go").touch()
    eventually((small.shared / "done").exists)
    meshd("attach", "left").shows("399999\n400000\n")


def test_what_curses_drew_long_ago_comes_back_and_a_cancel_leaves_no_mode(meshd, tmux, laptop):
    first = meshd("run", "study", "-t", "--id", "curses", "--", sys.executable, "-c", DASHBOARD)
    picture = first.shows("finished").picture()
    first.ask("kill-pane")
    becomes(second := meshd("attach", "curses"), picture)
    laptop.cli("cancel", "curses", check=True)
    assert second.ended().modes() == tmux.pane("true").ended().modes()
    assert "Cancelled" in second.text()


def test_tmux_on_the_other_device_comes_back_with_its_panes(meshd, laptop, tmp_path):
    inner = ("tmux", "-S", tmp_path / "inner", "-f", "/dev/null", "start", ";", "set", "-g")
    inner += ("mouse", "on", ";", "set", "-g", "status", "off", ";", "new", "echo left; cat", ";")
    inner += ("split-window", "-h", "seq 50000; cat")
    first = meshd("run", "study", "-t", "--id", "tmux", "--", *inner).shows("left").shows("50000")
    first.type("typed")
    picture = first.shows("typed").picture()
    first.ask("kill-pane")
    try:
        becomes(meshd("attach", "tmux"), picture)
    finally:
        laptop.cli("cancel", "tmux", check=True)


@pytest.mark.needs("top")
def test_top_comes_back_at_another_size(meshd):
    first = meshd("run", "study", "-t", "--id", "top", "--", "top", "-d", "60", "-p", os.getpid())
    first.shows("COMMAND").ask("kill-pane")
    second = meshd("attach", "top", rows=12, columns=100)
    eventually(lambda: second.text().startswith("top - ") and second.text().count("COMMAND") == 1)
    second.type("q")
    second.ended()


def test_the_notices_of_a_lost_link_do_not_stay_on_a_full_screen(
    meshd, laptop, new_device, new_proxy
):
    near = new_device("near")
    proxy = new_proxy(near)
    pair(laptop, near, at=proxy.address)
    pane = meshd("run", "near", "-t", "--", sys.executable, "-c", DASHBOARD).shows("finished")
    picture = pane.picture()
    proxy.cut()
    pane.shows("out of reach")
    proxy.heal()
    becomes(pane, picture)


def test_after_a_lost_link_it_skips_to_the_present_at_its_new_size(
    meshd, laptop, new_device, new_proxy
):
    far = new_device("far")
    proxy = new_proxy(far)
    pair(laptop, far, at=proxy.address)
    line = "echo ready; until [ -e go ]; do sleep .02; done; seq 200000; touch done; exec sh"
    pane = meshd("run", "far", "-t", "--shell", line).shows("ready")
    proxy.cut()
    pane.shows("out of reach").ask("resize-window", "-x", 90, "-y", 30)
    (far.shared / "go").touch()
    eventually((far.shared / "done").exists)
    proxy.heal()
    pane.shows("199999\n200000\n")
    eventually(lambda: pane.type("stty size", "Enter") or "30 90" in pane.text())
