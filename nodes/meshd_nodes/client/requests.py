"""What both drivers ask of a session. Each function starts something and returns at once."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Final, TypedDict

from meshd_nodes.client.outcome import Done, Output, Progress
from meshd_nodes.client.run import FollowedRun, new_id, new_watch
from meshd_nodes.client.session import Exchange, Session
from meshd_protocol.errors import Code, MeshError

Command = Sequence[str | os.PathLike[str]] | str
CopyPath = str | os.PathLike[str]  # A text can be PEER:PATH, and a `Path` is always local.


class CopyFlags(TypedDict, total=False):
    """The options of `meshd cp`."""

    recursive: bool
    delete: bool
    dry_run: bool
    gitignore: bool
    exclude: str | Sequence[str]


LOGIN_SHELL: Final = 'exec "$SHELL" -l'


def request(session: Session, method: str, body: object = None, device: str = "") -> Exchange:
    """Send a request in plain values to the daemon, or through it to `device`."""
    exchange = Exchange(session)
    exchange.open(method, body or {}, device)
    return exchange


def run_arguments(
    command: Command,
    *,
    shell: bool = False,
    cwd: str | None = None,
    env: Mapping[str, str] | None = None,
    timeout: float | None = None,
) -> dict[str, Any]:
    """The arguments of the tool `run`.

    Defaults are left out, so that a call has one digest whichever client repeats it.
    """
    if isinstance(command, str) != shell:
        raise MeshError(Code.USAGE, "Give a list of words, or a shell line with shell=True.")
    arguments = {
        **({"command": command} if shell else {"argv": [os.fspath(word) for word in command]}),
        "cwd": cwd or None,
        "env": dict(env or {}) or None,
        "timeout": timeout if timeout is None else float(timeout),
    }
    return {key: value for key, value in arguments.items() if value is not None}


def start(
    session: Session,
    peer: str,
    tool: str,
    args: dict[str, Any],
    *,
    id: str | None = None,
    detach: bool = False,
    input: bytes | None = None,
    feeds: bool = False,
    piped: bool = True,
    window: dict[str, int] | None = None,
    chosen_id: bool | None = None,
    screen: bool = False,
) -> FollowedRun:
    """Send a call to `peer`, and follow its run.

    `input` is all of stdin at once. With `feeds`, the caller writes it piece by piece. A `window`
    of rows and columns asks for a terminal. Unless `piped` is off, losing this client before the
    input has ended cancels the run. `screen` says that the output goes to a terminal.
    """
    if input is not None and not isinstance(input, bytes | bytearray | memoryview):
        raise MeshError(Code.USAGE, "`input` must be bytes. For text, give text.encode().")
    feeds = feeds or input is not None
    if detach and feeds:
        raise MeshError(Code.USAGE, "A detached run cannot be given input.")
    if tool == "run" and (feeds or window):
        args = {**args, "stdin": "terminal" if window else "open"}
    if detach:
        watch = {"until": "start", "output": False}
    else:
        watch = new_watch(feeds=feeds or None, window=window, screen=screen or None)
    exchange = FollowedRun(session, peer, new_id() if id is None else id, watch)
    options = {
        "detached": detach,
        "piped": feeds and piped,
        "chosen_id": id is not None if chosen_id is None else chosen_id,
    }
    exchange.submit(tool, args, **{name: True for name, chosen in options.items() if chosen})
    if input is not None:
        exchange.write(input)
        exchange.end_input()
    return exchange


def follow(session: Session, peer: str, id: str, **fields: Any) -> FollowedRun:
    """Follow a run that this device asked for earlier. `fields` go to `new_watch`."""
    exchange = FollowedRun(session, peer, id, new_watch(**fields))
    exchange.resume()
    return exchange


def cancel(run: FollowedRun, signal: str = "TERM") -> Exchange:
    """Ask for a run to be stopped. The reply comes once the daemon has stored that."""
    return request(run.session, "call.stop", {"peer": run.peer, "id": run.id, "signal": signal})


def nudge(run: FollowedRun, **change: object) -> Exchange:
    """Send a running program a `signal` or a new `window` size."""
    return request(run.session, "run.nudge", {"id": run.id, **change}, run.peer)


def only_peer(jobs: dict[str, Any]) -> str:
    """The device on which an id ran, from the reply to `call.list`. Raises if there are several."""
    peers: list[str] = [job["peer"] for job in jobs["jobs"]]
    if len(peers) > 1:
        raise MeshError(Code.AMBIGUOUS, f"That id ran on {', '.join(peers)}. Name one of them.")
    return peers[0]


def gather(run: FollowedRun, events: Iterable[Output | Progress]) -> Done:
    """The outcome of a run, with the output among `events` joined as its stdout and stderr."""
    streams: dict[str, list[bytes]] = {"stdout": [], "stderr": []}
    for event in events:
        if isinstance(event, Output):
            streams[event.stream].append(event.data)
    done = run.done()
    done.stdout, done.stderr = b"".join(streams["stdout"]), b"".join(streams["stderr"])
    return done
