"""A network namespace on Linux that has only a loopback, and that no process needs to keep alive.

It belongs to a user namespace, which is how a user who is not root can enter it. A process with
threads cannot do that, so the daemon has a short program make its sockets there.
"""

import os
import socket
import subprocess
import sys
from collections import defaultdict
from typing import Final, Self

import trio

from meshd_nodes.hand.environment import PYTHON
from meshd_nodes.hand.sandbox import availability
from meshd_protocol.errors import Code, MeshError

_SOCKETS_AT_ONCE: Final = 16
_ISOLATE: Final = ("--unshare-user-try", "--unshare-net", "--dev-bind", "/", "/")
# Sends its namespaces and some new sockets over its stdin. `socket` would double its start.
_PROGRAM: Final = """
import _socket as s, posix, sys
made = [posix.open("/proc/self/ns/" + name, 0) for name in ("net", "user")]
made += [s.socket(int(sys.argv[1])).detach() for _ in range(int(sys.argv[2]))]
rights = b"".join(each.to_bytes(4, sys.byteorder) for each in made)
s.socket(fileno=0).sendmsg([b"."], [(s.SOL_SOCKET, s.SCM_RIGHTS, rights)])
"""


class Namespace:
    """It lasts until `close`, and then for as long as a process or a socket is in it."""

    def __init__(self, descriptors: list[int]) -> None:
        """Takes the descriptors of the network namespace and of its user namespace."""
        self.descriptors = descriptors
        self._spare = defaultdict[int, list[int]](list)  # Unused sockets, by family.
        self._refilling = trio.Lock()

    @classmethod
    async def create(cls) -> tuple[Self, socket.socket]:
        """A new one, and a TCP socket in it. AppArmor may let only bubblewrap make one."""
        *own, first = await _make([availability.bubblewrap(), *_ISOLATE], socket.AF_INET, 1)
        return cls(own), socket.socket(fileno=first)

    @property
    def entry(self) -> list[str]:
        """The words to put before a command, to run it in there."""
        net, user = (f"/proc/{os.getpid()}/fd/{each}" for each in self.descriptors)
        words = [availability.nsenter(), f"--net={net}"]
        if not os.path.samefile(user, "/proc/self/ns/user"):  # Root can do without one.
            words += f"--user={user}", "--preserve-credentials"
        return [*words, "--"]

    async def socket(self, family: int) -> trio.socket.SocketType:
        """A new TCP socket in there."""
        async with self._refilling:
            if not (spare := self._spare[family]) and self.descriptors:
                net, user, *made = await _make(self.entry, family, _SOCKETS_AT_ONCE)
                os.close(net)
                os.close(user)
                spare += made
            if not self.descriptors:
                self.close()
                raise ConnectionRefusedError
            return trio.socket.socket(fileno=spare.pop())

    def close(self) -> None:
        for descriptors in (self.descriptors, *self._spare.values()):
            while descriptors:
                os.close(descriptors.pop())


async def _make(prefix: list[str], family: int, count: int) -> list[int]:
    ours, theirs = socket.socketpair()
    with ours, theirs:
        done = await trio.run_process(
            [*prefix, PYTHON, "-I", "-S", "-c", _PROGRAM, f"{family:d}", str(count)],
            stdin=theirs.fileno(),
            capture_stdout=True,
            stderr=subprocess.STDOUT,
            cwd="/",
            check=False,
        )
        if done.returncode:
            said = done.stdout.decode(errors="replace").strip().rpartition("\n")[2]
            raise MeshError(Code.NO_SANDBOX, f"The sandbox's loopback failed: {said:.200}")
        if sys.platform == "win32":
            raise NotImplementedError
        made = socket.recv_fds(ours, 1, count + 2)[1]
    for descriptor in made:
        os.set_inheritable(descriptor, False)
    return made
