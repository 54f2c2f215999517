"""Beside the chat: the conversations of every Mind that this device may use, and the devices."""

from functools import partial
from typing import Final

import anyio
from attrs import frozen

from meshd_nodes.face.text.search import split_at
from meshd_nodes.face.text.states import turn_state
from meshd_nodes.face.web.markup import Content, h
from meshd_nodes.face.web.paging import Pager, lengths
from meshd_nodes.face.web.parts import badge, moment, problem, route
from meshd_nodes.face.web.screen import Screen
from meshd_protocol import methods
from meshd_protocol.conversation.requests import (
    ListConversations,
    Match,
    Search,
    Summary,
    TurnState,
)
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.admin import PeerInfo
from meshd_protocol.messages.links import Empty

_MIND_TIMEOUT: Final = 2.0


def search_box(mind: str, id: str, words: str) -> Content:
    box = h(
        "input",
        type="search",
        name="find",
        value=words,
        placeholder="Search",
        id="find",
        aria_label="Search conversations",
    )
    return h("form", box, role="search", data_go=route("chat", mind=mind, id=id))


@frozen
class Sidebar:
    """Draws each Mind's conversations, or those that match `words`. `mind` and `id` are open."""

    screen: Screen
    mind: str
    id: str
    words: str

    async def draw(self) -> Content:
        mesh = self.screen.mesh
        own = await mesh.send(methods.STATUS, Empty())
        peers = [p for p in (await mesh.send(methods.PEERS, Empty())).peers if p.paired]
        minds = {"local": True} if "mind" in own.roles else {}
        minds |= {peer.name: peer.online for peer in peers if "mind" in peer.roles}
        sections: dict[str, Content] = dict.fromkeys(minds)

        async def ask(mind: str) -> None:
            name = own.name if mind == "local" else mind
            sections[mind] = await self._section(mind, name, online=minds[mind])

        async with anyio.create_task_group() as asking:
            for mind in minds:
                asking.start_soon(ask, mind)
        devices = h("section.devices", h("h2", "Devices"), map(_device, peers), id="device-states")
        return list(sections.values()), bool(peers) and devices

    async def _section(self, mind: str, name: str, *, online: bool) -> Content:
        """One Mind's part. If it does not answer, its last list stays, under the cause."""
        heard, key, failure = self.screen.site.last_heard, ("conversations", mind), ""
        matches, not_ours = None, False
        latest = Pager(self.screen, f"latest-{mind}", 40, most=10_000)
        found = Pager(self.screen, f"found-{mind}", 20)
        try:
            if not online:
                raise MeshError(Code.UNREACHABLE, f"{name} is offline.")
            with anyio.fail_after(_MIND_TIMEOUT):
                send = self.screen.mesh.send
                if self.words.strip():
                    search = Search(self.words, limit=found.limit)
                    matches = (await send(methods.MIND_SEARCH, search, mind)).matches
                else:
                    query = ListConversations(latest.limit)
                    heard[key] = (await send(methods.MIND_LIST, query, mind)).conversations
        except TimeoutError:
            failure = f"{name} does not answer."
        except MeshError as error:
            failure, not_ours = error.message, error.code in (Code.DENIED, Code.UNREACHABLE)
            if error.code == Code.DENIED:
                heard.pop(key, None)
        if not_ours and key not in heard and mind not in (self.mind, "local"):
            return None  # Most peers are Minds that this device has no grant for.
        if matches is None:
            row, beyond = partial(self._row, mind), "A search finds the rest."
            rows = latest.list(heard.get(key, [])[: latest.limit], row, beyond=beyond, frame="div")
        else:
            row_of, beyond = partial(self._match, mind), "More words narrow the search."
            rows = found.list(matches, row_of, beyond=beyond, frame="div")
            rows = rows or h("p.note", "Nothing matches.")
        new = h("a.button", "+ New", href=route("chat", mind=mind), aria_label=f"New on {name}")
        return h(
            "section",
            h("header", h("h2", name), self.screen.operator and new),
            problem(failure),
            rows or (not failure and h("p.note", "No conversations yet.")),
            id=f"mind-{mind}",
        )

    def _row(self, mind: str, each: Summary) -> Content:
        word = turn_state(each)
        state = word not in (TurnState.DONE, TurnState.IDLE) and badge(word)
        return h(
            "a.row",
            h("span.title", each.title or "Untitled"),
            h(
                "span.about",
                moment(each.updated),
                state,
                each.queued > 0 and f"{each.queued} queued",
            ),
            id=f"conversation-{mind}-{each.id}",
            href=route(
                "notes" if each.notes else "chat", mind=mind, id=each.id, **lengths(self.screen)
            ),
            aria_current=(mind, each.id) == (self.mind, self.id) and "true",
        )

    def _match(self, mind: str, match: Match) -> Content:
        to = {"mind": mind, "id": match.conversation, "at": match.seq, "find": self.words}
        return h(
            "a.row",
            h("span.title", match.title or "Untitled"),
            h("span.excerpt", _marked(" ".join(match.excerpt.split()), self.words)),
            h("span.about", moment(match.at)),
            id=f"match-{mind}-{match.conversation}-{match.seq}",
            href=route("notes" if match.notes else "chat", **to, **lengths(self.screen)),
            aria_current=(mind, match.conversation) == (self.mind, self.id) and "true",
        )


def _marked(text: str, words: str) -> Content:
    pieces = split_at(text, words)
    return [h("mark", piece) if n % 2 else piece for n, piece in enumerate(pieces)]


def _device(peer: PeerInfo) -> Content:
    return h("p", h("span", peer.name), badge("online" if peer.online else "offline"))
