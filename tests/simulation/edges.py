"""Where the product meets the operating system and a model, and what takes their place here."""

from contextlib import ExitStack, contextmanager
from functools import cache
from types import SimpleNamespace
from unittest.mock import patch

import structlog
import trio
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from meshd_nodes.hand.policy.protected import Protected
from meshd_nodes.mesh.links.links import Links
from meshd_nodes.mesh.transport.addresses import Address
from meshd_nodes.mesh.transport.wire import BROKEN
from meshd_protocol import tools
from meshd_protocol.errors import Code, MeshError
from tests.simulation import programs, wires
from tests.simulation.machine import LIFE

_protected = cache(lambda home: Protected(home, []))


async def _race(addresses, tunnels, greet, seconds):
    life = LIFE.get()
    world = life.machine.world
    (other,) = (machine for machine in world.machines.values() if machine is not life.machine)
    await trio.lowlevel.checkpoint()
    far_life = other.life
    if addresses and far_life and far_life.admit and not far_life.over and world.is_connected:
        near, far = wires.connect(life, far_life)
        life.wires.append(near)
        far_life.wires.append(far)
        world.links += near, far
        far_life.admit(far, life.machine.port.getsockname())
        try:
            with trio.fail_after(seconds):
                return near, Address(*other.port.getsockname()), await greet(near)
        except BaseException as error:
            near.close()
            if not isinstance(error, (*BROKEN, trio.TooSlowError)):
                raise
    raise MeshError(Code.UNREACHABLE, "connection refused")


async def _accept_forever(listener, nursery, serve):
    life = LIFE.get()
    life.admit = lambda wire, source: nursery.start_soon(life.run, serve, wire, source)
    life.machine.changes.announce()


def _link_to_self(links, real=Links._link_to_self):
    """Only a Mind is reached this way here, and it costs each start a pair of sockets."""
    machine = LIFE.get().machine
    if machine.world.history.talk and machine.name == "laptop":
        real(links)


async def _nothing(*_, **__):
    return set()


async def _without_a_thread(function, *arguments, **_):
    await trio.lowlevel.checkpoint()
    return function(*arguments)


def _hear_log(logger, level, event):
    life = LIFE.get()
    if level in ("error", "exception") and not life.over:
        life.machine.world.require(False, "no bug is logged", event)
    raise structlog.DropEvent


@contextmanager
def simulated_edges():
    stand_ins = {
        "meshd_nodes.mesh.transport.handshake.race": _race,
        "meshd_nodes.mesh.node.accept_forever": _accept_forever,
        "meshd_nodes.mesh.node.watch_network": _nothing,
        "meshd_nodes.mesh.links.links.Links._link_to_self": _link_to_self,
        "meshd_nodes.hand.hand.Commands": programs.Commands,
        "meshd_nodes.hand.tools.read_file.tool": programs.read_file,
        "meshd_nodes.hand.runs.runner.kill_leftovers": _nothing,
        "trio.to_thread.run_sync": _without_a_thread,
        "trio._core._run._ALLOW_DETERMINISTIC_SCHEDULING": True,
        # These give the same at every start, and would take most of a history's time.
        "meshd_nodes.hand.runs.admission.Protected": lambda home, *_: _protected(home),
        "meshd_protocol.crypto.noise.X25519PrivateKey": SimpleNamespace(
            generate=cache(X25519PrivateKey.generate)
        ),
        "meshd_protocol.tools.schema": cache(tools.schema),
        "meshd_protocol.tools.description": cache(tools.description),
    }
    before = structlog.get_config()
    with ExitStack() as patches:
        for name, stand_in in stand_ins.items():
            patches.enter_context(patch(name, stand_in))
        patches.callback(structlog.configure, **before)
        errors_only = structlog.make_filtering_bound_logger("error")
        structlog.configure(processors=[_hear_log], wrapper_class=errors_only)
        yield
