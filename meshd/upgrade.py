"""Restarting daemons from a client, also one that cannot hand its runs over.

`python -m meshd.upgrade` replaces such a daemon as soon as it has no runs.
"""

import math
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Final

from meshd.launch import (
    TRIAL_SECONDS,
    ask_daemon,
    own_mark,
    require_passed,
    start_daemon,
    start_detached,
    stop_daemon,
    trial_command,
)
from meshd_nodes.client.blocking import Mesh
from meshd_nodes.client.endpoint import not_running
from meshd_nodes.client.run import new_id
from meshd_nodes.home import Home
from meshd_nodes.platforms.marks import MARK_VARIABLE
from meshd_protocol import RELEASE
from meshd_protocol.errors import Code, MeshError

_RETURN_SECONDS: Final = 60.0
_AFRESH_SECONDS: Final = 10.0  # For a daemon to come back by itself, or through its service.
_AT_ONCE: Final = 64
_CANNOT_HAND_OVER: Final = (
    "The daemon is meshd 0.1.0, which cannot hand its runs over"
    if sys.platform != "win32"
    else "On Windows a daemon cannot hand its runs over"
)


def restart_peers(mesh: Mesh, peers: list[str], *, force: bool) -> dict[str, Any]:
    """Restart them all at once. Returns the plain `Restarted` of each, or its `MeshError`."""

    def outcome(peer: str) -> Any:
        try:
            return _restart_peer(mesh, peer, force)
        except MeshError as error:
            return error

    threads = ThreadPoolExecutor(_AT_ONCE)
    try:
        return dict(zip(peers, threads.map(outcome, peers), strict=True))
    finally:
        threads.shutdown(wait=False, cancel_futures=True)  # After Ctrl-C, closing `mesh` ends them.


def _restart_peer(mesh: Mesh, peer: str, force: bool) -> Any:
    mesh.request("peer.reach", {"peer": peer, "wait": False})
    request, deadline = {"id": new_id(), "force": force}, 0.0
    while not deadline or time.monotonic() < deadline:
        try:
            reply = mesh.request("restart", request, peer)
            return {"release": str(reply["release"]), "runs": int(reply["runs"])}
        except (LookupError, TypeError, ValueError):
            raise MeshError(Code.INVALID, f"{peer} sent a malformed reply.") from None
        except MeshError as error:
            if error.code == Code.UNKNOWN_METHOD:
                advice = f"Install one there, and then: meshd run {peer} -- meshd restart"
                is_old = "does not know" in error.message
                why = f"{peer} has a meshd that is too old to be restarted from afar. {advice}"
                raise (MeshError(error.code, why) if is_old else error) from None
            if error.code not in (Code.LINK_LOST, Code.UNREACHABLE):
                raise
        deadline = deadline or time.monotonic() + _RETURN_SECONDS
        time.sleep(0.1)
    raise MeshError(
        Code.UNREACHABLE,
        f"{peer} was asked to restart, and is not back after {_RETURN_SECONDS:g} s. "
        "`meshd peers` shows when it is.",
    )


def restart_here(home: Home, *, force: bool) -> dict[str, Any]:
    """Have the installed version run on `home`. Returns a plain `Restarted`, maybe with a note."""
    if not ask_daemon(home, "status"):
        start_daemon(home, {})
        return {"release": RELEASE, "runs": 0, "note": "No daemon was running. One is started."}
    request = {"id": new_id(), "force": force}
    try:
        restarted = ask_daemon(home, "restart", request)
    except MeshError as error:
        if error.code != Code.UNKNOWN_METHOD:
            raise
        return _stop_and_start(home, force=force)
    if not restarted:  # It went down on the way. The one that follows knows if that was the cause.
        deadline = time.monotonic() + _AFRESH_SECONDS
        while not ask_daemon(home, "status"):
            time.sleep(0.1)
            if time.monotonic() > deadline:
                start_daemon(home, {})
        restarted = ask_daemon(home, "restart", request)
    if not restarted:
        raise not_running()
    return dict(restarted)


def _stop_and_start(home: Home, *, force: bool) -> dict[str, Any]:
    try:
        tried = subprocess.run(trial_command({}), capture_output=True, timeout=TRIAL_SECONDS)
    except subprocess.TimeoutExpired:
        require_passed(b"", b"it hangs")
    require_passed(tried.stdout, tried.stderr)
    if own_mark():  # A stop would end this very command, and nothing would start the daemon.
        del os.environ[MARK_VARIABLE]
        start_detached(home, [sys.executable, "-P", "-m", "meshd.upgrade"], subprocess.DEVNULL)
        note = (
            f"{_CANNOT_HAND_OVER}. It will be replaced as soon as it has none, this one included."
        )
        return {"pending": True, "note": note}
    try:
        stop_daemon(home, force=force)
    except MeshError as error:
        if error.code != Code.BUSY:
            raise
        advice = "Wait for them, or cancel them with `meshd restart --force`."
        raise MeshError(error.code, f"{_CANNOT_HAND_OVER}, and has some. {advice}") from None
    start_daemon(home, {})
    note = f"{_CANNOT_HAND_OVER}, so it was stopped. This device now runs meshd {RELEASE}."
    return {"release": RELEASE, "runs": 0, "note": note}


def wait_until_idle(home: Home, seconds: float = math.inf) -> bool:
    """Wait until the daemon has no runs, or for `seconds`. False if it is stopped or replaced."""
    deadline = time.monotonic() + seconds
    first = ask_daemon(home, "status")
    while first and (status := ask_daemon(home, "status")) and status["pid"] == first["pid"]:
        if not status["runs"] or time.monotonic() > deadline:
            return True
        time.sleep(0.5)
    return False


def _replace_when_idle(home: Home) -> None:
    while wait_until_idle(home):
        try:
            _stop_and_start(home, force=False)
            return
        except MeshError as error:
            if error.code != Code.BUSY:
                sys.exit(f"meshd: {error}")


if __name__ == "__main__":
    _replace_when_idle(Home())
