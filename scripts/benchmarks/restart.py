"""How long `meshd restart` holds calls up, while jobs print."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from benchmarks.timing import Row, Times, timed, within

ROUNDS = 5
JOBS = 10
COUNT = "i=0; until [ -e done ]; do echo $((i += 1)); sleep 0.1; done; echo $i >&2"


def rows(rig):
    study = rig.study
    with rig.laptop.connect() as mesh, ThreadPoolExecutor(JOBS) as readers:
        jobs = [readers.submit(mesh.run, "study", COUNT, shell=True) for _ in range(JOBS)]
        try:
            for side, target in (("Hand", "study"), ("caller", "local")):
                restart = rig.meshd("restart", target)
                pauses = Times(_longest_call(rig.mesh, restart) for _ in range(ROUNDS))
                yield within(f"the longest call during a restart of the {side}", pauses, 1)
        finally:
            (study.shared / "done").touch()
        whole = sum(_is_whole(job.result()) for job in jobs)
    yield Row(
        f"jobs whose output is whole after those {2 * ROUNDS} restarts",
        f"{whole} of {JOBS}",
        goal="all",
        met=whole == JOBS,
    )


def _longest_call(mesh, restart):
    def call():
        assert mesh.run("study", ["/bin/true"]).state == "succeeded"

    def call_until(ended):
        times = [timed(call)]
        while not ended.wait(0.005):
            times.append(timed(call))
        return max(*times, timed(call))

    with ThreadPoolExecutor(1) as thread:
        longest = thread.submit(partial(call_until, ended := threading.Event()))
        try:
            restart()
        finally:
            ended.set()
        return longest.result()


def _is_whole(done):
    lines = range(1, int(done.stderr or 0) + 1)
    return done.state == "succeeded" and done.stdout == b"".join(b"%d\n" % n for n in lines)
