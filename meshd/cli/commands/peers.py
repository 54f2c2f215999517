"""`peers`: the devices that this one knows."""

import time
from collections.abc import Iterator
from typing import Any, Final

import click

from meshd import connect
from meshd.cli.terminal import output
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.text import one_line

_HEADINGS: Final = ("NAME", "STATE", "VERSION", "LAST CONTACT", "ADDRESS", "ACCESS HERE", "TAGS")
_UNSENT: Final[dict[str, Any]] = {"release": "", "last_contact": None, "problems": []}
_UNITS: Final = (("d", 86400), ("h", 3600), ("min", 60), ("s", 1))


@click.command()
@output.json_option
def peers() -> None:
    """List paired and nearby devices, with their versions and problems."""
    with connect() as mesh:
        try:
            found = mesh.request("peers.check")["peers"]
        except MeshError as error:
            if error.code != Code.UNKNOWN_METHOD:
                raise
            found = mesh.peers()
            output.tell("meshd: an older daemon is running, so peers were not asked for problems.")
    found = [{**peer, **{k: v for k, v in _UNSENT.items() if k not in peer}} for peer in found]
    lines = [output.table(_HEADINGS, map(_row, found))]
    if remarks := [line for peer in found for line in _remarks(peer)]:
        lines += ["", *remarks]
    output.show(found, "\n".join(lines) if found else "No devices. Run `meshd pair`.")


def _row(peer: dict[str, Any]) -> tuple[str, ...]:
    paired = peer["paired"]
    return (
        peer["name"],
        ("online" if peer["online"] else "offline") if paired else "not paired",
        peer["release"],
        "now" if peer["online"] else _ago(peer["last_contact"]),
        peer["address"],
        peer["gave"].get("access", "none") if paired and peer["gave"] is not None else "",
        " ".join(f"@{tag}" for tag in peer["tags"]),
    )


def _remarks(peer: dict[str, Any]) -> Iterator[str]:
    for problem in filter(None, (peer["problem"], *peer["problems"])):
        yield one_line(f"{peer['name']}: {problem}")
    if peer.get("unaccepted"):
        name = peer["name"]
        yield f"{name}: It was introduced, and is not in @all. To take it in: meshd accept {name}"
    yield from map(output.revocation, peer["revocations"])


def _ago(moment: float | None) -> str:
    if moment is None:
        return "unknown"
    seconds = max(1, time.time() - moment)
    return next(f"{seconds // size:.0f} {unit} ago" for unit, size in _UNITS if seconds >= size)
