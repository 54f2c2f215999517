"""The logic for macOS, against what Apple and others say that it does. None of it ran on a Mac."""

import errno
import os
import plistlib
import signal
import subprocess
import sys
from unittest.mock import patch

import psutil
import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from meshd_nodes.hand.policy.protected import Protected, is_project_secret
from meshd_nodes.hand.policy.rules import Rule
from meshd_nodes.home import Home, replace_file
from meshd_nodes.storage.database import Database
from tests.devices import eventually, is_alive

if sys.platform != "linux":
    pytest.skip("stands in for macOS", allow_module_level=True)

from meshd.services.launchd import LaunchAgent, LaunchDaemon
from meshd_nodes.platforms.marks import new_mark
from meshd_nodes.platforms.posix import tree

DATA = "/System/Volumes/Data"
ALIKE = {"ss": ["ß", "ẞ", "\u017fS"], "fi": ["ﬁ", "FI"], "é": ["E\u0301"], "k": ["\u212a"]}


@st.composite
def spellings(draw, path):
    """Other names under which APFS opens `path`."""
    for plain, others in ALIKE.items():
        path = path.replace(plain, draw(st.sampled_from([plain, *others])))
    return draw(st.sampled_from(["", DATA, DATA.upper()])) + path


@pytest.fixture(scope="module")
def protected():
    with patch.dict(os.environ, HOME="/Users/jéss"):
        return Protected(Home("/Users/jéss/fi"))


@given(st.data())
def test_a_protected_file_is_known_under_each_of_its_names(protected, data):
    def spelt(name):
        return data.draw(spellings(f"/Users/jéss/{name}"))

    for name in ("p/.ssh", ".kube", "Library/Application Support/Firefox", "Library/Safari"):
        assert protected.secret(f"{(path := spelt(name))}/ß/b") == path
    assert protected.runs_later(path := spelt(".profile")) == path
    assert protected.runs_with_git(f"{(path := spelt('p/.husky'))}/x") == path
    assert protected.is_state(spelt("fi/identity"))
    assert is_project_secret(spelt("p/.pgpass"))
    assert not protected.secret(spelt("p/.sshd"))


@given(spellings("/Users/jéss/files/pass.key"))
def test_a_deny_rule_covers_each_name_and_an_allow_rule_only_its_own(path):
    for written in ("/Users/jéss/files", "/Users/*/ﬁles/**/paß.*", f"{DATA}/Users/jéss"):
        assert Rule("deny", path=written).covers(path)
    assert not Rule("deny", path="/Users/jéss/file").covers(path)
    own = "/Users/jéss/files"
    assert Rule("allow", path=own).covers(path) == path.startswith(own)
    assert Rule("deny", path="/stra?e").covers("/Straße")


def test_a_cancel_finds_processes_that_show_no_environment():
    """One is an orphan from the start. Another has its own session, and loses its parent later."""
    stubborn = "sh -c 'trap \"\" TERM; echo $$; exec sleep 600'"
    line = f"({stubborn} &); setsid {stubborn} & echo $$; wait"
    with (
        subprocess.Popen(["sleep", "600"], start_new_session=True) as other,
        subprocess.Popen(
            ["sh", "-c", 'setsid sh -c "$0"; :', line], stdout=subprocess.PIPE, process_group=0
        ) as supervisor,
        patch.object(psutil.Process, "environ", lambda _: {}),
    ):
        pids, mark = {int(supervisor.stdout.readline()) for _ in range(3)}, new_mark()

        def find():
            # Only what this test has started may be signalled, whatever is found.
            found = tree._members_by_kinship(mark, supervisor.pid, 0)
            assert other.pid not in found
            return found & pids

        try:
            assert find() == pids
            assert not trio.run(tree.end, find, 0.2)
            eventually(lambda: not any(map(is_alive, pids)), 5)
        finally:
            tree.send([other.pid, *filter(is_alive, pids)], signal.SIGKILL)


def test_what_a_command_has_left_in_its_session_is_found_after_its_end():
    line = "sleep 600 >/dev/null & echo $$ $!"
    said = subprocess.check_output(["sh", "-c", line], start_new_session=True)
    leader, left = map(int, said.split())
    try:
        assert tree._members_by_kinship(new_mark(), 0, leader) == {left}
    finally:
        os.kill(left, signal.SIGKILL)


@pytest.mark.parametrize("refusal", [None, errno.ENOTSUP])
async def test_a_sync_asks_the_drive_to_empty_its_cache(tmp_path, refusal):
    database = Database(str(tmp_path / "a.db"), ["CREATE TABLE a (b)"])
    with (
        patch("sys.platform", "darwin"),
        patch("fcntl.F_FULLFSYNC", 51, create=True),
        patch("fcntl.fcntl", side_effect=refusal and OSError(refusal, "a share")) as asked,
    ):
        await database.synced()
        replace_file(str(tmp_path / "settings"), b"new")
    assert [call.args[1] for call in asked.call_args_list] == [51] * 3
    assert database.read("PRAGMA fullfsync")[0][0] == 1
    database.close()


@pytest.mark.parametrize(("version", "warned"), [("14.6.1", False), ("15.0", True), ("26.2", True)])
def test_an_agent_that_may_lose_the_local_network_names_the_way_out(tmp_path, version, warned):
    with patch("platform.mac_ver", lambda: (version, (), "")):
        lacks = LaunchAgent(Home(tmp_path)).shortcomings()
    assert [mend.endswith("install --system") for _, mend in lacks] == [True] * warned


def test_the_launchd_daemon_runs_as_its_user_in_the_systems_domain(tmp_path, monkeypatch):
    for name, script in (
        ("launchctl", 'echo "$@" >> "$0.log"; [ $1 != print ]'),
        ("sudo", 'case $1 in --*) shift; esac; "$@"'),
    ):
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    job = LaunchDaemon(Home(tmp_path), str(tmp_path / "LaunchDaemons"))
    (tmp_path / "LaunchDaemons").mkdir()
    job.install()
    job.start()
    saved = plistlib.loads(job.saved().encode())
    assert saved["UserName"] == psutil.Process().username()
    assert saved["EnvironmentVariables"]["HOME"] == os.environ["HOME"]
    job.uninstall()
    assert not job.installed
    target = f"system/{saved['Label']}"
    assert (tmp_path / "launchctl.log").read_text().splitlines() == [
        *(f"{verb} {target}" for verb in ("bootout", "enable", "print")),
        f"bootstrap system {job.path}",
        *(f"{verb} {target}" for verb in ("kickstart", "bootout")),
    ]
