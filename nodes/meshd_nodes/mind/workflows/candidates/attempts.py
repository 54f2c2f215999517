"""The candidates of one conversation, as its log has them."""

from typing import Any

from attrs import evolve

from meshd_nodes.mesh.peers import Peers
from meshd_nodes.mind.log.conversation import Conversation
from meshd_nodes.mind.log.store import Store
from meshd_nodes.mind.workflows.candidates.patches import SavedDiff
from meshd_nodes.mind.workflows.places import shown
from meshd_protocol.conversation.events import Ended, read
from meshd_protocol.conversation.requests import TurnState
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.wire.codec import unpack
from meshd_protocol.workflows.candidates import Candidate, Ordered, Trial, Tried


class Attempts:
    """The latest state of each candidate, and each order, read once and then kept current."""

    def __init__(self, store: Store, conversation: Conversation) -> None:
        self.candidates: dict[int, Candidate] = {}
        self.orders: dict[str, Ordered] = {}
        self._store = store
        self._conversation = conversation
        self._diffs: dict[int, int] = {}  # The events that hold them.
        self._tried: TurnState | None = None  # How the last turn ended that was no order.
        sql = "SELECT record FROM events WHERE conversation = ? AND type IN (?, ?, ?) ORDER BY seq"
        kinds = (Tried.type, Ordered.type, Ended.type)
        for (record,) in store.database.read(sql, conversation.id, *kinds):
            if isinstance(event := read(unpack(record)), Tried):
                self._take(event)
            elif isinstance(event, Ordered):
                self.orders[event.message] = event
            elif isinstance(event, Ended) and event.turn not in self.orders:
                self._tried = event.state

    def record(self, candidate: Candidate, diff: bytes | None = None, **news: Any) -> Candidate:
        """Log and return the candidate with the fields in `news` changed. A `diff` is saved."""
        candidate = evolve(candidate, **news)
        self._take(self._conversation.append(Tried(candidate=candidate), whole=diff))
        return candidate

    def saved(self, number: int) -> SavedDiff:
        """A candidate's saved diff. Raises if it has none."""
        id = self._conversation.id
        if number not in self.candidates:
            raise MeshError(
                Code.NOT_FOUND, f"There is no candidate {number}: meshd candidates show {id}"
            )
        if number not in self._diffs:
            raise MeshError(
                Code.NOT_FOUND,
                f"Candidate {number} has no saved diff. If it was stopped, save what it left "
                f"with: meshd candidates collect {id}",
            )
        sql = "SELECT whole FROM events WHERE conversation = ? AND seq = ?"
        return SavedDiff(self._store.database.read(sql, id, self._diffs[number])[0][0])

    def trial(self, peers: Peers) -> Trial:
        """The trial and each of its candidates, as a Face is shown them."""
        head, candidates = self._conversation.head, []
        for each in self.candidates.values():
            state = "cancelled" if each.state == "working" and not head.in_turn else each.state
            candidates.append(evolve(each, state=state, place=shown(peers, each.place)))
        stands = head.state if head.in_turn else self._tried or head.state
        inputs = [*([head.turn] if head.in_turn else []), *(each.message for each in head.ready)]
        ordered = [order.apply for id in inputs if (order := self.orders.get(id)) and order.apply]
        facts = (head.id, head.title, stands, head.updated)
        return Trial(*facts, candidates, len(head.questions), ordered)

    def _take(self, event: Tried) -> None:
        candidate = self.candidates[event.candidate.number] = event.candidate
        if candidate.files is not None:
            self._diffs.setdefault(candidate.number, event.seq)
