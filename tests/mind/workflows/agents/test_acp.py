"""Whatever an agent's request for permission holds, it is shown whole or refused. So are steps."""

import json
from types import SimpleNamespace

import pytest

from meshd_nodes.client.outcome import Output
from meshd_nodes.mind.workflows.agents.acp import AcpSession, Listener
from meshd_protocol.errors import MeshError

OPTIONS = [{"optionId": k, "name": k, "kind": k} for k in ("allow_once", "reject_once")]


class Agent:
    """A run that says its lines, and keeps what it is told."""

    exchange = SimpleNamespace(missed=0)

    def __init__(self, lines):
        self.lines, self.told = iter(lines), []

    async def __anext__(self):
        line = next(self.lines)
        return line if isinstance(line, Output) else Output("stdout", line.encode() + b"\n")

    async def write(self, data):
        self.told.append(json.loads(data))


async def no_errors():
    return 0


async def test_a_note_of_the_hands_is_heard_though_the_reply_overtakes_it():
    note, said = Output("stderr", b"\nmeshd: Blocked it.\n"), []

    async def size():
        return len(note.data)

    session = AcpSession(Agent(['{"id": 0, "result": {}}', note]), size)
    await session.prompt("Go", Listener(said.append, len, len, None))
    assert said == ["\nmeshd: Blocked it.\n"]


async def ask(raw_input, *, told_before):
    """What the person was shown, and what the agent was answered."""
    call = {"toolCallId": "a", "title": "Do", "rawInput": "INPUT"}
    update = {"sessionId": "s", "update": {"sessionUpdate": "tool_call", **call}}
    request = {"sessionId": "s", "toolCall": {"toolCallId": "a"} if told_before else call}
    messages = [
        *[{"method": "session/update", "params": update}] * told_before,
        {"id": 7, "method": "session/request_permission", "params": request | {"options": OPTIONS}},
        {"id": 0, "result": {"stopReason": "end_turn"}},
    ]
    agent, shown = Agent(json.dumps(each).replace('"INPUT"', raw_input) for each in messages), []

    async def may(what):
        shown.append(what)
        return True

    assert (
        await AcpSession(agent, no_errors).prompt("Go", Listener(len, len, len, may)) == "end_turn"
    )
    return shown, agent.told[1]["result"]["outcome"]["optionId"]


def nested(depth, inside='"core"'):
    return "[" * depth + inside + "]" * depth


@pytest.mark.parametrize("told_before", [False, True])
@pytest.mark.parametrize(
    ("raw_input", "end"),
    [(r'{"\ud800": "\udc00"}', r"  \ud800: \udc00"), (nested(400), "  " * 400 + "- core")],
    ids=["half a pair", "deep"],
)
async def test_odd_input_is_shown(raw_input, end, told_before):
    (shown,), answer = await ask(raw_input, told_before=told_before)
    assert (shown.splitlines()[-1], answer) == (end, "allow_once")


@pytest.mark.parametrize(
    "raw_input", [nested(800), nested(200, "0," * 200_000 + "0")], ids=["deep", "wide"]
)
async def test_what_is_too_long_to_show_is_refused(raw_input):
    assert await ask(raw_input, told_before=False) == ([], "reject_once")


async def test_each_step_is_told_once_with_all_that_its_updates_said():
    def update(id, kind="tool_call_update", /, **more):
        update = {"sessionUpdate": kind, "toolCallId": id, **more}
        return {"method": "session/update", "params": {"sessionId": "s", "update": update}}

    change = {"type": "diff", "path": "/site/a", "newText": "x"}
    messages = [
        update("a", "tool_call", title="bash", kind="execute", rawInput={}),
        update("b", "tool_call", title="Write", content=[change], status="completed"),
        update("c", "tool_call", title="sleep 9\n\x1b[2J", rawInput={"command": "sleep 9"}),
        update("a", status="in_progress", rawInput={"command": "rm -r build"}),
        update("a", status="failed", title="Tidy up"),
        update("d", status="completed", title="x" * 1000),
        {"id": 0, "error": {"code": 1}},
    ]
    steps = []
    with pytest.raises(MeshError):
        session = AcpSession(Agent(map(json.dumps, messages)), no_errors)
        await session.prompt("Go", Listener(len, len, steps.append, None))
    assert steps == [
        "Write (/site/a)  [completed]",
        "execute Tidy up (rm -r build)  [failed]",
        "x" * 300 + "…  [completed]",
        r"sleep 9\n\x1b[2J  [unfinished]",
    ]
