"""What `diff`, `undo` and `mission show` share: asking the Hands, and the JSON of a turn's diff."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import trio
from attrs import asdict

from meshd import connect_async
from meshd.cli.terminal import output
from meshd_nodes.face.changes import Review
from meshd_protocol.messages.links import Problem

T = TypeVar("T")


def ask(work: Callable[..., Awaitable[T]], *arguments: object) -> T:
    """Do `work`, which is given a connection to the daemon first, and `tell` for its waits."""

    async def connected() -> T:
        async with connect_async() as mesh:
            return await work(mesh, *arguments, tell=output.tell)

    try:
        return trio.run(connected)
    except BaseExceptionGroup as group:
        if group.subgroup(KeyboardInterrupt):
            raise KeyboardInterrupt from None
        raise


def as_plain(shown: Review) -> dict[str, Any]:
    devices = [
        {
            "device": each.name,
            "files": [*map(asdict, each.changes.files)],
            "notes": each.changes.notes,
            "error": plain_error(each.error),
        }
        for each in shown.devices
    ]
    turn = shown.number if shown.turn else None
    return {"conversation": shown.work, "turn": turn, "turns": shown.turns, "devices": devices}


def plain_error(problem: Problem | None) -> dict[str, str] | None:
    return problem.error().as_dict() if problem else None
