"""The caller's half of "at most once": store a call, send it until answered, learn how it ended.

Output and input pass through untouched. After a dropped link the client resumes with its own
offsets, and a call that no client follows is followed here until it ends.
"""

from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from functools import partial
from typing import Final

import trio

from meshd_nodes.mesh.calls.outbox import ERASED, Erasure, Outbox, SentCall, StopKind
from meshd_nodes.mesh.calls.outcomes import reconciled, status_of_refusal, status_when_unreachable
from meshd_nodes.mesh.calls.timed_approvals import TimedApprovals
from meshd_nodes.mesh.device import Device
from meshd_nodes.mesh.links.links import Link, Links
from meshd_nodes.mesh.peers import Peer, Peers
from meshd_nodes.mesh.rpc.connection import Answer, ClientChannel, Connection, ServerChannel, ignore
from meshd_protocol import methods
from meshd_protocol.crypto.digests import digest
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.links import Problem, require_id
from meshd_protocol.messages.runs import (
    Attach,
    Call,
    Cancel,
    Job,
    Jobs,
    ListJobs,
    Resume,
    Status,
    Stop,
    Submit,
    Watch,
)
from meshd_protocol.states import State
from meshd_protocol.wire.convert import decode
from meshd_protocol.wire.frames import NOTE

_WITHOUT_OUTPUT: Final = Watch(output=False)
_CANCEL_TIMEOUT: Final = 1.0
_RETRY_PAUSE: Final = 1.0
_KEY_CHANGED: Final = Problem(Code.LOST, "Its outcome is unknown. This device has a new key.")


class Calls:
    """Serves local clients that start, follow, cancel and list calls to Hands.

    A call is stored before it is sent, and its id stands for that one call from then on. Each
    stored call is followed until its end is known, across dropped links and restarts.
    """

    def __init__(
        self,
        device: Device,
        peers: Peers,
        links: Links,
        outbox: Outbox,
        timed_approvals: TimedApprovals,
        nursery: trio.Nursery,
    ) -> None:
        self.on_stop: list[Callable[[str, str], None]] = []  # Given the Hand's id and the call's.
        self._device = device
        self._peers = peers
        self._links = links
        self._outbox = outbox
        self._timed_approvals = timed_approvals
        self._nursery = nursery
        self._settling: set[int] = set()
        self._with_writer: set[int] = set()
        self._clients: set[ServerChannel] = set()

    @property
    def followed(self) -> int:
        """How many requests of clients are following a call now."""
        return len(self._clients)

    @property
    def unsettled(self) -> int:
        """How many calls have no known end yet."""
        return len(self._outbox.unsettled)

    def adopt_writer(self, connection: Connection, rows: Collection[int]) -> None:
        """Note that a client of the last daemon still writes these calls' input. Before `start`."""
        for sent in self._outbox.unsettled.values() if rows else ():
            if sent.row in rows:
                connection.on_close[sent.row] = partial(self._lose_input, sent)
                self._with_writer.add(sent.row)

    def start(self) -> None:
        """Follow the calls whose end the last daemon did not learn."""
        for sent in list(self._outbox.unsettled.values()):
            if sent.call and sent.digest != digest(self._device.id, sent.call):
                # From another key, the Hand would take it for a new call.
                self._hear(sent, Status(State.LOST, error=_KEY_CHANGED))
            if sent.piped and sent.row not in self._with_writer:  # That ended with the last daemon.
                sent.stop = max(sent.stop, StopKind.IF_INPUT_OPEN)
            self._settle_later(sent)

    def submit(self, request: Submit, client: ServerChannel) -> Awaitable[Status | None] | None:
        """Store a call, send it, and connect `client` to its run. A repeat joins the first.

        Raises `conflict` if the id belongs to another call. It is not async, so that the usual call
        needs no task.
        """
        peer = self._peers.named(request.peer)
        if (clone := self._links.clone(peer)) and not self._outbox.find(peer.id, request.id):
            raise MeshError(clone.code, f"Nothing was sent to {peer.name}, since {clone}.")
        link = self._links.standing(peer)
        if link and not (_must_be_synced(request) or peer.approvals_to_revoke):
            sent = self._store(peer, link, request, client)
            if sent.call and not sent.stop:  # The usual case, in which nothing has to wait.
                self._connect(link, sent, request.watch, client)
                return None
        return self._submit_later(peer, request, client)

    async def _submit_later(
        self, peer: Peer, request: Submit, client: ServerChannel
    ) -> Status | None:
        require_id(request.id)
        # Nothing is stored until there is a link, so an unreachable call's id stays free.
        link = None if self._outbox.find(peer.id, request.id) else await self._links.reach(peer)
        sent = self._store(peer, link, request, client)
        return await self._follow(peer, sent, request.watch, client, sync=_must_be_synced(request))

    def _store(
        self, peer: Peer, link: Link | None, request: Submit, client: ServerChannel
    ) -> SentCall:
        """The call's record: a new one if there is a link and the id is free, or else the old."""
        caller = client.caller
        call = Call(
            request.id,
            request.tool,
            request.args,
            caller.origin,
            caller.scope,
            request.turn,
            request.shown_from,
        )
        call_digest = digest(self._device.id, call)
        how = {"detached": request.detached, "piped": request.piped}
        if link and (sent := self._outbox.add(peer.id, call, call_digest, link.epoch, **how)):
            if request.piped:
                client.connection.on_close[sent.row] = partial(self._lose_input, sent)
            return sent
        sent = self._known(peer, call.id)
        if sent.digest not in (None, call_digest):
            raise MeshError(
                Code.CONFLICT,
                f"The id '{call.id}' was used on {peer.name} for another call "
                f"({sent.tool} {sent.summary}). Repeat that call exactly, or choose a new id.",
            )
        return sent

    def _known(self, peer: Peer, id: str) -> SentCall:
        require_id(id)
        if sent := self._outbox.find(peer.id, id):
            return sent
        raise _no_such_run(id)

    async def resume(self, request: Resume, client: ServerChannel) -> Status | None:
        """Connect `client` to the run of a stored call."""
        peer = self._peers.named(request.peer)
        return await self._follow(peer, self._known(peer, request.id), request.watch, client)

    async def stop(self, request: Stop, _: ServerChannel) -> Status:
        """Cancel a call, even one that is yet to be submitted, and return how it stands.

        It returns once the cancel is stored, and sent if there is a link. Otherwise the next link
        carries it.
        """
        peer = self._peers.named(request.peer)
        require_id(request.id)
        if not self._outbox.find(peer.id, request.id):
            self._outbox.cancel_in_advance(peer.id, request.id)
        sent = self._known(peer, request.id)
        if sent.digest is None:
            await self._outbox.database.synced()  # No Hand knows of it, so only this disk does.
        if sent.settled:
            return sent.shown(stale=False)
        for listener in self.on_stop:
            listener(peer.id, sent.id)
        unstored, sent.signal = None, request.signal
        try:
            self._outbox.stop(sent, StopKind.YES)
        except MeshError as error:  # A full disk must not hold up a cancel.
            unstored = error
        self._settle_later(sent)
        if link := self._links.standing(peer):
            with suppress(MeshError), trio.move_on_after(_CANCEL_TIMEOUT):
                await self._send_stop(link, sent)
                return sent.shown(stale=False)
        if unstored:
            raise MeshError(
                unstored.code,
                f"The cancel will be sent when {peer.name} is back, but only if this daemon does "
                f"not restart first. {unstored}",
            )
        await self._outbox.database.synced()
        return sent.shown(stale=True)

    async def erase(self, erasure: Erasure) -> None:
        """Forget the words of these calls, and cancel those that go on, now or on the next link."""
        self._outbox.erase(erasure)
        for sent in self._outbox.unsettled.values():
            if sent.summary == ERASED:
                self._nursery.start_soon(self._stop_now, sent)
                self._settle_later(sent)

    async def list(self, request: ListJobs, _: ServerChannel) -> Jobs:
        if not request.id:
            return Jobs([*map(self._job, self._outbox.recent(request.limit))])
        require_id(request.id)
        if found := self._outbox.with_id(request.id):
            return Jobs([*map(self._job, found)])
        raise _no_such_run(request.id)

    def _job(self, sent: SentCall) -> Job:
        peer = self._peers.get(sent.peer)
        status = sent.shown(stale=not (peer and self._links.standing(peer)))
        name = self._peers.target_name(sent.peer)
        former = self._peers.former_name(sent.peer)
        return Job(sent.id, name, sent.tool, sent.summary, sent.created, status, former)

    async def _follow(
        self, peer: Peer, sent: SentCall, watch: Watch, client: ServerChannel, *, sync: bool = False
    ) -> Status | None:
        """Wait for a link and connect `client` to the run, or return a status if that is all."""
        if sent.digest is None:
            await self._outbox.database.synced()
        if sent.status and (sent.digest is None or sent.status.state is State.REJECTED):
            return sent.status
        client.on_end = partial(self._client_left, sent, client)
        self._clients.add(client)
        if sync:
            await self._outbox.database.synced()
        link = self._links.standing(peer)
        if not link and (sent.settled or watch.until == "now"):
            try:
                link = await self._links.reach(peer)
            except MeshError as error:
                return status_when_unreachable(sent, error)
        if not link:
            client.note(sent.shown(stale=True))
            link = await self._links.wait_for(peer)
        await self._send_first(peer, link, sent)
        await trio.lowlevel.checkpoint_if_cancelled()
        self._connect(link, sent, watch, client)
        return None

    def _connect(self, link: Link, sent: SentCall, watch: Watch, client: ServerChannel) -> None:
        """Attach to the run on `link`, and pass frames between it and `client` until one ends."""

        def pass_on(kind: int, payload: memoryview) -> None:
            if kind == NOTE:
                self._hear(sent, decode(payload, Status))
            client.send(kind, payload)

        def answered(answer: Answer) -> None:
            client.on_end = ignore
            answer = status_of_refusal(link, sent, hand, answer) or answer
            if sent.status and sent.settled and not isinstance(answer, MeshError):
                answer = reconciled(sent.status, answer, watch)
            client.answer(answer)  # The Hand has committed it, so the client need not wait for us.
            try:
                if not isinstance(answer, MeshError):
                    self._hear(sent, decode(answer, Status))
            finally:
                self._client_left(sent, client)

        def left() -> None:
            hand.abort()
            self._client_left(sent, client)

        client.on_end = partial(self._client_left, sent, client)  # In case it cannot be opened.
        hand = self._attach(link, sent, watch)
        hand.on_frame, hand.on_answer = pass_on, answered
        client.on_frame, client.on_end = hand.send, left
        self._clients.add(client)

    def _client_left(self, sent: SentCall, client: ServerChannel) -> None:
        """A client has stopped following. If the call has not ended, follow it here."""
        self._clients.discard(client)
        if sent.settled:
            client.connection.on_close.pop(sent.row, None)
        else:
            self._settle_later(sent)

    def _attach(self, link: Link, sent: SentCall, watch: Watch) -> ClientChannel:
        request = Attach(sent.id, sent.epoch, watch, sent.call, sent.detached, sent.piped)
        return link.connection.open(methods.RUN_ATTACH, request)

    async def _send_first(self, peer: Peer, link: Link, sent: SentCall) -> None:
        """Send what must reach the Hand ahead of the call: stored revocations, and its cancel."""
        if sent.call:
            await self._timed_approvals.send_revocations(peer, link)
        if sent.stop and not sent.settled:
            await self._send_stop(link, sent)

    async def _follow_on(self, peer: Peer, link: Link, sent: SentCall) -> None:
        """Follow a call on `link`, without its output, until it ends or the link does."""
        await self._send_first(peer, link, sent)
        with self._attach(link, sent, _WITHOUT_OUTPUT) as hand:
            hand.on_frame = lambda _, note: self._hear(sent, decode(note, Status))
            try:
                reply = await hand.reply()
            except MeshError as error:
                if not (refusal := status_of_refusal(link, sent, hand, error)):
                    raise
                reply = refusal
        self._hear(sent, decode(reply, Status))

    async def _send_stop(self, link: Link, sent: SentCall) -> None:
        cancel = Cancel(sent.id, sent.epoch, sent.signal, sent.stop is StopKind.IF_INPUT_OPEN)
        self._hear(sent, await link.connection.request(methods.RUN_CANCEL, cancel))

    def _hear(self, sent: SentCall, status: Status) -> None:
        """Take in a status that the Hand has reported."""
        if status.state is State.WAITING:
            self._note_pending(sent)
        with suppress(MeshError):  # Unsaved, it is asked for again after the next start.
            self._outbox.heard(sent, status)
        if not sent.settled:  # A run that goes on must be found again after a power cut.
            self._outbox.database.sync_soon(self._nursery)

    def _note_pending(self, sent: SentCall) -> None:
        def waits() -> bool:
            return sent.shown(stale=False).state is State.WAITING

        what = f"{self._peers.name_of(sent.peer)}: {sent.tool} {sent.summary}"
        scope = sent.call.scope if sent.call else ""
        self._device.attention.add(sent.peer, sent.id, what, scope, waits)

    def _lose_input(self, sent: SentCall) -> None:
        """Cancel a run whose input's writer has gone before it finished.

        The program must not take a dead writer for the end of its input.
        """
        if not sent.settled:
            with suppress(MeshError):
                self._outbox.stop(sent, StopKind.IF_INPUT_OPEN)
            self._nursery.start_soon(self._stop_now, sent)

    async def _stop_now(self, sent: SentCall) -> None:
        peer = self._peers.get(sent.peer)
        if peer and (link := self._links.standing(peer)):
            with suppress(MeshError):  # Whoever follows it sends the stop again on the next link.
                await self._send_stop(link, sent)

    def _settle_later(self, sent: SentCall) -> None:
        if sent.row not in self._settling:
            self._settling.add(sent.row)
            self._nursery.start_soon(self._settle, sent)

    async def _settle(self, sent: SentCall) -> None:
        """Follow a call, on one link after another, until its end is known."""
        while not sent.settled:
            try:
                if not (peer := self._peers.get(sent.peer)):
                    raise MeshError(Code.UNKNOWN_PEER, "The device was unpaired.")
                link = self._links.standing(peer) or await self._links.wait_for(peer)
                await self._follow_on(peer, link, sent)
            except MeshError as error:
                if error.code in (Code.UNKNOWN_PEER, Code.DENIED):
                    unknown = Problem(Code.LOST, f"Its outcome is unknown. {error}")
                    self._hear(sent, Status(State.LOST, error=unknown))
                if error.code == Code.LINK_LOST:
                    continue
            if not sent.settled:
                await trio.sleep(_RETRY_PAUSE)
        self._settling.discard(sent.row)


def _must_be_synced(request: Submit) -> bool:
    """Whether the call must be synced to the disk before it is sent.

    It must if, after a power cut, someone still knows its id, or its run would wait for input for
    ever.
    """
    return request.chosen_id or request.piped or request.watch.until == "start"


def _no_such_run(id: str) -> MeshError:
    return MeshError(
        Code.NOT_FOUND,
        f"This device has made no call with the id '{id}'. `meshd jobs` lists them, and "
        "`meshd jobs --here` what others run here.",
    )
