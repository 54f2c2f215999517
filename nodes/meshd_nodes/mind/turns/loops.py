"""One loop for each conversation that has work. It takes input from the queue, a turn at a time."""

from collections.abc import Awaitable, Callable, Container, Iterator
from contextlib import suppress
from typing import Final

import structlog
import trio

from meshd_nodes.changes import Changes
from meshd_nodes.mind.hands.runs import Runs
from meshd_nodes.mind.log.conversation import Conversation
from meshd_nodes.mind.log.registry import ConversationRegistry
from meshd_nodes.mind.log.store import Store
from meshd_nodes.mind.tools.calls import TurnCalls
from meshd_nodes.mind.turns.runner import TurnRunner
from meshd_protocol.conversation.events import Dropped, Input, Progress
from meshd_protocol.conversation.requests import TurnState
from meshd_protocol.conversation.state import Head, OpenCall
from meshd_protocol.errors import MeshError
from meshd_protocol.handover import HandedTurn
from meshd_protocol.messages.links import FaceGrant

log = structlog.get_logger()

_GRANT_INTERVAL: Final = 1.0  # Nothing announces an edit of the policy file until it is read.

GrantOf = Callable[[str], Awaitable[FaceGrant]]  # What a device may do with this Mind, now.


class Loops:
    """Runs each conversation's turns in order, and stops them.

    Work that another device has sent goes on only while that device is paired and an operator.
    """

    def __init__(
        self,
        own_id: str,
        store: Store,
        conversations: ConversationRegistry,
        runs: Runs,
        runner: TurnRunner,
        grant_of: GrantOf,
        nursery: trio.Nursery,
    ) -> None:
        self.closing = False
        self._own_id = own_id
        self._store = store
        self._conversations = conversations
        self._runs = runs
        self._runner = runner
        self._grant_of = grant_of
        self._nursery = nursery
        self._looping: dict[Conversation, set[str]] = {}  # With the senders in the turn that runs.
        self._changes = Changes()
        self._operators: set[str] = set()  # Other devices that have work here.
        self._handed: dict[str, HandedTurn] = {}  # By conversation, until its loop takes it.
        self.grants_changed = Changes()

    @property
    def active(self) -> int:
        """How many conversations have work, without subtasks."""
        return sum(not conversation.head.root for conversation in self._looping)

    def wake(self, conversation: Conversation, parent: TurnCalls | None = None) -> None:
        """Start the conversation's loop, unless it runs. `parent` is given for a subtask."""
        if conversation not in self._looping:
            self._looping[conversation] = set()
            self._nursery.start_soon(self._loop, conversation, parent)

    def obstacles(self) -> list[str]:
        return [f"the conversation {id}" for id in sorted(self._stuck())]

    def hand_over(self) -> list[HandedTurn]:
        """The turns that can go on. The next daemon ends the others, as after a crash."""
        stuck = self._stuck()
        return [
            self._runner.hand_over(conversation, senders)
            for conversation, senders in self._looping.items()
            if conversation.head.in_turn
            and (conversation.head.root or conversation.id) not in stuck
        ]

    def adopt(self, turns: list[HandedTurn]) -> None:
        self._handed = {turn.conversation: turn for turn in turns}

    def _stuck(self) -> set[str]:
        """The conversations that could not go on from their logs, with all their subtasks."""
        waiting = (each for each in self._conversations.in_memory() if each.id in self._handed)
        return {
            each.head.root or each.id
            for each in (*self._looping, *waiting)
            if (each.head.in_turn or each.head.root) and not self._runner.can_resume(each)
        }

    def recover(self) -> None:
        """Take up what the last daemon left: its turns, its runs, and queued input.

        A turn that was not handed over is ended. A subtask's waits for its parent to ask again.
        """
        for id in self._store.busy():
            conversation = self._conversations.open(id)
            if id not in self._handed and (conversation.head.in_turn or conversation.head.root):
                with suppress(MeshError):
                    conversation.halt(interrupted=True)
            self._runs.watch(conversation)
            for call in conversation.head.calls:
                self._hold_to_grant(self._sender_of(call))
            if id in self._handed and conversation.head.root:
                self._nursery.start_soon(self._end_if_left, conversation)
            else:
                self.wake(conversation)

    async def _end_if_left(self, subtask: Conversation) -> None:
        """End a subtask that was handed over, if the turn above ends without taking it up."""
        root = self._conversations.open(subtask.head.root)
        turn = root.head.turn
        await root.changes.until(lambda: not root.head.in_turn or root.head.turn != turn)
        if self._handed.pop(subtask.id, None):
            with suppress(MeshError):
                subtask.halt()
            self.wake(subtask)

    async def _admit(self, conversation: Conversation, input: Input) -> bool:
        """Whether it may leave the queue for a turn. Its sender's grant may have gone meanwhile."""
        allowed = await self._grant_of(input.sender) == "operator"
        if input not in conversation.head.ready:
            return False
        if allowed:
            self._looping[conversation].add(input.sender)
            self._hold_to_grant(input.sender)
        else:
            reason = f"{input.sender_name} is no longer an operator of this Mind."
            conversation.append(Dropped(message=input.message, reason=reason))
        return allowed

    async def stop(self, conversation: Conversation, who: str, *, only_turn: bool = False) -> Head:
        """Stop its turn, its subtasks, and the runs that any of them left in the background.

        With `only_turn`, the queue goes on, and so does what earlier turns have left.
        """
        turn = conversation.head.turn if only_turn else ""
        try:
            conversation.halt(who, only_turn=only_turn)
            return conversation.head
        finally:
            with trio.CancelScope(shield=True):
                await self._cancel_background(conversation, turn)

    async def ended(self, ids: Container[str]) -> None:
        """Wait until these conversations and their subtasks have no turn."""
        await self._changes.until(
            lambda: not any((each.head.root or each.id) in ids for each in self._looping)
        )

    def stop_peer(self, device: str) -> None:
        """Stop the conversations, turns and runs of a device that was unpaired."""
        self._stop_work_of(device, "unpairing", with_its_conversations=True)

    def _hold_to_grant(self, device: str) -> None:
        if device not in ("", self._own_id, *self._operators):
            self._operators.add(device)
            self._nursery.start_soon(self._watch_grant, device)

    async def _watch_grant(self, device: str) -> None:
        while self._has_work(device):
            with suppress(MeshError):  # A typo in the policy file takes no grant away.
                if await self._grant_of(device) != "operator":
                    self._stop_work_of(device, "a change of grant", with_its_conversations=False)
                    break
            with trio.move_on_after(_GRANT_INTERVAL):
                await self.grants_changed.next()
        self._operators.remove(device)

    def _has_work(self, device: str) -> bool:
        calls = (call for each in self._conversations.in_memory() for call in each.head.calls)
        in_a_turn = any(device in senders for senders in self._looping.values())
        return in_a_turn or device in map(self._sender_of, calls)

    def _sender_of(self, call: OpenCall) -> str:
        with suppress(MeshError):
            if began := self._store.input(call.turn):
                return began[0].sender
        return ""

    def _stop_work_of(self, device: str, who: str, *, with_its_conversations: bool) -> None:
        for conversation in self._conversations.in_memory():
            is_its_own = with_its_conversations and device == conversation.head.creator
            if is_its_own or device in self._looping.get(conversation, ()):
                with suppress(MeshError):
                    conversation.halt(who)
                self._nursery.start_soon(self._cancel_background, conversation)
            else:
                self._nursery.start_soon(self._cancel_left_by, device, conversation)

    async def close(self) -> None:
        """Interrupt all turns, and wait until their ends are logged. Queued input stays."""
        self.closing = True
        for conversation in list(self._looping):
            with suppress(MeshError):
                conversation.halt(interrupted=True)
        await self._changes.until(lambda: not self._looping)

    async def _cancel_background(self, conversation: Conversation, turn: str = "") -> None:
        """Cancel the runs of all its turns, or of that one, and of their subtasks."""
        # All subtasks name the same root, so only its log tells which belong to a part of it.
        whole = not (turn or conversation.head.root)
        below = () if whole else set(self._subtasks(conversation.id, turn))
        async with trio.open_nursery() as cancelling:
            for each in self._conversations.in_memory():
                is_below = each.head.root == conversation.id if whole else each.id in below
                for call in each.head.calls:
                    is_own = each.id == conversation.id and turn in ("", call.turn)
                    if call.answered and (is_own or is_below):
                        cancelling.start_soon(self._runs.cancel, call.device, call.id)

    async def _cancel_left_by(self, device: str, conversation: Conversation) -> None:
        """Cancel the runs from that device's earlier turns in someone else's conversation."""
        async with trio.open_nursery() as cancelling:
            for call in conversation.head.calls:
                if self._sender_of(call) == device:
                    cancelling.start_soon(self._runs.cancel, call.device, call.id)

    def _subtasks(self, id: str, turn: str = "") -> Iterator[str]:
        with suppress(MeshError):  # What is known without the log is still stopped.
            events = (event for event, _ in self._store.events(id, 0) if turn in ("", event.turn))
            for subtask in {e.subtask for e in events if isinstance(e, Progress) and e.subtask}:
                yield from (subtask, *self._subtasks(subtask))

    async def _loop(self, conversation: Conversation, parent: TurnCalls | None) -> None:
        try:
            handed = self._handed.pop(conversation.id, None)
            if handed and conversation.head.state is TurnState.RUNNING:
                self._looping[conversation].update(handed.senders)
                for sender in handed.senders:
                    self._hold_to_grant(sender)
                await self._runner.resume(conversation, handed, parent, self._admit)
            elif conversation.head.in_turn:  # From before a crash.
                await self._runner.end_interrupted(conversation)
            while conversation.head.ready and not self.closing:
                try:
                    await self._next_turn(conversation, parent)
                except MeshError as error:  # It stays in the queue until the cause is mended.
                    log.warning("cannot start a turn", cause=error.message)
                    await trio.sleep(1)
        except Exception:  # One conversation must not take the daemon down.
            log.exception("conversation failed", conversation=conversation.id)
        finally:
            del self._looping[conversation]
            self._changes.announce()

    async def _next_turn(self, conversation: Conversation, parent: TurnCalls | None) -> None:
        input = conversation.head.ready[0]
        self._looping[conversation].clear()
        if await self._admit(conversation, input):
            await self._runner.run(conversation, input, parent, self._admit)
