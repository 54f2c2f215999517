"""`platforms.host` on Linux and macOS."""

import os
import signal
import socket
import stat
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any, Final, NoReturn

assert sys.platform != "win32"

BINARY: Final = 0  # A flag for `os.open`.
DETACHED: Final[dict[str, Any]] = {"start_new_session": True}  # Options for `Popen`.
LOCAL_FAMILY: Final = socket.AF_UNIX

read_at = os.pread
write_at = os.pwrite


def try_lock(file: int) -> bool:
    """Lock a file until it is closed or the process ends. False if another holds the lock."""
    import fcntl

    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def wait_for_lock(file: int) -> None:
    """Block until nobody holds the lock of `try_lock`."""
    import fcntl

    fcntl.flock(file, fcntl.LOCK_SH)


def make_private(folder: str) -> None:
    """Close a folder to other users."""
    os.chmod(folder, 0o700)


def prepare_daemon() -> None:
    """Set this process's signals and limits, whatever it inherited from its starter."""
    import resource

    # Commands would inherit an ignored signal, as from `nohup` or a shell's `&`.
    signal.signal(signal.SIGHUP, lambda *_: None)
    signal.signal(signal.SIGQUIT, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):  # Each run needs several descriptors.
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 10240)), hard))


def become(command: list[str]) -> NoReturn:
    """Replace this process with `command`."""
    os.execv(command[0], command)


def account() -> dict[str, str]:
    """The variables without which the user's programs do not work."""
    import pwd

    try:
        user = pwd.getpwuid(os.getuid())
    except KeyError:  # A container's bare user id.
        return {"SHELL": "/bin/sh", "HOME": os.path.expanduser("~")}
    name = user.pw_name
    return {"HOME": user.pw_dir, "USER": name, "LOGNAME": name, "SHELL": user.pw_shell or "/bin/sh"}


def program_at(path: str) -> str:
    """The program that `path` stands for. Empty if there is none."""
    return path if os.access(path, os.X_OK) and not os.path.isdir(path) else ""


def program_name(word: str) -> str:
    """The name by which a rule knows the program `word`."""
    return os.path.basename(word)


def require_plain_path(path: str) -> None:
    """Refuse a path that is another name for a file, or for a device. Here none is."""


def is_null_device(facts: os.stat_result) -> bool:
    return stat.S_ISCHR(facts.st_mode) and facts.st_rdev == os.stat(os.devnull).st_rdev


def raw_terminal(restore: ExitStack) -> None:
    """Put stdin's terminal in raw mode, until `restore` is closed."""
    import termios
    import tty

    restore.callback(termios.tcsetattr, 0, termios.TCSADRAIN, termios.tcgetattr(0))
    tty.setraw(0, termios.TCSADRAIN)


def discard_typed() -> None:
    """Drop the keys that were typed and not yet read."""
    import termios

    with suppress(termios.error):
        termios.tcflush(0, termios.TCIFLUSH)


def after_interrupts(action: Callable[[], None]) -> Callable[[], None]:
    """Return a function with which any thread can have `action` run.

    If a Ctrl-C is on its way, that signal's handler runs first.
    """
    signal.signal(signal.SIGURG, lambda *_: action())  # Handlers run in the order of their numbers.
    return lambda: os.kill(os.getpid(), signal.SIGURG)


def wait_interruptibly(connected: socket.socket) -> None:
    """Wait until `recv` would not block. Ctrl-C is handled meanwhile, and loses no data."""
    connected.recv(1, socket.MSG_PEEK)
