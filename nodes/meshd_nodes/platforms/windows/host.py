"""`platforms.host` on Windows. The POSIX module states the contracts."""

import os
import select
import socket
import stat
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, Final, NoReturn

from meshd_nodes.platforms.windows import names

assert sys.platform == "win32"

import msvcrt

_NEW_PROCESS_GROUP: Final = 0x200
_NO_WINDOW: Final = 0x08000000
_UTF8: Final = 65001
_TERMINAL_INPUT: Final = 0x200  # And no line editing, echo or Ctrl-C handling.
_TERMINAL_OUTPUT: Final = 0x1 | 0x4 | 0x8  # Obey escapes, and do not add carriage returns.
_POLL: Final = 0.1
_PROGRAMS: Final = (".com", ".exe", ".bat", ".cmd")
_ACCOUNT: Final = (
    *("SYSTEMROOT", "SYSTEMDRIVE", "WINDIR", "COMSPEC", "PATH", "PATHEXT", "TEMP", "TMP", "OS"),
    *("USERNAME", "USERDOMAIN", "USERPROFILE", "HOMEDRIVE", "HOMEPATH", "COMPUTERNAME"),
    *("APPDATA", "LOCALAPPDATA", "PROGRAMDATA", "PROGRAMFILES", "PROGRAMFILES(X86)"),
    *("PROGRAMW6432", "PSMODULEPATH", "PROCESSOR_ARCHITECTURE", "NUMBER_OF_PROCESSORS"),
)

BINARY: Final = os.O_BINARY
DETACHED: Final[dict[str, Any]] = {"creationflags": _NEW_PROCESS_GROUP | _NO_WINDOW}
LOCAL_FAMILY: Final = socket.AF_INET

require_plain_path = names.require_plain_path


def read_at(file: int, size: int, offset: int, /) -> bytes:
    os.lseek(file, offset, os.SEEK_SET)
    return os.read(file, size)


def write_at(file: int, data: bytes | bytearray | memoryview, offset: int, /) -> int:
    os.lseek(file, offset, os.SEEK_SET)
    return os.write(file, data)


def try_lock(file: int) -> bool:
    try:
        msvcrt.locking(file, msvcrt.LK_NBLCK, 1)
    except OSError:
        return False
    return True


def wait_for_lock(file: int) -> None:
    while not try_lock(file):
        time.sleep(_POLL)
    msvcrt.locking(file, msvcrt.LK_UNLCK, 1)


def make_private(folder: str) -> None:
    """Give the folder an access list, which what is made in it inherits. Modes mean nothing."""
    import win32api
    import win32security as security

    token = security.OpenProcessToken(win32api.GetCurrentProcess(), security.TOKEN_QUERY)
    user = security.ConvertSidToStringSid(
        security.GetTokenInformation(token, security.TokenUser)[0]
    )
    descriptor = security.ConvertStringSecurityDescriptorToSecurityDescriptor(
        f"D:P(A;OICI;FA;;;SY)(A;OICI;FA;;;{user})", security.SDDL_REVISION_1
    )
    parts = security.DACL_SECURITY_INFORMATION | security.PROTECTED_DACL_SECURITY_INFORMATION
    allowed = descriptor.GetSecurityDescriptorDacl()
    security.SetNamedSecurityInfo(folder, security.SE_FILE_OBJECT, parts, None, None, allowed, None)


def prepare_daemon() -> None:
    # Otherwise a program is looked for in the current folder before PATH.
    os.environ["NODEFAULTCURRENTDIRECTORYINEXEPATH"] = "1"


def become(command: list[str]) -> NoReturn:
    import signal
    import subprocess

    signal.signal(signal.SIGINT, lambda *_: None)  # The child shares the console, and gets it too.
    sys.exit(subprocess.call(command))


def account() -> dict[str, str]:
    return {name: os.environ[name] for name in _ACCOUNT if name in os.environ}


def git_bash() -> str:
    """The path of Git's bash, or nothing. Rules read shell lines as bash does, so it must be."""
    import shutil

    folder = shutil.which("git") or ""
    for _ in range(3):  # git.exe is in cmd, bin or mingw64\bin. The bash on PATH is WSL's.
        folder = os.path.dirname(folder)
        if folder and os.path.isfile(bash := os.path.join(folder, "bin", "bash.exe")):
            return bash
    return ""


def program_at(path: str) -> str:
    endings = [""] if path.lower().endswith(_PROGRAMS) else _PROGRAMS
    return next(filter(os.path.isfile, (path + ending for ending in endings)), "")


def program_name(word: str) -> str:
    name = os.path.basename(word).rstrip(". ").lower()
    return name.rpartition(".")[0] if name.endswith(_PROGRAMS) else name


def is_null_device(facts: os.stat_result) -> bool:
    return stat.S_ISCHR(facts.st_mode)


def raw_terminal(restore: ExitStack) -> None:
    import ctypes
    from ctypes import wintypes

    console = ctypes.windll.kernel32
    for file, mode in ((0, _TERMINAL_INPUT), (1, _TERMINAL_OUTPUT)):
        handle, before = wintypes.HANDLE(msvcrt.get_osfhandle(file)), wintypes.DWORD()
        if console.GetConsoleMode(handle, ctypes.byref(before)):
            restore.callback(console.SetConsoleMode, handle, before)
            console.SetConsoleMode(handle, mode)
    restore.callback(console.SetConsoleCP, console.GetConsoleCP())
    restore.callback(console.SetConsoleOutputCP, console.GetConsoleOutputCP())
    console.SetConsoleCP(_UTF8)
    console.SetConsoleOutputCP(_UTF8)


def discard_typed() -> None:
    while msvcrt.kbhit():
        msvcrt.getwch()


def after_interrupts(action: Callable[[], None]) -> Callable[[], None]:
    def trigger() -> None:
        time.sleep(3 * _POLL)  # Ctrl-C comes on a thread of its own, in no order.
        action()

    return trigger


def wait_interruptibly(connected: socket.socket) -> None:
    while connected.fileno() >= 0 and not select.select([connected], [], [], _POLL)[0]:
        pass
