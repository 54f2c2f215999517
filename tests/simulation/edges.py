"""What a simulation changes for the whole process: trio's threads and scheduling, and the log.

Nothing of meshd is patched. `machine.py` hands each daemon its disk, network, tools and model.
"""

from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import structlog
import trio
from trio._core import _run as scheduler

from tests.simulation.machine import LIFE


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
    """Inside this, a history goes the same way each time, and a logged error breaks a promise."""
    with ExitStack() as undo:
        # The virtual clock would jump ahead while a thread works, by a different amount each time.
        undo.enter_context(patch.object(trio.to_thread, "run_sync", _without_a_thread))
        undo.enter_context(patch.object(trio.from_thread, "check_cancelled", lambda: None))
        # With this, the seed alone decides the order of ready tasks. trio has no public switch.
        undo.enter_context(patch.object(scheduler, "_ALLOW_DETERMINISTIC_SCHEDULING", True))
        undo.callback(structlog.configure, **structlog.get_config())
        errors_only = structlog.make_filtering_bound_logger("error")
        structlog.configure(processors=[_hear_log], wrapper_class=errors_only)
        yield
