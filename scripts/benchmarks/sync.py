"""`cp` as a sync tool, beside rsync over ssh: trees, an insertion, and a watch."""

import itertools
import json
import os
import shlex
import shutil
import subprocess
import sysconfig
import time
from pathlib import Path

from benchmarks.bare_copy import copier, remember
from benchmarks.bulk import write_large
from benchmarks.rig import program
from benchmarks.timing import Row, Times, against, cpu_seconds, in_turns, timed, within

FILES = 11_000
MIB = 2**20


def rows(rig):
    ram, disk = rig.folder("/dev/shm"), rig.folder("/var/tmp")
    rig.study.grant(rig.laptop, share=[str(ram), str(disk)])
    for name, fill in (("real", fill_from_packages), ("made", _fill)):
        fill(ram / name, FILES)
        yield from _new_tree(rig, ram / name, f"a {name} tree of 11,000 files, new")
        # On a RAM disk a write through mmap leaves no trace, so nothing is remembered there.
        shutil.move(ram / name, disk / name)
        yield from _unchanged_tree(rig, disk / name)
    yield from _insertion(rig, ram)
    _fill(ram / "watched", 100_000, size=10)
    yield from _watch(rig, ram / "watched")


def rsync(rig, *words):
    return rig.action([program("rsync"), "-a", "-e", shlex.join(rig.ssh.command), *words])


def _fill(tree, files, size=4096):
    for number in range(files):
        folder = tree / f"d{number // 400}" / f"e{number // 20}"
        if not number % 20:
            folder.mkdir(parents=True)
        (folder / f"f{number}").write_bytes(os.urandom(size))


def fill_from_packages(tree, files):
    top = Path(sysconfig.get_path("purelib"))
    for path in itertools.islice(filter(Path.is_file, sorted(top.rglob("*"))), files):
        (copy := tree / path.relative_to(top)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(path, copy)


def _new_tree(rig, tree, work):
    copy = tree.with_suffix(".copy")
    ours, theirs, bare = in_turns(
        rig.meshd("cp", "-r", f"{tree}/.", f"study:{copy}"),
        rsync(rig, f"{tree}/", f"study:{copy}"),
        copier(rig, "new", tree, copy),
        rounds=3,
        before=lambda: shutil.rmtree(copy, ignore_errors=True),
        check=rig.same(tree, copy),
    )
    shutil.rmtree(copy)
    yield against(work, ours, "rsync", theirs, 2)
    yield against("floor: a bare copy of it", bare, "rsync", theirs)


def _unchanged_tree(rig, tree):
    copy = tree.with_suffix(".copy")
    actions = (
        rig.meshd("cp", "-r", f"{tree}/.", f"study:{copy}"),
        rsync(rig, f"{tree}/", f"study:{copy}"),
    )
    actions[0]()
    first = Times([timed(actions[0])])
    for top in (tree, copy):
        remember(str(top))
    ours, theirs, bare = in_turns(*actions, copier(rig, "unchanged", tree, copy), rounds=5)
    rig.same(tree, copy)()
    yield against("the same, unchanged: the first repeat", first, "rsync", theirs)
    yield against("the same, unchanged: later ones", ours, "rsync", theirs, 1.5)
    yield against("floor: a bare comparison", bare, "rsync", theirs)


def _insertion(rig, folder):
    old, new, copy = folder / "old", folder / "new", folder / "copy"
    write_large(old, 256 * MIB)
    with old.open("rb") as before, new.open("wb") as after:
        after.writelines([before.read(100 * MIB + 1), b"inserted", before.read()])
    ours, theirs, bare = in_turns(
        rig.meshd("cp", new, f"study:{copy}"),
        rsync(rig, str(new), f"study:{copy}"),
        copier(rig, "changed", new, copy),
        rounds=3,
        before=lambda: shutil.copyfile(old, copy),
        check=rig.same(new, copy),
    )
    yield against("8 bytes inserted in 256 MiB", ours, "rsync", theirs, 2)
    yield against("floor: a bare copy of the changed chunks", bare, "rsync", theirs)
    shutil.copyfile(old, copy)
    sent = rig.mesh.copy(new, f"study:{copy}")["bytes"] / (256 * MIB)
    yield Row("of its bytes, sent", f"{sent:.3%}", goal="under 1%", met=sent < 0.01)


def _watch(rig, tree):
    copy = tree.with_suffix(".copy")
    words = ("cp", "--json", "--watch", f"{tree}/.", f"study:{copy}")
    client, times = rig.laptop.spawn(*words, stderr=subprocess.DEVNULL), Times()
    assert json.loads(client.stdout.readline())["result"]["files"] == 100_000
    for number in range(0, 100_000, 5000):
        name, text = f"d{number // 400}/e{number // 20}/f{number}", os.urandom(4096)
        time.sleep(0.1)
        began = time.perf_counter()
        (tree / name).write_bytes(text)
        while (copy / name).read_bytes() != text:
            time.sleep(0.001)
        times.append(time.perf_counter() - began)
    yield within("a saved file, under `--watch`, in a tree of 100,000", times, 0.1)
    time.sleep(1)
    used = cpu_seconds(client.pid)
    time.sleep(5)
    used = (cpu_seconds(client.pid) - used) / 5
    client.terminate()
    yield Row("that watch, idle", f"{used:.3%} of a core", goal="under 0.1%", met=used < 0.001)
