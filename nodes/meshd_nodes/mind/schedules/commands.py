"""A schedule's command on one Hand. It is this device's direct call, and gets no other favour."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Final

import trio
from attrs import evolve

from meshd_nodes.client.asynchronous import AsyncMesh
from meshd_nodes.client.model_calls import ModelCall
from meshd_nodes.client.outcome import Done, Output, Progress
from meshd_nodes.mesh.node import Node
from meshd_nodes.mesh.peers import Peer
from meshd_nodes.mind.schedules.monitor import COMPARED, Observation
from meshd_protocol import methods
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.links import Problem
from meshd_protocol.messages.runs import Call, Job, ListJobs, Rehearse
from meshd_protocol.text import well_formed
from meshd_protocol.workflows.schedules import FiredRun

_OUTPUT_KEPT: Final = 1024
_LONGEST_ERROR: Final = 1000
_REHEARSAL_TIMEOUT: Final = 5.0
_REFUSALS: Final = (Code.DENIED, Code.NOT_FOUND, Code.INVALID, Code.NO_SANDBOX)


async def rehearse(node: Node, hand: Peer, args: dict[str, Any]) -> str:
    """Raises what the Hand would refuse the command with. Returns a warning, if there is one."""
    cause = f"{hand.name} did not answer."
    with trio.move_on_after(_REHEARSAL_TIMEOUT):
        try:
            link = await node.links.reach(hand)
            checked = await link.connection.request(methods.RUN_REHEARSE, Rehearse(args))
        except MeshError as error:
            is_no_hand = error.code == Code.UNKNOWN_METHOD and "hand" not in _roles(node, hand)
            if error.code in _REFUSALS or is_no_hand:
                raise
            cause = error.message
        else:
            if checked.verdict == "allow" or checked.answered:
                return ""
            return f"Each firing will wait for approval on {hand.name}, because {checked.reason}."
    return f"The command could not be checked on {hand.name}. {cause}"


async def run_command(
    node: Node,
    mesh: AsyncMesh,
    hand: Peer,
    id: str,
    args: dict[str, Any],
    waits: Callable[[str], None],
) -> tuple[FiredRun, Observation | None]:
    """Start the run, or find it again by its id, and follow it to its end.

    `waits` is told what holds it up. There is no observation if its result is not known in full.
    """
    hashed, stdout, stderr, both = hashlib.sha256(), b"", b"", b""

    def keep(output: Output) -> None:
        nonlocal stdout, stderr, both
        both = (both + output.data[-_OUTPUT_KEPT:])[-_OUTPUT_KEPT:]
        if output.stream == "stdout":
            hashed.update(output.data)
            stdout = (stdout + output.data[-COMPARED:])[-COMPARED:]
        else:
            stderr = (stderr + output.data[-_OUTPUT_KEPT:])[-_OUTPUT_KEPT:]

    with ModelCall.submit(mesh, hand.id, Call(id, "run", args)) as run:
        run.on_data = keep
        await run.until(lambda progress: waits(_hold_up(hand, id, progress)))
    try:
        done = run.done()
    except MeshError as error:
        state = await _fate(mesh, node.peers.target_name(hand.id), id, error)
        done = Done(id, hand.id, {"state": state})
        done.error = error
    cause = done.error
    problem = Problem(cause.code, well_formed(cause.message[:_LONGEST_ERROR])) if cause else None
    fired = FiredRun(hand.name, done.state, done.exit_code, problem, both.decode(errors="replace"))
    if done.state != "succeeded":
        fired = evolve(fired, stderr=stderr.decode(errors="replace"))
    if done.state == "timed_out":
        return fired, Observation("a timeout", b"", "")
    end = stdout.decode(errors="replace")
    return fired, None if cause else Observation(
        f"exit code {done.exit_code}", hashed.digest(), end
    )


async def sent_runs(mesh: AsyncMesh, id: str) -> list[Job]:
    """The calls that the firing with this id has made."""
    with suppress(MeshError):
        return (await mesh.send(methods.CALL_LIST, ListJobs(id))).jobs
    return []


def _hold_up(hand: Peer, id: str, progress: Progress) -> str:
    if progress.stale:
        return f"{hand.name} is out of reach."
    if progress.state == "waiting":
        return f"{hand.name} wants approval: meshd approve {id}"
    return ""


async def _fate(mesh: AsyncMesh, device: str, id: str, error: MeshError) -> str:
    """Only a call that was never stored is known not to have run."""
    if any(job.peer == device for job in await sent_runs(mesh, id)):
        return "lost"
    return "unreachable" if error.code == Code.UNREACHABLE else "rejected"


def _roles(node: Node, hand: Peer) -> list[str]:
    return node.device.roles if hand is node.peers.own else hand.roles
