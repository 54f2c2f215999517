"""The least that Python can do for a call and for a copy, with meshd's hops, cipher and commits.

Nothing is validated or judged, and nothing can be cancelled or resumed.
"""

import os
import socket
import sqlite3
import subprocess
import sys
from itertools import count
from pathlib import Path

import trio
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from msgpack import packb, unpackb

from meshd_nodes.platforms.linux.descriptors import pidfd_open

CIPHER, NONCE = ChaCha20Poly1305(bytes(32)), bytes(12)  # It guards nothing here.
PLAIN, SEALED, RECORDS = 65519, 65535, 8


def caller(rig):
    """A function that sends `run` or `read`, and a path, through two bare daemons."""
    client, local = socket.socketpair()
    near, far = _tcp_pair()
    _start(rig, "forward", rig.folder(), local, near)
    _start(rig, "serve", rig.folder(), far)
    rig.enter_context(client)
    ids = count()

    def call(tool, path):
        client.send(packb([next(ids), tool, str(path)]))
        return unpackb(client.recv(65536))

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


async def forward(folder, client, link):
    database = _journal(folder)
    while True:
        id, *_ = unpackb(call := await _hear(client))
        database.execute("INSERT INTO runs VALUES (?, ?, NULL)", (id, call))
        link.send(CIPHER.encrypt(NONCE, call, None))
        client.send(CIPHER.decrypt(NONCE, await _hear(link), None))
        database.execute("UPDATE runs SET result = 1 WHERE id = ?", (id,))


async def serve(folder, link):
    database = _journal(folder)
    log = os.open(f"{folder}/db-wal", os.O_RDWR)
    while True:
        id, tool, path = unpackb(call := CIPHER.decrypt(NONCE, await _hear(link), None))
        database.execute("INSERT INTO runs VALUES (?, ?, NULL)", (id, call))
        if tool == "run":
            os.fdatasync(log)
            result = await _run(path)
        else:
            result = Path(os.path.realpath(path)).read_text()
        database.execute("UPDATE runs SET result = ? WHERE id = ?", (reply := packb(result), id))
        link.send(CIPHER.encrypt(NONCE, reply, None))


async def _run(program):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([program], bufsize=0, start_new_session=True, env={}, **pipes) as child:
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
