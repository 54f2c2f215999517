"""The `candidates.*` methods."""

import posixpath

from meshd_nodes.mesh.peers import Peers
from meshd_nodes.mesh.rpc.connection import ServerChannel
from meshd_nodes.mesh.rpc.dispatch import Dispatcher
from meshd_nodes.mind.log.store import Store
from meshd_nodes.mind.turns.intake import Intake
from meshd_nodes.mind.workflows.candidates.attempts import Attempts
from meshd_nodes.mind.workflows.reader import Reader
from meshd_nodes.mind.workflows.specs import Specs, terms_of
from meshd_protocol import methods
from meshd_protocol.conversation.requests import ByConversation, Saved, Send
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.workflows.candidates import (
    ByCandidate,
    Diff,
    Order,
    Ordered,
    Trial,
    Trials,
    Try,
    applied_besides,
)
from meshd_protocol.workflows.specs import ListWork, Place, WorkflowSpec


class CandidatesApi:
    """Starts a trial, reports its candidates, and queues orders to apply or collect them."""

    def __init__(
        self, peers: Peers, store: Store, intake: Intake, reader: Reader, specs: Specs
    ) -> None:
        self._peers = peers
        self._store = store
        self._intake = intake
        self._reader = reader
        self._specs = specs

    def serve(self, dispatcher: Dispatcher) -> None:
        dispatcher.serve(methods.CANDIDATES_START, self.start)
        dispatcher.serve(methods.CANDIDATES_ORDER, self.order)
        dispatcher.serve(methods.CANDIDATES_SHOW, self.show)
        dispatcher.serve(methods.CANDIDATES_DIFF, self.diff)
        dispatcher.serve(methods.CANDIDATES_LIST, self.list)

    async def start(self, request: Try, channel: ServerChannel) -> Saved:
        async def spec() -> WorkflowSpec:
            places = [await self._repository(place) for place in request.places]
            return WorkflowSpec(
                "candidates", checks=request.checks, places=places, count=request.count
            )

        return await self._specs.begin(request, channel, spec)

    async def order(self, request: Order, channel: ServerChannel) -> Saved:
        """Queue the order as input, so that it never meets candidates that are still at work."""
        conversation = self._specs.find(request.conversation, "candidates")
        text = "Save the diffs that are left, and clean up."
        if number := request.apply:
            text = f"Apply candidate {number}."
            if not Attempts(self._store, conversation).saved(number).changes:
                raise MeshError(Code.INVALID, f"Candidate {number} changed nothing.")
        place = request.place and await self._repository(request.place)
        if number and request.despite is not None and not self._store.input(request.id):
            others = applied_besides(self._trial(conversation.id), number)
            if unknown := [other for other in others if other not in request.despite]:
                cause = f"Not applied. Candidate {unknown[0]} was chosen meanwhile."
                raise MeshError(Code.CONFLICT, f"{cause} Look again, and then decide.")
        ordered = Ordered(message=request.id, apply=number, place=place)
        send = Send(request.id, text, conversation.id)
        return await self._intake.accept(
            send, channel, before=[ordered], terms=terms_of(ordered), needs_model=False
        )

    async def show(self, request: ByConversation, _: ServerChannel) -> Trial:
        return self._trial(request.conversation)

    async def diff(self, request: ByCandidate, _: ServerChannel) -> Diff:
        rest = self._attempts(request.conversation).saved(request.number).patch[request.offset :]
        part = rest[: request.limit or None]
        return Diff(part, len(rest) - len(part))

    async def list(self, request: ListWork, _: ServerChannel) -> Trials:
        return Trials(*await self._specs.page("candidates", request, self._trial))

    def _trial(self, name: str) -> Trial:
        return self._attempts(name).trial(self._peers)

    def _attempts(self, name: str) -> Attempts:
        return Attempts(self._store, self._specs.find(name, "candidates"))

    async def _repository(self, place: Place) -> Place:
        place = await self._reader.existing(place)
        head = posixpath.join(place.folder, ".git", "HEAD")
        try:
            await self._reader.read(place.device, "read_file", path=head)
        except MeshError as error:
            if error.code not in (Code.NOT_FOUND, Code.FAILED, Code.INVALID):
                raise
            raise MeshError(
                Code.INVALID,
                f"{place} has no .git folder. "
                "Name the top folder of a repository's main working tree.",
            ) from None
        return place
