"""The platform's sandbox for commands."""

import os
import subprocess
import sys
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Final, NamedTuple

import trio

from meshd_nodes.hand.paths import trusted_program
from meshd_nodes.hand.sandbox.periods import SANDBOXED
from meshd_nodes.hand.threads import read_in_thread
from meshd_nodes.platforms.macos import seatbelt as macos

if TYPE_CHECKING:
    from meshd_nodes.hand.sandbox.repositories import Repositories
    from meshd_nodes.hand.sandbox.view import View

_PROBE: Final = ("--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev")
_APPARMOR: Final = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns"
_ONLY_ADMIN: Final = "Only `admin` access can run commands here, outside any sandbox."
_works = False
_bubblewrap = ""


class Wrapper(NamedTuple):
    words: list[str]  # To put before the command.
    environment: dict[str, str]
    descriptors: list[int]
    stays: bool  # As the command's parent, instead of becoming the command.


class Aftermath(ExitStack):
    """What a sandbox leaves to be done once its command has ended."""

    def __init__(self) -> None:
        super().__init__()
        self.repositories: Repositories | None = None
        self.emptied: Callable[[], Awaitable[None]] = trio.lowlevel.checkpoint

    async def settle(self) -> list[str]:
        """Says what it had to undo. Cancelling a command does not get it past this."""
        with trio.CancelScope(shield=True):
            if self.repositories:
                await self.emptied()
                return await trio.to_thread.run_sync(self.repositories.check)
        return []


def wrap(
    view: "View",
    folder: str,
    cache: str,
    environment: dict[str, str],
    resources: ExitStack,
    aftermath: Aftermath,
    *,
    online: bool,
    git_config: str,
    masks: str,
) -> Wrapper:
    """`masks` is a folder of the sandbox's own. Emptying it unhides files from running commands."""
    aftermath.repositories = view.repositories
    aftermath.enter_context(SANDBOXED.running())
    if sys.platform == "linux":
        from meshd_nodes.hand.sandbox import bubblewrap

        words, descriptors = bubblewrap.wrap(
            _bubblewrap,
            view,
            folder,
            cache,
            environment,
            resources,
            online=online,
            git_config=git_config,
            store=masks,
        )
        if view.repositories:
            asking, report = bubblewrap.reporting(aftermath)
            aftermath.emptied = partial(bubblewrap.emptied, report)
            words, descriptors = [*asking, *words], [*descriptors, report]
        return Wrapper([_bubblewrap, *words], {}, descriptors, stays=True)
    from meshd_nodes.hand.sandbox import seatbelt

    # System Integrity Protection keeps the environment from loading code into sandbox-exec.
    words, inside = seatbelt.wrap(view, cache, environment, online=online, git_config=git_config)
    return Wrapper(words, inside, [], stays=False)


async def sandbox_problem(writable: Callable[[], tuple[str, ...]] = tuple) -> str:
    """Why commands cannot be sandboxed here, and how to mend it. Empty when they can.

    `writable` gives where sandboxed commands can write, and so could have put a false bubblewrap.
    """
    global _works, _bubblewrap
    if _works:
        return ""
    path = os.environ.get("PATH", os.defpath)
    _bubblewrap = await read_in_thread(lambda: trusted_program("bwrap", path, writable()))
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
    return ""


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
