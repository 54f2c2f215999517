"""What `meshd peers` says of each device: its version, its last contact and its problems."""

import os
import signal
import time

from meshd_protocol import RELEASE, methods
from meshd_protocol.messages.links import Empty
from tests.devices import eventually, pair


def reported(device, other):
    with device.connect() as mesh:
        return next(p for p in mesh.send(methods.PEERS_CHECK, Empty()).peers if p.id == other.id)


def test_a_sound_device_has_a_version_and_no_problems(laptop, study):
    (peer,) = laptop.json("peers")
    assert (peer["release"], peer["problems"]) == (RELEASE, [])
    assert peer["last_contact"] <= time.time()


def test_a_broken_policy_is_shown_until_it_is_mended(laptop, study):
    sound = study.policy.read_text()
    study.policy.write_text(f"colour = 1\n{sound}")
    try:
        shown = laptop.cli("peers", check=True).stdout
    finally:
        study.policy.write_text(sound)
    assert shown.splitlines()[1].split()[:4] == ["study", "online", RELEASE, "now"]
    assert "study: Calls are refused." in shown
    assert "colour" in shown
    assert reported(laptop, study).problems == []


def test_a_frozen_device_holds_nothing_up_and_is_named(laptop, study):
    os.kill(study.pid, signal.SIGSTOP)
    try:
        (problem,) = reported(laptop, study).problems
    finally:
        os.kill(study.pid, signal.SIGCONT)
    assert "did not answer" in problem


def test_no_sandbox_is_told_by_grant_and_the_last_contact_outlasts_a_restart(laptop, new_device):
    pi = new_device("pi", up=False)
    pi.env["PATH"] = str(pi.home)
    pair(laptop, pi.up(), "work")
    (problem,) = reported(laptop, pi).problems
    assert "no sandbox" in problem
    pi.grant(laptop, access="none")
    before = time.time()
    assert reported(laptop, pi).problems == []
    pi.kill()
    eventually(lambda: not laptop.sees(pi))
    after = time.time()
    laptop.cli("down", check=True)
    assert before - 0.1 <= reported(laptop.up(), pi).last_contact <= after
    assert " ago " in laptop.cli("peers").stdout
