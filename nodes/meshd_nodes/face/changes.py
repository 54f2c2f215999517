"""Asking each Hand what a conversation or an MCP client has changed, and taking that back.

A Face asks the Hands itself, so each applies its policy to the person's own device.
"""

from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import Any, Final, NamedTuple, TypeVar

import anyio
from attrs import frozen

from meshd_nodes.client.asynchronous import AsyncMesh
from meshd_nodes.client.outcome import Progress
from meshd_protocol import methods
from meshd_protocol.conversation.requests import ByConversation, ListConversations
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.changes import ChangedFile, RecordedChanges, TurnInfo, Turns
from meshd_protocol.messages.links import Empty, Problem
from meshd_protocol.text import one_line
from meshd_protocol.wire.convert import structure

T = TypeVar("T")
R = TypeVar("R")
Tell = Callable[[str], None]  # Hears what is awaited, each time that this changes.
MCP: Final = "mcp"  # The id of an MCP client's work starts with it.
LAST: Final = 0
ALL: Final = -1
_ANSWER_SECONDS: Final = 120.0
_QUIET_SECONDS: Final = 1.0
_MOST_NAMED: Final = 10
_OFFLINE: Final = Problem(Code.UNREACHABLE, "It is offline.")
_NOTHING: Final = RecordedChanges()
_STRANGER: Final = Problem(
    Code.UNKNOWN_PEER, "This device has no such peer. Pair with it, or ask on the Mind's device."
)


class _Hand(NamedTuple):
    name: str
    id: str
    online: bool


@frozen
class DeviceChanges:
    """What one Hand has recorded, or why it could not say."""

    name: str
    id: str
    changes: RecordedChanges = _NOTHING
    error: Problem | None = None


@frozen
class Review:
    """What one turn of a work has changed on every device, or all its turns."""

    work: str
    turn: TurnInfo | None  # None for all.
    number: int  # Of that turn, counted from 1, or `ALL`.
    turns: int
    running: bool
    devices: list[DeviceChanges]
    other_turns: list[int]  # Those that have changed something, or may have.

    @property
    def files(self) -> list[tuple[str, ChangedFile]]:
        return [(device.name, file) for device in self.devices for file in device.changes.files]

    def having(self, standing: str) -> list[tuple[str, ChangedFile]]:
        return [(device, file) for device, file in self.files if file.standing == standing]

    def due(self, *, redo: bool) -> list[tuple[str, ChangedFile]]:
        """The files that an undo, or a redo, would change."""
        return [each for each in self.having("undone" if redo else "changed") if not each[1].stays]

    def left(self, *, redo: bool) -> list[tuple[str, ChangedFile]]:
        """The files that it should change, and would not."""
        staying = (each for each in self.having("undone" if redo else "changed") if each[1].stays)
        return [*self.having("conflict"), *staying, *self.having("unkept")]


class WorkRow(NamedTuple):
    """A conversation or an MCP client that has changed files."""

    id: str
    title: str
    age: float  # Of its latest such turn.
    turns: int
    files: int
    devices: list[str]


class Undone(NamedTuple):
    """What an undo or a redo has done on one device."""

    device: str
    changed: int = 0
    left: int = 0
    why: str = ""  # Names what is left, and the cause for each.
    error: Problem | None = None


def _untold(text: str) -> None:
    pass


async def list_works(
    mesh: AsyncMesh, mind: str, *, tell: Tell = _untold
) -> tuple[list[WorkRow], list[DeviceChanges]]:
    """The latest first, and the Hands that could not say, or not say all."""
    devices, titles, rows = await _ask_all(mesh, tell), {}, dict[str, WorkRow]()
    with suppress(MeshError):  # A device with no Mind can have MCP clients.
        listing = mesh.send(methods.MIND_LIST, ListConversations(500), mind)
        listed = await _awaited(listing, tell, lambda: _waiting_for(["the Mind"]))
        titles = {each.id: each.title for each in listed.conversations}
    seen = set[tuple[str, str]]()
    for device in devices:
        for each in (turn for turn in device.changes.turns if turn.files):
            title = titles.get(each.work) or _client_of(each.work, each.turn)
            row = rows.get(each.work) or WorkRow(each.work, title, each.age, 0, 0, [])
            rows[each.work] = row._replace(
                age=min(row.age, each.age),
                turns=row.turns + ((each.work, each.turn) not in seen),
                files=row.files + each.files,
                devices=[*dict.fromkeys((*row.devices, device.name))],
            )
            seen.add((each.work, each.turn))
    lacking = [each for each in devices if each.error or each.changes.notes]
    return sorted(rows.values(), key=lambda row: row.age), lacking


async def review(
    mesh: AsyncMesh, mind: str, name: str, number: int = LAST, *, tell: Tell = _untold
) -> Review:
    """`name` is a conversation's or an MCP client's, and `number` a turn's, `LAST` or `ALL`."""
    unable: list[DeviceChanges] = []
    if name.strip().lower().startswith(MCP):
        work, unable = await _mcp_turns(mesh, name.strip().lower(), tell)
    else:
        listing = mesh.send(methods.MIND_TURNS, ByConversation(name), mind)
        work = await _awaited(listing, tell, lambda: _waiting_for(["the Mind"]))
    count = len(work.turns)
    if number > count or not count:
        text = f"{work.conversation} has no turn {max(number, 1)}. It has {count}."
        raise MeshError(Code.NOT_FOUND, text)
    number = number or count
    turn = None if number == ALL else work.turns[number - 1]
    which: dict[str, Any] = {"turn": turn.id} if turn else {"all": True}
    wanted = {n: id for each in ([turn] if turn else work.turns) for n, id in each.devices.items()}
    hands = await _hands(mesh)
    asked = [hand for hand in hands if hand.id in wanted.values()]
    if strangers := [name for name, id in wanted.items() if id not in {h.id for h in hands}]:
        unable += [DeviceChanges(name, "", error=_STRANGER) for name in strangers]
        asked += [hand for hand in hands if hand.online and hand not in asked]  # If renamed.
    devices = await _ask_each(mesh, asked, tell, work=work.conversation, **which)
    devices = [each for each in devices if each.id in wanted.values() or each.changes.files]
    changed = {each.turn for device in devices for each in device.changes.turns if each.files}
    unasked = {id for each in work.turns for id in each.devices.values()} - {d.id for d in devices}
    others = [
        at
        for at, each in enumerate(work.turns, start=1)
        if each is not turn and (each.id in changed or unasked & {*each.devices.values()})
    ]
    running = work.running and number in (count, ALL)
    return Review(work.conversation, turn, number, count, running, [*devices, *unable], others)


async def review_all(
    mesh: AsyncMesh, mind: str, conversation: str, *, tell: Tell = _untold
) -> Review | str:
    """All that a conversation has changed, or why that is not known, for a report on it."""
    try:
        return await review(mesh, mind, conversation, ALL, tell=tell)
    except MeshError as error:
        return error.message


def require_possible(shown: Review, *, redo: bool, partial: bool) -> None:
    """Raise, with the cause, unless there is something to undo and nothing is in the way."""
    if shown.running:
        text = f"That turn is still running. Stop it first: meshd stop {shown.work}"
        raise MeshError(Code.BUSY, text)
    if (conflicts := shown.having("conflict")) and not partial:
        text = f"Nothing was changed: {_named(conflicts)}."
        if shown.turn and shown.number < shown.turns:
            text += " If a later turn did that, undo it first."
        if redo and shown.number > 1:
            text += " If an earlier turn is undone, redo it first."
        if shown.due(redo=redo):
            text += " To leave those files and do the rest: --partial"
        raise MeshError(Code.CONFLICT, text)
    if shown.due(redo=redo):
        return
    for device in shown.devices:
        if device.error:
            text = f"Nothing was changed. {device.name} could not be asked."
            raise MeshError(device.error.code, f"{text} {device.error.message}")
    verb, is_undone = "redo" if redo else "undo", not redo and shown.due(redo=True)
    if left := shown.left(redo=redo):
        text = f"Nothing was changed, since {verb} must leave all that remains: {_named(left)}."
        hint = " The rest is undone already, and --redo takes that back." if is_undone else ""
        raise MeshError(Code.CONFLICT, text + hint)
    hint = " It is undone already, and --redo takes that back." if is_undone else ""
    raise MeshError(Code.NOT_FOUND, f"There is nothing to {verb}.{hint}")


def _named(left: list[tuple[str, ChangedFile]]) -> str:
    named = [f"{name}:{file.path} {file.stays or file.remark}" for name, file in left[:_MOST_NAMED]]
    more = len(left) - len(named)
    return "; ".join(named) + (f"; and {more:,} more" if more else "")


async def undo(
    mesh: AsyncMesh,
    shown: Review,
    *,
    redo: bool = False,
    partial: bool = False,
    tell: Tell = _untold,
) -> list[Undone]:
    """Take back just what was `shown`, on each device that can."""
    require_possible(shown, redo=redo, partial=partial)
    args = {"work": shown.work, "redo": redo, "partial": partial}
    args |= {"turn": shown.turn.id} if shown.turn else {}

    async def on(device: DeviceChanges) -> Undone:
        if device.error:
            return Undone(device.name, error=device.error)
        try:
            as_shown = args | {"revision": device.changes.revision}
            async for event in (run := mesh.start(device.id, "apply_changes", as_shown)):
                if isinstance(event, Progress) and event.stale:
                    awaited[device.name] = f"{device.name} is offline. It goes on when it is back."
                elif isinstance(event, Progress) and event.state == "waiting":
                    how = f"meshd approve {run.id}"
                    awaited[device.name] = f"{device.name} waits for an approver: {how}"
                else:
                    awaited[device.name] = _waiting_for([device.name])
            done = run.exchange.done()
            counts = int(done["changed"]), int(done["left"])
            return Undone(device.name, *counts, str(done.result.get("why", "")))
        except MeshError as error:
            return Undone(device.name, error=Problem.of(error))
        finally:
            del awaited[device.name]

    devices = [each for each in shown.devices if each.error or each.changes.files]
    awaited = {each.name: _waiting_for([each.name]) for each in devices if not each.error}
    return await _awaited(_each(devices, on), tell, lambda: " ".join(awaited.values()))


async def _mcp_turns(mesh: AsyncMesh, name: str, tell: Tell) -> tuple[Turns, list[DeviceChanges]]:
    """An MCP client's turns, as the Hands know them, and the Hands that could not say."""
    devices = await _ask_all(mesh, tell)
    known = [(device, turn) for device in devices for turn in device.changes.turns if turn.files]
    found = sorted(
        (each for each in known if each[1].work.startswith(name)), key=lambda e: -e[1].age
    )
    unable = [device for device in devices if device.error]
    if not found:
        away = f" Not asked: {', '.join(each.name for each in unable)}." if unable else ""
        text = f"No MCP client '{name:.70}' has changed anything. `meshd diff` lists them.{away}"
        raise MeshError(Code.NOT_FOUND, text)
    work, turns = found[-1][1].work, dict[str, TurnInfo]()
    if name != MCP and any(turn.work != work for _, turn in found):
        raise MeshError(Code.AMBIGUOUS, f"Several MCP clients start with '{name}'. Give more.")
    for device, each in found:
        if each.work == work:
            info = turns.setdefault(each.turn, TurnInfo(each.turn, _client_of(work, each.turn), {}))
            info.devices[device.name] = device.id
    return Turns(work, False, [*turns.values()]), unable


def _client_of(work: str, turn: str) -> str:
    """The id of an MCP client's turn is a number and the client's name."""
    return f"MCP client {turn.partition(' ')[2]}".strip() if work.startswith(MCP) else ""


async def _hands(mesh: AsyncMesh) -> list[_Hand]:
    own = await mesh.send(methods.STATUS, Empty())
    peers = (await mesh.send(methods.PEERS, Empty())).peers
    hands = [_Hand(p.name, p.id, p.online) for p in peers if p.paired and "hand" in p.roles]
    return [_Hand(own.name, own.id, True), *hands] if "hand" in own.roles else hands


async def _ask_all(mesh: AsyncMesh, tell: Tell) -> list[DeviceChanges]:
    """Each Hand's latest turns. One that gives this device no access has none for it."""
    hands = await _hands(mesh)
    found = await _ask_each(mesh, [hand for hand in hands if hand.online], tell)
    found += [DeviceChanges(h.name, h.id, error=_OFFLINE) for h in hands if not h.online]
    return [each for each in found if not (each.error and each.error.code == Code.DENIED)]


async def _ask_each(
    mesh: AsyncMesh, hands: list[_Hand], tell: Tell, **args: Any
) -> list[DeviceChanges]:
    """One that is offline is dialled once more, in case it has just come back."""
    awaited, offline = [*hands], [hand for hand in hands if not hand.online]

    async def ask(hand: _Hand) -> DeviceChanges:
        found = await _ask(mesh, hand, **args)
        awaited.remove(hand)
        if found.error == _OFFLINE:
            offline.append(hand)
        return found

    def describe() -> str:
        known = [f"{hand.name} is offline." for hand in hands if hand in offline]
        return " ".join([*known, _waiting_for(hand.name for hand in awaited)])

    return await _awaited(_each(hands, ask), tell, describe)


async def _ask(mesh: AsyncMesh, hand: _Hand, **args: Any) -> DeviceChanges:
    problem = Problem(Code.UNREACHABLE, f"It did not answer within {_ANSWER_SECONDS:g} s.")
    try:
        with anyio.move_on_after(_ANSWER_SECONDS):
            return DeviceChanges(hand.name, hand.id, await _recorded(mesh, hand, args))
    except MeshError as error:
        problem = Problem.of(error)
    if problem.code == Code.UNKNOWN_TOOL:
        problem = Problem(Code.VERSION, "Its meshd is too old to record changes. Upgrade it.")
    elif problem.code == Code.UNREACHABLE and not hand.online:
        problem = Problem(problem.code, f"It is offline. {problem.message}")
    return DeviceChanges(hand.name, hand.id, error=problem)


async def _recorded(mesh: AsyncMesh, hand: _Hand, args: dict[str, Any]) -> RecordedChanges:
    """Unlike an ordinary call, it gives up when the link is lost."""
    run = mesh.start(hand.id, "show_changes", args)
    try:
        async for event in run:
            if isinstance(event, Progress) and event.stale:
                raise _OFFLINE.error()
    finally:
        run.drop()
    if (done := run.exchange.done()).error:
        raise done.error
    return structure(done.result, RecordedChanges)


def _waiting_for(names: Iterable[str]) -> str:
    return f"Waiting for {', '.join(names)}…"


async def _awaited(work: Awaitable[R], tell: Tell, describe: Callable[[], str]) -> R:
    """The result of `work`. While it is slow to come, `tell` hears each new description."""

    async def narrate() -> None:
        said = ""
        while True:
            await anyio.sleep(_QUIET_SECONDS)
            if said != (said := describe()):
                tell(one_line(said))

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(narrate)
        try:
            return await work
        except MeshError as error:  # Raised here, it would be wrapped in a group.
            failure = error
        finally:
            tasks.cancel_scope.cancel()
    raise failure


async def _each(devices: Iterable[T], work: Callable[[T], Awaitable[R]]) -> list[R]:
    """The results of doing `work` for all at once, in their order."""
    results: dict[int, R] = {}

    async def do(number: int, device: T) -> None:
        results[number] = await work(device)

    async with anyio.create_task_group() as tasks:
        for number, device in enumerate(devices):
            tasks.start_soon(do, number, device)
    return [results[number] for number in sorted(results)]
