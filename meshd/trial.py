"""Trying the installed version on a copy of the state, before it takes a daemon's place.

`python -m meshd.trial RUNNING` prints one line of JSON: `{}`, or the error that is in the way.
RUNNING says, as JSON, what the daemon that asks would hand over. Both are in spec/restart.md.
"""

import json
import os
import pkgutil
import shutil
import signal
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from importlib import import_module
from typing import Any, Final

import trio
from attrs import evolve

from meshd.config import Config, load_config
from meshd.daemon import Daemon
from meshd.encoding import restart_in_utf8
from meshd_nodes.hand.policy.toml import policy_text, policy_toml
from meshd_nodes.home import Home
from meshd_nodes.storage.database import Database
from meshd_nodes.storage.files import copy_live
from meshd_protocol import handover
from meshd_protocol.errors import Code, MeshError, ungrouped

_OF_EVERY_DAEMON: Final = ("mesh", "files", "settings", "storage")
# These would take longer than all the rest, and a fault in them leaves the daemon within reach.
_WITH_LARGE_LIBRARIES: Final = (
    "meshd_nodes.hand.tools.mcp.",
    "meshd_nodes.mind.workflows.agents.",
)


def _try(home: Home, running: dict[str, Any]) -> None:
    config = load_config(home, {})
    if running:
        _require_handover(config, running)
    policy = policy_toml(home.policy)
    policy.parse(policy_text(policy))
    for package in (*_OF_EVERY_DAEMON, *{"hand", "mind"} & {*config.roles}):
        _import_all(f"meshd_nodes.{package}")
    copy = Home(home.path("trial"))
    shutil.rmtree(copy.state, ignore_errors=True)
    with ExitStack() as resources:
        copy.create()
        resources.callback(shutil.rmtree, copy.state, ignore_errors=True)
        shutil.copy(home.path("identity"), copy.state)
        for name in os.listdir(home.state):
            if name.endswith(".db"):
                copy_live(home.path(name), copy.path(name))
        try:
            for name, open_database in _minds_databases().items() if "mind" in config.roles else ():
                if os.path.exists(copy.path(name)):
                    open_database(copy.path(name)).close()
            # Last, since it keeps open what it has opened.
            with ungrouped():
                trio.run(Daemon(copy, evolve(config, listen="127.0.0.1:0"), resources).rehearse)
        except MeshError as error:
            raise MeshError(error.code, error.message.replace(copy.state, home.state)) from None


def _require_handover(config: Config, running: dict[str, Any]) -> None:
    if running["handover"] != handover.VERSION:
        raise MeshError(
            Code.VERSION,
            "It cannot take over from this daemon. On that device, run `meshd down` and then "
            "`meshd up`.",
        )
    dropped = {*running["roles"]} - {*config.roles}
    if config.listen != running["listen"] or "hand" in dropped:
        raise MeshError(
            Code.BAD_CONFIG,
            "config.toml has another 'listen' than the daemon, or lacks the role hand, and a "
            "restart keeps those. On that device, `meshd up` applies them.",
        )
    if dropped:
        raise MeshError(Code.BUSY, "It would lack the role mind, and conversations are at work.")


def _import_all(package: str) -> None:
    """Also what is imported on first use, so that an installation with a gap shows now."""
    for module in pkgutil.walk_packages(import_module(package).__path__, f"{package}."):
        if not module.name.startswith(_WITH_LARGE_LIBRARIES):
            with suppress(AssertionError):  # It is for another system.
                import_module(module.name)


def _minds_databases() -> dict[str, Callable[[str], Database]]:
    """The Mind may open these only when it needs them."""
    from meshd_nodes.mind.artifacts import store as artifacts
    from meshd_nodes.mind.log.schema import open_database
    from meshd_nodes.mind.schedules import store as schedules

    return {
        "mind.db": open_database,
        "schedules.db": partial(Database, migrations=schedules.MIGRATIONS),
        "artifacts.db": partial(Database, migrations=artifacts.MIGRATIONS),
    }


def main(running: str = "{}") -> None:
    restart_in_utf8()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # So that the copies are deleted.
    try:
        _try(Home(), json.loads(running))
        problem = {}
    except MeshError as error:
        problem = error.as_dict()
    except OSError as error:
        problem = MeshError(Code.STORAGE, f"It could not be tried: {error}.").as_dict()
    print(json.dumps(problem))


if __name__ == "__main__":
    main(*sys.argv[1:])
