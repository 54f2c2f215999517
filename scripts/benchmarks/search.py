"""`grep` beside ripgrep over ssh, on a real tree: the packages that are installed here."""

import os
import shlex
import shutil
import subprocess
import sysconfig
from functools import partial
from itertools import islice
from pathlib import Path

from benchmarks.rig import program
from benchmarks.timing import against, in_turns

FILES = 11_000
PATTERNS = (r"deadlock", r"def \w+_cache\(", r"(?i)fixme|workaround for", r"\b[0-9a-f]{40}\b")


def rows(rig):
    tree = rig.study.shared / "tree"
    packages = Path(sysconfig.get_path("purelib"))
    files = (path for path in sorted(packages.rglob("*")) if path.is_file())
    for path in islice((path for path in files if path.suffix != ".pyc"), FILES):
        (copy := tree / path.relative_to(packages)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copy)
    count = sum(len(names) for _, _, names in os.walk(tree))
    (rig.study.shared / "line").write_text("A line.\n")
    one_file = rig.meshd("call", "study", "grep", "pattern=line", "path=line")
    for pattern in PATTERNS:
        ours = ("call", "study", "grep", f"pattern={pattern}", "path=tree", "limit=5000")
        line = shlex.join([program("rg"), "-n", "--hidden", "-e", pattern, str(tree)])
        theirs = [*rig.ssh.command, "study", line]
        found = subprocess.run(theirs, stdin=subprocess.DEVNULL, capture_output=True, check=True)
        assert len(rig.laptop.json(*ours)["result"]["matches"]) == found.stdout.count(b"\n")
        floor = partial(_only_read_and_match, one_file, tree, pattern)
        times = in_turns(rig.meshd(*ours), rig.action(theirs), floor, rounds=5)
        work = f"`grep`, {count:,} real files, `{pattern}`".replace("|", "\\|")
        yield against(work, times[0], "ssh with ripgrep", times[1], 1.5)
        yield against(
            "floor: one call, and only reading and matching", times[2], "the same", times[1]
        )


def _only_read_and_match(call, tree, pattern):
    import re2

    call()
    search = re2.compile(pattern.encode()).search
    for _, _, names, folder in os.fwalk(tree):
        for name in names:
            file = os.open(name, os.O_RDONLY, dir_fd=folder)
            while (block := os.read(file, 128 * 1024)) and b"\0" not in block:
                search(block)
            os.close(file)
