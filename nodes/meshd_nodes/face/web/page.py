"""What a page is. pages/__init__.py lists them."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias, get_type_hints

from attrs import Factory, frozen

from meshd_nodes.client.asynchronous import AsyncMesh
from meshd_nodes.face.web.screen import Screen, WebSite
from meshd_protocol.wire.convert import structure


@frozen
class ActionResult:
    """What the browser does after an action: show a message, open a route, or neither."""

    say: str = ""
    go: str = ""  # A route to open.


# It takes a record, whose class is the annotation of its `request`. Only an operator may run one.
# Through upload.js, the record's `data` gets bytes, and the action may reply with bytes.
Action: TypeAlias = Callable[[WebSite, AsyncMesh, Any], Awaitable[ActionResult | bytes | None]]


@frozen
class Page:
    """One tab. A control runs one of its `actions` by the name PAGE.FUNCTION."""

    title: str
    icon: str  # An SVG path on a grid of 24.
    # It fills the slot "page", and starts what keeps that current. Its `request` is a record
    # of the route's parameters, which are all text.
    show: Callable[[Screen, Any], None]
    actions: list[Action] = Factory(list)
    badge: Callable[[Screen], Awaitable[str]] | None = None  # Beside its title, on every page.


def request_of(handler: Callable[..., Any], plain: object) -> Any:
    """Build the record that a page's `show`, or an action, declares as its `request`."""
    return structure(plain, get_type_hints(handler)["request"])
