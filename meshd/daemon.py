"""The daemon: the one place where roles are wired together.

`python -m meshd.daemon` runs it. `launch` starts it so, and so do the services of `services/`.
"""

import gc
import json
import linecache
import os
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Final, Protocol, cast

import trio
from attrs import evolve

from meshd.config import Config, config_toml, follow_rename, load_config, mind_settings
from meshd.encoding import restart_in_utf8
from meshd.installation import Installation
from meshd.launch import OUTDATED
from meshd.lock import hold_lock
from meshd.logs import log, start_logging
from meshd.page.keeper import PageKeeper
from meshd.push.pusher import Pusher
from meshd.restart import Restarter, is_handed_over, start_afresh, take_handover
from meshd_nodes import proxies
from meshd_nodes.hand.policy.file import PolicyFile
from meshd_nodes.hand.policy.toml import BLANK, policy_toml
from meshd_nodes.hand.sandbox.availability import sandbox_problem
from meshd_nodes.home import Home, replace_file
from meshd_nodes.mesh.device import Device, load_identity
from meshd_nodes.mesh.node import Node
from meshd_nodes.mesh.rekey import rekey
from meshd_nodes.mesh.rpc.connection import ServerChannel
from meshd_nodes.mesh.rpc.local_socket import LocalSocket
from meshd_nodes.mesh.transport.addresses import DEFAULT_PORT, Address, listen
from meshd_nodes.mesh.transport.network import TcpNetwork
from meshd_nodes.platforms.host import prepare_daemon
from meshd_nodes.platforms.linux.heap import return_freed_memory
from meshd_nodes.platforms.linux.readiness import announce_ready
from meshd_protocol import RELEASE, methods
from meshd_protocol.errors import Code, MeshError, first_error
from meshd_protocol.handover import VERSION, Handover, Keep
from meshd_protocol.messages.admin import DaemonStatus, Down
from meshd_protocol.messages.enrolment import Rekey
from meshd_protocol.messages.links import Empty

if TYPE_CHECKING:
    from meshd_nodes.hand.hand import Hand
    from meshd_nodes.mind.mind import Mind

_LAST_REPLIES_DELAY: Final = 0.05  # Seconds before the end, so that they can be sent.


class RoleService(Protocol):
    """What the daemon needs of a Hand, a Mind or another part that it starts and stops."""

    @property
    def active(self) -> int:
        """How many pieces of work a stop would cut short."""

    async def start(self) -> None: ...

    async def stop(self) -> None: ...


class Daemon:
    """One device's mesh node and roles, from their start to an orderly stop.

    Making it takes the port, and at the first start writes the device's key and a blank policy. It
    serves the methods `status` and `down` itself. `resources` closes what it has opened. `taken`
    is what the daemon before has handed over at a restart.
    """

    def __init__(
        self, home: Home, config: Config, resources: ExitStack, taken: Handover | None = None
    ) -> None:
        if not os.path.exists(key := home.path("identity")) and not os.path.exists(home.policy):
            policy_toml(home.policy).save(BLANK)
        self._config = config
        self._resources = resources
        self._device = Device(home, load_identity(key), config.name, [*config.roles], config.limits)
        self._taken = taken
        if taken:  # The journal is the same, so a call that it lacks has not run.
            self._device = evolve(self._device, epoch=taken.epoch)
        self._port = socket.socket(fileno=taken.port) if taken else _listen(home, config.listen)
        self._network = TcpNetwork(resources.enter_context(self._port))
        self._hand: Hand | None = None
        self._mind: Mind | None = None
        self._policy = PolicyFile(self._device, sandbox_problem)
        self._roles: list[RoleService] = []
        self._failures: Callable[[], list[str]] = list
        self._stopping = trio.Event()

    async def rehearse(self) -> None:
        """Make every part, which opens and migrates its state, and start none."""
        async with trio.open_nursery() as nursery:
            nursery.cancel_scope.cancel()
            self._make_parts(nursery)

    async def run(self, lock: int, ready: Callable[[], None]) -> None:
        """Start everything, call `ready` once clients can connect, and serve until stopped.

        `meshd down`, SIGINT or SIGTERM stops the roles in reverse order, within a bounded time.
        """
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._stop_on_signal)
            nursery.start_soon(return_freed_memory)
            self._make_parts(nursery)
            self._node.health.checks.append(Installation(self._device.home.state).problem)
            taken, self._taken = self._taken, None
            local = LocalSocket(self._device, self._node.dispatcher, taken.local if taken else None)
            self._serve_restart(lock, local, taken)
            if taken:
                await self._take_over(taken, local)
                taken = None  # It can hold much input.
            for role in self._roles:
                await role.start()
            self._node.start(discovery=self._config.discovery)
            await nursery.start(local.run)
            if self._hand:
                self._hand.restart.succeeded()
            log.info("up", name=self._device.name, port=self._network.port)
            linecache.clearcache()  # attrs keeps the source of all that it generates there.
            gc.collect()
            gc.freeze()  # What start-up made is here to stay, so collections can skip it.
            ready()
            announce_ready()
            await self._stopping.wait()
            with trio.move_on_after(self._device.limits.kill_grace_seconds + 5):
                for role in reversed(self._roles):
                    await role.stop()
            await trio.sleep(_LAST_REPLIES_DELAY)
            log.info("down")
            nursery.cancel_scope.cancel()

    def _make_parts(self, nursery: trio.Nursery) -> None:
        self._node = Node(self._device, self._policy, self._network, nursery, self._resources)
        self._node.dispatcher.serve(methods.STATUS, self._status)
        self._node.dispatcher.serve(methods.DOWN, self._down)
        self._node.dispatcher.serve(methods.REKEY, self._rekey)
        self._node.roster.on_rename.append(partial(follow_rename, self._device.home))
        self._page = PageKeeper(self._config.web, self._taken.page if self._taken else 0, nursery)
        self._node.dispatcher.serve(methods.WEB_APPLY, self._apply_web)
        pusher = Pusher(self._device, nursery)
        self._node.on_erase.append(pusher.erase)
        self._node.health.checks += [self._page.problem, pusher.problem]
        self._roles = [*self._make_roles(nursery), self._page, pusher]

    def _serve_restart(self, lock: int, local: LocalSocket, taken: Handover | None) -> None:
        hand_over = partial(self._hand_over, lock, local)
        restarter = Restarter(self._node, self._config, self._policy, taken, hand_over)
        restarter.obstacles.append(local.obstacles)
        if self._hand:
            part = self._hand.restart
            restarter.obstacles.append(part.obstacles)
            restarter.pause, restarter.interrupt = part.paused, part.interrupt
            restarter.audited = part.audited
        if mind := self._mind:
            restarter.obstacles.append(mind.obstacles)
            restarter.has_turns = lambda: bool(mind.active)
        self._node.dispatcher.serve(methods.RESTART, restarter.restart)

    def _hand_over(self, lock: int, local: LocalSocket, keep: Keep, ids: list[str]) -> Handover:
        from meshd_nodes.platforms.children import hand_over_origins

        if self._stopping.is_set():
            raise MeshError(Code.BUSY, "It is shutting down.")
        return Handover(
            version=VERSION,
            descriptors=[],
            requests=ids,
            epoch=self._device.epoch,
            lock=keep(lock),
            port=keep(self._port.fileno()),
            local=local.hand_over(keep),
            origins=hand_over_origins(keep),
            hand=self._hand.restart.hand_over(keep) if self._hand else None,
            turns=self._mind.hand_over() if self._mind else [],
            page=self._page.pid,
        )

    async def _take_over(self, taken: Handover, local: LocalSocket) -> None:
        from meshd_nodes.platforms.children import adopt_origins

        if self._hand and taken.hand:
            await self._hand.restart.adopt(taken.hand)
        adopt_origins(taken.origins)
        if self._mind:
            self._mind.adopt(taken.turns)
        for client in taken.local.clients:
            self._node.calls.adopt_writer(local.adopt(client), client.piped)

    def _make_roles(self, nursery: trio.Nursery) -> list[RoleService]:
        """Make the configured roles, in the order of their start. The others are not imported."""
        roles: list[RoleService] = []
        if "hand" in self._config.roles:
            from meshd_nodes.hand.hand import Hand

            own = (self._config.tools, self._config.agents)
            self._hand = Hand(self._node, self._policy, nursery, self._resources, *own)
            roles.append(self._hand)
        if "mind" in self._config.roles:
            from meshd_nodes.mind.mind import Mind

            settings = mind_settings(self._device.home)
            mind = self._mind = Mind(self._node, self._policy, settings, nursery, self._resources)
            roles.append(mind)
            self._failures = mind.problems
        if "face" in self._config.roles and self._config.notifications:
            from meshd_nodes.face.notifier import Notifier

            roles.append(Notifier(self._device.attention, nursery))
        return roles

    @property
    def _active(self) -> int:
        return max(sum(role.active for role in self._roles), self._node.calls.followed)

    async def _status(self, _: Empty, channel: ServerChannel) -> DaemonStatus:
        node, problems = self._node, await self._node.health.problems()
        if channel.caller.origin == "direct":  # They can quote the owner's commands.
            problems += self._failures()
            problems += [line for notice in node.notices for line in notice()]
        return DaemonStatus(
            name=self._device.name,
            id=self._device.id,
            pid=os.getpid(),
            port=self._network.port,
            roles=self._device.roles,
            listen=self._config.listen,
            discovery=self._config.discovery,
            settings=self._config.fingerprint,
            peers=sum(not peer.promised for peer in node.peers),
            online=sum(node.links.standing(peer) is not None for peer in node.peers),
            runs=self._active,
            problems=problems,
            revocations=node.revoker.outstanding,
            release=RELEASE,
            outdated=OUTDATED in problems,
            page=self._page.url(self._device.home),
        )

    async def _down(self, request: Down, _: ServerChannel) -> Empty:
        if request.mark and self._hand and self._hand.has_run(request.mark):
            raise MeshError(
                Code.BUSY,
                "This command is one of the daemon's runs, so it would end here, and nothing after "
                "it could start meshd again. Use `meshd restart`, which keeps runs going. To stop "
                "it all the same: meshd down --force --stay-down",
            )
        if self._active and not request.force:
            raise MeshError(
                Code.BUSY,
                f"Runs are active ({self._active}). Wait for them, or use `meshd down --force`. "
                "`meshd restart` starts the installed version, and keeps them going.",
            )
        self._stopping.set()
        return Empty()

    async def _apply_web(self, request: Empty, _: ServerChannel) -> Empty:
        self._config = evolve(self._config, web=load_config(self._device.home, {}).web)
        await self._page.apply(self._config.web)
        return Empty()

    async def _rekey(self, request: Rekey, _: ServerChannel) -> Empty:
        # Peers' runs go on under a key that they accept. A turn belongs to the key that sent it.
        if busy := self._active if request.fresh else self._mind and self._mind.active:
            raise MeshError(
                Code.BUSY,
                f"Work is active that would not outlast a new key ({busy}). Wait for it, or stop "
                "it. For --fresh, be at the device itself, since no peer can reach it afterwards.",
            )
        rekey(self._node, request)
        return Empty()

    async def _stop_on_signal(self) -> None:
        with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
            async for _ in signals:
                self._stopping.set()


def _listen(home: Home, setting: str) -> socket.socket:
    """Open the port for peers. If `setting` has none, prefer the last one, which peers remember."""
    host, port = Address.parse(setting) if setting else ("", 0)
    last = 0
    with suppress(OSError, ValueError), open(home.path("port")) as file:
        last = int(file.read())
    choices = [port] if port else [*filter(None, [last, not setting and DEFAULT_PORT]), 0]
    for choice in choices:
        try:
            listener = listen(Address(host, choice))
        except (OSError, UnicodeError, OverflowError) as error:
            cause = getattr(error, "strerror", None) or error
            continue
        if (taken := listener.getsockname()[1]) != last:
            with suppress(OSError):
                replace_file(home.path("port"), str(taken).encode())
        return listener
    raise MeshError(
        Code.BAD_CONFIG,
        f"Cannot listen on {setting}: {cause}. Choose another with `meshd up --listen HOST:PORT`.",
    )


async def _serve(options: dict[str, Any], report: Callable[[object], None], quiet: bool) -> None:
    home = Home()
    home.create()
    taken = take_handover()
    lock = taken.lock if taken else hold_lock(home)
    config = load_config(home, options)
    proxies.adopt(home)
    start_logging(home.log, also_to_stderr=not quiet)
    with ExitStack() as resources:
        daemon = Daemon(home, config, resources, taken)
        del taken
        if options:  # Only now, so that options that do not work are not remembered.
            config_toml(home).edit(lambda document: document.update(options))
        await daemon.run(lock, lambda: report({}))


def main(options: str = "{}", flag: str = "") -> int:
    """Run the daemon with the `options` of `meshd up`, as JSON. Returns the exit status.

    With `--report`, one line on stdout tells whoever started it `{}`, or what went wrong.
    """
    reports, takes_over = flag == "--report", is_handed_over()

    def report(problem: Any) -> None:
        nonlocal reports, takes_over
        takes_over = False
        if reports:
            reports = False  # Whoever started it reads one line. A later failure goes to stderr.
            with suppress(OSError):
                os.write(1, json.dumps(problem).encode() + b"\n")
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        elif problem:
            print(f"meshd: {problem['message']}", file=sys.stderr)

    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Until it is up, Ctrl-C ends it as SIGTERM does.
    restart_in_utf8()
    prepare_daemon()
    sys.setswitchinterval(0.0005)  # A busy thread holds the event loop up for this long, each time.
    try:
        try:
            trio.run(_serve, json.loads(options), report, reports)
        except Exception:
            if takes_over:
                start_afresh()
            raise
        return 0
    except* MeshError as group:
        report(cast(MeshError, first_error(group)).as_dict())
    except* OSError as group:
        report(MeshError(Code.STORAGE, f"meshd cannot run: {first_error(group)}").as_dict())
    return 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
