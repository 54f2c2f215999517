"""What a model is given for one turn: its instructions, an overview of the Hands, and its tools."""

import json
import os
from collections.abc import Iterable
from datetime import date
from functools import cached_property, partial
from typing import Any, Final

import trio
from attrs import Factory, evolve, frozen

from meshd_nodes.client.reports import WAY_TO_THE_REST, Outcome
from meshd_nodes.client.run import new_id
from meshd_nodes.mesh.device import Device
from meshd_nodes.mind.context.projection import Context, size_of
from meshd_nodes.mind.hands.catalogue import Catalogue
from meshd_nodes.mind.hands.overviews import Overviews
from meshd_nodes.mind.log.registry import conversation_id
from meshd_nodes.mind.models import Message, Prompt, ToolCall, ToolSpec
from meshd_nodes.mind.tools.calls import Intent, Offers, OwnCall, OwnTool, TurnCalls
from meshd_nodes.mind.tools.profiles import NEVER_HELD_BACK, Profile, profile_for
from meshd_nodes.mind.tools.skills import find_skills, skill_tool
from meshd_nodes.mind.tools.workspace import Workspace
from meshd_protocol import tools
from meshd_protocol.conversation.events import Planned
from meshd_protocol.errors import Code, MeshError, nearest
from meshd_protocol.model_arguments import as_meant
from meshd_protocol.model_tools import BACKGROUND, HARMLESS, ModelTool, model_tools
from meshd_protocol.text import well_formed
from meshd_protocol.wire.codec import canonical
from meshd_protocol.wire.convert import structure


@frozen
class MoreTools:
    """Only for the internet, git commits, background jobs, downloads, notes and helpers."""


async def _more_tools(_: MoreTools, use: OwnCall) -> Outcome:
    return use.text("More tools are now listed. Nothing else was done: go on with the task.")


_MORE: Final = OwnTool("unlock_extras", MoreTools, _more_tools)


@frozen
class Toolset:
    """What each request of one turn has besides the conversation, and where its calls go.

    A tool that is held back can be called all the same.
    """

    _workspace: Workspace
    profile: Profile = Factory(lambda: profile_for(0))
    _system: str = ""
    _overview: str = ""
    _all: list[ToolSpec] = Factory(list)
    _at_first: list[ToolSpec] = Factory(list)  # If any are held back, the others.
    _of_hands: dict[str, ModelTool] = Factory(dict)
    _own: dict[str, OwnTool[Any]] = Factory(dict)

    def prompt(self, context: Context) -> Prompt:
        # Not in the system prompt: it is no instruction, and the tools may be cached after that.
        overview = Message("user", self._overview)
        return Prompt(self._system, [overview, *context.messages()], self._listed(context))

    def size(self, context: Context) -> int:
        """The bytes that a request takes besides the conversation."""
        listed = (self._sizes[id(tool)] for tool in self._listed(context))
        return size_of(self._system, self._overview) + sum(listed)

    @cached_property
    def _sizes(self) -> dict[int, int]:
        return {
            id(tool): size_of(tool.name + tool.description + json.dumps(tool.schema, default=repr))
            for tool in (*self._all, *self._at_first)
        }

    def _listed(self, context: Context) -> list[ToolSpec]:
        if not self._at_first:
            return self._all
        messages = context.messages()
        if any(call.name == _MORE.name for message in messages for call in message.calls):
            return self._all
        texts = [each.text for each in messages] + [r.text for m in messages for r in m.results]
        if any(WAY_TO_THE_REST in text for text in texts):
            return [*self._at_first, *(tool for tool in self._all if tool.name == "read_output")]
        return self._at_first

    def intent(self, call: ToolCall, id: str = "") -> Intent:
        """Check and route a model's call. A bad one gives a refusal, which the model is told."""
        planned = Planned(id or new_id(), well_formed(call.name[:128]))
        try:
            arguments = call.parsed()
            canonical(arguments)  # Refuses what could be neither stored nor sent.
            planned = evolve(planned, args=arguments)
            if own := self._own.get(call.name):
                given = as_meant(arguments, tools.schema(own.arguments))
                checked = structure(given, own.arguments, closed=True)
                return Intent(planned, own=partial(own.perform, checked))
            if not (tool := self._of_hands.get(call.name)):
                hint = nearest(call.name, [*self._of_hands, *self._own])
                raise MeshError(Code.UNKNOWN_TOOL, f"There is no tool '{planned.tool}'.{hint}")
            device, args = tool.route(arguments)
            if tool.name != tool.tool and (shorthand := self.profile.shorthands.get(tool.name)):
                args = shorthand.expanded(tool.name, args)
            canonical(args)
            args = self._workspace.placed(device, tool.tool, args)
        except MeshError as error:
            return Intent(planned, refusal=error)
        name = BACKGROUND if call.name == BACKGROUND else tool.tool
        harmless = tool.reach[device] in HARMLESS
        advice = None
        if self.profile.hides_remedies:
            is_absolute = str(args.get("path")).startswith(("/", "~"))
            advice = " Use a relative path." if is_absolute and not self._workspace.place else ""
        return Intent(Planned(planned.id, name, device, args), harmless=harmless, for_remedy=advice)


class Toolsets:
    """Gathers each turn's `Toolset` from the Hands' tools, the Mind's own, and the skills."""

    def __init__(self, device: Device, catalogue: Catalogue, overviews: Overviews) -> None:
        self._device = device
        self._catalogue = catalogue
        self._overviews = overviews
        self._own: list[OwnTool[Any]] = []

    def add(self, own: Iterable[OwnTool[Any]]) -> None:
        """Offer these tools in every conversation."""
        self._own += own

    async def gather(self, calls: TurnCalls, instructions: str) -> Toolset:
        turn, workspace = calls.turn, calls.workspace
        profile = profile_for(turn.model.window)
        offers = await self._catalogue.offers()
        offers = {name: offers[name] for name in offers if name in (workspace.devices or offers)}
        folders = [os.path.join(self._device.home.settings, "skills"), *turn.settings.skills]
        skills = await trio.to_thread.run_sync(find_skills, folders, abandon_on_cancel=True)
        devices = ", ".join(offers) or "none"
        parts = [
            profile.guidance.format(mind=self._device.name, today=date.today(), devices=devices)
        ]
        known, own = [*self._own, skill_tool(skills), *calls.added_tools], {}
        for each in known:
            if each.name not in profile.left_out and (text := each.offer(turn, offers)) is not None:
                own[each.name] = each
                parts.append(text)
        of_hands = model_tools(offers, {_MORE.name, *(each.name for each in known)})
        alone = len(offers) == 1
        listed = [*(_of_hand(t, alone) for t in of_hands.values()), *map(_of_own, own.values())]
        short = _short_tools(profile, offers, of_hands)
        at_first = []
        if short:
            owners = (name for name, tool in of_hands.items() if tool.tool not in tools.TOOLS)
            wanted = {*owners, *NEVER_HELD_BACK, *(s.tool for s in profile.shorthands.values())}
            wanted -= {tool.tool for tool in short.values()}
            briefs = [_of_hand(tool, alone) for tool in short.values()]
            at_first = [*briefs, *(t for t in listed if t.name in wanted), _of_own(_MORE)]
            listed = [*(brief for brief in briefs if brief.name not in of_hands), *listed]
        of_hands = short | of_hands
        own[_MORE.name] = _MORE
        overview = ""
        if turn.model.tools:
            room = profile.overview_bytes
            is_first = conversation_id(turn.input.message) == turn.conversation.id
            request = turn.input.text if profile.narrows_overview and is_first else ""
            overview = await self._overviews.text(turn, [*offers], workspace.place, room, request)
        else:
            listed, at_first, parts = [], [], ["You are an assistant. You have no tools. Be brief."]
        parts += [turn.settings.instructions, *workspace.description, instructions]
        system = "\n\n".join(filter(None, parts))
        return Toolset(workspace, profile, system, overview, listed, at_first, of_hands, own)


def _short_tools(
    profile: Profile, offers: Offers, of_hands: dict[str, ModelTool]
) -> dict[str, ModelTool]:
    return {
        name: each.standing_for(of_hands[each.tool], name)
        for name, each in profile.shorthands.items()
        if each.tool in of_hands and each.suits(offers)
    }


def _of_hand(tool: ModelTool, alone: bool) -> ToolSpec:
    """Where there is only one device, no call needs to name it."""
    schema = tool.schema
    if alone:
        properties = {k: v for k, v in schema["properties"].items() if k != tool.device_key}
        required = [name for name in schema["required"] if name != tool.device_key]
        schema = {**schema, "properties": properties, "required": required}
    return ToolSpec(tool.name, tool.description, schema)


def _of_own(tool: OwnTool[Any]) -> ToolSpec:
    return ToolSpec(tool.name, tools.description(tool.arguments), tools.schema(tool.arguments))
