"""How soon a notification for a phone leaves."""

import time
from contextlib import closing

from benchmarks.timing import Times, within
from tests.mind.rig import Mind
from tests.ntfy import Ntfy
from tests.scripted_model import Call, ScriptedModel


def rows(rig):
    ntfy = rig.enter_context(closing(Ntfy()))
    model = rig.enter_context(ScriptedModel())
    mind = rig.enter_context(Mind(rig.laptop, model))
    rig.laptop.cli("notify", "set", input=ntfy.address, check=True)
    rig.callback(rig.laptop.cli, "notify", "off")
    ntfy.next()
    times = Times()
    for _ in range(7):
        model.script(Call("read_file", device=rig.laptop.name, path="notes"), "Denied.")
        began = time.perf_counter()
        watch = mind.ask(mode="strict")
        ntfy.next()
        times.append(time.perf_counter() - began)
        watch.answer(allow=False)
        watch.ended()
    yield within("from a question that needs approval to its notification's arrival", times, 2)
