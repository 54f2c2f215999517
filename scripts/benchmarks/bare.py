"""The least that Python can do for a call and for a copy, with meshd's hops, cipher and commits.

A `checked` call is also validated, digested, looked up and judged, by meshd's own functions. There
is one call at a time, with no framing, streaming, cancelling or resuming.
"""

import os
import socket
import sqlite3
import subprocess
import sys

import trio
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from msgpack import packb, unpackb

from meshd_nodes.client.following import new_id
from meshd_nodes.files.opening import open_real
from meshd_nodes.hand.judge import Judge
from meshd_nodes.hand.policy import PeerPolicy, Policy
from meshd_nodes.hand.protected import Protected
from meshd_nodes.home import Home
from meshd_nodes.platforms.linux.descriptors import pidfd_open
from meshd_protocol.convert import decode, structure, unstructure
from meshd_protocol.digests import digest
from meshd_protocol.local import Submit
from meshd_protocol.messages import Attach, Call, Status
from meshd_protocol.tools import TOOLS

CIPHER, NONCE = ChaCha20Poly1305(bytes(32)), bytes(12)  # It guards nothing here.
DEVICE = "0" * 64
PLAIN, SEALED, RECORDS = 65519, 65535, 8


def caller(rig, *, checked):
    """A function that sends a tool's name and arguments through two bare daemons."""
    client, local = socket.socketpair()
    near, far = _tcp_pair()
    _start(rig, "forward_checked" if checked else "forward", rig.folder(), local, near)
    _start(rig, "serve_checked" if checked else "serve", rig.folder(), far)
    rig.enter_context(client)

    def call(tool, **args):
        client.send(packb({"peer": "", "id": new_id(), "tool": tool, "args": args, "watch": {}}))
        return unpackb(client.recv(65536))["result"]

    return call


def copier(rig, source, copy):
    """An action that copies a file from one standing process to another."""
    control, (near, far) = socket.socketpair(), _tcp_pair()
    done = socket.socketpair()
    _start(rig, "send", source, control[1], near)
    _start(rig, "receive", copy, done[1], far)
    rig.enter_context(control[0])
    rig.enter_context(done[0])
    return lambda: control[0].send(b"!") and done[0].recv(1)


def _tcp_pair():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        ends = socket.create_connection(listener.getsockname()), listener.accept()[0]
    for end in ends:
        end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return ends


def _start(rig, role, path, *sockets):
    files = [each.detach() for each in sockets]
    argv = [sys.executable, "-P", __file__, role, path, *map(str, files)]
    rig.callback(rig.enter_context(subprocess.Popen(argv, pass_fds=files)).kill)
    for file in files:
        os.close(file)


def _journal(folder):
    database = sqlite3.connect(f"{folder}/db", isolation_level=None)
    database.executescript(
        "PRAGMA page_size=1024; PRAGMA locking_mode=EXCLUSIVE; PRAGMA journal_mode=WAL;"
        "PRAGMA synchronous=NORMAL; CREATE TABLE runs (id UNIQUE, call, result)"
    )
    return database


async def _hear(wire):
    await trio.lowlevel.wait_readable(wire)
    return wire.recv(65536) or os._exit(0)


async def forward(folder, client, link, check=lambda request: request, hear=len):
    database = _journal(folder)
    while True:
        request = unpackb(await _hear(client))
        call = packb(check(request))
        database.execute("INSERT INTO runs VALUES (?, ?, NULL)", (request["id"], call))
        link.send(CIPHER.encrypt(NONCE, call, None))
        client.send(reply := CIPHER.decrypt(NONCE, await _hear(link), None))
        hear(reply)
        database.execute("UPDATE runs SET result = 1 WHERE id = ?", (request["id"],))


async def forward_checked(folder, client, link):
    def check(request):
        submit = structure(request, Submit)
        digest(DEVICE, call := Call(submit.id, submit.tool, submit.args))
        return unstructure(Attach(call.id, bytes(16), submit.watch, call))

    await forward(folder, client, link, check, lambda reply: decode(reply, Status))


def _unchecked(request, database):
    return request["args"].get("argv"), request["args"].get("path")


async def serve(folder, link, check=_unchecked, opener=None):
    database = _journal(folder)
    log = os.open(f"{folder}/db-wal", os.O_RDWR)
    while True:
        request = unpackb(call := CIPHER.decrypt(NONCE, await _hear(link), None))
        argv, path = check(request, database)
        database.execute("INSERT INTO runs VALUES (?, ?, NULL)", (request["id"], call))
        if argv:
            os.fdatasync(log)
            result = await _run(argv)
        else:
            with open(path, "rb", buffering=0, opener=opener) as file:
                result = file.read().decode()
        reply = packb({"state": "succeeded", "result": result})
        database.execute("UPDATE runs SET result = ? WHERE id = ?", (reply, request["id"]))
        link.send(CIPHER.encrypt(NONCE, reply, None))


async def serve_checked(folder, link):
    policy = Policy({"peer": PeerPolicy(DEVICE, "admin", ["/"])})
    judge = Judge(policy, "peer", "peer", "direct", Protected(Home(folder)))

    def check(request, database):
        digest(DEVICE, call := structure(request, Attach).call)
        database.execute("SELECT * FROM runs WHERE id = ?", (call.id,)).fetchall()
        os.stat(folder)  # As for the policy's file, which may have changed.
        record, reach, _ = TOOLS[call.tool]
        verdict = judge.call(call.tool, reach, structure(call.args, record, closed=True))
        assert verdict.effect != "deny"
        return call.args.get("argv"), verdict.path

    await serve(folder, link, check, open_real)


async def _run(argv):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(argv, bufsize=0, start_new_session=True, env={}, **pipes) as child:
        await trio.lowlevel.wait_readable(handle := pidfd_open(child.pid))
        trio.lowlevel.notify_closing(handle)
        os.close(handle)
        return [child.wait(), child.stdout.read(), child.stderr.read()]


def _buffers():
    plain, sealed = (memoryview(bytearray(size * RECORDS)) for size in (PLAIN, SEALED))
    records = [(plain[n * PLAIN :][:PLAIN], sealed[n * SEALED :][:SEALED]) for n in range(RECORDS)]
    return plain, sealed, records


async def send(source, control, link):
    plain, sealed, records = _buffers()
    while control.recv(1):
        with open(source, "rb", buffering=0) as file:
            link.sendall(os.path.getsize(source).to_bytes(8))
            while file.readinto(plain):
                for piece, record in records:
                    CIPHER.encrypt_into(NONCE, piece, None, record)
                link.sendall(sealed)


async def receive(copy, done, link):
    plain, sealed, records = _buffers()
    while size := int.from_bytes(link.recv(8, socket.MSG_WAITALL)):
        with open(copy, "wb", buffering=0) as file:
            while size:
                link.recv_into(sealed, 0, socket.MSG_WAITALL)
                for piece, record in records:
                    CIPHER.decrypt_into(NONCE, record, None, piece)
                size -= file.write(plain[:size])
        done.send(b"!")


if __name__ == "__main__":
    role, path, *files = sys.argv[1:]
    trio.run(globals()[role], path, *(socket.socket(fileno=int(file)) for file in files))
