"""The flags that describe a grant, and a grant in words."""

from collections.abc import Callable
from typing import Any, Final

import click

from meshd.cli.terminal.output import F
from meshd.cli.values import full_path
from meshd_protocol.messages.admin import GrantChange
from meshd_protocol.messages.links import Grant

_MAY: Final = {
    "none": "may do nothing {where}",
    "read": "may read {folders} {where}",
    "work": "may read {folders} {where}, and run commands in {them}",
    "admin": "may do anything {where}, as with ssh, starting in {folders}",
}
_FACE: Final = {
    "observer": "read the Mind's conversations {where}",
    "operator": "use the Mind {where}, and with it the Mind's access to every Hand",
}


def grant_options(command: F, folder: Callable[[str], str] = full_path) -> F:
    """Give a command the flags of a grant. `folder` reads the value of --share."""
    for option in reversed(
        (
            click.option(
                "--share", metavar="DIR", multiple=True, type=folder, help="A folder to share."
            ),
            click.option(
                "--access",
                type=click.Choice(list(_MAY)),
                help="read: shared folders. work: also write, and run sandboxed. admin: like ssh.",
            ),
            click.option(
                "--face",
                type=click.Choice(["none", *_FACE]),
                help="observer: read this Mind's conversations. operator: also send and stop.",
            ),
            click.option(
                "--approver/--no-approver",
                default=None,
                help="Whether its signature answers an ask. By default, under work and admin.",
            ),
            click.option(
                "--relay/--no-relay",
                default=None,
                help="Whether it may reach this device's other peers through it. By default, not.",
            ),
        )
    ):
        command = option(command)
    return command


def grant_change(
    share: tuple[str, ...], unshare: tuple[str, ...] = (), **flags: Any
) -> GrantChange:
    """The change that the options of `grant_options` ask for."""
    return GrantChange(share=[*share], unshare=[*unshare], **flags)


def grant_text(who: str, grant: Grant, where: str) -> str:
    access, folders = grant.access, grant.share
    words = {
        "where": where,
        "folders": ", ".join(folders) or "no folder",
        "them": "it" if len(folders) == 1 else "them",
    }
    text = f"{who} {_MAY[access].format(**words)}."
    if access == "work" and folders:
        text += f" {who} may also write in {words['them']}."
    if access in ("work", "admin") and not grant.approver:
        text += " Each command and write waits for an approval."
    if face := _FACE.get(grant.face):
        text += f" {who} may {face.format(**words)}."
    if grant.relay:
        text += f" {who} may use the relay {where}, to reach the other peers."
    return text


def trust_warning(name: str, grant: Grant) -> str:
    if grant.access != "work":
        return ""
    return (
        f"\n`work` trusts {name} with this network, and to change or delete all that is shared, "
        "even what you later run yourself (a Makefile, git hooks)."
    )
