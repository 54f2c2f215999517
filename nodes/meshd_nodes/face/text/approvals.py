"""The wording of a call that awaits approval, which all Faces share."""

import json
from ipaddress import ip_address
from typing import Any, Final

from meshd_nodes.face.pending import PendingCall
from meshd_protocol.messages.approvals import Pending
from meshd_protocol.messages.runs import Call
from meshd_protocol.text import one_line, printable
from meshd_protocol.tools import TOOLS, Reach
from meshd_protocol.urls import is_public, site_pattern

_GIST_LENGTH: Final = 200
_READS: Final = {name for name, tool in TOOLS.items() if tool.reach is Reach.READ}
_GIT_RISK: Final = (
    "MAY WRITE .git AND EDITOR SETTINGS: it can plant hooks or settings that git or an editor "
    "later runs outside the sandbox."
)


def headline(call: PendingCall) -> str:
    """Who wants to call which tool where."""
    pending = call.pending
    who = pending.caller_name
    if call.source and call.source.own_step and call.source.mind == "local":  # Not a peer's claim.
        who = f"meshd on {who}"
    elif pending.call.origin == "model":
        who = f"A model on {who}"
    return one_line(f"{who} wants to call {pending.call.tool} on {call.peer}")


def facts(call: PendingCall) -> list[str]:
    """What the call is for, where it works, what it risks, and last why it is asked. In lines."""
    pending, tool, found = call.pending, call.pending.call.tool, []
    if (source := call.source) and source.purpose:
        says = "" if source.mind == "local" else f"{source.mind} says: "
        found.append(says + source.purpose)
    if pending.folder:
        is_folder = pending.sandboxed is not None or tool == "git_commit"
        found.append(f"{'Folder' if is_folder else 'Path'}: {pending.folder}")
    if pending.sandboxed is not None:
        found.append(f"Runs {_confinement(pending)}.")
    if private := ", ".join(filter(_is_private_address, _asked_hosts(pending))):
        found.append(f"A private address ({private}) is open only if a rule names it.")
    if call.writes_git:
        found.append(_GIT_RISK)
    if encoding := _other_encoding(pending.call):
        found.append(f"WRITES THE WHOLE FILE AS {encoding}, which the text below does not show.")
    if pending.call.origin == "model" and tool in _READS:
        found.append("What it reads goes to the model, and to whoever hosts that model.")
    if pending.call.args.get("stdin", "closed") != "closed":
        found.append("Its caller can send it input, which is not shown here.")
    return [*map(one_line, found), one_line(f"Asked because {pending.reason}.")]


def _confinement(pending: Pending) -> str:
    sandbox = "sandboxed" if pending.sandboxed else "NOT SANDBOXED"
    if pending.hosts:
        return f"{sandbox} and ONLINE only to {', '.join(pending.hosts)}"
    return f"{sandbox} and {'ONLINE' if pending.online else 'offline'}"


def _asked_hosts(pending: Pending) -> list[str]:
    """`pending.hosts` also has those that a rule or an agent's settings have opened already."""
    asked = pending.call.args.get("hosts")
    return [*map(str, asked)] if pending.hosts and isinstance(asked, list) else []


def _is_private_address(host: str) -> bool:
    """Loopback is not meant: a command has one of its own."""
    try:
        address = ip_address(site.host if (site := site_pattern(host)) else "")
    except ValueError:  # A name, which only the Hand can look up.
        return False
    return not (is_public(address) or address.is_loopback)


def _other_encoding(call: Call) -> str:
    """The encoding of a write, if its preview does not show the very bytes. Otherwise nothing."""
    encoding = str(call.args.get("encoding", "utf-8"))
    return encoding if call.tool == "write_file" and encoding not in ("utf-8", "base64") else ""


def content(call: PendingCall) -> list[str]:
    """The lines of the whole command, the diff, or else the arguments."""
    pending = call.pending
    whole = pending.preview or _arguments(pending.call.tool, pending.call.args)
    return printable(whole).removesuffix("\n").split("\n")


def _arguments(tool: str, args: dict[str, Any]) -> str:
    """All the arguments in words, for a call that has no preview."""
    match tool.partition("."), args:
        case ("agent", _, name), {"step": "permission", "text": str(text), **rest}:
            asks = f"The agent {name}, which is running, asks for permission"
            return f"{one_line(asks)}{_others(rest)}:\n{text}"
        case ("run", "", ""), {"command": str(command), **rest}:
            return f"{command}\n{_others(rest).lstrip()}"
        case ("write_file", "", ""), {"path": str(path), "content": str(text), **rest}:
            what = f"Replaces all that {one_line(path)} may hold{_others(rest)} with:\n"
            return what + _marked("+", text)
        case ("edit_file", "", ""), {"path": str(path), "old": str(old), "new": str(new), **rest}:
            what = f"Changes such a passage in {one_line(path)}{_others(rest)}:\n"
            return what + _marked("-", old) + _marked("+", new)
        case ("read_file" | "list_dir", "", ""), {"path": str(path), **rest}:
            return f"{'Reads' if tool == 'read_file' else 'Lists'} {one_line(path)}{_others(rest)}"
        case ("grep", "", ""), {"pattern": str(pattern), **rest}:
            return f"Searches for {one_line(pattern)}{_others(rest)}"
        case ("git_commit", "", ""), {"message": str(message), **rest}:
            return f"Commits{_others(rest)} with the message:\n{message}"
    return json.dumps(args, indent=2, ensure_ascii=False, default=repr)


def _others(args: dict[str, Any]) -> str:
    listed = ", ".join(f"{key}: {value}" for key, value in args.items())
    return one_line(f" ({listed})") if listed else ""


def _marked(mark: str, text: str) -> str:
    return "".join(f"{mark}{line}\n" for line in text.removesuffix("\n").split("\n"))


def exact_arguments(call: PendingCall) -> str:
    """The arguments as JSON if the preview is not trusted, to go below it. Otherwise nothing."""
    if call.preview_is_trusted or not call.pending.preview:
        return ""
    args = json.dumps(call.pending.call.args, ensure_ascii=False, default=repr)
    return one_line(f"Arguments: {args}")


def describe(call: PendingCall) -> str:
    """All that an approval would allow, for a terminal.

    Each line of the content is marked, so that none can pose as ours.
    """
    told = "\n  ".join([f"{call.id}  {headline(call)}", *_conversation(call), *facts(call)])
    marked = (f"  | {line}" for line in content(call))
    notes = (f"  {line}" for line in (exact_arguments(call), one_line(call.note)) if line)
    return "\n".join([f"{told} Expires in {span(call.pending.expires_in)}.", *marked, *notes])


def _conversation(call: PendingCall) -> list[str]:
    """A line that names it, unless the call is shown within it."""
    if not call.source or call.question:
        return []
    return [one_line(f"Conversation: {call.source.conversation}  {call.source.title}".rstrip())]


def change_first(call: PendingCall) -> str:
    """`describe`, after at most three lines that sum it up. Some MCP clients show no more."""
    pending = call.pending
    where = f"{pending.call.tool} on {call.peer}"
    if pending.sandboxed is not None:
        where += f", {_confinement(pending)}"
    if call.writes_git:
        where += ", MAY PLANT GIT HOOKS that run outside the sandbox"
    if encoding := _other_encoding(pending.call):
        where += f", AS {encoding}"
    if pending.folder:
        where += f": {pending.folder}"
    return "\n".join([*(f"| {line}" for line in _gist(call)), one_line(where), "", describe(call)])


def _gist(call: PendingCall) -> list[str]:
    """One or two lines: what a change removes and adds, or else the content run together."""
    lines = content(call)
    parts = [lines]
    if call.pending.call.tool in ("write_file", "edit_file"):
        hunks = lines[2:] if lines[0].startswith("--- ") else lines
        sides = ([line for line in hunks if line.startswith(mark)] for mark in "-+")
        parts = [side for side in sides if side] or parts
    return [_run_together(part) for part in parts]


def _run_together(lines: list[str]) -> str:
    text = " ⏎ ".join(line.strip() for line in lines)
    if len(text) > _GIST_LENGTH:
        return f"[{len(text) - _GIST_LENGTH:,} more characters below] {text[:_GIST_LENGTH]}…"
    return text


def span(seconds: float) -> str:
    """A length of time, in whole seconds, or in hours and minutes."""
    hours, minutes = divmod(round(seconds / 60), 60)
    if hours:
        return f"{hours} h {minutes} min" if minutes else f"{hours} h"
    return f"{minutes} min" if seconds >= 90 else f"{seconds:.0f} s"
