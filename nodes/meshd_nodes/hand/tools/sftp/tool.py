"""The `sftp` tool: a command, so that it sees the very files that the caller's other commands do.

Programs rely on that. Ansible uploads a script to `~`, and then runs it.
"""

import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from importlib import resources
from typing import Any, Final

import trio
from attrs import evolve

from meshd_nodes.hand.environment import PYTHON
from meshd_nodes.hand.policy.evaluate import Evaluator
from meshd_nodes.hand.policy.rules import TRUSTED
from meshd_nodes.hand.runs.parts import PolicyDecision
from meshd_nodes.hand.runs.run import Run
from meshd_nodes.hand.runs.toolbox import Tool, built_in
from meshd_nodes.hand.threads import read_in_thread
from meshd_nodes.hand.tools.context import ToolContext
from meshd_protocol import tools
from meshd_protocol.errors import Code, MeshError

_LOOK_SECONDS: Final = 0.2
# What the policy is asked about.
_AS_COMMAND: Final = tools.Run(["sftp-server"], cwd=tools.LOGIN_FOLDER, stdin="open")


def tool(context: ToolContext) -> Tool:
    commands = context.commands

    def parse(args: dict[str, Any]) -> tools.Run:
        declared.parse(args)
        return _AS_COMMAND

    async def check(run: Run) -> None:
        if not run.input.piped:
            raise MeshError(Code.USAGE, "sftp is for scp, sftp and sshfs. See `meshd ssh-config`.")
        if os.name != "posix":
            raise MeshError(Code.INVALID, "A Windows device serves no SFTP. Use `meshd cp`.")
        await commands.check(run)

    async def perform(command: tools.Run, run: Run) -> Any:
        # As text, since a sandbox need not show meshd's code.
        source = resources.files(__package__).joinpath("server.py").read_text("utf-8")
        run.output.transient = True
        argv = [PYTHON, "-I", "-S", "-c", source, *await read_in_thread(_closed, run.evaluator)]
        serve = partial(commands.perform, evolve(command, argv=argv), run)
        return await _while_allowed(
            context, run, serve, run.evaluator, sandboxed=bool(run.verdict.sandboxed)
        )

    declared = built_in("sftp", perform, ready=commands.ready, check=check, preview=_preview)
    return evolve(declared, parse=parse, find_program=_find_program, at_restart="hand_over")


def resume(
    context: ToolContext,
    run: Run,
    rest: Callable[[], Awaitable[Any]],
    evaluator: Evaluator | MeshError,
    *,
    sandboxed: bool,
) -> Callable[[], Awaitable[Any]]:
    """`rest` of the last daemon's session, which ends if there is no policy to keep it under."""
    if isinstance(evaluator, MeshError):
        run.stop(evaluator)
        return rest
    return partial(_while_allowed, context, run, rest, evaluator, sandboxed=sandboxed)


async def _while_allowed(
    context: ToolContext,
    run: Run,
    serve: Callable[[], Awaitable[Any]],
    began: Evaluator,
    *,
    sandboxed: bool,
) -> Any:
    """Serve a session, and stop it when the policy allows less than `began`: a mount lasts days."""

    def is_tighter(now: PolicyDecision) -> bool:
        if now.verdict.sandboxed and (not sandboxed or _opened(began) - _opened(now.evaluator)):
            return True
        return not {*_closed(now.evaluator)} <= {*_closed(began)}

    async def watch() -> None:
        checked = began
        while True:
            with suppress(MeshError):  # It has stopped the run, or the policy is broken.
                await context.reconsider(run)
            if not (now := run.decision) or now.evaluator is checked:
                await run.changes.next()
                await trio.sleep(_LOOK_SECONDS)  # Each packet is a change too.
            elif await read_in_thread(is_tighter, now):
                why = f"{context.device.name}'s policy now allows less. Connect again."
                return run.stop(MeshError(Code.DENIED, why))
            else:
                checked = now.evaluator

    async with trio.open_nursery() as tasks:
        tasks.start_soon(watch)
        result = await serve()
        tasks.cancel_scope.cancel()
    return result


def _opened(evaluator: Evaluator) -> set[object]:
    """What a sandbox is made to show."""
    rules = (rule for rule in evaluator.rules if rule.path and rule.effect == "allow")
    return {*evaluator.peer.folders, *rules, *([] if evaluator.guards_git else [".git"])}


def _closed(evaluator: Evaluator) -> list[str]:
    """The server's arguments: what the caller's copies are kept from, in a sandbox or outside."""
    words = [f"{kind}:{evaluator.protected.state_pattern}" for kind in ("read", "write")]
    rules = [rule for rule in evaluator.rules if rule.path]
    for rule in (rule for rule in rules if rule.effect != "allow"):
        for kind, tool in (("read", "copy_from"), ("write", "copy_to")):
            is_named = not rule.tool or rule.names(tool) or rule.names("sftp")
            if is_named and (kind == "write" or not rule.write):
                words += [f"{kind}:{pattern.pattern}" for _, pattern in rule.patterns]
        words.append(f"fixed:{rule.root}")
    opens = any(rule.effect == "allow" and rule.write for rule in rules)
    if evaluator.peer.access not in TRUSTED and not opens:
        words.append("write:/")  # Its private folders too.
    return words + [f"fixed:{path}" for path in evaluator.protected.state]


def _find_program(command: tools.Run, folder: str) -> str:
    return PYTHON if os.path.isdir(folder) else ""


async def _preview(run: Run, may_read: bool) -> str:
    return "Lets the caller read, change and delete every file that its commands could."
