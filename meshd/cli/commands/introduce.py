"""`introduce`, `accept`, `replace` and `rename`: giving a peer its place among the others."""

from functools import partial
from typing import Any

import click

from meshd import connect
from meshd.cli.grants import grant_change, grant_options, grant_text
from meshd.cli.terminal import output
from meshd.cli.values import complete_peer, complete_target
from meshd_protocol import methods
from meshd_protocol.messages.admin import ByName, ChangeGrant, GrantChange
from meshd_protocol.messages.enrolment import Introduce, Introductions, Rename, Replace
from meshd_protocol.wire.convert import unstructure


@click.command()
@click.argument("peer", shell_complete=complete_peer)
@click.argument("target", required=False, shell_complete=complete_target)
@partial(grant_options, folder=str)
@click.option("--give-up", is_flag=True, help="Stop asking the Hands that have not accepted it.")
@output.json_option
def introduce(peer: str, target: str | None, give_up: bool, **flags: Any) -> int:
    """Pair PEER with the Hands in TARGET, now or when each is next online.

    The flags say what THOSE Hands give PEER. By default that is `work`, on the folders that this
    device has there. A Hand agrees at once if this device has `admin` there, and otherwise asks its
    owner. Exits with 1 if a Hand refused.
    """
    if give_up == bool(target):
        raise click.UsageError("Give either a TARGET, such as @all, or --give-up.")
    with connect() as mesh:
        if target:
            asked = mesh.send(methods.INTRODUCE, Introduce(peer, target, grant_change(**flags)))
            return _report(asked, {}, [])
        count = mesh.send(methods.INTRODUCE_GIVE_UP, ByName(peer)).count
    text = f"No longer introducing {peer}." if count else f"No Hand is being asked about {peer}."
    output.show({"count": count}, text)
    return 0


@click.command()
@click.argument("hands", shell_complete=complete_target)
@output.json_option
def accept(hands: str) -> None:
    """Take HANDS, such as a,b, into @all, and offer them to models.

    It is for those to which a peer has introduced this device. They get no access here.
    """
    with connect() as mesh:
        names = mesh.send(methods.ACCEPT, ByName(hands)).peers
    output.show({"accepted": names}, f"Accepted {', '.join(names) or 'nothing'}.")


@click.command()
@click.argument("old", shell_complete=complete_peer)
@click.argument("new", shell_complete=complete_peer)
@click.option("--everywhere", is_flag=True, help="Also ask every Hand to do the same.")
@output.json_option
def replace(old: str, new: str, everywhere: bool) -> int:
    """Unpair OLD, and give its name, tags, grant, rules and schedules to NEW.

    It is for a device that was lost or reinstalled. Pair NEW first. With --everywhere, each Hand
    that knows OLD takes NEW as an introduction. Exits with 1 if a Hand refused.
    """
    with connect() as mesh:
        asked = mesh.send(methods.REPLACE, Replace(old, new, everywhere))
        gave = mesh.send(methods.GRANT, ChangeGrant(asked.peer, GrantChange())).gave
    name = asked.peer
    lines = [f"{new} has taken the place of {old}. {grant_text(name, gave, 'here')}"]
    if not everywhere:
        lines.append(
            "Other devices are not told. To have them do the same: "
            f"meshd replace {asked.replaced} {name} --everywhere"
        )
    return _report(asked, {"gave": unstructure(gave)}, lines)


@click.command()
@click.argument("peer", shell_complete=complete_peer)
@click.argument("name")
@output.json_option
def rename(peer: str, name: str) -> None:
    """Call PEER by another NAME on this device. Rules and schedules follow."""
    with connect() as mesh:
        renamed = mesh.send(methods.RENAME, Rename(peer, name))
    output.show(unstructure(renamed), f"{renamed.peer} is now {renamed.name}.")


def _report(asked: Introductions, facts: dict[str, Any], lines: list[str]) -> int:
    for each in asked.hands:
        gave = each.gave and f" {grant_text(asked.peer, each.gave, 'there')}"
        lines.append(f"{each}{gave or ''}")
    output.show({**unstructure(asked), **facts}, "\n".join([*lines, *asked.warnings]))
    return int(any(each.state == "refused" for each in asked.hands))
