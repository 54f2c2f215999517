"""The simulation is worth only what it catches. Each bug here is a small edit of the real code."""

import inspect
import textwrap

import pytest

from meshd_nodes.client.run import FollowedRun
from meshd_nodes.hand.hand import Hand
from meshd_nodes.hand.runs.admission import Admission
from meshd_nodes.hand.runs.runner import Runner
from meshd_nodes.mesh.calls.calls import Calls
from meshd_nodes.mesh.calls.outbox import Outbox
from meshd_nodes.mind.tools.calls import TurnCalls
from tests.simulation.history import Fault, History, Job, Talk, at_every_step
from tests.simulation.truth import ARRIVES, DECIDES, EXACT, ONCE, ONE_STATE, STOP
from tests.simulation.world import Broken

_SLOW = Job(pause=0.03, chosen_id=False)
_ONCE_ONLY = "sent.piped); sent.call = None"
_CLOSE = "output = run.output.close()"
_TRUSTING = """if run.approval.vouched:
        run.decision = decision._replace(verdict=verdict._replace(effect="allow"))
    elif verdict.effect == "deny":"""
BUGS = {
    "the Hand starts before it syncs, and takes an unknown call for a new one": (
        [
            (Runner, "_perform", "tool.reach not in _HARMLESS or has_waited", "False"),
            (Hand, "_attach", "call and request.epoch == self._device.epoch", "call"),
        ],
        (History(), "study loses power", ONCE),
    ),
    "the Hand reports an end that it has not committed": (
        [(Runner, "_conclude", _CLOSE, f"{_CLOSE}; run.move(state); await trio.sleep(0.005)")],
        (History(), "study killed", ONE_STATE),
    ),
    "a caller sends a call only once": (
        [(Calls, "_attach", "sent.piped)", _ONCE_ONLY)],
        (History(), "reset", ARRIVES),
    ),
    "a client that resumes takes a repeat for new output": (
        [
            (FollowedRun, "resume", '"offsets" in watch', "False"),
            (FollowedRun, "_receive_output", "receiver.unread.pop()", "data"),
        ],
        (History((_SLOW,)), "reset", EXACT),
    ),
    "a cancel is not stored": (
        [(Outbox, "stop", "sent.stop, sent.row", "0, sent.row")],
        (History((Job(stop_at=0.02),), (Fault(2, "reset", 1.2),)), "laptop killed", STOP),
    ),
    "the Hand takes its caller's word over its own policy": (
        [
            (Admission, "_adopt", 'if verdict.effect == "deny":', _TRUSTING),
        ],
        (History((Job("rm"),)), "reset", DECIDES),
    ),
    "the Mind sends a call before its log is synced": (
        [(TurnCalls, "_call_hand", "if not harmless:", "if False:")],
        (History((), talk=Talk()), "laptop loses power", ARRIVES),
    ),
}


def plant(monkeypatch, owner, name, right, wrong):
    function = getattr(owner, name)
    source = textwrap.dedent(inspect.getsource(function))
    assert source.count(right) == 1, f"{name} has changed. Plant the same bug in the new code."
    defined = {}
    exec(source.replace(right, wrong), function.__globals__, defined)
    monkeypatch.setattr(owner, name, defined[name])


@pytest.mark.parametrize("bug", BUGS)
def test_the_simulation_catches(play, monkeypatch, bug):
    edits, (history, kind, promise) = BUGS[bug]
    for edit in edits:
        plant(monkeypatch, *edit)
    with pytest.raises(Broken) as caught:
        for each in at_every_step(history, [kind], steps=40):
            play(each)
    assert caught.value.args[0] == promise
