"""`storage`: what takes room, and freeing it."""

import click

from meshd import connect
from meshd.cli.terminal import output
from meshd.cli.terminal.confirm import confirm, yes_option
from meshd_nodes.face.text import storage as text
from meshd_protocol import methods
from meshd_protocol.messages.links import Empty
from meshd_protocol.messages.storage import FREEABLE, ConversationSizes, DiskUsage, Free, Freeable
from meshd_protocol.text import one_line, size_text
from meshd_protocol.wire.convert import unstructure
from meshd_protocol.workflows.specs import Latest


@click.command()
@click.option(
    "--free",
    "parts",
    type=click.Choice(FREEABLE),
    multiple=True,
    help="Delete all of this part that is not in use.",
)
@click.option(
    "--limit",
    type=click.IntRange(1, 1000),
    default=10,
    metavar="N",
    help="List the N largest conversations (10).",
)
@yes_option
@output.json_option
def storage(parts: tuple[Freeable, ...], limit: int, yes: bool) -> None:
    """Show what takes room in this device's state folder, and free it."""
    if parts and not yes:
        confirm("\n".join(text.FREEING[part] for part in parts))
    with connect() as mesh:
        usage = before = mesh.send(methods.STORAGE_SHOW, Empty())
        for part in parts:
            usage = mesh.send(methods.STORAGE_FREE, Free(part))
        is_mind = "mind" in mesh.send(methods.STATUS, Empty()).roles
        sizes = mesh.send(methods.MIND_SIZES, Latest(limit)) if is_mind else None
    freed = max(0, _total(before, parts) - _total(usage, parts))
    blocks = [*_parts(usage), *(_conversations(sizes) if sizes else ())]
    facts = {**unstructure(usage), "freed": freed, "conversations": sizes and unstructure(sizes)}
    output.show(facts, f"Freed {size_text(freed)}." if parts else "\n\n".join(blocks))


def _total(usage: DiskUsage, names: tuple[str, ...]) -> int:
    return sum(part.size for part in usage.parts if part.name in names)


def _parts(usage: DiskUsage) -> list[str]:
    total, left = sum(part.size for part in usage.parts), size_text(usage.available)
    rows = [(part.name, size_text(part.size), part.about) for part in usage.parts]
    return [
        one_line(f"{usage.folder} takes {size_text(total)}. Its disk has {left} free."),
        output.table(("PART", "SIZE", "HOLDS"), rows),
        f"To free a part: meshd storage --free PART (one of {', '.join(FREEABLE)})",
    ]


def _conversations(sizes: ConversationSizes) -> list[str]:
    rows = [(c.id, size_text(c.size), output.moment(c.updated), c.title) for c in sizes.largest]
    if not rows:
        return []
    return [
        f"The largest conversations ({len(rows)} of {sizes.count:,}):",
        output.table(("ID", "SIZE", "UPDATED", "TITLE"), rows),
        f"To delete one: meshd history ID --delete\n{text.retention(sizes)}",
    ]
