"""Starting and stopping the daemon from a client."""

import os
import socket
import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Final

from meshd.lock import wait_for_exit
from meshd_nodes.client.blocking import Mesh
from meshd_nodes.client.endpoint import open_socket
from meshd_nodes.home import Home, private
from meshd_nodes.platforms import host
from meshd_protocol.errors import Code, MeshError

if TYPE_CHECKING:
    import subprocess

    from meshd.services.base import Service

_START_TIMEOUT: Final = 30.0
TRIAL_SECONDS: Final = 300.0
OUTDATED: Final = "Another meshd has been installed since the daemon started. Run: meshd restart"


def reach_daemon(
    folder: str | os.PathLike[str] | None = None, origin: str = "direct", scope: str = ""
) -> socket.socket:
    """A socket that is logged in to the daemon, which is started if it is not running."""
    if origin not in ("direct", "model") or len(scope) > 256:
        raise MeshError(Code.USAGE, "The origin is 'direct' or 'model', and a scope is short.")
    home = Home(folder)
    try:
        return open_socket(home, origin, scope)
    except MeshError as error:
        if error.code != Code.NO_DAEMON:
            raise
    start_daemon(home, {})
    print("meshd: started the daemon (`meshd down` stops it)", file=sys.stderr)
    return open_socket(home, origin, scope)


def daemon_command(options: dict[str, Any], *flags: str) -> list[str]:
    """The command line that runs the daemon with the `options` of `meshd up`."""
    import json

    # -P: a file in the current folder must not stand in for a module.
    return [sys.executable, "-P", "-m", "meshd.daemon", json.dumps(options), *flags]


def trial_command(running: dict[str, Any]) -> list[str]:
    """The command line that tries the installed version. `meshd.trial` describes it."""
    import json

    return [sys.executable, "-P", "-m", "meshd.trial", json.dumps(running)]


def require_passed(stdout: bytes, stderr: bytes) -> None:
    """Raise unless this output of `trial_command` says that all is well."""
    import json

    try:
        problem = json.loads(stdout.splitlines()[-1])
    except (IndexError, ValueError):
        cause = os.fsdecode(stderr).strip().rpartition("\n")[2] or "it ended without a word"
        problem = {"code": Code.VERSION, "message": f"{cause:.500}. Install meshd again."}
    if problem:
        what = "The installed version cannot start, so the daemon goes on as it was"
        raise MeshError(problem["code"], f"{what}: {problem['message']}")


def own_mark() -> int:
    """The mark of the run that this process is a part of, or 0."""
    from meshd_nodes.platforms.marks import MARK_VARIABLE

    mark = os.environ.get(MARK_VARIABLE, "")
    return int(mark) if mark.isdecimal() and len(mark) < 20 and int(mark) < 2**63 else 0


def ask_daemon(home: Home, method: str, body: object = None) -> Any:
    """Send one request, and return its plain reply. None if no daemon runs: this starts none."""
    try:
        with Mesh(open_socket(home)) as mesh:
            return mesh.request(method, body)
    except MeshError as error:
        if error.code != Code.NO_DAEMON:
            raise
        return None


def stop_daemon(home: Home, *, force: bool, mark: int = 0) -> bool:
    """Stop the daemon and wait until it has exited. False if none was running.

    It raises `busy` while the run with `mark` is active, and without `force` while any is.
    """
    if ask_daemon(home, "down", {"force": force, "mark": mark}) is None:
        return False
    wait_for_exit(home)
    return True


def keep_proxies(home: Home) -> None:
    """Keep this shell's proxy and certificate settings for the daemon, and say what changed."""
    from meshd_nodes import proxies

    if change := proxies.keep(home):
        print(f"meshd: {change}", file=sys.stderr)


def start_daemon(home: Home, options: dict[str, Any]) -> None:
    """Start the daemon, and return once it answers. Raises what kept it from starting.

    It goes through the daemon's service if one is installed, unless there are `options` to try.
    """
    from meshd.services import installed_service

    if options or not (service := installed_service(home)):
        return _start_directly(home, options)
    try:
        start_service(home, service)
    except MeshError as error:
        _start_directly(home, {})  # If the daemon itself is at fault, this says how.
        print(f"meshd: started outside its {service.kind}. {error}", file=sys.stderr)


def start_service(home: Home, service: "Service") -> None:
    """Start `service`, and wait until its daemon answers. On failure, stop it and raise."""
    deadline = time.monotonic() + _START_TIMEOUT
    try:
        service.start()
        while not _answers(home):
            if time.monotonic() > deadline:
                raise MeshError(Code.FAILED, "The service does not start. Try `meshd doctor`.")
            time.sleep(0.2)
            if service.state() == "stopped":  # It took the last daemon for still running.
                service.start()
    except MeshError:
        with suppress(MeshError):  # Or it would go on trying.
            service.stop()
        raise


def _start_directly(home: Home, options: dict[str, Any]) -> None:
    """Start the daemon as a detached process, and return once a daemon answers.

    That may be another one, which was started at the same moment.
    """
    deadline = time.monotonic() + _START_TIMEOUT
    while (error := _try_to_start(home, options)) and not _answers(home):
        if error.code != Code.BUSY or time.monotonic() > deadline:
            raise error
        time.sleep(0.1)


def _try_to_start(home: Home, options: dict[str, Any]) -> MeshError | None:
    """Start one daemon process. Returns the error that it reports, or None if it is up."""
    import json
    import subprocess

    daemon = start_detached(home, daemon_command(options, "--report"), subprocess.PIPE)
    assert daemon.stdout
    with daemon.stdout as pipe:
        report = pipe.readline()
    if not report:
        crash_log = home.path("crash.log")
        return MeshError(Code.INTERNAL, f"The daemon ended as it started. See {crash_log}.")
    problem = json.loads(report)
    return MeshError(**problem) if problem else None


def start_detached(home: Home, command: list[str], stdout: int) -> "subprocess.Popen[bytes]":
    """Start a program for `home` that outlives this one. Its errors go to crash.log."""
    import subprocess
    import threading

    home.create()
    with open(home.path("crash.log"), "ab", opener=private) as errors:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=errors,
            env={**os.environ, **({"MESHD_HOME": home.state} if home.chosen else {})},
            cwd=os.path.abspath(os.sep),
            **host.DETACHED,
        )
    threading.Thread(target=process.wait, daemon=True).start()  # So that it leaves no zombie.
    return process


def _answers(home: Home) -> bool:
    try:
        open_socket(home).close()
    except MeshError:
        return False
    return True
