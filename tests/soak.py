"""Calls with side effects between two real daemons, under `kill -9`, link cuts and restarts.

Each command adds its id to a ledger, so the ledger says what really ran.
"""

import argparse
import random
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

from meshd_nodes.client.run import new_id
from meshd_protocol.errors import Code, MeshError
from tests.devices import Device, eventually, pair
from tests.proxy import Proxy

_AT_ONCE = 8
_PATIENCE = 120


class Heard(NamedTuple):
    state: str
    stdout: bytes
    hand_was_killed: bool


class Soak:
    def __init__(self, laptop, study, proxy):
        self._laptop, self._study, self._proxy = laptop, study, proxy
        self._hand_epoch = 0  # Odd from just before a kill until the Hand is back.
        self._begun = threading.Semaphore(0)

    def run(self, calls, kills, cuts, random, restarts=0):
        """The states that were heard, and all that is wrong with them."""
        faults = [self._kill_hand, self._kill_caller] * kills
        faults = faults[:kills] + [self._proxy.drop] * cuts
        faults += [partial(self._restart, number) for number in range(restarts)]
        random.shuffle(faults)
        futures = {}
        with ThreadPoolExecutor(_AT_ONCE) as threads:
            for index, fault in enumerate(faults):
                batch = range(index, calls, len(faults))
                futures |= {number: threads.submit(self._call, number) for number in batch}
                before = random.randint(1, len(batch))
                self._wait_for_calls(before)
                fault()
                self._wait_for_calls(len(batch) - before)
                eventually(lambda: self._laptop.sees(self._study))
        heard = {number: future.result() for number, future in futures.items()}
        return Counter(each.state for each in heard.values()), [*self._complaints(heard)]

    def _wait_for_calls(self, count):
        for _ in range(count):
            assert self._begun.acquire(timeout=_PATIENCE), "the calls are stuck"

    def _kill_hand(self):
        self._hand_epoch += 1
        self._study.kill()
        self._study.up()
        self._hand_epoch += 1

    def _kill_caller(self):
        self._laptop.kill()
        self._laptop.up()

    def _restart(self, number):
        """Unlike a kill, it is no excuse for a call to be lost."""
        (self._study, self._laptop)[number % 2].request("restart", {"id": new_id()})

    def _call(self, number):
        line = f"echo {number} >> ledger; echo {number}; exit {_exit_code(number)}"
        epoch = self._hand_epoch

        def attempt():
            try:
                with self._laptop.connect() as mesh:
                    done = mesh.run("study", ["sh", "-c", line], id=f"soak-{number}")
            except MeshError as error:
                if error.code not in (Code.NO_DAEMON, Code.UNREACHABLE):
                    raise
                time.sleep(0.1)
                return None
            return None if done.error and done.error.code == Code.UNREACHABLE else done

        self._begun.release()
        done = eventually(attempt, _PATIENCE)
        return Heard(done.state, done.stdout, epoch % 2 == 1 or epoch != self._hand_epoch)

    def _complaints(self, heard):
        ledger = Counter(map(int, (self._study.shared / "ledger").read_text().split()))
        with self._laptop.connect() as mesh:
            for number, (state, stdout, hand_was_killed) in heard.items():
                ran, id = ledger[number], f"soak-{number}"
                is_true = {
                    "succeeded": ran and not _exit_code(number),
                    "failed": ran and _exit_code(number),
                    "expired": hand_was_killed and not ran,
                    "lost": hand_was_killed,
                }
                if ran > 1:
                    yield f"{id} ran {ran} times"
                if not is_true.get(state):
                    yield f"{id} was not {state}"
                if state in ("succeeded", "failed") and stdout != b"%d\n" % number:
                    yield f"{id} printed {stdout!r}"
                (job,) = mesh.request("call.list", {"id": id})["jobs"]
                later = {job["status"]["state"], mesh.wait(id, "study").state}
                if later != {state}:
                    yield f"{id} was {state}, and later {later}"


def _exit_code(number):
    return 3 if number % 10 == 0 else 0


def main():
    parser = argparse.ArgumentParser(prog="scripts/soak", description=__doc__)
    defaults = {"calls": 10_000, "kills": 200, "cuts": 200, "restarts": 50, "seed": 0}
    for name, default in defaults.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    if not 0 < options.kills + options.cuts + options.restarts <= options.calls:
        parser.error("there must be at least one kill, cut or restart, and a call for each")
    began = time.monotonic()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="meshd-")))
        laptop, study = (
            stack.enter_context(closing(Device(folder / name, name))).up()
            for name in ("laptop", "study")
        )
        proxy = stack.enter_context(closing(Proxy(study)))
        pair(laptop, study, at=proxy.address)
        states, complaints = Soak(laptop, study, proxy).run(
            options.calls,
            options.kills,
            options.cuts,
            random.Random(options.seed),
            options.restarts,
        )
    print(*complaints, sep="\n", end="\n" * bool(complaints))
    counts = ", ".join(f"{count:,} {state}" for state, count in states.most_common())
    faults = f"{options.kills} kills, {options.cuts} cuts and {options.restarts} restarts"
    print(f"{faults} in {time.monotonic() - began:.0f} s.")
    print(f"{counts}. Doubled or false: {len(complaints)}.")
    return bool(complaints)


if __name__ == "__main__":
    raise SystemExit(main())
