"""The people and scripts on the laptop. They use the real client, and keep trying."""

from contextlib import suppress

import trio

from meshd_nodes.client import requests
from meshd_nodes.client.conversation import RetriedRequest, Subscription
from meshd_nodes.client.outcome import Output
from meshd_nodes.client.session import Session
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.states import TERMINAL
from meshd_protocol.wire.streams import STDERR, STDOUT
from tests.simulation.truth import ARRIVES, EXACT, ONCE, ONE_STATE, STOP

_LANES = {"stdout": STDOUT, "stderr": STDERR}
_PASSING = (Code.NO_DAEMON, Code.UNREACHABLE, Code.STORAGE)
_RETRY = 0.2


class Client:
    """Drives a session over a memory wire, as the two real drivers do over a socket."""

    def __init__(self, wire):
        self.session = Session()
        self._wire = wire

    def send(self):
        with suppress(OSError):  # The next read reports it.
            while self.session.outgoing.size:
                self._wire.send_some(self.session.outgoing.take())

    async def events(self, exchange):
        while True:
            while not exchange.has_news():
                self.send()
                try:
                    self.session.receive(await self._wire.receive())
                except EOFError:
                    self.session.receive(b"")
            if (event := exchange.take()) is None:
                return
            yield event

    async def result(self, exchange):
        async for _ in self.events(exchange):
            pass
        return exchange.result()

    async def request(self, method, body):
        return await self.result(requests.request(self.session, method, body))


async def insist(world, attempt):
    """Run `attempt` with a new client until it gets past the failures that a user would retry."""
    while True:
        wire = (await world.machines["laptop"].daemon()).open_local_socket()
        world.clients.append(wire)
        try:
            return await attempt(Client(wire))
        except MeshError as error:
            if error.code not in _PASSING:
                raise
        finally:
            world.clients.remove(wire)
            wire.close()
        await trio.sleep(_RETRY)


async def call(world, truth, lag=0.0):
    job, name = truth.job, truth.name
    sent = False

    async def attempt(client):
        nonlocal sent
        if not truth.is_known:
            return
        if job.chosen_id or not sent:
            sent, following = True, _submit(client.session, truth)
            if job.program == "cat":
                for piece in truth.pieces:
                    following.write(piece)
                following.end_input()
            if job.detached:
                truth.told((await client.result(following))["state"])
                truth.was_printed = True
                following = requests.follow(client.session, "study", name)
        else:
            following = requests.follow(client.session, "study", name)
        streams = dict.fromkeys(_LANES.values(), b"")
        async for event in client.events(following):
            if isinstance(event, Output):
                streams[_LANES[event.stream]] += event.data
            else:
                truth.told(event.state)
        done = following.done()
        truth.told(done.state)
        if "not at hand" in str(done.error):
            raise MeshError(Code.UNREACHABLE, str(done.error))
        truth.require(done.state in TERMINAL, ARRIVES, done)
        if not following.missed:
            exact = all(truth.printed[lane].startswith(streams[lane]) for lane in streams)
            truth.require(exact, EXACT, "it was never printed")
        truth.received(streams, done)

    await trio.sleep(job.at + lag)
    try:
        await insist(world, attempt)
    except MeshError as error:
        truth.require(error.code == Code.NOT_FOUND and not truth.starts, ARRIVES, error)


def _submit(session, truth):
    job, name = truth.job, truth.name
    tool, args = "run", {"argv": [job.program, name]}
    if job.program == "read":
        tool, args = "read_file", {"path": name}
    options = {"detach": job.detached, "feeds": job.program == "cat", "chosen_id": job.chosen_id}
    return requests.start(session, "study", tool, args, id=name, **options)


async def stop(world, truth):
    async def attempt(client):
        if not truth.is_known:
            return
        truth.stop_was_asked = True
        status = await client.request("call.stop", {"peer": "study", "id": truth.name})
        truth.told(status["state"])
        truth.barred |= not status.get("stale")  # The Hand has it, or the call was never sent.
        truth.stop_was_stored()

    await trio.sleep(truth.job.stop_at)
    await insist(world, attempt)


async def check_jobs(world):
    """In the end no call is left open, and `meshd jobs` tells the truth about each."""

    async def attempt(client):
        return (await client.request("call.list", {}))["jobs"]

    while True:
        jobs = await insist(world, attempt)
        if all(job["status"]["state"] in TERMINAL for job in jobs):
            break
        await trio.sleep(_RETRY)
    for job in jobs:
        name = job["id"] if job["id"] in world.truths else job["summary"].rpartition(" ")[2]
        if name:
            world.truths[name].told(job["status"]["state"])


async def converse(world):
    talk = world.history.talk

    async def ask(method, **body):
        return await insist(
            world, lambda client: client.result(RetriedRequest(client.session, method, body))
        )

    async def stop_turn():
        await trio.sleep(talk.stop_after)
        await ask("conversation.stop", conversation=conversation)
        for name, truth in world.truths.items():
            if name.startswith("model"):
                truth.stop_was_stored()
        stopped.append((trio.current_time(), len(world.truths)))

    async def read_log(client, **fields):
        feed, log = Subscription(client.session, conversation, **fields), []
        async for event in client.events(feed):
            if event["type"] not in ("delta", "current", "link"):
                log.append(event)
            if fields["follow"] and _is_at_rest(log):
                return log
        feed.result()
        return log

    conversation, stopped = (
        (await ask("conversation.send", id="go", text="Go."))["conversation"],
        [],
    )
    async with trio.open_nursery() as stopping:
        if talk.stop_after is not None:
            stopping.start_soon(stop_turn)
        await insist(world, lambda client: read_log(client, follow=True))
    await check_jobs(world)
    log = await insist(world, lambda client: read_log(client, follow=False))
    _check_log(world, log)
    for when, planned in stopped:
        late = [at for at in world.model_requests if at > when]
        world.require(not late and len(world.truths) == planned, STOP, "the model went on")


def _is_at_rest(log):
    types = [event["type"] for event in log]
    return "ended" in types or ("stop" in types and "started" not in types)


def _check_log(world, log):
    def of(kind):
        return [event for event in log if event["type"] == kind]

    numbers = [event["seq"] for event in log]
    world.require(numbers == list(range(1, len(log) + 1)), EXACT, "events", numbers)
    world.require(len(of("input")) == 1 >= len(of("started")), ONCE, "the input")
    world.require(len(of("ended")) == len(of("started")), ONE_STATE, "the turn")
    planned = {
        c["id"]: c["args"]["command"].split()[1] for e in of("reply") for c in e.get("calls", ())
    }
    results = sorted(event["message"] for event in of("result"))
    world.require(results == sorted(planned), ARRIVES, "a call of the model has not one result")
    for name, truth in world.truths.items():
        if name.startswith("model") and truth.starts:
            truth.require(name in planned.values(), ARRIVES, "it ran, and the log does not know")
    for event in of("result"):
        truth = world.truths[planned[event["message"]]]
        if event["state"] == "rejected":  # Perhaps by the Mind, which could not send it.
            truth.require(not truth.starts, ONE_STATE, "it was not rejected")
        else:
            truth.told(event["state"])
        if event["state"] == "succeeded":
            truth.require(truth.pieces[0].decode() in event["text"], EXACT, event["text"])
