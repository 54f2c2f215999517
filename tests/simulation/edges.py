"""Where the product meets the operating system and a model, and what takes their place here."""

from contextlib import ExitStack, contextmanager
from functools import cache
from types import SimpleNamespace
from unittest.mock import patch

import structlog
import trio
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from meshd_nodes.hand.policy.protected import Protected
from meshd_protocol import tools
from tests.simulation.machine import LIFE

_protected = cache(lambda home: Protected(home, []))


async def _without_a_thread(function, *arguments, **_):
    await trio.lowlevel.checkpoint()
    return function(*arguments)


def _hear_log(logger, level, event):
    life = LIFE.get()
    if level in ("error", "exception") and not life.over:
        life.machine.world.require(False, "no bug is logged", event)
    raise structlog.DropEvent


@contextmanager
def simulated_edges():
    stand_ins = {
        "trio.to_thread.run_sync": _without_a_thread,
        "trio._core._run._ALLOW_DETERMINISTIC_SCHEDULING": True,
        # These give the same at every start, and would take most of a history's time.
        "meshd_nodes.hand.runs.admission.Protected": lambda home, *_: _protected(home),
        "meshd_protocol.crypto.noise.X25519PrivateKey": SimpleNamespace(
            generate=cache(X25519PrivateKey.generate)
        ),
        "meshd_protocol.tools.schema": cache(tools.schema),
        "meshd_protocol.tools.description": cache(tools.description),
    }
    before = structlog.get_config()
    with ExitStack() as patches:
        for name, stand_in in stand_ins.items():
            patches.enter_context(patch(name, stand_in))
        patches.callback(structlog.configure, **before)
        errors_only = structlog.make_filtering_bound_logger("error")
        structlog.configure(processors=[_hear_log], wrapper_class=errors_only)
        yield
