"""The kinds of value that commands take, and how a shell completes them."""

import os
import re
import sys
from collections.abc import Callable
from typing import Any

import click

from meshd_nodes.client.blocking import Mesh
from meshd_nodes.client.endpoint import open_socket
from meshd_nodes.client.session import Pin, is_group
from meshd_nodes.home import Home
from meshd_protocol.errors import MeshError


def full_path(text: str) -> str:
    return os.path.abspath(os.path.expanduser(text))


def devices_of(mesh: Mesh, target: str) -> tuple[list[str], bool]:
    """The devices that TARGET names, and whether it names a group. `mesh` keeps to them."""
    pin = mesh.act(Pin, mesh.session, target)
    if is_group(target):
        found = mesh.result(pin)
        for warning in found.get("warnings", ()):
            print(f"meshd: {warning}", file=sys.stderr)
        return found["peers"], True
    return [target], False


def _completer(choices: Callable[[Mesh], list[str]]) -> Callable[[Any, Any, str], list[str]]:
    """Make a click completer that offers the `choices` that a running daemon gives, or none."""

    def complete(_context: click.Context, _parameter: click.Parameter, typed: str) -> list[str]:
        before = typed[: typed.rfind(",") + 1]
        try:
            with Mesh(open_socket(Home())) as mesh:  # A press of Tab starts no daemon.
                # Other devices choose ids, and bash would put one on the line unquoted.
                plain = (each for each in choices(mesh) if re.fullmatch(r"[\w@][\w.:-]*", each))
                words = dict.fromkeys(before + each for each in plain)
                return [word for word in words if word.startswith(typed)]
        except MeshError:
            return []

    return complete


def _peer_names(mesh: Mesh) -> list[str]:
    return [*(peer["name"] for peer in mesh.peers() if peer["paired"]), "local"]


def _targets(mesh: Mesh) -> list[str]:
    tags = sorted({f"@{tag}" for peer in mesh.peers() for tag in peer["tags"]})
    return [*_peer_names(mesh), "@all", *tags]


def _approval_ids(mesh: Mesh) -> list[str]:
    hands = mesh.request("approvals", {"polling": True})["hands"]
    return [pending["call"]["id"] for hand in hands for pending in hand["pending"]] + [
        timed["id"] for hand in hands for timed in hand["standing"]
    ]


complete_peer = _completer(_peer_names)
complete_target = _completer(_targets)
complete_approval = _completer(_approval_ids)
complete_conversation = _completer(
    lambda mesh: [each["id"] for each in mesh.request("conversation.list")["conversations"]]
)
complete_job = _completer(lambda mesh: [job["id"] for job in mesh.request("call.list")["jobs"]])


class EndsAtProgram(click.Command):
    """A command whose options end at its second argument, which names a program.

    The words from there on are the program's, whether or not `--` comes before them.
    """

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = (each for each in self.params if isinstance(each, click.Option))
        valued = {name for option in options if not option.is_flag for name in option.opts}
        index = positionals = 0
        while index < len(args) and args[index] != "--":
            positionals += not args[index].startswith("-")
            if args[index].partition("=")[0] == "--tool":  # Then there is no program.
                break
            if positionals == 2:
                args = [*args[:index], "--", *args[index:]]
                break
            index += 2 if args[index] in valued else 1
        return super().parse_args(ctx, args)
