"""`schedule`: timed commands, questions and monitors."""

import re
import time
from typing import Any

import click

from meshd import connect
from meshd.cli.options import chosen_model, mind_flag, mind_option, model_option
from meshd.cli.terminal import output
from meshd.cli.values import complete_conversation, complete_target
from meshd.encoding import as_typed
from meshd_nodes.client.requests import run_arguments
from meshd_nodes.client.run import new_id
from meshd_nodes.face.text.schedules import detail_lines, progress, standing
from meshd_nodes.face.text.values import duration, local_zone, setting
from meshd_protocol import methods
from meshd_protocol.conversation.requests import Mode
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.links import Empty
from meshd_protocol.methods import Method, Request
from meshd_protocol.wire.convert import unstructure
from meshd_protocol.workflows.schedules import (
    AddSchedule,
    ByFiring,
    BySchedule,
    Firing,
    FiringStanding,
    Plan,
    Schedule,
    ScheduleDetail,
)

_FIRING_ID = re.compile(r".+\.[0-9a-f]{6}\.\d{8}T\d{6}Z")
_name = click.argument("name")


@click.group()
@output.json_option
def schedule() -> None:
    """Run a command or ask a question at set times, or watch a command's result."""


@schedule.command()
@_name
@click.argument("argv", nargs=-1, metavar="[-- ARGV...]")
@click.option("--cron", metavar="EXPR", help="Five fields, as in '30 6 * * mon-fri', or @daily.")
@click.option("--tz", metavar="ZONE", help="The time zone of --cron. The default is this device's.")
@click.option("--every", metavar="TIME", type=duration, help="An interval, as 10m.")
@click.option("--runs", metavar="N", type=click.IntRange(1, 2**53), help="Stop after N firings.")
@click.option("--run", "target", metavar="TARGET", shell_complete=complete_target, help="Run ARGV.")
@click.option("--shell", "line", metavar="LINE", help="Run a shell line instead of ARGV.")
@click.option("--cwd", metavar="DIR", help="The default is the first shared folder.")
@click.option("--env", metavar="K=V", multiple=True, type=setting, help="Set a variable.")
@click.option("--timeout", metavar="S", type=duration, help="Kill each run after this long.")
@click.option("--monitor", is_flag=True, help="Notify, or --ask, only when the result changes.")
@click.option(
    "--ask", type=as_typed, metavar="TEXT", help="Ask this, each time in a new conversation."
)
@click.option(
    "--in",
    "conversation",
    metavar="CONVERSATION",
    shell_complete=complete_conversation,
    help="Ask in this conversation instead.",
)
@click.option(
    "--mode",
    type=click.Choice(["strict", "normal", "review", "auto"]),
    help="Who approves the model's calls, as for `meshd ask`.",
)
@model_option
@mind_option
@output.json_option
def add(
    name: str,
    argv: tuple[str, ...],
    line: str | None,
    cwd: str | None,
    env: tuple[tuple[str, str], ...],
    timeout: float | None,
    cron: str | None,
    tz: str | None,
    every: float | None,
    runs: int | None,
    target: str | None,
    monitor: bool,
    ask: str | None,
    conversation: str | None,
    mode: Mode | None,
    model: str | None,
    mind: str,
) -> None:
    """Add a schedule.

    \b
    meshd schedule add backup --cron '30 2 * * *' --run nas -- ./backup.sh
    meshd schedule add news --every 1d --ask 'Summarise the new errors in study:app.log'
    meshd schedule add web --every 5m --monitor --run pi -- systemctl is-active nginx
    """
    has_run, asks = target is not None, ask is not None
    for is_wrong, remedy in (
        (not cron and not every, "Say when, with --cron EXPR or --every 10m."),
        (cron is not None and every, "Give --cron or --every, but not both."),
        (tz is not None and not cron, "--tz goes with --cron. An interval has no time zone."),
        (every and every % 1, "--every takes whole seconds."),
        (not (has_run or asks), "Say what, with --run TARGET -- ARGV... or --ask TEXT."),
        (has_run and asks and not monitor, "--run goes with --ask only in a --monitor."),
        (
            has_run and bool(argv) == bool(line),
            "Give a program after `--`, or a line with --shell.",
        ),
        (
            argv and not has_run,
            "Words are left over. Put the question and the cron line in quotes.",
        ),
        (not has_run and monitor, "--monitor watches a command: --run TARGET -- ARGV..."),
        (not has_run and any((line, cwd, env, timeout)), "A command's options need --run TARGET."),
        (not asks and (conversation or mode or model), "--in, --mode and --model need --ask."),
        (conversation == "", "--in needs a conversation. `meshd history` lists them."),
    ):
        if is_wrong:
            raise MeshError(Code.USAGE, remedy)
    args = {}
    if has_run:
        args = run_arguments(line or argv, shell=not argv, cwd=cwd, env=dict(env), timeout=timeout)
    plan = Plan(
        name=name,
        cron=cron or "",
        zone=(tz or _local_zone()) if cron else "",
        every=int(every) if every else None,
        runs=runs,
        target=target or "",
        args=args,
        monitor=monitor,
        ask=ask or "",
        conversation=conversation or "",
        mode=mode,
        model=chosen_model(model, mind),
    )
    detail = _send(methods.SCHEDULE_ADD, AddSchedule(new_id(), plan), mind)
    for warning in detail.warnings:
        output.tell(f"meshd: {warning}")
    added = detail.schedule
    _report(detail, f"Added {added.name}: {added.what}. It fires {_next(added)}.")


@schedule.command("list")
@mind_option
@output.json_option
def list_(mind: str) -> None:
    """List the schedules."""
    with connect() as mesh:
        found = mesh.send(methods.SCHEDULE_LIST, Empty(), mind).schedules
    rows = [(s.name, standing(s), s.when, _moment(s.next), progress(s), s.what[:60]) for s in found]
    headings = ("NAME", "STATE", "WHEN", "NEXT", "FIRED", "WHAT")
    nothing = "No schedules yet. To add one: meshd schedule add --help"
    output.show(unstructure(found), output.table(headings, rows) if rows else nothing)


@schedule.command()
@_name
@click.option("--limit", type=click.IntRange(0, 100), default=10, metavar="N", help="Of firings.")
@mind_option
@output.json_option
def show(name: str, limit: int, mind: str) -> None:
    """Show one, with its latest firings."""
    detail = _send(methods.SCHEDULE_SHOW, BySchedule(name, firings=limit, seen=True), mind)
    _report(detail, *detail_lines(detail, output.moment))


@schedule.command()
@_name
@mind_option
@output.json_option
def pause(name: str, mind: str) -> None:
    """Fire it no more until it is resumed."""
    detail = _send(methods.SCHEDULE_PAUSE, BySchedule(name, firings=1), mind)
    _report(detail, f"{name} is {detail.schedule.state}.{_going_on(detail, mind)}")


@schedule.command()
@_name
@mind_option
@output.json_option
def resume(name: str, mind: str) -> None:
    """Fire it again, from its next time on."""
    detail = _send(methods.SCHEDULE_RESUME, BySchedule(name, firings=0), mind)
    _report(detail, f"{name} is active. It fires {_next(detail.schedule)}.")


@schedule.command()
@_name
@mind_option
@output.json_option
def remove(name: str, mind: str) -> None:
    """Delete it, with its record of firings."""
    detail = _send(methods.SCHEDULE_REMOVE, BySchedule(name, firings=1), mind)
    _report(detail, f"Removed {name}.{_going_on(detail, mind)}")


@schedule.command()
@_name
@mind_option
@output.json_option
def cancel(name: str, mind: str) -> None:
    """End its latest firing, or the firing with that id."""
    ids, before = [name], FiringStanding(goes_on=False)
    with connect() as mesh:
        if not _FIRING_ID.fullmatch(name):
            detail = mesh.send(methods.SCHEDULE_SHOW, BySchedule(name, firings=1), mind)
            ids = [each.id for each in detail.firings]
        if ids:
            before = mesh.send(methods.SCHEDULE_CANCEL, ByFiring(ids[0]), mind)
    told = "The firing is being cancelled." if before.goes_on else f"Nothing of {name} is running."
    output.show({"cancelled": before.goes_on}, told)


def _send(method: Method[Request, ScheduleDetail], request: Request, mind: str) -> ScheduleDetail:
    with connect() as mesh:
        return mesh.send(method, request, mind)


def firing_json(firing: Firing) -> dict[str, Any]:
    """A firing for `--json`, with the fields that the wire leaves out."""
    texts = dict.fromkeys(("reason", "change", "conversation"), "")
    return {"state": "running", "ended": None, "runs": [], **texts, **unstructure(firing)}


def _report(detail: ScheduleDetail, *lines: str) -> None:
    facts = {
        **unstructure(detail.schedule),
        "plan": unstructure(detail.plan),
        "firings": [*map(firing_json, detail.firings)],
        "warnings": detail.warnings,
    }
    output.show(facts, "\n".join(lines))


def _going_on(detail: ScheduleDetail, mind: str) -> str:
    """A sentence on how to end a firing that has not ended, if there is one."""
    for firing in detail.firings:
        if firing.ended is None:
            how = f"schedule cancel {firing.id}{mind_flag(mind)}"
            return f" What its last firing started goes on. To end that: meshd {how}"
    return ""


def _moment(seconds: float | None) -> str:
    return output.moment(seconds) if seconds else ""


def _next(found: Schedule) -> str:
    """When it fires next, in this device's zone, which need not be that of the cron line."""
    if not found.next:
        return "no more"
    return f"next at {_moment(found.next)} {time.localtime(found.next).tm_zone}"


def _local_zone() -> str:
    if name := local_zone():
        return name
    raise MeshError(Code.USAGE, "This device's time zone has no name. Give one: --tz Europe/Berlin")
