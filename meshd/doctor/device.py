"""Checks of the daemon, its files and its settings."""

import glob
import os
import shlex
import shutil
import sqlite3
import sys
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Final

import trio

from meshd.doctor.findings import DeviceFacts, Finding, edit_command
from meshd.launch import OUTDATED
from meshd.lock import is_locked
from meshd.services import installed_service
from meshd_nodes import proxies
from meshd_nodes.hand.policy.rules import DEFAULT_SHARE, real
from meshd_nodes.hand.policy.toml import policy_text, policy_toml
from meshd_nodes.hand.sandbox.availability import sandbox_problem
from meshd_nodes.limits import MIB
from meshd_nodes.mesh.device import load_identity
from meshd_nodes.mesh.health import LOW_SPACE
from meshd_nodes.mind.models import keys
from meshd_nodes.mind.models.model_file import load_settings, model_toml
from meshd_nodes.mind.models.settings import SERVICES
from meshd_nodes.storage.files import check_size, is_damage
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.admin import DaemonStatus
from meshd_protocol.text import size_text

Findings = Iterator[Finding]
_NO_SPACE: Final = 8 * MIB


def daemon(facts: DeviceFacts) -> Findings:
    home = facts.home
    if status := facts.status:
        yield Finding("ok", f"{status.name} is up (pid {status.pid}).")
        if not _is_installed(status):
            yield Finding("warning", OUTDATED.partition(" Run: ")[0], "meshd restart")
    elif is_locked(home):
        mend = f"fuser --kill {shlex.quote(home.path('lock'))}; meshd up"
        message = f"A daemon holds {home.state}, and does not answer. Its log is {home.log}."
        yield Finding("problem", message, mend if sys.platform == "linux" else "")
    else:
        yield Finding("warning", "meshd is not running, so no peer can reach it.", "meshd up")


def _is_installed(status: DaemonStatus) -> bool:
    """Whether the daemon runs the installed code. If not, its settings cannot be compared."""
    return bool(status.release) and not status.outdated


def config(facts: DeviceFacts) -> Findings:
    if facts.config_error:
        yield Finding("problem", facts.config_error, edit_command(facts.home.config))
    elif (
        (status := facts.status)
        and _is_installed(status)
        and status.settings != facts.config.fingerprint
    ):
        yield Finding("warning", "config.toml has changed since the daemon started.", "meshd up")
    else:
        yield Finding("ok", "config.toml is valid.")


def permissions(facts: DeviceFacts) -> Findings:
    if sys.platform == "win32":  # The daemon sets the folder's access list at each start.
        return
    home, found = facts.home, []
    for folder in filter(os.path.exists, dict.fromkeys((home.state, home.settings))):
        word = shlex.quote(folder)
        entries = [folder, *glob.glob(os.path.join(glob.escape(folder), "*"))]
        # A file of root's is what one `sudo meshd` leaves behind.
        if foreign := [path for path in entries if os.lstat(path).st_uid != os.getuid()]:
            mend = f"sudo chown -R {os.getuid()}:{os.getgid()} {word}"
            found.append(Finding("problem", f"{foreign[0]} belongs to another user.", mend))
        elif os.stat(folder).st_mode & 0o077:
            message = f"Other users can get into {folder}."
            found.append(Finding("problem", message, f"chmod 700 {word}"))
        elif closed := [path for path in entries if os.lstat(path).st_mode & 0o400 == 0]:
            mend = f"chmod -R u+rwX {word}"
            found.append(Finding("problem", f"You cannot read {closed[0]}.", mend))
    yield from found or [Finding("ok", "Only you can get at meshd's state and settings.")]


def disk(facts: DeviceFacts) -> Findings:
    home, state = facts.home, Path(facts.home.state)
    nearest = next(folder for folder in (state, *state.parents) if folder.exists())
    free = shutil.disk_usage(nearest).free
    message = f"{size_text(free)} is free for {state}."
    if free < LOW_SPACE:
        mend = f"du -xh -d 2 {shlex.quote(str(nearest.parent))} | sort -h | tail"
        message += " When it is full, calls are refused. Delete something."
        yield Finding("problem" if free < _NO_SPACE else "warning", message, mend)
    else:
        yield Finding("ok", message)
    if os.path.exists(key := home.path("identity")):
        try:
            load_identity(key)
        except MeshError as error:
            yield Finding("problem", error.message, _set_aside(key))
    logged = (log.with_suffix(".db") for log in state.glob("*.db-wal") if log.stat().st_size)
    for path in () if is_locked(home) else sorted({*state.glob("*.db"), *logged}):
        if damage := _damage(path):
            message = (
                f"{path} is damaged ({damage:.200}). Restore a backup, or give up what it held."
            )
            yield Finding("problem", message, _set_aside(str(path)))


def policy(facts: DeviceFacts) -> Findings:
    home = facts.home
    if not (os.path.exists(home.policy) or os.path.exists(home.path("identity"))):
        yield Finding("ok", "The first start writes policy.toml.")
        return
    try:
        file = policy_toml(home.policy)
        loaded = file.parse(policy_text(file))
    except MeshError as error:
        yield Finding("problem", f"Every call is refused. {error}", "meshd policy edit")
        return
    yield Finding("ok", "policy.toml is valid.")
    for label, peer in loaded.peers.items():
        for folder in peer.share:
            if folder != DEFAULT_SHARE and not os.path.isdir(real(folder)):
                message = f"{folder} is shared with {label}, and is not there."
                yield Finding("warning", message, f"mkdir -p {shlex.quote(real(folder))}")


def sandbox(facts: DeviceFacts) -> Findings:
    if facts.has_role("hand"):
        message, _, mend = trio.run(sandbox_problem).partition(" To mend: ")
        if message:
            yield Finding("problem" if mend else "warning", message, mend)
        else:
            yield Finding("ok", "Commands can be sandboxed.")


def service(facts: DeviceFacts) -> Findings:
    if not (found := installed_service(facts.home)):
        yield Finding("warning", "meshd does not start with the machine.", "meshd service install")
        return
    state, lacks = found.state(), found.shortcomings()
    if not found.starts_this_python():
        again = "meshd service install"
        if found.system_wide:
            again += " --system"
        lacks.append((f"{found.path} starts another installation of meshd.", again))
    if (ours := proxies.of_this_shell()) and ours != proxies.kept(facts.home):
        lacks.append(("The service lacks this shell's proxy or certificate settings.", "meshd up"))
    if state == "restarting":
        lacks.append(
            ("The service keeps failing. This shows why, or mends it.", "meshd down; meshd up")
        )
    elif state == "unknown":
        lacks.append(("The system does not say how the service is.", "meshd service show"))
    elif state == "stopped" and facts.status:
        lacks.append(("The daemon runs outside its service.", "meshd down && meshd up"))
    yield from (Finding("warning", message, mend) for message, mend in lacks)
    if not lacks:
        yield Finding("ok", f"The {found.kind} is {state}.")


def model(facts: DeviceFacts) -> Findings:
    home = facts.home
    if not facts.has_role("mind"):
        return
    try:
        settings = load_settings(home)
    except MeshError as error:
        if error.code == Code.NO_MODEL:
            yield Finding("warning", "No model is set, so `ask` cannot work.", "meshd model set")
        else:
            yield Finding("problem", error.message, edit_command(model_toml(home).path))
        return
    url = settings.base_url
    words = ["meshd", "model", "set", "--provider", settings.provider, "--name", settings.name]
    again = shlex.join([*words, *(["--url", settings.url] if settings.url else [])])
    if any(it.url == url for it in SERVICES.values()) and not keys.stored_key(home, url):
        message = f"No key is stored for {url}, and a service does not see your variables."
        yield Finding("warning" if keys.environment_key(url) else "problem", message, again)
    elif not settings.tools:
        yield Finding("warning", f"{url} drops tools, so {settings.name} can only talk.", again)
    else:
        yield Finding("ok", f"The model is {settings.name} at {url}. It was not contacted.")


def _damage(database: Path) -> str:
    """What is wrong with a database that no daemon has open. Empty if nothing is."""
    if not database.exists():
        return "only its log is left"
    try:
        check_size(str(database))
        with closing(open_read_only(database)) as opened:
            verdict: str = opened.execute("PRAGMA quick_check(1)").fetchone()[0]
    except sqlite3.Error as error:
        return str(error) if is_damage(error) else ""  # Other checks explain the rest.
    return "" if verdict == "ok" else verdict


def open_read_only(database: Path) -> sqlite3.Connection:
    # Even a reader makes a log where there is none, unless it is told that nothing changes.
    how = "mode=ro" if os.path.exists(f"{database}-wal") else "immutable=1"
    return sqlite3.connect(f"{database.as_uri()}?{how}", uri=True)


def _set_aside(path: str) -> str:
    """The command that renames a damaged file, so that a fresh one is made."""
    files = filter(os.path.exists, (path, f"{path}-wal"))  # A database's log goes with it.
    return " && ".join(shlex.join(["mv", file, f"{file}.damaged"]) for file in files)
