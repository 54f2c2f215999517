"""What a model is told of each Hand and its folder, ahead of a conversation's first message."""

import posixpath
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Final

import trio
from attrs import evolve

from meshd_nodes.mesh.node import Node
from meshd_nodes.mind.context.turn import TurnContext
from meshd_nodes.mind.hands.deny_rules import DenyRules
from meshd_nodes.mind.hands.mentions import mentioned
from meshd_protocol import methods
from meshd_protocol.errors import MeshError
from meshd_protocol.messages.runs import Overview, Survey
from meshd_protocol.text import one_line, prose
from meshd_protocol.workflows.specs import Place

HEADING: Final = "<data>"
END: Final = "</data>\n\nTask:"
_ANSWER_WAIT: Final = 2.0
_CACHE_SECONDS: Final = 3600.0  # No server keeps a prompt longer.
_BYTES_AN_ENTRY: Final = 22
_LEAST_ROOM: Final = 100
_ROOM_FOR_FOLDER: Final = 1200  # Told the folder, a small model makes up absolute paths.

# Whether the Mind's deny rules would let a tool be called on a path.
Passes = Callable[[str, str], bool]


class Overviews:
    """Asks the Hands once for a conversation, so that the start of its prompt stays the same."""

    def __init__(self, node: Node, rules: DenyRules) -> None:
        self._node = node
        self._rules = rules
        self._told: dict[object, tuple[float, dict[str, Overview]]] = {}  # With its last use.

    async def text(
        self,
        turn: TurnContext,
        devices: Sequence[str],
        place: Place | None,
        room: int,
        request: str = "",
    ) -> str:
        """About `room` bytes at most. Nothing in strict mode, where a person sees each read.

        If `request` names some of the files, the others are left out.
        """
        devices = [place.device] if place and place.device in devices else devices
        if turn.input.mode == "strict" or not devices or room // len(devices) < _LEAST_ROOM:
            return ""
        now, rules = trio.current_time(), self._rules.in_force(turn)
        self._told = {key: it for key, it in self._told.items() if now - it[0] < _CACHE_SECONDS}
        key = (turn.conversation.id, *devices, place, room, *rules)

        def passes(device: str, tool: str, path: str) -> bool:
            with suppress(MeshError):
                folder = place.folder if place else ""
                self._rules.check(rules, device, tool, {"path": posixpath.join(folder, path)})
                return True
            return False

        async def ask(device: str, room: int) -> None:
            # A workflow with a folder gives the model its AGENTS.md as instructions.
            folder, guide = (place.folder, 0) if place else ("", room // 2)
            survey = Survey(folder, room // _BYTES_AN_ENTRY, guide, turn.root.conversation.id)
            with suppress(MeshError):
                link = self._node.links.standing(self._node.peers.named(device))
                if link and passes(device, "list_dir", "."):
                    found = await link.connection.request(methods.OVERVIEW, survey)
                    told[device] = _allowed(found, partial(passes, device))

        if key in self._told:
            told = self._told[key][1]
        else:
            told = dict.fromkeys(devices, Overview())
            with trio.move_on_after(_ANSWER_WAIT):
                async with trio.open_nursery() as asking:
                    for device in devices:
                        asking.start_soon(ask, device, room // len(devices))
        self._told[key] = now, told
        return _together(told, place, room // len(devices), request)


def _together(told: dict[str, Overview], place: Place | None, room: int, request: str) -> str:
    named = {device: mentioned(request, found.entries) for device, found in told.items()}
    if is_part := any(named.values()):
        told = {device: evolve(told[device], entries=named[device]) for device in told}
    parts = (_worded(device, found, place, room, is_part) for device, found in told.items())
    known = "\n".join(filter(None, parts)).replace("</", "<\\/")
    return known and f"{HEADING}\n{known}\n{END}"


def _allowed(found: Overview, passes: Passes) -> Overview:
    found = evolve(found, entries=[each for each in found.entries if passes("list_dir", each)])
    if not passes("info", ""):
        found = evolve(found, system="", shared=[])
    if not passes("read_file", ".git/HEAD"):
        found = evolve(found, branch="", unfinished="")
    return found if passes("read_file", "AGENTS.md") else evolve(found, guide="")


def _worded(device: str, found: Overview, place: Place | None, room: int, is_part: bool) -> str:
    """A Hand's words are bounded here, and none can start a line of its own."""
    first, *others = found.shared or [""]
    folder = place.folder if place else first
    facts = [
        found.system,
        f"folder {folder}" if folder and room >= _ROOM_FOR_FOLDER else "",
        found.branch and f"git branch {found.branch}",
        found.unfinished and f"unfinished {found.unfinished}",
        f"also shares {' '.join(others)}" if others and not place else "",
    ]
    about = one_line(", ".join(filter(None, facts)))[: room // 3]
    if found == Overview() or not (about or found.entries):  # It may not have answered.
        return ""
    whole = found.guide.strip()
    guide = "".join(f"\n> {line}" for line in prose(whole[:room]).splitlines())
    shown = guide.encode()[: room // 2].decode(errors="ignore")
    if found.guide_cut or shown != guide:
        shown += "\n> (It goes on: read AGENTS.md.)"
    guide = f"\nAGENTS.md on {device}:{shown}" if whole else ""
    room -= len(about.encode()) + len(guide.encode())
    names, label = [], f"File on {device}: " if is_part else ""
    for name in sorted(map(one_line, found.entries), key=lambda name: name.count("/", 0, -1)):
        digits = sum(map(str.isdigit, name))  # They take more tokens than letters do.
        if (room := room - len(label) - len(name.encode()) - digits - 2) >= 0:
            names.append(label + name)
    if is_part:
        return ("\n".join(names) + guide).lstrip()
    more = ["and more"] if found.more or room < 0 else []
    files = ", ".join([*sorted(names), *more]) or "none"
    return f"Files on {device}{about and f' ({about})'}: {files}{guide}"
