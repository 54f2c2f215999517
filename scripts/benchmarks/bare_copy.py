"""The least that a Python program must do for a copy, from its start to the last rename.

A new process is one end, and a server that is already running is the other.
There is no daemon between them, no handshake, policy, journal or resuming, and no check of what the
other end says. A file's change is noticed only by its times. Files are on a RAM disk, where a sync
is free. This file is also that program, so it imports only what the work needs.
"""

import marshal
import os
import socket
import stat
import sys
from itertools import cycle, islice

from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305

CIPHER, NONCE = ChaCha20Poly1305(bytes(32)), bytes(12)  # It guards nothing here.
PLAIN, TAG = 65519, 16  # Of one of Noise's records.
BATCH = 16 * PLAIN
CHUNK = 64 * 1024  # What meshd takes for 256 MiB.


class Link:
    """Sealed messages of up to BATCH bytes, with no copy but the cipher's and the kernel's."""

    def __init__(self, connected):
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket = connected
        self._plain = cycle([memoryview(bytearray(BATCH)) for _ in range(4)])
        self._sealed = memoryview(bytearray(BATCH + 16 * TAG))

    def send(self, plain):
        self._socket.sendall(len(plain).to_bytes(4))
        for piece, record in self._records(memoryview(plain)):
            CIPHER.encrypt_into(NONCE, piece, None, record)
        self._socket.sendall(self._sealed_for(plain))

    def receive(self):
        """The next message. It lasts while three more are received."""
        plain = next(self._plain)[: int.from_bytes(self._socket.recv(4, socket.MSG_WAITALL))]
        self._socket.recv_into(self._sealed_for(plain), 0, socket.MSG_WAITALL)
        for piece, record in self._records(plain):
            CIPHER.decrypt_into(NONCE, record, None, piece)
        return plain

    def say(self, value):
        self.send(marshal.dumps(value))

    def hear(self):
        return marshal.loads(self.receive())

    def _sealed_for(self, plain):
        return self._sealed[: len(plain) + -(-len(plain) // PLAIN) * TAG]

    def _records(self, plain):
        for number, start in enumerate(range(0, len(plain), PLAIN)):
            piece = plain[start : start + PLAIN]
            yield piece, self._sealed[start + number * TAG :][: len(piece) + TAG]


def walk(top, path=""):
    """The path from `top` and the facts of all that is there."""
    yield path, (facts := os.lstat(top + path))
    for name in os.listdir(top + path) if stat.S_ISDIR(facts.st_mode) else ():
        yield from walk(top, f"{path}/{name}")


def version(facts):
    return facts.st_ino, facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns


def create(path):
    return os.open(f"{path}.part", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)


def complete(part, path, mode, mtime):
    os.utime(part, ns=(mtime, mtime))
    os.fchmod(part, mode)
    os.close(part)
    os.rename(f"{path}.part", path)


def send_new(link, top):
    """Each batch is a list of pieces of files, and then their bytes."""
    content, pieces, used = memoryview(bytearray(BATCH)), [], 0
    for path, facts in walk(top):
        settings, left = (facts.st_mode, facts.st_mtime_ns), facts.st_size
        if stat.S_ISDIR(facts.st_mode):
            pieces.append((path, 0, settings))
            continue
        file = os.open(top + path, os.O_RDONLY | os.O_NOFOLLOW)
        while left > BATCH - used:
            left -= (length := os.readv(file, [content[used:]]))
            link.say([*pieces, (path, length, None)])
            link.send(content)
            pieces, used = [], 0
        used += os.readv(file, [content[used : used + left]])
        pieces.append((path, left, settings))
        assert version(os.fstat(file)) == version(facts)
        os.close(file)
    link.say(pieces)
    link.send(content[:used])
    link.say(None)


def _batches(link):
    """A thread opens the next one meanwhile, since writing is the larger part of the work."""
    from concurrent.futures import ThreadPoolExecutor

    def receive():
        return (pieces := link.hear()) and (pieces, link.receive())

    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(receive)
        while batch := coming.result():
            coming = thread.submit(receive)
            yield batch


def receive_new(link, top):
    folders, part = [], None
    for pieces, content in _batches(link):
        start = 0
        for path, length, settings in pieces:
            if settings and stat.S_ISDIR(settings[0]):
                os.mkdir(top + path, settings[0])
                folders.append((top + path, settings[1]))
                continue
            part = part or create(top + path)
            start += os.write(part, content[start : start + length])
            if settings:
                part = complete(part, top + path, *settings)
    for folder, mtime in folders:
        os.utime(folder, ns=(mtime, mtime))


def remember(top):
    """Leave the table of digests that an earlier copy would have."""
    from hashlib import sha256
    from pathlib import Path

    files = ((Path(top + path), facts) for path, facts in walk(top) if stat.S_ISREG(facts.st_mode))
    table = {version(facts): sha256(file.read_bytes()).digest() for file, facts in files}
    Path(f"{top}.digests").write_bytes(marshal.dumps(table))


def _describer(top):
    with open(f"{top}.digests", "rb") as file:
        digests = marshal.loads(file.read())
    return lambda facts: (facts.st_mode, facts.st_mtime_ns, digests.get(version(facts)))


def send_unchanged(link, top):
    describe = _describer(top)
    entries = ((path, describe(facts)) for path, facts in walk(top))
    while batch := list(islice(entries, 512)):
        link.say(batch)
    link.say(None)


def receive_unchanged(link, top):
    describe = _describer(top)
    while batch := link.hear():
        for path, theirs in batch:
            assert describe(os.lstat(top + path)) == theirs or not path


def _cut(path):
    """The hash, offset and length of each chunk."""
    from blake3 import blake3
    from pyfastcdc import FastCDC

    with open(path, "rb", buffering=0) as file:
        chunks = FastCDC(CHUNK, min_size=CHUNK // 2, max_size=CHUNK * 4).cut_stream(file)
        return [(blake3(each.data).digest(16), each.offset, each.length) for each in chunks]


def send_changed(link, path):
    facts, ours, theirs = os.stat(path), _cut(path), set(link.hear())
    link.say(([hash for hash, *_ in ours], facts.st_mode, facts.st_mtime_ns))
    with open(path, "rb") as file:
        for hash, offset, length in ours:
            if hash not in theirs:
                link.send(os.pread(file.fileno(), length, offset))
    assert version(os.stat(path)) == version(facts)


def receive_changed(link, path):
    facts, ours = os.stat(path), {hash: place for hash, *place in _cut(path)}
    link.say(list(ours))
    (hashes, *settings), part = link.hear(), create(path)
    with open(path, "rb") as old:
        for hash in hashes:
            if hash in ours:
                os.sendfile(part, old.fileno(), *ours[hash])
            else:
                os.write(part, link.receive())
    assert version(os.stat(path)) == version(facts)
    complete(part, path, *settings)


def serve(listener):
    while True:
        with listener.accept()[0] as connected:
            link = Link(connected)
            end, path = link.hear()
            globals()[end](link, path)
            link.say("done")


def copy(port, our_end, our_path, *theirs):
    link = Link(socket.create_connection(("127.0.0.1", int(port))))
    link.say(theirs)
    globals()[our_end](link, our_path)
    assert link.hear() == "done"
    os._exit(0)


def copier(rig, kind, source, target, *, fetch=False):
    """An action that copies what is `new`, `unchanged` or `changed`. It sends, unless `fetch`."""
    import subprocess

    program = [sys.executable, "-P", __file__]
    with socket.create_server(("127.0.0.1", 0)) as listener:
        rig.callback(rig.enter_context(subprocess.Popen(program, stdin=listener)).kill)
        port = str(listener.getsockname()[1])
    sending, receiving = (f"send_{kind}", source), (f"receive_{kind}", target)
    return rig.action([*program, port, *(receiving + sending if fetch else sending + receiving)])


if __name__ == "__main__":
    copy(*sys.argv[1:]) if sys.argv[1:] else serve(socket.socket(fileno=0))
