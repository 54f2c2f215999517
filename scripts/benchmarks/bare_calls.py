"""The least that Python can do for calls, with meshd's hops, cipher, commits and sync.

`Checked` also has meshd's own functions validate, judge and record each call, and start its
program. Neither can stream, cancel, resume, queue or ask a person, and the client only packs.
"""

import os
import socket
import subprocess
from contextlib import closing

import trio
from msgpack import Unpacker, packb

from benchmarks.bare import start, tcp_pair
from meshd_nodes.client.run import new_id
from meshd_nodes.files.opening import open_real
from meshd_nodes.hand.environment import Environment
from meshd_nodes.hand.output.store import OutputStore
from meshd_nodes.hand.policy.evaluate import Evaluator
from meshd_nodes.hand.policy.protected import Protected
from meshd_nodes.hand.policy.rules import PeerPolicy, Policy
from meshd_nodes.hand.runs import journal
from meshd_nodes.hand.runs.parts import PolicyDecision
from meshd_nodes.hand.runs.run import Run
from meshd_nodes.home import Home
from meshd_nodes.limits import Limits
from meshd_nodes.mesh.calls import outbox
from meshd_nodes.platforms import host
from meshd_nodes.platforms.children import Process
from meshd_nodes.platforms.linux.descriptors import pidfd_open
from meshd_nodes.platforms.marks import MARK_VARIABLE, new_mark
from meshd_nodes.storage.database import Database
from meshd_protocol.crypto.digests import digest
from meshd_protocol.crypto.noise import CipherState
from meshd_protocol.crypto.records import Records
from meshd_protocol.messages.runs import Attach, Call, Status, Submit
from meshd_protocol.states import State
from meshd_protocol.tools import TOOLS
from meshd_protocol.wire.convert import structure, unstructure

DEVICE, EPOCH = "0" * 64, bytes(16)


class Client:
    def __init__(self, rig, kind):
        (own, local), (near, far) = socket.socketpair(), tcp_pair()
        start(rig, f"{__name__}:{kind.__name__}.forward", rig.folder(), local, near)
        start(rig, f"{__name__}:{kind.__name__}.serve", rig.folder(), far)
        self._wire = _Wire(rig.enter_context(own), sealed=False)

    def call(self, tool, args, *, times=1, at_once=1):
        """How each of them ended."""
        request, sent, ends = {"peer": "", "tool": tool, "args": args, "watch": {}}, 0, []
        while len(ends) < times:
            due = min(times, len(ends) + at_once) - sent
            self._wire.send([{**request, "id": new_id()} for _ in range(due)])
            sent += due
            ends += (status for _, status in self._wire.receive())
        return ends


class _Wire:
    def __init__(self, connected, *, sealed=True):
        self._socket = connected
        self._records = sealed and Records(CipherState(bytes(32)), CipherState(bytes(32)))
        self._unpacker = Unpacker()

    def send(self, messages):
        if data := b"".join(map(packb, messages)):
            self._socket.sendall(self._records.seal(data) if self._records else data)

    def receive(self):
        if not (data := self._socket.recv(65536)):
            raise EOFError
        self._unpacker.feed(self._records.open(data) if self._records else data)
        return list(self._unpacker)

    async def hear(self):
        await trio.lowlevel.wait_readable(self._socket)
        try:
            return self.receive()
        except EOFError:
            os._exit(0)


class Loops:
    """A subclass gives the steps."""

    @classmethod
    async def forward(cls, folder, client, link):
        steps, client, link = cls(folder), _Wire(client, sealed=False), _Wire(link)

        async def answer():
            while True:
                client.send(replies := await link.hear())
                for id, status in replies:
                    steps.heard(id, status)

        async with trio.open_nursery() as tasks:
            tasks.start_soon(answer)
            while True:
                link.send([*map(steps.store, await client.hear())])

    @classmethod
    async def serve(cls, folder, link):
        steps, link, replies = cls(folder), _Wire(link), []
        steps.database.presize_log()

        async def attend(run, child):
            replies.append(steps.conclude(run, await steps.wait(child), None))
            if len(tasks.child_tasks) > 1:
                await trio.lowlevel.checkpoint()  # Those that end together share a record.
            link.send(replies)
            replies.clear()

        async with trio.open_nursery() as tasks:
            while True:
                for run, path in [*map(steps.admit, await link.hear())]:
                    if path:
                        with open(path, "rb", buffering=0, opener=steps.opener) as file:
                            link.send([steps.conclude(run, None, file.read().decode())])
                    else:
                        await steps.database.synced(alone=True)  # Once for all that came together.
                        tasks.start_soon(attend, run, steps.spawn(run))


class Bare(Loops):
    opener = None

    def __init__(self, folder):
        self.database = Database(f"{folder}/db", ["CREATE TABLE runs (id UNIQUE, call, status)"])

    def store(self, call):
        self.database.write("INSERT INTO runs VALUES (?, ?, NULL)", call["id"], packb(call))
        return call

    def heard(self, id, status):
        self.database.write("UPDATE runs SET status = 1 WHERE id = ?", id)

    def admit(self, call):
        return self.store(call), call["args"].get("path")

    def spawn(self, call):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        argv = call["args"]["argv"]
        return subprocess.Popen(argv, bufsize=0, start_new_session=True, env={}, **pipes)

    async def wait(self, child):
        with child:
            await trio.lowlevel.wait_readable(handle := pidfd_open(child.pid))
            os.close(handle)
            assert not (child.stdout.read() or child.stderr.read())
        return child.returncode

    def conclude(self, call, exit_code, result):
        status = {"state": "succeeded", "exit_code": exit_code, "result": result}
        self.database.write("UPDATE runs SET status = ? WHERE id = ?", packb(status), call["id"])
        return call["id"], status


class Checked(Loops):
    opener = staticmethod(open_real)

    def __init__(self, folder):
        self._folder = folder
        self.database = Database(f"{folder}/journal", journal.MIGRATIONS)
        self._outbox = outbox.Outbox(Database(f"{folder}/outbox", outbox.MIGRATIONS))
        self._store = OutputStore(f"{folder}/output", Limits())
        self._journal = journal.Journal(self.database, self._store, refusals_kept=0)
        policy = Policy({"peer": PeerPolicy(DEVICE, "admin", ["/"])})
        protected = Protected(Home(folder))
        self._evaluator = Evaluator(policy, "peer", "peer", "direct", lambda: protected)
        self._variables = Environment().variables

    def store(self, request):
        submit = structure(request, Submit)
        call = Call(submit.id, submit.tool, submit.args)
        self._outbox.add(DEVICE, call, digest(DEVICE, call), EPOCH, detached=False, piped=False)
        return unstructure(Attach(call.id, EPOCH, submit.watch, call))

    def heard(self, id, status):
        self._outbox.heard(self._outbox.find(DEVICE, id), structure(status, Status))

    def admit(self, request):
        call = structure(request, Attach).call
        assert not self._journal.find(DEVICE, call.id)
        run = Run(DEVICE, call, digest(DEVICE, call), self._store, held=False)
        os.stat(self._folder)  # As for the policy's file, which may have changed.
        record, reach, _ = TOOLS[call.tool]
        arguments = structure(call.args, record, closed=True)
        verdict = self._evaluator.call(call.tool, reach, arguments)
        assert verdict.effect != "deny"
        run.decision = PolicyDecision(arguments, self._evaluator, verdict)
        self._journal.record(run, State.RUNNING, new_mark() if call.tool == "run" else None)
        return run, not run.entry.mark and run.verdict.path

    def spawn(self, run):
        argv, folder = run.arguments.argv, run.verdict.path
        return Process(
            argv,
            program=host.program_at(argv[0]),
            folder=folder,
            environment={**self._variables, "PWD": folder, MARK_VARIABLE: str(run.entry.mark)},
            stdin="closed",
            window=run.input.window,
            mark=run.entry.mark,
        )

    async def wait(self, child):
        with closing(child):
            exit_code = await child.wait()
            assert not any(pipe.read_now() for pipe in child.outputs.values())
        return exit_code

    def conclude(self, run, exit_code, result):
        run.outcome.exit_code = exit_code
        self._journal.conclude(run, State.SUCCEEDED, None, result and packb(result))
        return run.call.id, unstructure(run.final_status(State.SUCCEEDED, result))
