"""A device's place in the mesh, taken over by the test, so that it can send any request."""

from contextlib import ExitStack, asynccontextmanager

import trio

from meshd_nodes.hand.policy.file import PolicyFile
from meshd_nodes.hand.sandbox.availability import sandbox_problem
from meshd_nodes.home import Home
from meshd_nodes.limits import Limits
from meshd_nodes.mesh.device import Device, load_identity
from meshd_nodes.mesh.node import Node
from meshd_nodes.mesh.transport.addresses import Address, listen
from meshd_nodes.mesh.transport.network import TcpNetwork


@asynccontextmanager
async def impersonated(stopped):
    """A node with the key and the peers of a test device whose daemon is not running."""
    home = Home(stopped.state)
    device = Device(home, load_identity(home.path("identity")), stopped.name, ["mind"], Limits())
    with ExitStack() as resources:
        # Peers see it come from 127.0.0.1, so none dials back with a link that replaces its own.
        listener = resources.enter_context(listen(Address("127.0.0.2", 0)))
        async with trio.open_nursery() as nursery:
            node = Node(
                device,
                PolicyFile(device, sandbox_problem),
                TcpNetwork(listener),
                nursery,
                resources,
            )
            node.start(discovery=False)
            yield node
            nursery.cancel_scope.cancel()
