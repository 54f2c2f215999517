"""`pair`, `grant`, `unpair` and `tag`: which devices this one trusts, and with what."""

import os
from typing import Any, Final

import click

from meshd import connect
from meshd.cli.terminal import output
from meshd.cli.terminal.output import F
from meshd.cli.values import complete_peer, full_path
from meshd_nodes.home import Home
from meshd_protocol import methods
from meshd_protocol.messages.admin import (
    ByName,
    ChangeGrant,
    GrantChange,
    Granted,
    Offered,
    Pair,
    Paired,
    Tag,
)
from meshd_protocol.messages.links import Empty, Grant
from meshd_protocol.wire.convert import structure, unstructure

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


def _grant_options(command: F) -> F:
    for option in reversed(
        (
            click.option(
                "--share", metavar="DIR", multiple=True, type=full_path, help="A folder to share."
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


@click.command()
@click.argument("code", nargs=-1)
@click.option("--at", metavar="HOST:PORT", default="", help="Where the other device is.")
@click.option(
    "--via",
    metavar="PEER",
    default="",
    shell_complete=complete_peer,
    help="Pair through this relay. --at is then the relay's name for the other device.",
)
@_grant_options
@output.json_option
def pair(code: tuple[str, ...], at: str, via: str, **flags: Any) -> None:
    """Pair with another device.

    Without CODE, show one and wait. With it, pair with the device that shows it.

    The flags say what THIS device gives the other. The device that shows the code gives `work` on
    ~/Mesh unless told otherwise. The one that types it gives nothing.
    """
    if not (typed := " ".join(code)).strip() and (at or via or code):
        raise click.UsageError("Give the code that the other device shows.")
    with connect() as mesh:
        request = Pair(_grant_change(**flags), typed, at, via)
        pairing = mesh.open(methods.PAIR.name, methods.PAIR.dump_request(request))
        for _, offered in mesh.events([pairing]):
            if offered:
                output.show(offered, _instructions(structure(offered, Offered)))
        paired = methods.PAIR.load_reply(pairing.result())
    name = paired.paired
    got, gave = _grant_text("You", paired.got, "there"), _grant_text(name, paired.gave, "here")
    _show_with_warnings(
        paired, f"Paired with {name}. {got}\n{gave}{_trust_warning(name, paired.gave)}"
    )


@click.command()
@click.argument("peer", shell_complete=complete_peer)
@_grant_options
@click.option(
    "--unshare", metavar="DIR", multiple=True, type=full_path, help="A folder to stop sharing."
)
@output.json_option
def grant(peer: str, **flags: Any) -> None:
    """Change what PEER may do on this device.

    What you do not name stays as it is, and --share adds to the shared folders.
    """
    with connect() as mesh:
        granted = mesh.send(methods.GRANT, ChangeGrant(peer, _grant_change(**flags)))
    name, gave = granted.peer, granted.gave
    _show_with_warnings(granted, _grant_text(name, gave, "here") + _trust_warning(name, gave))


@click.command()
@click.argument("peer", shell_complete=complete_peer)
@click.option("--everywhere", is_flag=True, help="Also ask every Hand to revoke it.")
@click.option("--give-up", is_flag=True, help="Stop asking the Hands that have not revoked it.")
@output.json_option
def unpair(peer: str, everywhere: bool, give_up: bool) -> int:
    """Revoke PEER at once, and stop its runs here.

    With --everywhere, each Hand on which this device is an approver does the same, now or when it
    is next online. PEER may then be the id of any device. Exits with 1 if a Hand refused.
    """
    if everywhere and give_up:
        raise click.UsageError("Give --everywhere or --give-up, not both.")
    if give_up:
        _give_up(peer)
        return 0
    with connect() as mesh:
        before = mesh.send(methods.PEERS, Empty()).peers
        if everywhere:
            asked = mesh.send(methods.UNPAIR_EVERYWHERE, ByName(peer))
            name, hands = asked.peer, asked.hands
        else:
            name, hands = mesh.send(methods.UNPAIR, ByName(peer)).peer, []
    facts: dict[str, object] = {"unpaired": name}
    lines = [f"Unpaired {name}.", *map(output.revocation, unstructure(hands))]
    if everywhere:
        facts["hands"] = unstructure(hands)
    homes = (Home().private_folders(each.id) for each in before if each.name == name)
    if kept := next(filter(os.path.isdir, homes), ""):
        facts["home"] = kept
        lines.append(f"What its commands left in their private home and /tmp is kept in {kept}")
    output.show(facts, "\n".join(lines))
    return int(any(each.state == "refused" for each in hands))


@click.command()
@click.argument("peer", shell_complete=complete_peer)
@click.argument("label", metavar="TAG")
@click.option("--remove", is_flag=True, help="Take the tag off.")
@output.json_option
def tag(peer: str, label: str, remove: bool) -> None:
    """Put PEER in the group @TAG."""
    label = label.removeprefix("@")
    with connect() as mesh:
        mesh.send(methods.TAG, Tag(peer, label, remove))
    text = f"{peer} is {'not ' if remove else ''}in @{label}."
    output.show({"peer": peer, "tag": label, "remove": remove}, text)


def _give_up(peer: str) -> None:
    with connect() as mesh:
        withdrawn = mesh.send(methods.UNPAIR_GIVE_UP, ByName(peer))
    asked = ", ".join(each.hand for each in withdrawn.hands)
    text = f"No longer asking {asked}" if asked else "No Hand is being asked"
    output.show({"withdrawn": unstructure(withdrawn.hands)}, f"{text} to revoke {withdrawn.peer}.")


def _grant_change(
    share: tuple[str, ...], unshare: tuple[str, ...] = (), **flags: Any
) -> GrantChange:
    """The change that the options of `_grant_options` ask for."""
    return GrantChange(share=[*share], unshare=[*unshare], **flags)


def _instructions(offered: Offered) -> str:
    command = f"meshd pair {offered.code}"
    # Brackets around an IPv6 address are a pattern to a shell.
    forms = [f"{command} --at {f'{at!r}' if '[' in at else at}" for at in offered.at[:4]]
    more = "\n" + " " * 32
    return (
        f"Type this on the other device:  {command}\nIf it cannot find this one:     "
        + more.join(forms)
    )


def _grant_text(who: str, grant: Grant, where: str) -> str:
    access, folders = grant.access, grant.share
    words = {
        "where": where,
        "folders": ", ".join(folders) or "no folder",
        "them": "it" if len(folders) == 1 else "them",
    }
    text = f"{who} {_MAY[access].format(**words)}."
    if access in ("work", "admin") and not grant.approver:
        text += " Each command and write waits for an approval."
    if face := _FACE.get(grant.face):
        text += f" {who} may {face.format(**words)}."
    if grant.relay:
        text += f" {who} may use the relay {where}, to reach the other peers."
    return text


def _trust_warning(name: str, grant: Grant) -> str:
    if grant.access != "work":
        return ""
    return (
        f"\n`work` trusts {name} with this network, and to change or delete all that is shared, "
        "even what you later run yourself (a Makefile, git hooks)."
    )


def _show_with_warnings(reply: Paired | Granted, text: str) -> None:
    output.show(unstructure(reply), text)
    for warning in reply.warnings:
        output.tell(f"meshd: {warning}")
