"""Starting and finding the conversations that have a workflow spec."""

import hashlib
from collections.abc import Awaitable, Callable
from typing import Protocol, TypeVar

import trio
from attrs import evolve

from meshd_nodes.mesh.rpc.connection import ServerChannel
from meshd_nodes.mind.log.conversation import Conversation
from meshd_nodes.mind.log.registry import ConversationRegistry
from meshd_nodes.mind.log.store import Store
from meshd_nodes.mind.turns.intake import Intake
from meshd_nodes.mind.workflows import definitions
from meshd_nodes.mind.workflows.reader import Reader
from meshd_protocol.conversation.requests import Saved, Send
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.wire.codec import canonical
from meshd_protocol.wire.convert import unstructure
from meshd_protocol.workflows.specs import ListWork, Project, SpecSet, WorkflowSpec

T = TypeVar("T")


class StartRequest(Protocol):
    """A request that begins a conversation with the input `send`."""

    @property
    def send(self) -> Send: ...


def terms_of(record: object) -> bytes:
    """A hash of a request, by which a repeat is told from another request with the same id."""
    plain = unstructure(record)
    plain.get("send", {}).pop("attended", None)  # A script may repeat what a person has typed.
    return hashlib.sha256(canonical(plain)).digest()


class Specs:
    """What the methods of all workflows have in common."""

    def __init__(
        self, store: Store, conversations: ConversationRegistry, intake: Intake, reader: Reader
    ) -> None:
        self._store = store
        self._conversations = conversations
        self._intake = intake
        self._reader = reader

    async def begin(
        self,
        request: StartRequest,
        channel: ServerChannel,
        spec: Callable[[], Awaitable[WorkflowSpec]],
    ) -> Saved:
        """Start a conversation with the spec that `spec` makes, and queue its first input.

        A repeat is answered from the log, whatever has become of the folder since.
        """
        send = request.send
        if send.conversation:
            raise MeshError(Code.INVALID, "This starts a conversation, so 'send' cannot name one.")
        before = [] if self._store.input(send.id) else [SpecSet(brief=await spec())]
        return await self._intake.accept(send, channel, before=before, terms=terms_of(request))

    async def in_project(self, name: str) -> WorkflowSpec:
        """A plain spec for work in that project. Raises unless its folder can be read."""
        project = definitions.named(self._store, Project, name)
        place = await self._reader.existing(project.place)
        return WorkflowSpec(place=place, project=evolve(project, place=place))

    def find(self, name: str, kind: str) -> Conversation:
        """A conversation of that workflow. Here `last` means the latest of them."""
        if name.strip().lower() == "last":
            name = next(self._store.of_kind(kind), name)
        conversation = self._conversations.find(name)
        if (spec := self._store.spec(conversation.id)) and spec.kind == kind:
            return conversation
        listing = "team runs" if kind == "team" else f"{kind} list"
        raise MeshError(
            Code.NOT_FOUND, f"'{name:.70}' is not among those that `meshd {listing}` shows."
        )

    async def page(
        self, kind: str, asked: ListWork, report: Callable[[str], T]
    ) -> tuple[list[T], int]:
        """The `report` of each conversation on a page, and how many come after it.

        Those that run count as the first, and are never cut off. Within a page the latest is first.
        """
        ids = [*self._store.of_kind(kind)]
        heads = (each.head for each in self._conversations.in_memory())
        running = {head.id for head in heads if head.in_turn or head.ready}.intersection(ids)
        end = max(asked.skip + asked.limit, len(running))
        chosen, reports = {*sorted(ids, key=lambda id: id not in running)[asked.skip : end]}, []
        for id in filter(chosen.__contains__, ids):
            await trio.lowlevel.checkpoint()
            if not self._store.is_deleted(id):
                reports.append(report(id))
        return reports, max(0, len(ids) - end)
