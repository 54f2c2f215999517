"""The old place of these names, until the last of their users has moved."""

from meshd_nodes.mesh.rpc.connection import Caller, ClientChannel, ServerChannel, ignore

__all__ = ["Caller", "ClientChannel", "ServerChannel", "ignore"]
