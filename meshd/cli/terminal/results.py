"""A tool's result, as a person wants to read it. What it leaves out is told on stderr.

A new tool needs nothing here: a result that has no entry in `_RENDERERS` is printed as JSON.
"""

from collections.abc import Callable, Iterator
from typing import Any, Final

from meshd.cli.terminal import output
from meshd_nodes.client.outcome import Done
from meshd_protocol.text import one_line, printable, size_text

Result = dict[str, Any]


def result_text(done: Done, tool: str = "", *, for_terminal: bool = True) -> bytes:
    """What to print for the result of a call. `for_terminal` escapes control characters."""
    if done.result is None or _is_of_program(done.result):
        return b""
    if tool == "read_file" and "encoding" in done.result:  # An image has none.
        return _content(done.result, for_terminal)
    if "." in tool and all(block.get("type") == "text" for block in done.result["content"]):
        text = "\n".join(block["text"] for block in done.result["content"])
        if text:
            return ((printable(text) if for_terminal else text).removesuffix("\n") + "\n").encode()
    lines = _RENDERERS.get(tool, _as_json)(done.result)
    return "".join(printable(line) + "\n" for line in lines).encode()


def tell_skipped(result: Result, label: str = "") -> None:
    """Name on stderr the files that a search or a copy has skipped."""
    for each in result["skipped"]:
        output.tell(f"meshd: {label}skipped {one_line(each['message'])}")
    if unlisted := result["skipped_count"] - len(result["skipped"]):
        output.tell(f"meshd: {label}skipped {unlisted} more.")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _is_of_program(result: object) -> bool:
    """Whether it is the result of a tool that runs a program, whose stderr has said the same."""
    return isinstance(result, dict) and "new_settings" in result


def _content(page: Result, for_terminal: bool) -> bytes:
    if page["next_offset"] is not None:
        line = page["next_line"]
        where = f"first_line={line}" if line else f"offset={page['next_offset']}"
        output.tell(f"meshd: this is a part of the file. More follows at {where}.")
    text: str = page["content"]
    if for_terminal:
        return printable(text.replace("\r\n", "\n").removeprefix("\ufeff")).encode()
    return text.encode("latin-1" if page["encoding"] == "latin-1" else "utf-8", "surrogateescape")


def _written(result: Result) -> Iterator[str]:
    if links := result["other_links"]:
        output.tell(f"meshd: the old content stays under {counted(links, 'other hard link')}.")
    verb = "Created" if result.get("created") else "Wrote"
    if "replaced" in result:
        verb = f"Replaced {counted(result['replaced'], 'passage')} in"
    yield f"{verb} {one_line(result['path'])} ({size_text(result['size'])})."


def _listing(result: Result) -> Iterator[str]:
    for entry in result["entries"]:
        kind, name = entry["kind"], entry["name"]
        if kind == "link":
            name += f" -> {entry['target']}"
        elif kind == "folder":
            name += "/"
        size = size_text(entry["size"]) if kind == "file" else kind
        yield one_line(f"{entry['mode']:>4}  {size:>10}  {_when(entry['modified'])}  {name}")
    if result["withheld"]:
        output.tell(f"meshd: the policy withholds {counted(result['withheld'], 'name')}.")
    if result["next_after"] is not None:
        import shlex

        output.tell(f"meshd: more follows at after={one_line(shlex.quote(result['next_after']))}")


def _when(seconds: int) -> str:
    try:
        return output.moment(seconds)
    except (OverflowError, OSError):  # A file's time can be set to any number.
        return f"{seconds:>19}"


def _matches(result: Result) -> Iterator[str]:
    for match in result["matches"]:
        yield f"{one_line(match['path'])}:{match['line']}:{match['text']}"
    tell_skipped(result)
    if count := result.get("ignored_count"):  # A Hand of release 0.1.0 ignores nothing.
        names = ", ".join(map(one_line, result["ignored"][:3]))
        more = f" and {count - 3:,} more" if count > 3 else ""
        output.tell(f"meshd: git ignores {names}{more}. To search there, add include_ignored=true.")
    if result["truncated"]:
        output.tell("meshd: more lines match. Narrow the search, or raise `limit`.")


def _paths(result: Result) -> Iterator[str]:
    yield from map(one_line, result["paths"])
    tell_skipped(result)
    if result["truncated"]:
        output.tell("meshd: more names match. Narrow the search, or raise `limit`.")


def _device(facts: Result) -> Iterator[str]:
    memory, battery, hours = facts["memory"], facts["battery"], facts["uptime"] // 3600
    rows = [
        ("Name", facts["name"]),
        ("System", f"{facts['os']} {facts['release']}, {facts['architecture']}"),
        ("Up", f"{hours // 24} d {hours % 24} h {facts['uptime'] // 60 % 60} min"),
        ("Load", f"{' '.join(map(str, facts['load']))} on {facts['cpus']} CPUs"),
        ("Memory", f"{size_text(memory['available'])} free of {size_text(memory['total'])}"),
        *(
            ("Disk", f"{size_text(disk['free'])} free of {size_text(disk['total'])} {disk['path']}")
            for disk in facts["disks"]
        ),
        ("Battery", battery and _charge(battery)),
        ("Access", f"{facts['access']}{'' if facts['sandbox'] else ', with no sandbox at hand'}"),
        ("Shared", ", ".join(facts["shared"])),
    ]
    return (one_line(f"{label:<9}{value}") for label, value in rows if value)


def _charge(battery: Result) -> str:
    return f"{battery['percent']}%{', plugged in' if battery['plugged'] else ''}"


def _web_page(page: Result) -> Iterator[str]:
    yield page["content"].replace("\r\n", "\n").removesuffix("\n")
    if page["truncated"]:
        output.tell("meshd: this is only the start of the page.")


def _web_hits(found: Result) -> Iterator[str]:
    for hit in found["results"]:
        yield from (one_line(hit["title"]), *(f"  {one_line(hit[k])}" for k in ("url", "snippet")))
    if not found["results"]:
        output.tell("meshd: the search found nothing.")


def _as_json(result: object) -> Iterator[str]:
    import json

    yield json.dumps(result, indent=2, ensure_ascii=False, default=repr)


_RENDERERS: Final[dict[str, Callable[[Any], Iterator[str]]]] = {
    "info": _device,
    "write_file": _written,
    "edit_file": _written,
    "list_dir": _listing,
    "grep": _matches,
    "find_files": _paths,
    "web_fetch": _web_page,
    "web_search": _web_hits,
}
