"""The tools `forward` and `listen`: the Hand's end of forwarded ports.

Such a run lasts until it is stopped, so it must stay allowed: the policy is asked again whenever
it changes, and for each connection that is dialled. Its only output is one line of JSON, with its
ports, once it is ready.
"""

import json
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from functools import partial
from typing import TYPE_CHECKING, Final, NoReturn

import trio

from meshd_nodes.hand.runs.run import Run
from meshd_nodes.hand.runs.toolbox import Tool, built_in
from meshd_nodes.hand.threads import read_in_thread
from meshd_nodes.hand.tools.context import ToolContext
from meshd_nodes.mesh.forwards import sockets
from meshd_nodes.mesh.forwards.connector import Connector
from meshd_nodes.mesh.rpc.connection import ignore
from meshd_nodes.mesh.transport.wire import SocketWire
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.forwards import Connect
from meshd_protocol.ports import parse_endpoint
from meshd_protocol.tools import Forward, Listen
from meshd_protocol.urls import Site
from meshd_protocol.wire.streams import STDOUT

if TYPE_CHECKING:
    from meshd_nodes.hand.network.loopbacks import Owner

_TARGETS_KEPT: Final = 1000
_LOOK_SECONDS: Final = 60.0


def forward_tool(context: ToolContext) -> Tool:
    return built_in("forward", partial(_forward, context), preview=_preview, at_restart="interrupt")


def listen_tool(context: ToolContext) -> Tool:
    return built_in("listen", partial(_listen, context), at_restart="interrupt")


async def _preview(run: Run, may_read: bool) -> str:
    return "" if run.arguments.ports else "Any host and port that no rule closes."


async def _forward(context: ToolContext, asked: Forward, run: Run) -> None:
    targets: dict[str, None] = {}  # Those that were reached, in order.
    inside = _inside(context, asked.inside, run) if asked.inside else None

    audited: set[tuple[str, bool]] = set()

    def audit(target: str, error: MeshError | None = None) -> None:
        """Name a target in the audit trail, unless the run's own entry does."""
        if not asked.ports and (key := (target, not error)) not in audited:
            context.gate.audit(run, target, run.approval.decided_by, error)
            if len(audited) >= _TARGETS_KEPT:
                audited.clear()
            audited.add(key)

    async def dial(request: Connect) -> SocketWire:
        if asked.ports and request.port >= len(asked.ports):
            raise MeshError(Code.DENIED, "This forward has no such port.")
        target = asked.ports[request.port] if asked.ports else request.target
        while True:
            await context.reconsider(run)
            decision, place = run.decision, parse_endpoint(target)
            try:
                addresses = await _allowed_addresses(context, run, target)
            except MeshError as error:
                audit(target, error)
                raise
            audit(target)
            if inside and not isinstance(place, str):
                wire = await context.commands.loopbacks.dial(inside, place)
            else:
                wire = await _dial(context, run, place, addresses)
            if run.decision is decision:
                break
            sockets.reset(wire)
        if len(targets) < _TARGETS_KEPT:
            targets[target] = None
        return wire

    end = context.forwards.connector(run.caller, run.call.id, dial, reverse=False)
    async with end as connector:
        try:
            await _serve(context, run, asked.ports, partial(_drop_refused, context, run, connector))
        finally:
            run.outcome.result = {"connections": connector.connections, "ports": [*targets]}


def _inside(context: ToolContext, name: str, run: Run) -> "Owner":
    """Whose loopback that is. Only an admin may enter those of other devices' models."""
    is_admin = run.evaluator.peer.access == "admin"
    return context.commands.loopbacks.owner_named(
        name, lambda owner: is_admin or owner.caller == run.caller
    )


async def _dial(
    context: ToolContext, run: Run, place: Site | str, addresses: list[str]
) -> SocketWire:
    try:
        return await sockets.dial(context.device.name, place, addresses)
    except MeshError as error:
        if isinstance(place, str) or not place.is_loopback:
            raise
        try:
            scope = _inside(context, "last", run).scope
        except MeshError:
            raise error from None
        hint = f"For a server that a model has started, add: --in {scope or 'last'}"
        raise MeshError(error.code, f"{error.message} {hint}") from None


async def _drop_refused(context: ToolContext, run: Run, connector: Connector) -> None:
    """Reset the connections, of a forward that names no ports, that the policy now refuses."""
    for target in {each.request.target for each in connector.open.values()} - {""}:
        try:
            await _allowed_addresses(context, run, target)
        except MeshError:
            for each in connector.open.values():
                if each.request.target == target:
                    each.scope.cancel()


async def _listen(context: ToolContext, asked: Listen, run: Run) -> None:
    async def require_allowed() -> None:  # Only now is it known which port a 0 stands for.
        for bound in ports:
            await _allowed_addresses(context, run, bound)

    with ExitStack() as resources:
        listening = []
        for text in asked.ports:
            place = parse_endpoint(text, listens=True)
            addresses = await _allowed_addresses(context, run, text)
            listening.append(await sockets.listen(context.device.name, place, addresses, resources))
        ports = [bound for bound, _ in listening]
        await require_allowed()
        async with context.forwards.acceptor(run.caller, ignore, reverse=True) as acceptor:
            acceptor.use(run.call.id)
            for index, (_, listeners) in enumerate(listening):
                acceptor.accept(listeners, index)
            try:
                await _serve(context, run, ports, require_allowed)
            finally:
                run.outcome.result = {"connections": acceptor.connections, "ports": ports}


async def _serve(
    context: ToolContext, run: Run, ports: list[str], on_policy: Callable[[], Awaitable[None]]
) -> NoReturn:
    """Say that the run is ready, and call `on_policy` after each change that still allows it.

    Raises `interrupted` once its caller has been away for too long.
    """
    run.output.append(STDOUT, json.dumps({"ports": ports}).encode() + b"\n")
    hours = context.device.limits.forward_away_hours
    decision, linked = run.decision, trio.current_time()
    while True:
        with suppress(MeshError):  # A broken policy refuses only what is new.
            await context.reconsider(run)
        if run.decision is not decision:
            decision = run.decision
            await on_policy()
            continue
        if context.forwards.is_linked(run.caller):
            linked = trio.current_time()
        elif trio.current_time() - linked > hours * 3600:
            text = f"Its caller was out of reach for {hours:g} hours (limits.forward_away_hours)."
            raise MeshError(Code.INTERRUPTED, text)
        with trio.move_on_after(_LOOK_SECONDS):
            await run.changes.next()


async def _allowed_addresses(context: ToolContext, run: Run, text: str) -> list[str]:
    """Where the endpoint may be reached. Its name is looked up once: an answer could change."""
    verdict, addresses = await read_in_thread(run.evaluator.endpoint, run.call.tool, text)
    # A person who approved the run has seen its ports, if it names any.
    is_same = verdict.reason == run.verdict.reason or (run.verdict.by_rule and run.arguments.ports)
    is_approved = run.verdict.effect == "ask" and (is_same or not verdict.by_rule)
    if verdict.effect == "allow" or (verdict.effect == "ask" and is_approved):
        return addresses
    name = context.device.name
    remedy = f"To allow it, run on {name}: {verdict.remedy}"
    if verdict.effect == "ask":
        remedy = "To have it approved, name that port in a `meshd forward` of its own."
    raise MeshError(Code.DENIED, f"{name} refused the port {text}: {verdict.reason}.\n{remedy}")
