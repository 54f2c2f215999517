"""What schedules cost at rest, how punctual they are, and how fast an artifact moves."""

import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import psutil

from benchmarks.bulk import GIB, rate, write_large
from benchmarks.timing import Row, Times, against, in_turns
from meshd_nodes.client.run import new_id
from tests.devices import Device, eventually, pair
from tests.mind.rig import Mind
from tests.scripted_model import Call, ScriptedModel

IDLE_SECONDS = 30
FIRINGS = 30


def rows(rig):
    yield from _idle(rig)
    yield _punctuality(rig)
    yield from _artifact(rig)


def _add(mesh, name, **plan):
    return mesh.request("schedule.add", {"id": new_id(), "plan": {"name": name, **plan}})


def _idle(rig):
    daemons = [psutil.Process(device.pid) for device in (rig.laptop, rig.device("bare"))]
    for number in range(1000):
        when = {"cron": f"{number % 60} 3 29 2 *", "zone": "Europe/Berlin"}
        _add(rig.mesh, f"idle{number}", **when, target="local", args={"argv": ["true"]})
    time.sleep(1)
    before = [sum(daemon.cpu_times()[:2]) for daemon in daemons]
    time.sleep(IDLE_SECONDS)
    ours, bare = (
        100 * (sum(daemon.cpu_times()[:2]) - used) / IDLE_SECONDS
        for daemon, used in zip(daemons, before, strict=True)
    )
    work, goal = "CPU with 1,000 idle schedules", "at most 0.1% more"
    yield Row(work, f"{ours:.2f}%", f"none: {bare:.2f}%", None, goal, ours - bare <= 0.1)
    ours, bare = (daemon.memory_info().rss / 1e6 for daemon in daemons)
    work, goal = "Memory with 1,000 idle schedules", "65 MB with none"
    yield Row(work, f"{ours:.1f} MB", f"none: {bare:.1f} MB", None, goal, bare < 65)


def _punctuality(rig):
    def detail():
        time.sleep(1)
        found = rig.mesh.request("schedule.show", {"name": "tick", "firings": FIRINGS})
        return found["schedule"]["state"] == "finished" and found

    command = {"target": rig.study.name, "args": {"argv": ["date", "+%s.%N"]}}
    _add(rig.mesh, "tick", every=1, runs=FIRINGS, **command)
    firings = eventually(detail, 3 * FIRINGS)["firings"]
    times = Times(float(each["runs"][0]["output"]) - each["due"] for each in firings)
    work = "From a firing's time until its program runs on a Hand, among 1,000 schedules"
    shown = f"{times} (worst {max(times) * 1000:.3g} ms)"
    return Row(work, shown, goal="100 ms", met=max(times) <= 0.1)


def _artifact(rig):
    """Source, store and download are all on a RAM disk."""
    disk, numbers = rig.folder("/dev/shm"), count()
    desk = Device(disk / "desk", "desk")
    desk.command, desk.env["PYTHONPATH"] = rig.laptop.command, rig.laptop.env.get("PYTHONPATH", "")
    rig.callback(desk.close)
    (shared := disk / "shared").mkdir()
    pair(desk.up(), rig.study, share=[str(shared)])
    pair(rig.laptop, desk, face="observer", share=[str(desk.shared)])
    model = rig.enter_context(ScriptedModel())
    mind, copy = rig.enter_context(Mind(desk, model)), disk / "copy"

    def stored():
        return desk.request("artifact.list")["artifacts"]

    def deliver():
        model.script(Call("deliver", device="study", path="large"), "Here.")
        watch = mind.ask(f"Deliver {next(numbers)}")
        assert watch.ended() and watch.of("artifact")

    def tidy():
        copy.unlink(missing_ok=True)
        for each in stored():
            desk.request("artifact.remove", {"id": each["id"]})

    growth = {}
    for size in (GIB // 16, GIB // 16, GIB):  # The first loads the HTTP library.
        write_large(shared / "large", size)
        growth[size] = _peak(desk, deliver)
        tidy()
    cp = rig.meshd("cp", "study:large", copy, device=desk)
    ours, theirs = in_turns(deliver, cp, rounds=5, before=tidy)
    yield against("Deliver an artifact of 1 GiB", ours, "meshd cp", theirs, 0.9, rate)
    small, large = growth.values()
    work, peer = "The Mind's peak memory meanwhile", f"for 64 MiB: {small:.0f} MB"
    yield Row(work, f"{large:.0f} MB", peer, None, "at most 16 MB more", large - small <= 16)
    tidy()
    deliver()
    (shared / "large").unlink()
    (artifact,) = stored()
    (desk.shared / "same").hardlink_to(desk.state / "artifacts" / artifact["delivery"])
    ours, theirs = in_turns(
        rig.meshd("artifacts", "get", artifact["id"], copy, "--mind", "desk"),
        rig.meshd("cp", "desk:same", copy),
        rounds=5,
        before=lambda: copy.unlink(missing_ok=True),
        check=rig.same(desk.shared / "same", copy),
    )
    yield against("Download it to another device", ours, "meshd cp", theirs, 0.9, rate)


def _peak(device, action):
    daemon, peak = psutil.Process(device.pid), 0
    with ThreadPoolExecutor() as threads:
        working = threads.submit(action)
        while not working.done():
            peak = max(peak, daemon.memory_info().rss)
            time.sleep(0.005)
    working.result()
    return peak / 1e6
