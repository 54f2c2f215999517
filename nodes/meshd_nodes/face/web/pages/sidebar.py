"""Beside the chat: the conversations of every Mind that this device may use, and the devices."""

from typing import Final

import anyio
from attrs import frozen

from meshd_nodes.face.web.markup import Content, h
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
_MOST_LISTED: Final = 10000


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
    limit: int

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
        try:
            if not online:
                raise MeshError(Code.UNREACHABLE, f"{name} is offline.")
            with anyio.fail_after(_MIND_TIMEOUT):
                mesh, query = self.screen.mesh, ListConversations(min(self.limit, _MOST_LISTED))
                heard[key] = (await mesh.send(methods.MIND_LIST, query, mind)).conversations
                if self.words.strip():
                    found = await mesh.send(methods.MIND_SEARCH, Search(self.words), mind)
                    matches = found.matches
        except TimeoutError:
            failure = f"{name} does not answer."
        except MeshError as error:
            failure, not_ours = error.message, error.code in (Code.DENIED, Code.UNREACHABLE)
            if error.code == Code.DENIED:
                heard.pop(key, None)
        if not_ours and key not in heard and mind not in (self.mind, "local"):
            return None  # Most peers are Minds that this device has no grant for.
        rows: Content = [self._row(mind, each) for each in heard.get(key, ())]
        if matches is not None:
            rows = [self._match(mind, each) for each in matches] or h("p.note", "Nothing matches.")
        elif len(heard.get(key, ())) >= self.limit < _MOST_LISTED:
            more = route("chat", mind=self.mind, id=self.id, listed=self.limit * 5)
            rows = rows, h("a.row.note", "Show older", href=more)
        new = h("a.button", "+ New", href=route("chat", mind=mind), aria_label=f"New on {name}")
        return h(
            "section",
            h("header", h("h2", name), self.screen.operator and new),
            problem(failure),
            rows or (not failure and h("p.note", "No conversations yet.")),
            id=f"mind-{mind}",
        )

    def _row(self, mind: str, each: Summary) -> Content:
        quiet = each.state in (TurnState.DONE, TurnState.IDLE)
        waits = each.questions or each.asks
        state = badge("waiting") if waits else not quiet and badge(each.state)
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
            href=route("chat", mind=mind, id=each.id),
            aria_current=(mind, each.id) == (self.mind, self.id) and "true",
        )

    def _match(self, mind: str, match: Match) -> Content:
        return h(
            "a.row",
            h("span.title", match.title),
            h("span.about", match.excerpt),
            href=route("chat", mind=mind, id=match.conversation, find=self.words),
        )


def _device(peer: PeerInfo) -> Content:
    return h("p", h("span", peer.name), badge("online" if peer.online else "offline"))
