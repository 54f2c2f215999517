"""What a client is told of its call when the Hand gives no status, or contradicts itself."""

from typing import Final

from attrs import evolve

from meshd_nodes.mesh.calls.outbox import SentCall
from meshd_nodes.mesh.links.links import Link
from meshd_nodes.mesh.rpc.connection import Answer, ClientChannel
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.links import Problem
from meshd_protocol.messages.runs import Status, Watch
from meshd_protocol.states import NEVER_RAN, State
from meshd_protocol.wire.convert import decode, encode

_FINAL_REFUSALS: Final = (Code.TOO_LARGE, Code.UNKNOWN_METHOD, Code.INVALID, Code.CONFLICT)


def reconciled(heard: Status, answer: memoryview, watch: Watch) -> memoryview:
    """The packed status for a client, given the Hand's `answer` and the end `heard` before.

    They can differ: a power cut, a full disk or a restore can make a Hand forget an end that it has
    reported.
    """
    now = decode(answer, Status)
    if now.state is heard.state:
        return answer
    if now.state is State.LOST and heard.state not in NEVER_RAN:
        cause = f"The Hand reported it as {heard.state}, and has since lost its record and result."
        if watch.until == "now":  # Only how it stands was asked, and that is known here.
            heard = evolve(heard, error=heard.error or Problem(Code.GAP, cause))
        else:
            heard = evolve(now, error=Problem(Code.LOST, f"{cause} It was not run again."))
    return memoryview(encode(heard))


def status_of_refusal(
    link: Link, sent: SentCall, hand: ClientChannel, answer: Answer
) -> memoryview | None:
    """The status that an error stands for, if sending the call again would change nothing."""
    if not (isinstance(answer, MeshError) and hand.refused and answer.code in _FINAL_REFUSALS):
        return None
    if sent.status and sent.status.state is State.REJECTED:  # Another follower heard it first.
        return memoryview(encode(sent.status))
    # After a restart, an earlier sending may have started under other settings.
    state = State.REJECTED if link.epoch == sent.epoch else State.LOST
    return memoryview(encode(Status(state, error=Problem.of(answer)))) if sent.call else None


def status_when_unreachable(sent: SentCall, error: MeshError) -> Status:
    """The stored status of a call whose Hand cannot be reached, with what is missing and why."""
    status = sent.shown(stale=True)
    missing = Problem(error.code, f"Its output and result are not at hand. {error}")
    if (own := status.error) and status.sizes:
        return evolve(status, error=Problem(own.code, f"{own.message} {missing.message}"))
    return evolve(status, error=own or missing)
