"""`invite`: tokens with which devices pair while nobody waits."""

from typing import Any

import click

from meshd import connect
from meshd.cli.grants import grant_change, grant_options, grant_text, trust_warning
from meshd.cli.terminal import output
from meshd_nodes.face.text.values import duration
from meshd_protocol import methods
from meshd_protocol.messages.enrolment import MOST_USES, Invitation, Invite
from meshd_protocol.messages.links import ById, Empty
from meshd_protocol.wire.convert import unstructure


@click.command()
@click.option(
    "--uses",
    metavar="N",
    type=click.IntRange(1, MOST_USES),
    default=1,
    help="How many devices may use it. The default is 1.",
)
@click.option(
    "--for", "seconds", metavar="TIME", type=duration, default="1d", help="The default is 1d."
)
@click.option("--tag", "tags", metavar="TAG", multiple=True, help="A tag for each new device.")
@click.option(
    "--at",
    metavar="HOST:PORT",
    multiple=True,
    help="Where they reach this device. The default is its present addresses.",
)
@grant_options
@click.option("--list", "listing", is_flag=True, help="List the invitations instead.")
@click.option("--withdraw", metavar="ID", help="Close an invitation. Its devices stay paired.")
@output.json_option
def invite(
    uses: int,
    seconds: float,
    tags: tuple[str, ...],
    at: tuple[str, ...],
    listing: bool,
    withdraw: str | None,
    **flags: Any,
) -> None:
    """Print a token, with which `meshd pair TOKEN` pairs another device with this one.

    The flags say what THIS device gives each that uses it. By default that is nothing.
    """
    if listing and withdraw is not None:
        raise click.UsageError("Give --list or --withdraw, not both.")
    if listing:
        _list()
    elif withdraw is not None:
        _withdraw(withdraw)
    else:
        _invite(Invite(grant_change(**flags), uses, seconds, [*tags], [*at]))


def _invite(request: Invite) -> None:
    with connect() as mesh:
        invited = mesh.send(methods.INVITE, request)
    made = invited.invitation
    output.show({"token": invited.token, **unstructure(made)}, invited.token)
    if not output.as_json:
        who = "One device" if made.uses == 1 else f"{made.uses} devices"
        output.tell(
            f"{who} can pair with it until {output.moment(made.expires)}, by `meshd pair TOKEN`. "
            "The grant flags of that command say what you may do there.\n"
            f"To withdraw it: meshd invite --withdraw {made.id}\n"
            + grant_text("A device that uses it", made.gives, "here")
            + trust_warning("them", made.gives)
        )
    for warning in invited.warnings:
        output.tell(f"meshd: {warning}")


def _list() -> None:
    with connect() as mesh:
        found = mesh.send(methods.INVITE_LIST, Empty()).invitations
    text = output.table(("ID", "STATE", "USED", "EXPIRES", "ACCESS HERE", "BY"), map(_row, found))
    output.show(unstructure(found), text if found else "No invitations. `meshd invite` makes one.")


def _withdraw(id: str) -> None:
    with connect() as mesh:
        closed = mesh.send(methods.INVITE_WITHDRAW, ById(id))
    stay = f" It does not unpair {', '.join(closed.used_by)}." if closed.used_by else ""
    output.show(unstructure(closed), f"Withdrew the invitation {closed.id}.{stay}")


def _row(each: Invitation) -> tuple[str, ...]:
    used, names = f"{len(each.used_by)} of {each.uses}", each.used_by
    by = ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
    return each.id, each.state, used, output.moment(each.expires), each.gives.access, by
