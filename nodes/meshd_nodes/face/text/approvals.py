"""A call that waits for approval, in words. Every Face says the same about it."""

import json
from typing import Any, Final

from meshd_protocol.text import one_line, printable

_GIST_LENGTH: Final = 200
_READS: Final = ("read_file", "list_dir", "grep", "copy_from")
_GIT_RISK: Final = (
    "MAY WRITE .git AND EDITOR SETTINGS: it can plant hooks or settings that git or an editor "
    "later runs outside the sandbox."
)


def flatten(peer: str, pending: dict[str, Any]) -> dict[str, Any]:
    blank: dict[str, Any] = {
        "args": {},
        "origin": "direct",
        "sandboxed": None,
        "online": None,
        "preview": "",
    }
    rest = {key: value for key, value in pending.items() if key != "call"}
    return {**blank, **pending["call"], **rest, "peer": peer}


def headline(call: dict[str, Any]) -> str:
    who = f"A model on {call['caller_name']}" if call["origin"] == "model" else call["caller_name"]
    return one_line(f"{who} wants to call {call['tool']} on {call['peer']}")


def facts(call: dict[str, Any]) -> list[str]:
    found = []
    if call.get("folder"):
        is_folder = call["sandboxed"] is not None or call["tool"] == "git_commit"
        found.append(f"{'Folder' if is_folder else 'Path'}: {call['folder']}")
    if call["sandboxed"] is not None:
        found.append(f"Runs {_confinement(call)}.")
    if _writes_git(call):
        found.append(_GIT_RISK)
    if encoding := _other_encoding(call):
        found.append(f"WRITES THE WHOLE FILE AS {encoding}, which the text below does not show.")
    if call["origin"] == "model" and call["tool"] in _READS:
        found.append("What it reads goes to the model, and to whoever hosts that model.")
    if call["args"].get("stdin", "closed") != "closed":
        found.append("Its caller can send it input, which is not shown here.")
    return [*map(one_line, found), one_line(f"Asked because {call['reason']}.")]


def _confinement(call: dict[str, Any]) -> str:
    sandbox = "sandboxed" if call["sandboxed"] else "NOT SANDBOXED"
    return f"{sandbox} and {'ONLINE' if call['online'] else 'offline'}"


def _writes_git(call: dict[str, Any]) -> bool:
    """The argument counts too, since it is signed, and an older Mind drops the Hand's word."""
    return bool(call.get("git") or (call["tool"] == "run" and call["args"].get("git")))


def _other_encoding(call: dict[str, Any]) -> str:
    """That of a write, unless its preview shows the very bytes. No diff shows a change of it."""
    encoding = str(call["args"].get("encoding", "utf-8"))
    return encoding if call["tool"] == "write_file" and encoding not in ("utf-8", "base64") else ""


def content(call: dict[str, Any]) -> list[str]:
    """The lines of the whole command, the diff, or else the arguments."""
    whole = call["preview"] or _arguments(call["tool"], call["args"])
    return printable(whole).removesuffix("\n").split("\n")


def _arguments(tool: str, args: dict[str, Any]) -> str:
    """Every one of them, for a card that has no preview."""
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


def exact_arguments(call: dict[str, Any]) -> str:
    """To go with a preview from another device's Mind. Only the arguments are signed."""
    return one_line(f"Arguments: {json.dumps(call['args'], ensure_ascii=False, default=repr)}")


def may_last(call: dict[str, Any]) -> bool:
    """Whether to offer an approval for a time. The Hand has the last word."""
    once_only = call["sandboxed"] is False or call.get("needs_person") or _writes_git(call)
    return bool(call.get("may_last", True)) and not once_only


def describe(call: dict[str, Any]) -> str:
    """All of what is approved. Each line of it is marked, so that none can pose as ours."""
    told = "\n  ".join([f"{call['id']}  {headline(call)}", *facts(call)])
    marked = (f"  | {line}" for line in content(call))
    return "\n".join([f"{told} Expires in {span(call['expires_in'])}.", *marked])


def change_first(call: dict[str, Any]) -> str:
    """`describe`, after at most three lines that stand for it. Some MCP clients show no more."""
    where = f"{call['tool']} on {call['peer']}"
    if call["sandboxed"] is not None:
        where += f", {_confinement(call)}"
    if _writes_git(call):
        where += ", MAY PLANT GIT HOOKS that run outside the sandbox"
    if encoding := _other_encoding(call):
        where += f", AS {encoding}"
    if call.get("folder"):
        where += f": {call['folder']}"
    return "\n".join([*(f"| {line}" for line in _gist(call)), one_line(where), "", describe(call)])


def _gist(call: dict[str, Any]) -> list[str]:
    """One or two lines: what a change removes and adds, or else the content run together."""
    lines = content(call)
    parts = [lines]
    if call["tool"] in ("write_file", "edit_file"):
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
    return f"{seconds / 60:.0f} min" if seconds >= 90 else f"{seconds:.0f} s"
