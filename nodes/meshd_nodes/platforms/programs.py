"""Running the system's own administration programs."""

import shlex
import subprocess

from meshd_protocol.errors import Code, MeshError

_PROGRAM_TIMEOUT = 120  # Someone may have to type a password.


def run(*argv: str) -> str:
    """Run a program, and return what it prints. Raises `MeshError` if it fails."""
    status, said = attempt(*argv)
    if status:
        raise MeshError(Code.FAILED, f"`{shlex.join(argv)}` failed: {said or status}")
    return said


def attempt(*argv: str) -> tuple[int, str]:
    """Run a program, and return its exit status and output. 127 if it cannot run, or hangs."""
    try:
        done = subprocess.run(
            argv,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            timeout=_PROGRAM_TIMEOUT,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return 127, getattr(error, "strerror", None) or str(error)
    return done.returncode, done.stdout.strip()


def powershell(script: str) -> str:
    """What a script prints, or nothing if it fails. Unlike older programs, it is not translated."""
    status, said = attempt("powershell", "-NoProfile", "-NonInteractive", "-Command", script)
    return "" if status else said
