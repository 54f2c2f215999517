"""`pair`, `grant`, `unpair` and `tag`: which devices this one trusts, and with what."""

import os
import sys
from typing import Any, Final

import click

from meshd import connect
from meshd.cli.grants import grant_change, grant_options, grant_text, trust_warning
from meshd.cli.terminal import output
from meshd.cli.values import complete_peer, full_path
from meshd_nodes.client.blocking import Mesh
from meshd_nodes.home import Home
from meshd_nodes.settings.reader import read_bytes
from meshd_protocol import methods
from meshd_protocol.crypto.tokens import is_meant_as_token
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.admin import (
    ByName,
    ChangeGrant,
    Granted,
    Offered,
    Pair,
    Paired,
    Revocations,
    Tag,
)
from meshd_protocol.messages.enrolment import Replace, UseToken
from meshd_protocol.messages.links import Empty
from meshd_protocol.wire.convert import structure, unstructure

_LONGEST_TOKEN_FILE: Final = 2**20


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
@click.option("--token-file", metavar="FILE", default="", help="Read a token from this file.")
@click.option("--give-up", is_flag=True, help="Stop trying the tokens that wait for their inviter.")
@grant_options
@output.json_option
def pair(
    code: tuple[str, ...], at: str, via: str, token_file: str, give_up: bool, **flags: Any
) -> None:
    """Pair with another device.

    Without CODE, show one and wait. With it, pair with the device that shows it.

    CODE may be a token from `meshd invite`, or - to read one from stdin. If the inviter cannot be
    reached, the daemon keeps the token, and pairs when it can.

    The flags say what THIS device gives the other. The device that shows the code gives `work` on
    ~/Mesh unless told otherwise. The one that types it gives nothing.
    """
    if sum(map(bool, (code, token_file, give_up))) > 1:
        raise click.UsageError("Give only one of CODE, --token-file and --give-up.")
    if give_up:
        _give_up_tokens()
        return
    typed = " ".join(code)
    if is_read := bool(token_file) or typed == "-":
        typed = _read_token(token_file or "-")
    elif not typed.strip() and (at or via or code):
        raise click.UsageError("Give the code that the other device shows.")
    is_token = is_read or is_meant_as_token(typed)
    if is_token and via:
        raise click.UsageError("A token does not go through a relay. Use a code with --via.")
    with connect() as mesh:
        if is_token:
            paired = _use_token(mesh, UseToken(grant_change(**flags), typed, at))
        else:
            paired = _use_code(mesh, Pair(grant_change(**flags), typed, at, via))
        if paired:
            name = paired.paired
            got = grant_text("You", paired.got, "there")
            gave = grant_text(name, paired.gave, "here") + trust_warning(name, paired.gave)
            _show_with_warnings(paired, f"Paired with {name}. {got}\n{gave}")
            _offer_to_replace(mesh, paired.namesake, name)


@click.command()
@click.argument("peer", shell_complete=complete_peer)
@grant_options
@click.option(
    "--unshare", metavar="DIR", multiple=True, type=full_path, help="A folder to stop sharing."
)
@output.json_option
def grant(peer: str, **flags: Any) -> None:
    """Change what PEER may do on this device.

    What you do not name stays as it is, and --share adds to the shared folders.
    """
    with connect() as mesh:
        granted = mesh.send(methods.GRANT, ChangeGrant(peer, grant_change(**flags)))
    name, gave = granted.peer, granted.gave
    _show_with_warnings(granted, grant_text(name, gave, "here") + trust_warning(name, gave))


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
        facts |= {"hands": unstructure(hands), "id": asked.id, "not_asked": asked.not_asked}
        lines.append(_reach_of(asked))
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


def _use_code(mesh: Mesh, request: Pair) -> Paired:
    pairing = mesh.open(methods.PAIR.name, methods.PAIR.dump_request(request))
    for _, offered in mesh.events([pairing]):
        if offered:
            output.show(offered, _instructions(structure(offered, Offered)))
    return methods.PAIR.load_reply(pairing.result())


def _use_token(mesh: Mesh, request: UseToken) -> Paired | None:
    used = mesh.send(methods.TOKEN_USE, request)
    if not used.paired:
        output.show(
            {"waiting": used.why},
            f"Not paired yet. {used.why}\nThe daemon keeps trying, also after a restart. "
            "`meshd status` shows how it stands, and `meshd pair --give-up` stops it.",
        )
    return used.paired


def _read_token(path: str) -> str:
    """The text of a file or of stdin. A token is ASCII, so this also reads UTF-16."""
    if path == "-":
        content = sys.stdin.buffer.read(_LONGEST_TOKEN_FILE) if sys.stdin else b""
    elif (found := read_bytes(full_path(path), Code.INVALID, piped=True)) is None:
        raise MeshError(Code.NOT_FOUND, f"There is no file {path}.")
    else:
        content = found
    if not (text := content.replace(b"\0", b"").decode("ascii", "ignore")).strip():
        where = "stdin" if path == "-" else path
        raise MeshError(Code.BAD_CODE, f"{where} is empty. Give it what `meshd invite` printed.")
    return text


def _give_up_tokens() -> None:
    with connect() as mesh:
        count = mesh.send(methods.TOKEN_GIVE_UP, Empty()).count
    output.show({"count": count}, "No token is tried any longer." if count else "No token waits.")


def _offer_to_replace(mesh: Mesh, old: str, new: str) -> None:
    if not old or output.as_json:
        return
    question = f"{old} is offline. If {new} is that device, reinstalled, it can take its place"
    if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        output.tell(f"{question}: meshd replace {old} {new}")
    elif click.confirm(f"{question}, with its name, tags, grant and schedules. Do so?", err=True):
        mesh.send(methods.REPLACE, Replace(old, new))
        output.show(None, f"{new} is now {old}.")


def _reach_of(asked: Revocations) -> str:
    """Say that `unpair --everywhere` cannot be known to be complete."""
    seen = f" Not asked: {', '.join(asked.not_asked)}." if asked.not_asked else ""
    return (
        f"This device cannot know what else {asked.peer} was paired with, and asks only its own "
        f"peers.{seen} On any other, run: meshd unpair {asked.id}"
    )


def _instructions(offered: Offered) -> str:
    command = f"meshd pair {offered.code}"
    # Brackets around an IPv6 address are a pattern to a shell.
    forms = [f"{command} --at {f'{at!r}' if '[' in at else at}" for at in offered.at[:4]]
    more = "\n" + " " * 32
    return (
        f"Type this on the other device:  {command}\nIf it cannot find this one:     "
        + more.join(forms)
    )


def _show_with_warnings(reply: Paired | Granted, text: str) -> None:
    output.show(unstructure(reply), text)
    for warning in reply.warnings:
        output.tell(f"meshd: {warning}")
