"""OpenSSH's own clients through `meshd ssh-config`, beside the same clients and a real sshd."""

import os
import subprocess

from benchmarks.timing import Row, against, in_turns, milliseconds

SIZE = 256 * 2**20


def rows(rig):
    folder, shared = rig.folder(), rig.study.shared
    (config := folder / "config").write_text(rig.laptop.cli("ssh-config", check=True).stdout)
    sides = ((config, "study.mesh"), (rig.ssh.config, "study"))

    def both(line, **how):
        lines = (line.format(config=config, host=host) for config, host in sides)
        return in_turns(*(rig.action(["sh", "-c", f"exec {each}"]) for each in lines), **how)

    ours, theirs = both("ssh -F {config} {host} true", rounds=15)
    yield against("`ssh study.mesh true`", ours, "sshd", theirs, 1)

    master = f"ssh -F {{config}} -S {folder}/%h"
    for config, host in sides:
        words = master.format(config=config).split()
        rig.action([*words, "-fMN", host])()
        rig.callback(subprocess.run, [*words, "-qO", "exit", host])
    ours, theirs = both(master + " {host} true", rounds=20, each=10)
    met = ours.median - theirs.median <= 0.005
    goal = f"within {milliseconds(0.005)}"
    yield Row(
        "the same with ControlMaster",
        ours,
        f"sshd: {theirs}",
        theirs.median / ours.median,
        goal,
        met,
    )

    (folder / "small").write_bytes(os.urandom(2000))
    (folder / "large").write_bytes(os.urandom(SIZE))
    for work, paths, rounds in (
        ("`scp`, 2 KB", f"{folder}/small {{host}}:{shared}", 7),
        ("`scp`, 256 MiB up", f"{folder}/large {{host}}:{shared}", 3),
        ("`scp`, 256 MiB down", f"{{host}}:{shared}/large {folder}/back", 3),
    ):
        ours, theirs = both(f"scp -F {{config}} {paths}", rounds=rounds)
        yield against(work, ours, "sshd", theirs)
    rig.same(folder / "large", folder / "back")()
