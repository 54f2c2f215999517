"""The saved logins that the owner lends to an agent, as files that its sandbox shows read-only."""

import os
from collections.abc import Iterable

from meshd_nodes.hand.git.repository import links_to
from meshd_nodes.hand.paths import shorten
from meshd_nodes.hand.sandbox.view import FileView
from meshd_protocol.errors import Code, MeshError


def lent_files(view: FileView, paths: Iterable[str]) -> dict[str, str]:
    """The real file to show at each path that `view` leaves out. Raises for one that cannot be."""
    lent = {}
    for path in paths:
        source = os.path.realpath(path)
        if not os.path.isfile(source):
            raise MeshError(
                Code.NOT_FOUND,
                f"The login {shorten(path)} cannot be lent, since that is not a file. Log in with "
                "the agent's own program on that device, or mend `login` in config.toml.",
            )
        if why := _obstacle(view, path, source):
            raise MeshError(Code.DENIED, f"The login {shorten(path)} cannot be lent, since {why}.")
        if not view.place_of(path):
            lent[path] = source
    return lent


def _obstacle(view: FileView, path: str, source: str) -> str:
    closing = (rule for rule in view.rules if rule.effect != "allow" and not rule.write)
    if any(rule.covers(path) or rule.covers(source) for rule in closing):
        return "a rule closes it"
    if view.evaluator.protected.is_state(source):
        return "it is part of meshd's own state"
    if any(map(view.is_writable, links_to(path))):
        return "it is reached by a link that commands can change"
    if view.place_of(path) and not view.sight(source):
        return "it is hidden inside a folder that the sandbox shows. Share less than that folder"
    return ""
