"""meshd from Python.

with meshd.connect() as mesh:
    done = mesh.run("study", ["uname", "-a"])
"""

import os
from functools import partial
from typing import TYPE_CHECKING

from meshd_nodes.client.outcome import Done, Output, Progress
from meshd_protocol.errors import MeshError

if TYPE_CHECKING:
    from meshd_nodes.client.asynchronous import AsyncMesh
    from meshd_nodes.client.blocking import Mesh

__all__ = ["Done", "MeshError", "Output", "Progress", "connect", "connect_async"]


def connect(
    home: str | os.PathLike[str] | None = None, *, origin: str = "direct", scope: str = ""
) -> "Mesh":
    """Reach this device's daemon, and start it if it is not running.

    `home` stands in for MESHD_HOME. Give `origin="model"` when a model chooses the calls: they are
    then sandboxed and wait for a person. `scope` names what an approval for a time covers.
    """
    from meshd.launch import reach_daemon
    from meshd_nodes.client.blocking import Mesh
    from meshd_nodes.home import Home

    return Mesh(reach_daemon(home, origin, scope), Home(home))


def connect_async(
    home: str | os.PathLike[str] | None = None, *, origin: str = "direct", scope: str = ""
) -> "AsyncMesh":
    """`connect`, for trio and asyncio: `async with meshd.connect_async() as mesh`."""
    from meshd.launch import reach_daemon
    from meshd_nodes.client.asynchronous import AsyncMesh
    from meshd_nodes.home import Home

    connect = partial(reach_daemon, home, origin, scope)
    return AsyncMesh(connect(), connect, Home(home))
