"""The programs that the simulated Hand runs, and the model that the simulated Mind asks."""

import json
from functools import cache
from random import Random

import trio

from meshd_nodes.hand.runs.toolbox import built_in
from meshd_nodes.hand.tools import info
from meshd_nodes.mind.models import Message, ModelReply, ModelSettings, ToolCall, Usage
from meshd_protocol.wire.streams import STDERR, STDOUT

_DYING = 0.005


@cache
def pieces_of(name, count, size):
    return [
        Random(f"{name} {number}").randbytes(size // 2).hex().encode() for number in range(count)
    ]


def lane_of(number):
    return STDERR if number == 1 else STDOUT


class Commands:
    """Stands in for the `run` tool's processes. A command is a program and the name of its job."""

    def __init__(self, life):
        self._life = life

    async def perform(self, arguments, run):
        program, name = arguments.argv or arguments.command.split()
        truth = await _begin(self._life, name)
        try:
            if program == "cat":
                while data := await run.input.read():
                    await self._print(run, truth, STDOUT, bytes(data))
            else:
                for number, piece in enumerate(truth.pieces):
                    await self._print(run, truth, lane_of(number), piece)
                    await trio.sleep(truth.job.pause)
            run.outcome.exit_code = int(program == "fail")
            truth.finished = not self._life.over
        except trio.Cancelled:
            if not self._life.over:
                with trio.CancelScope(shield=True):
                    await trio.sleep(_DYING)
            raise
        finally:
            truth.alive = False

    async def _print(self, run, truth, lane, data):
        await trio.lowlevel.checkpoint_if_cancelled()
        truth.printed[lane] += data
        await run.output.write(lane, data)


def hand_tools(life):
    """The tools of the simulated Hand. Only `info` is the real one."""

    async def read(arguments, run):
        truth = await _begin(life, arguments.path)
        truth.finished, truth.alive = True, False
        return {"text": truth.name}

    return (
        info.tool,
        lambda _: built_in("run", Commands(life).perform),
        lambda _: built_in("read_file", read),
    )


async def no_leftovers(_mark):
    return set()


async def _begin(life, name):
    life.step("start")
    if life.over:
        await trio.sleep_forever()
    return life.machine.world.truths[name].begin()


class Models:
    """A model that asks for the commands of the history's talk, and then says that it is done."""

    def __init__(self, life, _home):
        self._life = life
        self._world = self._life.machine.world

    def settings(self, label=""):
        return ModelSettings("openai", "simulated")

    async def reply(self, settings, prompt, on_text, on_retry, on_void):
        await trio.lowlevel.checkpoint()
        world, talk = self._world, self._world.history.talk
        world.model_requests.append(trio.current_time())
        asked = [call.id for message in prompt.messages for call in message.calls]
        answered = [result.call_id for message in prompt.messages for result in message.results]
        world.require(sorted(asked) == sorted(answered), "each result arrives", "a call has none")
        on_text("Wor")
        await trio.sleep(0.01)
        on_text("king.")
        calls = []
        for _ in range(talk.calls if len(asked) < talk.steps * talk.calls else 0):
            name = world.plan_command()
            calls.append(
                ToolCall(name, "run", json.dumps({"device": "study", "command": f"run {name}"}))
            )
        return ModelReply(Message("assistant", "Working.", calls), Usage(10, 1))
