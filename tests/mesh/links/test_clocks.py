"""Clocks that jump. Only durations cross the wire, so no peer's calendar matters."""

import os
import time

import pytest

from meshd import MeshError, Progress
from meshd_nodes.face.web.passes import Passes
from meshd_nodes.home import Home
from tests.devices import eventually, pair
from tests.proxy import Proxy

DAY = 86400
# Python runs this as it starts. The offset is where a link points, which changes in one step.
SKEWED_CLOCK = """
import os, time
real, offset = time.time, os.path.join(os.path.dirname(__file__), "offset")
time.time = lambda: real() + int(os.readlink(offset))
time.time_ns = lambda: int(time.time() * 1e9)
"""


def set_clock(device, offset):
    (device.home / "next").symlink_to(str(offset))
    (device.home / "next").replace(device.home / "offset")


@pytest.fixture(scope="module")
def skewed(module_device):
    laptop, study = (module_device(name, up=False) for name in ("laptop", "study"))
    for device, offset in ((laptop, 0), (study, DAY)):
        (device.home / "sitecustomize.py").write_text(SKEWED_CLOCK)
        device.env["PYTHONPATH"] += f"{os.pathsep}{device.home}"
        set_clock(device, offset)
        device.up()
    proxy = Proxy(study)
    pair(laptop, study, at=proxy.address)
    study.add_rule(effect="ask", tool="run")
    yield laptop, study, proxy
    proxy.close()


@pytest.mark.parametrize("offset", [3 * DAY, -DAY])
def test_a_clock_that_jumps_changes_no_link_approval_or_timeout(skewed, offset):
    laptop, study, proxy = skewed
    links = proxy.connections
    with laptop.connect() as mesh:
        run = mesh.start("study", "run", {"argv": ["cat"], "timeout": 600.0}, feeds=True)
        states = (event.state for event in run if isinstance(event, Progress))
        assert "waiting" in states
        set_clock(study, offset)
        mesh.request("answer", {"id": run.id, "allow": True})
        assert "running" in states
        set_clock(study, 2 * offset)
        set_clock(laptop, -offset)
        run.write(b"still running")
        run.close_stdin()
        assert run.wait().state == "succeeded"
    entry = next(each for each in study.request("audit")["entries"] if each["id"] == run.id)
    assert abs(entry["ended"] - entry["created"]) > DAY / 2, "the clock did not jump"
    assert proxy.connections == links


@pytest.mark.parametrize("restart", [False, True])
def test_a_schedule_goes_on_after_the_clock_was_a_year_ahead(skewed, restart):
    laptop, name = skewed[0], f"beat{restart}"
    beats = laptop.home / "Mesh" / name

    def shown():
        return laptop.request("schedule.show", {"name": name})["schedule"]

    def count():
        return len(beats.read_text()) if beats.exists() else 0

    set_clock(laptop, 0)
    plan = {"name": name, "every": 1, "target": "local", "args": {"command": f"echo >> {name}"}}
    laptop.request("schedule.add", {"id": name, "plan": plan})
    set_clock(laptop, 365 * DAY)
    eventually(lambda: shown()["next"] > time.time() + 300 * DAY)
    if restart:
        laptop.cli("down", "--force", check=True)
    set_clock(laptop, 0)
    if restart:
        laptop.up()
    eventually(lambda: shown()["next"] < time.time() + DAY)
    before = count()
    eventually(lambda: count() >= before + 2)
    laptop.request("schedule.remove", {"name": name})


def test_a_link_that_was_made_while_the_clock_was_ahead_does_not_last(tmp_path, monkeypatch):
    passes, now = Passes(Home(tmp_path)), time.time()
    with monkeypatch.context() as jumped:
        jumped.setattr(time, "time", lambda: now + DAY)
        link = passes.invite("operator")
    with pytest.raises(MeshError, match="10 minutes"):
        passes.admit(link, "", "", tls=False)
