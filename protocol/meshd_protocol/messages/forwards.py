"""Forwarded ports: what a client asks of its daemon, and what the two daemons ask of each other."""

from attrs import Factory, frozen

from meshd_protocol.messages.links import Problem
from meshd_protocol.wire.convert import require


@frozen
class OpenForward:
    """Asks a client's own daemon to be this device's end of a forward, until it is aborted.

    The daemon listens on `ports`, or with `reverse` connects to them.
    """

    peer: str
    key: str  # The client's name for it, which stays while runs come and go.
    ports: list[str]
    reverse: bool = False


@frozen
class ForwardNews:
    """A daemon's note to the client of a forward.

    It is a failed connection, or else says that a run may be started, and gives `ports` as bound.
    """

    ports: list[str] = Factory(list)
    failure: Problem | None = None


@frozen
class ForwardRun:
    """A client's note that names the run of its forward. With no `id`, that run was interrupted."""

    id: str = ""


@frozen
class Splice:
    """Asks a client's own daemon to make this very socket a connection of a forward."""

    key: str
    target: str


@frozen
class Connect:
    """Asks the other end of the forward `id` to make a connection, or to go on with one."""

    id: str
    reverse: bool
    number: int
    port: int = 0  # Which of the forward's ports, counted from 0.
    target: str = ""  # The endpoint, if the forward names no ports.
    offset: int | None = None  # To go on: how much the sender has used of the other's stream.

    def __attrs_post_init__(self) -> None:
        require(self.port >= 0, "port", "cannot be negative")
