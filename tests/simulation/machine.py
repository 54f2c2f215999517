"""A simulated machine. It runs the real daemon's parts, again after each crash."""

import os
import shutil
from contextlib import ExitStack
from contextvars import ContextVar
from functools import cache, partial

import trio

from meshd_nodes.changes import Changes
from meshd_nodes.hand.hand import Hand
from meshd_nodes.hand.policy.rules import PeerPolicy, Policy, Rule
from meshd_nodes.home import Home
from meshd_nodes.limits import Limits
from meshd_nodes.mesh.device import Device
from meshd_nodes.mesh.node import Node
from meshd_nodes.mesh.peers import Peer
from meshd_nodes.mesh.rpc.connection import Caller, Connection
from meshd_nodes.mind.mind import Mind
from meshd_nodes.mind.settings import MindSettings
from meshd_protocol.crypto.identity import Identity
from meshd_protocol.errors import MeshError
from tests.simulation import disk, programs, wires
from tests.simulation.history import SIDES

LIFE = ContextVar("life")  # Of the daemon that the current task belongs to.
IDENTITIES = {name: Identity(name.encode().ljust(64, b"k")) for name in SIDES}
_home = cache(Home)
_limits = cache(Limits)


class FixedPolicy:
    """Stands in for the policy's file. The evaluator that applies it is the real one."""

    def __init__(self, folder):
        self.on_change = []
        self._policy = self._parsed(folder)

    @staticmethod
    @cache
    def _parsed(folder):
        laptop = PeerPolicy(IDENTITIES["laptop"].id, "admin", [folder], accept=["auto"])
        return Policy({"laptop": laptop}, [Rule("deny", command="rm")])

    async def current(self):
        return self._policy

    async def of(self, device):
        return self._policy.of(self._policy.label_of(device, "")).grant


class Life:
    """One start of a daemon. Once it is over, nothing that its tasks still do has any effect."""

    def __init__(self, machine):
        self.machine = machine
        self.over = False
        self.scope = trio.CancelScope()
        self.wires = []
        self.hand = None
        self.admit = None  # Takes a connection from a peer, once the port is open.

    def step(self, what):
        if not self.over:
            self.machine.world.step(f"{self.machine.name} {what}")

    def open_local_socket(self):
        """The client's end."""
        near, far = wires.connect(None, self, latency=0)
        self.wires.append(far)
        device = self.node.device
        caller = Caller(device.id, local=True)
        served = Connection(far, caller, self.node.dispatcher, device.message_limit)
        self.nursery.start_soon(self.run, served.run)
        return near

    async def run(self, work, *arguments):
        LIFE.set(self)
        await work(*arguments)


class Machine:
    def __init__(self, world, name):
        self.world = world
        self.name = name
        self.host = f"192.0.2.{SIDES.index(name) + 1}"
        self.home = _home(os.path.join(world.folder, name))
        self.volumes = {}
        self.life = None  # None while the daemon is down.
        self.changes = Changes()
        self.power_cuts = self.crashes = 0
        self.full_until = 0.0
        self._downtime = 0.0
        os.makedirs(self.home.state, exist_ok=True)
        self._delete_output()

    @property
    def disk_is_full(self):
        return trio.current_time() < self.full_until

    async def run(self):
        while True:
            life = Life(self)
            LIFE.set(life)
            try:
                with life.scope, ExitStack() as resources:
                    async with trio.open_nursery() as life.nursery:
                        await self._start(life, resources)
                        await trio.sleep_forever()
            except* MeshError:  # From the disk, which refuses a daemon that is dead already.
                if not life.over:
                    raise
            self.life = None
            await trio.sleep(self._downtime)
            for wire in life.wires:  # The machine is back, and answers what it does not know.
                wire.other.reset(survives=0)

    def crash(self, fault, *, power):
        if power:
            self.power_cuts += 1
            for volume in self.volumes.values():
                volume.lose_power(fault.survives)
            if not fault.survives:
                self._delete_output()
        if not (life := self.life) or life.over:
            return
        life.over, self._downtime = True, fault.lasts
        self.crashes += 1
        life.scope.cancel()
        for volume in self.volumes.values():
            volume.undo_uncommitted()
        for wire in life.wires:
            is_silent = power and wire.other.life  # A client goes down with its machine.
            (wire.other.fall_silent if is_silent else wire.other.reset)(fault.survives)
            wire.close()

    async def daemon(self):
        await self.changes.until(lambda: self.life and self.life.admit and not self.life.over)
        return self.life

    async def _start(self, life, resources):
        """As `meshd.daemon` does it."""
        self.life, history = life, self.world.history
        roles = ["hand"] if self.name == "study" else ["mind"]
        limits = _limits(running=history.slots)
        files = partial(disk.Files, life)
        device = Device(self.home, IDENTITIES[self.name], self.name, roles, limits, disk=files)
        policy = FixedPolicy(self.world.folder)
        node = life.node = Node(device, policy, wires.MemoryNetwork(life), life.nursery, resources)
        if not list(node.peers):
            await node.peers.save(self._peer())
        if self.name == "study":
            life.hand = Hand(
                node,
                policy,
                life.nursery,
                resources,
                {},
                {},
                tools=programs.hand_tools(life),
                kill_leftovers=programs.no_leftovers,
            )
            await life.hand.start()
        elif history.talk:
            models = partial(programs.Models, life)
            await Mind(node, policy, _mind_settings, life.nursery, resources, models).start()
        node.start(discovery=False)

    def _peer(self):
        (other,) = (machine for machine in self.world.machines.values() if machine is not self)
        identity = IDENTITIES[other.name]
        key = identity.link_key.public_key().public_bytes_raw()
        addresses = [f"{other.host}:7420"] if self.name == "laptop" else []  # It calls first.
        return Peer(identity.id, other.name, key, addresses)

    def _delete_output(self):
        output = self.home.path("output")
        for name in os.listdir(output) if os.path.isdir(output) else ():
            shutil.rmtree(os.path.join(output, name))


@cache
def _mind_settings():
    return MindSettings(mode="auto")
