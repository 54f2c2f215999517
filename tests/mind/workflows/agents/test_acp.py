"""Whatever an agent's request for permission holds, it is shown whole or refused."""

import json
from types import SimpleNamespace

import pytest

from meshd_nodes.client.outcome import Output
from meshd_nodes.mind.workflows.agents.acp import AcpSession, Listener

OPTIONS = [{"optionId": k, "name": k, "kind": k} for k in ("allow_once", "reject_once")]


class Agent:
    """A run that says its lines, and keeps what it is told."""

    exchange = SimpleNamespace(missed=0)

    def __init__(self, lines):
        self.lines, self.told = iter(lines), []

    async def __anext__(self):
        return Output("stdout", next(self.lines).encode() + b"\n")

    async def write(self, data):
        self.told.append(json.loads(data))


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

    assert await AcpSession(agent).prompt("Go", Listener(len, len, may)) == "end_turn"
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
