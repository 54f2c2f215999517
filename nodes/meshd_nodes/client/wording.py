"""A tool's result as plain text for a model. One that has no entry in `_WORDINGS` stays JSON."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, Final

from meshd_protocol.text import one_line, size_text

Facts = Mapping[str, Any]
_LINES_COUNTED: Final = 10  # Models miscount more.


def result_text(result: object, tool: str = "", args: Facts | None = None) -> str:
    """The result of a call with these arguments. Content is not escaped, so it can be quoted."""
    if isinstance(result, dict) and tool in _WORDINGS:
        with suppress(LookupError, TypeError, ValueError, AttributeError):  # It is a Hand's word.
            return "\n".join(_WORDINGS[tool](result, args or {}))
    if isinstance(result, dict) and isinstance(content := result.get("content"), str):
        facts = {key: value for key, value in result.items() if key != "content"}
        return f"{result_text(facts)}\n{content}" if facts else content
    return (
        result if isinstance(result, str) else json.dumps(result, ensure_ascii=False, default=repr)
    )


def _content(page: Facts, args: Facts) -> Iterator[str]:
    if offset := page["next_offset"]:
        where = f"first_line={page['next_line']}" if page["next_line"] else f"offset={offset}"
        yield f"[A part of {size_text(page['size'])}. More follows at {where}.]"
    elif (lines := len(page["content"].removesuffix("\n").split("\n"))) >= _LINES_COUNTED:
        yield f"[{lines} lines:]"
    yield page["content"] or f"[{'Nothing is there' if page['size'] else 'The file is empty'}.]"


def _written(result: Facts, args: Facts) -> Iterator[str]:
    path = one_line(args.get("path") or result["path"])
    if count := result.get("replaced"):
        yield f"Replaced {count} passage{'s' if count > 1 else ''} in {path}."
    else:
        change = "Appended to" if args.get("existing") == "append" else "Replaced all of"
        verb = "Created" if result["created"] else change
        yield f"{verb} {path} ({size_text(result['size'])})."
    if links := result["other_links"]:
        yield f"[Other hard links keep the old content: {links}.]"


def _listing(result: Facts, args: Facts) -> Iterator[str]:
    entries, after = result["entries"], result["next_after"]
    if after is not None:
        yield f"[More follows with after={json.dumps(after, ensure_ascii=False)}.]"
    yield f"Entries{'' if after is None else ' on this page'}: {len(entries)}"
    for entry in entries:
        marks = {"folder": "/", "link": f" -> {entry.get('target')}"}
        size = f" ({size_text(entry['size'])})"
        yield one_line(entry["name"] + marks.get(entry["kind"], size))
    if withheld := result["withheld"]:
        yield f"[Names that the policy withholds: {withheld}.]"


def _matches(result: Facts, args: Facts) -> Iterator[str]:
    for match in result["matches"]:
        yield f"{one_line(match['path'])}:{match['line']}: {match['text']}"
    if len(named := result.get("named", ())) > 1:
        yield f"{len(named)} files{' or more' if result['more_named'] else ''} have such a path:"
    for file in named:
        lines = f"{file['lines']} line{'s' if file['lines'] > 1 else ''}"
        length = lines if file["lines"] else size_text(file["size"])
        yield one_line(file["path"]) + (f" ({length}) holds:" if file["start"] else "")
        if file["start"]:
            yield file["start"].rstrip() + ("\n[It goes on.]" if file["cut"] else "")
    if not (result["matches"] or named):
        yield "No line matches. Try another word or tool."
    if count := result.get("ignored_count"):
        names = ", ".join(map(one_line, result["ignored"][:5])) + (", ..." if count > 5 else "")
        yield f"[Not searched without include_ignored=true, since git ignores them: {names}]"
    yield from _left_out(result)


def _paths(result: Facts, args: Facts) -> Iterator[str]:
    yield from map(one_line, result["paths"] or ["No file has such a name."])
    yield from _left_out(result)


def _pages(result: Facts, args: Facts) -> Iterator[str]:
    for hit in result["results"]:
        yield "".join(f"{one_line(hit[key])}\n" for key in ("title", "url", "snippet"))
    if not result["results"]:
        yield "Nothing was found."


def _left_out(result: Facts) -> Iterator[str]:
    told = result["skipped"][:5]
    yield from (f"[Skipped {one_line(each['message'])}]" for each in told)
    if more := result["skipped_count"] - len(told):
        yield f"[Other paths that were skipped: {more}.]"
    if result["truncated"]:
        yield "[There are more. Narrow the search, or raise `limit`.]"


_WORDINGS: Final[dict[str, Callable[[Facts, Facts], Iterator[str]]]] = {
    "read_file": _content,
    "write_file": _written,
    "edit_file": _written,
    "list_dir": _listing,
    "grep": _matches,
    "find_files": _paths,
    "web_search": _pages,
}
