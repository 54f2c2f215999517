"""The Mind's own deny rules. They apply to a call as it is written, before anything is sent."""

import os
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from itertools import islice, product
from typing import Any

from meshd_nodes import patches, shell
from meshd_nodes.mesh.peers import Peers
from meshd_nodes.mind.context.turn import TurnContext
from meshd_nodes.mind.settings import Deny, MindSettings
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.tools import restricts


class DenyRules:
    """The rules under `[mind]` in config.toml, read anew for each call."""

    def __init__(self, peers: Peers, settings: Callable[[], MindSettings]) -> None:
        self._peers = peers
        self._settings = settings

    def in_force(self, turn: TurnContext | None = None) -> list[Deny]:
        # A new rule holds at once. An old one holds all turn, or a half-saved file could lift it.
        return [*(turn.settings.deny if turn else ()), *self._settings().deny]

    def check(self, rules: Sequence[Deny], device: str, tool: str, args: dict[str, Any]) -> None:
        hand = self._peers.named(device)
        check(rules, (hand.name, hand.id, self._peers.target_name(hand.id)), tool, args)


def check(rules: Sequence[Deny], names: Sequence[str], tool: str, args: dict[str, Any]) -> None:
    """Raise `denied` if a rule forbids the call, or may. `names` are the device's names."""
    for rule in rules:
        if rule.device and rule.device.casefold() not in map(str.casefold, names):
            continue
        if rule.tool and not restricts(rule.tool, tool):
            continue
        line = _line(tool, args) if rule.path or rule.command else shell.Line()
        refusal = f"The Mind's deny rule ({rule}) forbids this call, so it was not sent."
        if _names_command(rule, line) and _names_path(rule, line, tool, args):
            raise MeshError(Code.DENIED, refusal)
        if line.doubt:
            hint = f"Because of {line.doubt}, it cannot be shown to keep the rule. Use plain words."
            raise MeshError(Code.DENIED, f"{refusal} {hint}")


def _line(tool: str, args: dict[str, Any]) -> shell.Line:
    line = shell.parse(str(args.get("command", ""))) if tool == "run" else shell.Line()
    if sum(words[0] in ("cd", "pushd") for words in line.commands) > 1:
        line.doubt = line.doubt or "more than one change of folder"
    for words in line.commands:
        if None in words:
            line.doubt = line.doubt or "a wildcard"
        elif shell.is_wrapper(words):
            line.doubt = line.doubt or f"`{shell.program_of(words[0])}`"
    return line


def _names_command(rule: Deny, line: shell.Line) -> bool:
    return not rule.command or any(shell.may_run(words, rule.words) for words in line.commands)


def _names_path(rule: Deny, line: shell.Line, tool: str, args: dict[str, Any]) -> bool:
    if not rule.path:
        return True
    words = [part for words in line.commands for word in words for part in (word or "").split("=")]
    start = str(args.get("cwd", ""))
    moves = (command[-1] or "" for command in line.commands if command[0] in ("cd", "pushd"))
    folders = [start, *(os.path.join(start, move) for move in islice(moves, 1))]
    pattern = rule.path.strip("/").casefold().split("/")
    paths = {str(args.get("path", "")), *words, *line.reads, *line.writes}
    if tool == "apply_changes":
        files = patches.parse(args["patch"].encode(errors="surrogateescape"))
        paths |= {os.path.join(args["path"], os.fsdecode(each.name)) for each in files}
    for folder, path in product(folders, paths):
        names = os.path.normpath(os.path.join(folder, path)).casefold().split(os.sep)
        runs = (names[at : at + len(pattern)] for at in range(len(names) - len(pattern) + 1))
        if any(all(map(fnmatchcase, run, pattern)) for run in runs):
            return True
    return False
