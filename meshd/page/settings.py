"""`[web]` in `config.toml`."""

import os

from attrs import Factory, frozen

from meshd_nodes.mesh.transport.addresses import Address
from meshd_protocol.errors import MeshError
from meshd_protocol.wire.convert import ShapeError, require


@frozen
class WebSettings:
    """The options of `meshd web`. With `listen`, the daemon serves the page."""

    listen: str = ""
    hosts: list[str] = Factory(list)
    cert: str = ""
    key: str = ""

    def __attrs_post_init__(self) -> None:
        require(self.cert or not self.key, "key", "needs 'cert'")
        for name, path in (("cert", self.cert), ("key", self.key)):
            is_whole = not path or os.path.isabs(os.path.expanduser(path))
            require(is_whole, name, "must be an absolute path, or start with ~")
        try:
            Address.parse(self.listen)
        except MeshError as error:
            raise ShapeError(("listen",), error.message) from None
