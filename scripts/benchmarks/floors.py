"""Where the time of a small call and of a copy goes, and what no tuning in Python can remove."""

import asyncio
import resource
import time
from functools import partial

from benchmarks.bare_calls import Bare, Checked, Client
from benchmarks.bare_copy import copier
from benchmarks.bulk import rate, scp, write_large
from benchmarks.calls import AT_ONCE, BATCH, PAGE, async_turns, at_once, connect, sftp_read, true
from benchmarks.sync import FILES, fill_from_packages
from benchmarks.timing import Row, against, cpu_seconds, in_turns, milliseconds

CALLS = 2000


def rows(rig):
    (page := rig.study.shared / "page").write_text(PAGE)
    yield from _bare_calls(rig, page)
    for work, call in (
        ("`/bin/true`", lambda: true(rig.mesh)),
        ("`read_file`", lambda: rig.mesh.call("study", "read_file", path="page")["content"]),
    ):
        yield _cpu(rig, f"CPU for {work}", call, CALLS, time.process_time)
    yield from _copies(rig)


def _bare_calls(rig, page):
    loop = rig.enter_context(asyncio.Runner())
    rig.callback((peer := loop.run(connect(rig.ssh))).close)
    for loops in (Bare, Checked):
        kind, client = loops.__name__.lower(), Client(rig, loops)
        run = partial(client.call, "run", {"argv": ["/bin/true"]})
        read = partial(client.call, "read_file", {"path": str(page)})
        assert (run()[0]["exit_code"], read()[0]["result"]) == (0, PAGE)
        ours, theirs = async_turns(loop, run, lambda: peer.run("/bin/true", check=True))
        yield against(f"{kind} `/bin/true`", ours, "asyncssh", theirs)
        yield at_once(loop, partial(run, times=BATCH, at_once=AT_ONCE), peer)
        ours, theirs = async_turns(loop, read, sftp_read(loop, peer, page))
        yield against(f"{kind} read of 2 KB", ours, "asyncssh SFTP", theirs)


def _copies(rig):
    disk = rig.folder("/dev/shm")
    rig.study.grant(rig.laptop, share=[str(disk)])
    source, copy = disk / "large", disk / "copy"
    write_large(source)
    for way, ends in (("to", (source, f"study:{copy}")), ("from", (f"study:{source}", copy))):
        bare, theirs = in_turns(
            copier(rig, "new", source, copy, fetch=way == "from"),
            scp(rig, *ends),
            rounds=5,
            before=lambda: copy.unlink(missing_ok=True),
            check=rig.same(source, copy),
        )
        work = f"bare copy of 1 GiB {way} the server"
        yield against(work, bare, "scp, aes128-gcm", theirs, show=rate)
    copy.unlink()
    yield _cpu(rig, "CPU to copy 1 GiB", rig.meshd("cp", source, f"study:{copy}"), 1, _children_cpu)
    fill_from_packages(tree := disk / "tree", FILES)
    copies = [rig.meshd("cp", "-r", tree, f"study:{disk}/{number}") for number in range(3)]
    work = "CPU to copy a real tree of 11,000 files"
    yield _cpu(rig, work, lambda: copies.pop()(), len(copies), _children_cpu)


def _children_cpu():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def _cpu(rig, work, action, times, client_clock):
    def clocks():
        return client_clock(), cpu_seconds(rig.laptop.pid), cpu_seconds(rig.study.pid)

    before = clocks()
    for _ in range(times):
        action()
    used = [milliseconds((now - then) / times) for now, then in zip(clocks(), before, strict=True)]
    return Row(work, "client {}, its daemon {}, the Hand {}".format(*used))
