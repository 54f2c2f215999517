"""`policy`: this Hand's policy file."""

import os
import shlex
import sys
from contextlib import suppress
from typing import Any, Final

import click

from meshd import connect
from meshd.cli.terminal import output
from meshd.cli.values import EndsAtProgram, complete_peer, full_path
from meshd_nodes.client.requests import run_arguments
from meshd_nodes.face.text.values import setting
from meshd_nodes.home import Home, replace_file
from meshd_nodes.settings.reader import read_bytes
from meshd_protocol import methods
from meshd_protocol.errors import Code, MeshError, nearest
from meshd_protocol.messages.admin import AddRule, Check
from meshd_protocol.messages.runs import Origin
from meshd_protocol.wire.convert import unstructure

_EDITABLE_MIB: Final = 64  # A policy that has grown too large can still be opened, to shorten it.


@click.group()
@output.json_option
def policy() -> None:
    """Show, test and change what other devices may do on this one."""


@policy.command()
@output.json_option
def show() -> None:
    """Print the policy file. Exits with 1 if it is broken."""
    import tomllib

    from meshd_nodes.hand.policy.toml import BLANK, policy_text, policy_toml

    home = Home()
    file = policy_toml(home.policy)
    is_new = not any(map(os.path.exists, (home.policy, home.path("identity"))))
    text = BLANK if is_new else policy_text(file)
    if not output.as_json:
        output.show(None, f"# {file.path}\n{text.rstrip()}")
    file.parse(text)
    output.show({"path": file.path, "peers": {}, "rules": [], **tomllib.loads(text)}, "")


@policy.command()
@output.json_option
def edit() -> None:
    """Open the policy in $VISUAL or $EDITOR. It applies only once it is valid."""
    from meshd_nodes.hand.policy.toml import BLANK, policy_text, policy_toml

    home = Home()
    home.create()
    file = policy_toml(home.policy)
    draft = policy_toml(os.path.join(home.settings, "policy.draft.toml"))
    before = _version(file.path)
    if _version(draft.path)[0] > before[0]:
        output.tell(f"meshd: going on with your unsaved text in {draft.path}.")
    else:
        replace_file(draft.path, before[1] if before[1].strip() else BLANK.encode())
    while True:
        click.edit(filename=draft.path)
        try:
            draft.parse(policy_text(draft))
            break
        except MeshError as error:
            if sys.stdin.isatty():
                output.tell(f"meshd: {error}")
                if click.confirm("Edit it again?", default=True, err=True):
                    continue
            kept = f"{error} The policy is unchanged. `meshd policy edit` opens your text again."
            raise MeshError(error.code, kept) from None
    if _version(file.path) != before:
        os.replace(draft.path, aside := f"{draft.path}.old")
        raise MeshError(
            Code.CONFLICT, f"{file.path} changed while you were editing. Your text is in {aside}."
        )
    if changed := (after := _version(draft.path)[1]) != before[1]:
        replace_file(file.path, after)
    os.unlink(draft.path)
    output.show({"changed": changed}, "Saved." if changed else "No change.")


@policy.command(cls=EndsAtProgram)
@click.argument("peer", shell_complete=complete_peer)
@click.argument("words", nargs=-1, metavar="[-- ARGV...]")
@click.option("--shell", "line", metavar="LINE", help="Check a shell line.")
@click.option("--tool", help="Check this tool. The words are then KEY=VALUE.")
@click.option("--host", metavar="HOST:PORT", help="Check a forward to it, or that --tool on it.")
@click.option("--origin", type=click.Choice(["direct", "model"]), default="direct")
@output.json_option
def check(
    peer: str,
    words: tuple[str, ...],
    line: str | None,
    tool: str | None,
    host: str | None,
    origin: Origin,
) -> int:
    """Give the verdict on a call by PEER, and its rule, without running it.

    Exits with 1 when the verdict is deny.
    """
    if bool(words) == bool(line) and not (tool or host):
        raise click.UsageError(
            "Give a program after `--`, a line with --shell, a --tool or a --host."
        )
    about = ""
    if host and not tool:  # `policy allow --host` is about another tool by default.
        tool, about = "forward", " That is for a forward. For a fetch, add --tool web_fetch."
    try:
        args: dict[str, Any] = (
            dict(map(setting, words)) if tool else run_arguments(line or words, shell=not words)
        )
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    if host and tool == "run":
        args = {"command": "true", **args, "hosts": [host]}
    elif host:
        args |= {"url": f"http://{host}"} if tool == "web_fetch" else {"ports": [host]}
    with connect() as mesh:
        checked = mesh.send(methods.POLICY_CHECK, Check(peer, tool or "run", args, origin))
    text = f"{checked.verdict}: {checked.reason}.{about}"
    if checked.answered:
        text += f" As an approver, {peer} answers that by itself."
    if checked.sandboxed is not None and checked.verdict != "deny":
        network = "online" if checked.online else "offline"
        if checked.hosts:
            network = f"online only to {', '.join(checked.hosts)}"
        text += f" It would run {'sandboxed' if checked.sandboxed else 'unsandboxed'}, {network}."
    output.show(unstructure(checked), text)
    return int(checked.verdict == "deny")


def _add_rule_command(effect: str, does: str) -> None:
    """Add the command `policy EFFECT`, which appends a rule with that effect."""

    @policy.command(
        effect,
        cls=EndsAtProgram,
        short_help=f"Add a rule that {does}.",
        help=f"Add a rule that {does} a command that starts with WORDS, a tool or a path.\n\n"
        "PEER may be @all, for every device.",
    )
    @click.argument("peer", shell_complete=complete_peer)
    @click.argument("words", nargs=-1, metavar="[-- WORDS...]")
    @click.option("--tool", help="A tool's name. It may hold *.")
    @click.option("--path", type=full_path, help="A file or folder. It may hold * and **.")
    @click.option(
        "--host",
        metavar="HOST[:PORT]",
        help="For web_fetch, or --tool run, forward or listen. Also *.DOMAIN, *:PORT.",
    )
    @click.option("--write", is_flag=True, help="With --path: the rule is about writing.")
    @click.option("--origin", type=click.Choice(["direct", "model"]), help="Only such calls.")
    @output.json_option
    def add(peer: str, words: tuple[str, ...], **fields: Any) -> None:
        if fields["host"]:
            fields["tool"] = fields["tool"] or "web_fetch"
        if not (words or fields["tool"] or fields["path"]):
            raise click.UsageError("Give words after `--`, a --tool or a --path.")
        command = words[0] if len(words) == 1 else shlex.join(words)
        given = {"effect": effect, "peer": peer != "@all" and peer, "command": command, **fields}
        rule = {key: value for key, value in given.items() if value}
        with connect() as mesh:
            mesh.send(methods.POLICY_ADD, AddRule(rule))
        output.show(rule, "Added: " + ", ".join(f"{key} = {value}" for key, value in rule.items()))
        _warn_of_unknown_server(fields["tool"] or "")


def _warn_of_unknown_server(tool: str) -> None:
    """Only a warning, since the rule may come before its server."""
    server, dot, _ = tool.partition(".")
    if not dot or server == "agent" or any(wildcard in server for wildcard in "*?["):
        return
    from meshd.config import load_config

    with suppress(MeshError):  # The rule is added, even if the settings are broken.
        if server not in (servers := load_config(Home(), {}).tools):
            output.tell(f"meshd: config.toml has no [tools.{server}].{nearest(server, servers)}")


_add_rule_command("allow", "allows")
_add_rule_command("ask", "asks a person about")
_add_rule_command("deny", "denies")


def _version(path: str) -> tuple[int, bytes]:
    """When a file was changed, and its bytes, which need not be valid text to be edited."""
    content = read_bytes(path, Code.BAD_POLICY, mib=_EDITABLE_MIB)
    return (0, b"") if content is None else (os.stat(path).st_ctime_ns, content)
