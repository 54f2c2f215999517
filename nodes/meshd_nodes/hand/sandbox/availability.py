"""Whether commands can be sandboxed on this machine."""

import os
import subprocess
import sys
from collections.abc import Callable
from typing import Final

import trio

from meshd_nodes.hand.paths import trusted_program
from meshd_nodes.hand.threads import read_in_thread
from meshd_nodes.platforms.macos import seatbelt as macos

_PROBE: Final = ("--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev")
_APPARMOR: Final = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns"
_ONLY_ADMIN: Final = "Only `admin` access can run commands here, outside any sandbox."
_works = False
_bubblewrap = ""
_nsenter = ""


def bubblewrap() -> str:
    """The program that `sandbox_problem` has found to work."""
    return _bubblewrap


def nsenter() -> str:
    """The program that starts bubblewrap on a shared loopback. `sandbox_problem` has found it."""
    return _nsenter


async def sandbox_problem(writable: Callable[[], tuple[str, ...]] = tuple) -> str:
    """Why commands cannot be sandboxed here, and how to mend it. Empty when they can.

    `writable` gives where sandboxed commands can write, and so could have put a false bubblewrap.
    """
    global _works, _bubblewrap, _nsenter
    if _works:
        return ""
    path = os.environ.get("PATH", os.defpath)
    _bubblewrap = await read_in_thread(lambda: trusted_program("bwrap", path, writable()))
    _nsenter = await read_in_thread(lambda: trusted_program("nsenter", path, writable()))
    probe = {"linux": _try_bubblewrap, "darwin": _try_seatbelt}.get(sys.platform)
    problem = await probe() if probe else f"meshd has no sandbox for this system. {_ONLY_ADMIN}"
    _works = not problem
    return problem


async def _try_bubblewrap() -> str:
    if not (program := _bubblewrap):
        return "bubblewrap is not installed. To mend: sudo apt install bubblewrap"
    failed, said = await _try(program, *_PROBE, program, "--help")
    if failed:
        if os.path.exists(_APPARMOR):
            remedy = (
                "sudo apt install apparmor-profiles && sudo install -m 644 /usr/share/apparmor/"
                "extra-profiles/bwrap-userns-restrict /etc/apparmor.d/ && "
                "sudo systemctl reload apparmor"
            )
        else:
            remedy = "sudo sysctl user.max_user_namespaces=15000 kernel.unprivileged_userns_clone=1"
        return f"bubblewrap is blocked ({said:.200}). To mend: {remedy}"
    if "--bind-fd" not in said:
        return "bubblewrap is too old. To mend: sudo apt install --only-upgrade bubblewrap"
    return "" if _nsenter else "nsenter is not installed. To mend: sudo apt install util-linux"


async def _try_seatbelt() -> str:
    """With a profile of the real kind, so that one which this macOS rejects is found out here."""
    system = dict.fromkeys(map(os.path.realpath, ("/usr", *macos.SYSTEM)), True)
    text = macos.profile(system, {}, [], "/var/empty", online=True)
    failed, said = await _try(macos.PROGRAM, "-p", text, "--", "/usr/bin/true")
    return f"Seatbelt does not work ({said:.200}). {_ONLY_ADMIN}" if failed else ""


async def _try(*argv: str) -> tuple[bool, str]:
    try:
        done = await trio.run_process(
            argv, capture_stdout=True, stderr=subprocess.STDOUT, check=False
        )
    except OSError as error:
        return True, str(error)
    return bool(done.returncode), done.stdout.decode(errors="replace").strip()
