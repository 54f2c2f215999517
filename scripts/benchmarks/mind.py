"""What the Mind adds to a model. The model is a local server that answers at once.

A step's peer is the same model request and the same Hand call, made from a bare loop.
"""

import multiprocessing
import statistics
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import aclosing
from itertools import count, pairwise

import psutil
import trio

import meshd
from benchmarks.timing import Row, Times, in_turns, milliseconds, timed, within
from meshd_nodes.home import Home
from meshd_nodes.mind.models import Message, Models, Prompt, ToolResult, ToolSpec
from tests import scripted_model
from tests.devices import ROOT
from tests.mind.rig import Mind, Watch
from tests.scripted_model import Call, Say, ScriptedModel, Stall

STEPS = 100
READ = Call("read_file", device="study", path="note")


def rows(rig):
    (rig.study.shared / "note").write_text("A line of text.\n" * 20)
    model = rig.enter_context(ScriptedModel())
    # Checking each request for faults would cost the server more than a step costs the Mind.
    scripted_model._openai_faults = scripted_model._tool_faults = lambda request: iter(())
    mind = rig.enter_context(Mind(rig.laptop, model))
    yield _installed_size(rig)
    yield _idle_memory(rig)
    yield from _first_use(rig, model)
    model.script("Warm.")
    mind.ask().ended()
    yield _stop(mind, model)
    yield _token(mind, model)
    yield _step(rig, mind, model)
    yield from _long_conversation(mind, model)
    yield _many(mind, model)


def _installed_size(rig):
    """What `pip install .` adds to a new venv: meshd, its libraries and their bytecode.

    It counts the disk's blocks, as `du` does. The venv's own pip and setuptools are shown apart.
    """

    def on_disk():
        return sum(path.lstat().st_blocks for path in venv.rglob("*")) * 512 / 1e6

    venv = rig.folder()
    subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    empty = on_disk()
    install = [venv / "bin/pip", "install", "--quiet", "--constraint", "constraints.txt", "."]
    subprocess.run(install, cwd=ROOT, check=True)
    added = on_disk() - empty
    work, peer = "Disk space that `pip install .` adds to a new venv", f"empty venv: {empty:.0f} MB"
    return Row(work, f"{added:.0f} MB", peer, None, "120 MB", added <= 120)


def _resident(device):
    return psutil.Process(device.pid).memory_info().rss / 1e6


def _first_use(rig, model):
    """Each new daemon gives one answer from each provider. The two take turns to go first."""
    providers = ("openai", "anthropic")
    first, memory = {provider: Times() for provider in providers}, []
    for number, order in enumerate([providers, providers[::-1]] * 3):
        device = rig.device(f"new{number}")
        with Mind(device) as mind:
            for provider in order:
                model.install(device.state, provider)
                model.script("Hello.")
                began = time.perf_counter()
                assert mind.ask().ended()["text"] == "Hello."
                if provider == order[0]:
                    first[provider].append(time.perf_counter() - began)
        memory.append(_resident(device))
        device.cli("down", check=True)
    for provider, times in first.items():
        yield within(f"A new daemon's first answer, `{provider}`", times, 0.5)
    work, most = "Memory of a daemon that has used two providers", max(memory)
    yield Row(work, f"{most:.1f} MB", goal="75 MB", met=most <= 75)


def _idle_memory(rig):
    ours, bare = map(_resident, (rig.device("all"), rig.device("bare", "--role", "hand,face")))
    work = "Memory of a daemon that has used no model"
    return Row(work, f"{ours:.1f} MB", f"no Mind: {bare:.1f} MB", None, "65 MB", ours <= 65)


def _stop(mind, model):
    times = Times()
    for _ in range(30):
        model.script(Say("Some words ", Stall()))
        watch = mind.ask()
        watch.until(lambda view: view.draft)
        began = time.perf_counter()
        mind.mesh.open("conversation.stop", {"conversation": watch.id})
        model.requests[-1].closed.wait()
        times.append(time.perf_counter() - began)
        watch.ended()
    return within("Stop, until the server sees the request closed", times, 0.025)


class Held(Stall):
    """It holds a token back, and notes when it lets it go."""

    def __init__(self):
        super().__init__()
        self.released = self
        self._go = threading.Event()
        self.release = self._go.set

    def is_set(self):
        self._go.wait()
        self.at = time.perf_counter()
        return True


def _token(mind, model):
    gates, times = [Held() for _ in range(500)], Times()
    model.script(Say(*(part for gate in gates for part in (gate, "word "))))
    watch = mind.ask()
    for number, gate in enumerate(gates, start=1):
        gate.reached.wait()
        gate.release()
        watch.until(lambda view, size=5 * number: view.draft and len(view.draft.text) >= size)
        times.append(time.perf_counter() - gate.at)
    watch.ended()
    return within("A token, from the server to a Face's view", times, 0.002)


def _steps(model, run, steps=STEPS):
    """The times from one request of a turn to the next. Those around a summary are left out."""
    moments, numbers = [], count()

    def reply(request):
        model.requests.clear()
        if not request.body.get("tools"):
            moments.append(None)
            return "A summary."
        moments.append(time.perf_counter())
        return READ if next(numbers) < steps else "Done."

    model.otherwise = reply
    run()
    return [after - before for before, after in pairwise(moments) if before and after]


async def _bare_loop(state):
    models, messages = Models(Home(state)), [Message("user", "Go.")]
    settings, tools = models.settings(), [ToolSpec("read_file", "", {"type": "object"})]
    async with aclosing(models), meshd.connect_async(state) as mesh:
        while (
            message := (await models.reply(settings, Prompt("", messages, tools))).message
        ).calls:
            text = (await mesh.call("study", "read_file", path="note"))["content"]
            messages += message, Message("user", results=[ToolResult(message.calls[0].id, text)])


def _step(rig, mind, model):
    ours, bare = Times(), Times()
    # In a process of its own, as the Mind is: here it would share a lock with the server.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        for _ in range(5):
            ours += _steps(model, lambda: mind.ask().ended())
            bare += _steps(
                model, lambda: pool.submit(trio.run, _bare_loop, rig.laptop.state).result()
            )
    added = ours.median - bare.median
    work, shown = "A tool step, with a Face watching", f"{ours}, which adds {milliseconds(added)}"
    return Row(work, shown, f"bare loop: {bare}", None, "adds 5 ms", added < 0.005)


def _long_conversation(mind, model):
    def go_on(id, steps):
        def run():
            watch = Watch(mind, id, last=0)
            watch.say("Go on.", tokens=10**12)
            watch.ended()
            mind.mesh.act(watch.feed.abandon)

        return _steps(model, run, steps)

    def opened():
        watch = Watch(mind, long, last=200)
        watch.until(lambda view: view.current)
        mind.mesh.act(watch.feed.abandon)

    long, short = (mind.request("create", id=name)["id"] for name in ("long", "short"))
    go_on(long, 5000)
    go_on(short, 200)
    yield within("Open a conversation of 10,000 events", *in_turns(opened, rounds=30), 0.1)
    old, young = Times(), Times()
    for _ in range(8):  # Each fills its window and is compacted several times.
        old += go_on(long, STEPS)
        young += go_on(short, STEPS)
    ratio, peer = young.median / old.median, f"one that just fills the window: {young}"
    yield Row("A step in it", old, peer, ratio, "at most 1.1x the time", ratio >= 1 / 1.1)


def _many(mind, model, conversations=50, words=200):
    def stream():
        gates = [Stall() for _ in range(conversations)]
        model.script(*(Say("First ", gate, "word " * words) for gate in gates))
        watches = [mind.ask() for _ in gates]
        for watch in watches:
            watch.until(lambda view: view.draft)

        def finish():
            for gate in gates:
                gate.release()
            assert all(len(watch.ended()["text"].split()) == words + 1 for watch in watches)

        return timed(finish)

    rate = conversations * words / statistics.median(stream() for _ in range(3))
    work = f"{conversations} conversations streaming at once"
    return Row(work, f"{rate:,.0f} tokens/s in all", goal="all whole", met=True)
