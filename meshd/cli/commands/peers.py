"""`peers`: the devices that this one knows."""

import click

from meshd import connect
from meshd.cli.terminal import output


@click.command()
@output.json_option
def peers() -> None:
    """List paired and nearby devices."""
    with connect() as mesh:
        found = mesh.peers()
    rows = (
        (
            peer["name"],
            ("online" if peer["online"] else "offline") if peer["paired"] else "not paired",
            peer["address"],
            peer["gave"].get("access", "none")
            if peer["paired"] and peer["gave"] is not None
            else "",
            " ".join(f"@{tag}" for tag in peer["tags"]),
            peer["problem"],
        )
        for peer in found
    )
    headings = ("NAME", "STATE", "ADDRESS", "ACCESS HERE", "TAGS", "")
    owed = (output.revocation(each) for peer in found for each in peer["revocations"])
    text = "\n".join((output.table(headings, rows), *owed))
    output.show(found, text if found else "No devices. Run `meshd pair`.")
