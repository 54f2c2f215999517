"""`run` and `rsh`: running a program on other devices, with this one's stdin and stdout."""

import os
from typing import Any

import click

from meshd import connect
from meshd.cli.terminal import output
from meshd.cli.terminal.follow_run import RunFollower, as_record, failed, is_watched
from meshd.cli.terminal.keyboard import stdin_kind, window
from meshd.cli.values import EndsAtProgram, complete_peer, complete_target, devices_of
from meshd_nodes.client.blocking import BlockingRun
from meshd_nodes.client.requests import LOGIN_SHELL, run_arguments
from meshd_nodes.client.run import new_id
from meshd_nodes.face.text.values import duration, setting
from meshd_protocol.errors import MeshError


@click.command(cls=EndsAtProgram)
@click.argument("target", shell_complete=complete_target)
@click.argument("argv", nargs=-1, metavar="[-- ARGV...]")
@click.option("--shell", "line", metavar="LINE", help="Run a shell line instead of ARGV.")
@click.option("--id", help="A name for this run. Repeating it never runs the program again.")
@click.option("--cwd", metavar="DIR", help="The default is the first shared folder.")
@click.option("--env", metavar="K=V", multiple=True, type=setting, help="Set a variable.")
@click.option("--timeout", metavar="S", type=duration, help="Kill it after this long.")
@click.option("--git", is_flag=True, help="Ask to write in .git, where that is read-only.")
@click.option(
    "--host", "hosts", metavar="HOST", multiple=True, help="Let it reach only such hosts."
)
@click.option("--detach", is_flag=True, help="Print its id and return. See `meshd jobs`.")
@click.option("-n", "no_stdin", is_flag=True, help="Do not read stdin.")
@click.option("-t", "terminal", is_flag=True, help="Give it a terminal. Enter ~ . detaches.")
@output.json_option
def run(
    target: str,
    argv: tuple[str, ...],
    line: str | None,
    env: tuple[tuple[str, str], ...],
    cwd: str | None,
    timeout: float | None,
    git: bool,
    hosts: tuple[str, ...],
    **how: Any,
) -> int:
    """Run a program on other devices.

    TARGET is a peer's name, local, a,b, @tag or @all. With -t and no program, open a shell.

    Ctrl-C cancels the run. A dropped link does not. The exit status is the program's, 124 for a
    timeout, and 255 when meshd refused or does not know.
    """
    if how["terminal"] and not (argv or line):
        line = LOGIN_SHELL
    if bool(argv) == bool(line):
        both = ", but not both" if argv else ""
        raise click.UsageError(f"Give a program after `--`, or a line with --shell{both}.")
    args = run_arguments(line or argv, shell=not argv, cwd=cwd, env=dict(env), timeout=timeout)
    wishes = {"git": git, "hosts": [*hosts]}
    return _run(target, args | {key: wish for key, wish in wishes.items() if wish}, **how)


@click.command(cls=EndsAtProgram, short_help="Stand in for ssh, under rsync or git.")
@click.argument("peer", shell_complete=complete_peer)
@click.argument("words", nargs=-1)
@click.option("-n", "no_stdin", is_flag=True, help="Do not read stdin.")
@click.option("-t/-T", "terminal", default=False, help="Give it a terminal, or not.")
@click.option(
    "-l", metavar="USER", expose_value=False, help="Ignored: it runs as the daemon's user."
)
@output.json_option
def rsh(peer: str, words: tuple[str, ...], no_stdin: bool, terminal: bool) -> int:
    """Join WORDS with spaces and run them as a shell line on PEER, as ssh does.

    \b
    rsync -a -e 'meshd rsh' site/ study:site/
    GIT_SSH_COMMAND='meshd rsh' git clone study:site
    """
    line = " ".join(words)
    terminal = terminal or (not line and stdin_kind() == "keyboard")
    args = run_arguments(line or LOGIN_SHELL, shell=True)
    return _run(peer.rpartition("@")[2], args, no_stdin=no_stdin, terminal=terminal)


def _run(
    target: str,
    args: dict[str, Any],
    *,
    no_stdin: bool,
    terminal: bool,
    id: str | None = None,
    detach: bool = False,
) -> int:
    """Start the tool `run` on each device of `target`, and follow it. Returns the exit status."""
    try:
        mesh = connect()
        peers, group = devices_of(mesh, target)
    except MeshError as error:
        output.fail(error)
        return 255
    if terminal and group:
        raise click.UsageError("A terminal is for one device. Leave out -t, or name one.")
    stdin = "none" if no_stdin or detach else stdin_kind()
    feeds = stdin == "pipe" or (stdin == "keyboard" and not group)
    if terminal:
        args["env"] = {"TERM": os.environ.get("TERM", "xterm"), **args.get("env", {})}
    options = {
        "id": new_id() if id is None else id,
        "chosen_id": id is not None,
        "detach": detach,
        "feeds": feeds,
        "piped": stdin == "pipe",
        "window": window() if terminal else None,
        "screen": is_watched() and not group,
    }
    try:
        runs = [mesh.start(peer, "run", args, **options) for peer in peers]
        if detach:
            return _report_detached(runs)
        follower = RunFollower(mesh, runs, labelled=group)
        if terminal and options["screen"]:
            follower.use_screen()
        if feeds:
            follower.on_terminal = follower.keyboard.use_terminal
            follower.keyboard.forward_stdin()
        return follower.follow_and_own()
    except (
        KeyboardInterrupt
    ):  # Before the follower took over Ctrl-C, or while a detached run began.
        with connect() as afresh:
            for peer in peers:
                afresh.request("call.stop", {"peer": peer, "id": options["id"], "signal": "INT"})
        raise


def _report_detached(runs: list[BlockingRun]) -> int:
    """Wait until each run has started or been refused, and print their id."""
    refused = 0
    for started in runs:
        try:
            done = started.wait()
        except MeshError as error:
            done = failed(started.id, started.peer, error)
        refused += bool(done.error)
        if output.as_json:
            output.emit(as_record(done))
        elif done.error:
            output.fail(done.error)
        elif done.state == "waiting":
            ask = f"meshd approve {output.as_word(done.id)}"
            output.tell(f"meshd: {done.peer} waits for approval: {ask}")
    if refused < len(runs) and not output.as_json:
        print(runs[0].id)
    return 255 if refused else 0
