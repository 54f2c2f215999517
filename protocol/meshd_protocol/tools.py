"""The built-in tools. Validation, schemas, help and policy checks all come from here."""

import codecs
from enum import Enum
from fnmatch import fnmatchcase
from inspect import getdoc
from types import NoneType, UnionType
from typing import Any, Final, Literal, NamedTuple, Union, get_args, get_origin

import attrs
from attrs import field, frozen

from meshd_protocol.errors import MeshError
from meshd_protocol.ports import MOST_PORTS, parse_endpoint
from meshd_protocol.text import well_formed
from meshd_protocol.urls import site_of, site_pattern
from meshd_protocol.wire.convert import refusal, require

Stdin = Literal["closed", "open", "terminal"]


class Reach(Enum):
    """What a tool touches, which is what a policy is asked about."""

    DEVICE = "device"  # Facts about the device.
    READ = "read"  # The file or tree at its `path`.
    WRITE = "write"
    COMMAND = "command"
    NETWORK = "network"  # The endpoints in its `ports`.
    NAMED = "named"  # Denied until a rule names the tool.


def argument(help: str, **default: Any) -> Any:
    """Declare a tool's argument, with `help` for models and people, and any default."""
    return field(metadata={"help": help}, **default)


def shared_path(**default: Any) -> Any:
    """Declare the `path` argument of a tool that reads or writes files."""
    return argument("A relative path starts at the first shared folder.", **default)


def confinement() -> Any:
    """Declare the `within` argument, with which a caller narrows where a call may write."""
    return argument("Write only in this folder, whatever more the policy allows.", default="")


def require_hosts(hosts: list[str]) -> None:
    """Check the `hosts` of a command or of an agent."""
    require(len(hosts) <= 64, "hosts", "must be at most 64")
    for each in hosts:
        complaint = f"has {each[:100]!r}, which is not like pypi.org, *.npmjs.org or db.lan:8080"
        require(len(each) <= 300 and site_pattern(each), "hosts", complaint)


@frozen
class Info:
    """Describe the device: system, load, memory, disks, battery and shared folders."""


# As `cwd`: where a login starts, which is `~`. A Hand of 0.1.0 reads it as the first shared folder.
LOGIN_FOLDER: Final = "<login>/.."


@frozen
class Run:
    """Run a program, given as `argv`, or a shell line, given as `command`."""

    argv: list[str] = argument("The program and its arguments.", factory=list)
    command: str = argument("A shell line.", default="")
    cwd: str = argument("The working folder. The default is the first shared folder.", default="")
    env: dict[str, str] = argument("Variables to add to the environment.", factory=dict)
    timeout: float | None = argument("Seconds after which it is killed.", default=None)
    network: bool | None = argument("Ask for all of the network. Prefer `hosts`.", default=None)
    sandbox: bool | None = argument("False asks to run outside the sandbox.", default=None)
    git: bool = argument(
        "Ask to write in .git, as a checkout or a merge does. A person answers each time.",
        default=False,
    )
    stdin: Stdin = argument("What its input is connected to.", default="closed")
    within: str = confinement()
    hosts: list[str] = argument("Ask to reach these hosts, such as pypi.org.", factory=list)

    def __attrs_post_init__(self) -> None:
        require_hosts(self.hosts)
        require(not self.hosts or self.sandbox is not False, "hosts", "needs the sandbox")
        require(not self.within or self.sandbox is not False, "within", "needs the sandbox")
        require(bool(self.argv) != bool(self.command), "argv", "or 'command' is needed, not both")
        require(self.timeout is None or self.timeout > 0, "timeout", "must be above 0 seconds")
        require(all(name and "=" not in name for name in self.env), "env", "has an invalid name")
        for name, words in (
            ("argv", self.argv),
            ("command", [self.command]),
            ("env", [*self.env, *self.env.values()]),
        ):
            require("\0" not in "".join(words), name, "cannot hold a NUL character")


@frozen
class GitCommit:
    """Commit files of a git repository as they are now. Commands cannot write in .git."""

    paths: list[str] = argument("The files or folders to commit, from `cwd`. Nothing else is.")
    message: str = argument("The commit message.")
    cwd: str = argument("A folder in the repository.", default="")
    branch: str = argument("The name of a new branch to commit on.", default="")
    within: str = confinement()

    def __attrs_post_init__(self) -> None:
        require(self.paths and all(self.paths), "paths", "must name at least one file, or '.'")
        require(self.message.strip(), "message", "cannot be empty")
        require(not self.branch.startswith("-"), "branch", "cannot start with '-'")
        words = "".join([*self.paths, self.message, self.branch])
        require("\0" not in words, "message", "and the names cannot hold a NUL character")


def _require_range(value: int | None, name: str, least: int, most: int = 2**62) -> None:
    if value is not None and not least <= value <= most:
        bound = f"at least {least}" if value < least else f"at most {most}"
        raise refusal(name, f"must be {bound}")


def _require_encoding(name: str) -> None:
    require(len(name) <= 100, "encoding", "must be at most 100 characters")
    try:
        "".encode(name)  # Refuses the codecs that are not for text, such as zlib.
        is_known = codecs.lookup(name).name not in ("idna", "punycode")  # Those are for host names.
    except (LookupError, ValueError):
        is_known = name == "base64"
    complaint = "must be base64 or the name of a text encoding, such as utf-8, utf-16 or cp1252"
    require(is_known, "encoding", complaint)


def _require_text_encoding(name: str) -> None:
    require(name != "base64", "encoding", "must be that of a text. For bytes, use read_file")
    _require_encoding(name)


@frozen
class ReadFile:
    """Read an image, a text file, or a part of one. The result says where more follows."""

    path: str = shared_path()
    first_line: int = argument("The line to start at, counted from 1.", default=1)
    lines: int | None = argument("How many lines to read. The default is all.", default=None)
    offset: int = argument("The byte to start at, instead of a line.", default=0)
    max_bytes: int | None = argument(
        "Read at most this much, ending with a whole line where there is one.", default=None
    )
    encoding: str = argument(
        "The file's, such as utf-16, cp1252 or shift_jis. base64 reads any file.", default="utf-8"
    )
    image: bool = argument("If it is an image, show it.", default=False)

    def __attrs_post_init__(self) -> None:
        _require_encoding(self.encoding)
        _require_range(self.first_line, "first_line", 1)
        _require_range(self.lines, "lines", 1)
        _require_range(self.offset, "offset", 0)
        _require_range(self.max_bytes, "max_bytes", 4)  # Room for any one character.
        require(self.first_line == 1 or not self.offset, "offset", "cannot go with 'first_line'")


@frozen
class WriteFile:
    """Create a file, with any missing folders, or replace or add to its content."""

    path: str = shared_path()
    content: str = argument("All that the file will hold, or the lines to append.")
    encoding: str = argument(
        "The file's, such as utf-16, cp1252 or shift_jis. base64 writes any bytes.", default="utf-8"
    )
    existing: Literal["replace", "append", "refuse"] = argument(
        "What to do if the file exists. The default is replace.", default="replace"
    )
    within: str = confinement()

    def __attrs_post_init__(self) -> None:
        is_plain = self.existing != "append" or self.encoding == "utf-8"
        require(is_plain, "encoding", "must be utf-8 to append. Use edit_file")
        _require_encoding(self.encoding)


@frozen
class EditFile:
    """Replace one passage of a text file. The file keeps its own line ends."""

    path: str = shared_path()
    old: str = argument("The exact text to replace, with enough around it to occur only once.")
    new: str = argument("What takes its place.")
    all: bool = argument("Replace it wherever it occurs.", default=False)
    within: str = confinement()
    encoding: str = argument("The file's, such as utf-16, cp1252 or shift_jis.", default="utf-8")

    def __attrs_post_init__(self) -> None:
        _require_text_encoding(self.encoding)
        require(self.old, "old", "cannot be empty. To create a file, use write_file")


@frozen
class ShowChanges:
    """Show what a model's turn has changed in files, or list turns. `meshd diff` calls this."""

    work: str = argument("The id of a conversation or an MCP client.", default="")
    turn: str | None = argument("The id of one of its turns.", default=None)
    all: bool = argument("Show all its turns as one.", default=False)

    def __attrs_post_init__(self) -> None:
        require(self.work or (self.turn is None and not self.all), "work", "is needed")
        _require_labels(self.work, self.turn)


@frozen
class ApplyChanges:
    """Apply a patch, or take a turn back: all of it, or nothing. `meshd undo` calls this."""

    path: str = argument("The folder to patch.", default=".")
    patch: str = argument("As `git diff --binary --full-index --no-renames` prints.", default="")
    work: str = argument("The conversation or MCP client whose changes to undo.", default="")
    turn: str | None = argument("The id of its turn. The default is all of them.", default=None)
    redo: bool = argument("Make its changes again.", default=False)
    revision: int | None = argument("Refuse unless `show_changes` gave this.", default=None)
    partial: bool = argument("Leave files that have changed, and do the rest.", default=False)

    def __attrs_post_init__(self) -> None:
        require(bool(self.patch) != bool(self.work), "patch", "or 'work' is needed, not both")
        _require_labels(self.work, self.turn)


def _require_labels(work: str, turn: str | None) -> None:
    for name, text in (("work", work), ("turn", turn or "")):
        require(len(text) <= 256 and text.isprintable(), name, "is no id")


@frozen
class ListDir:
    """List a folder in order of name, a page at a time."""

    path: str = shared_path(default=".")
    after: str = argument("Start after this name, as the last page says.", default="")
    limit: int = argument("The most entries to return.", default=1000)

    def __attrs_post_init__(self) -> None:
        _require_range(self.limit, "limit", 1, 10_000)


@frozen
class Grep:
    """Find the lines that match a pattern, in a text file or in all those beneath a folder."""

    pattern: str = argument("A regular expression in RE2 syntax: no look-around or backreference.")
    path: str = shared_path(default=".")
    glob: str = argument(
        "Search only such files, as in *.py or src/**/*.{c,h}. !vendor excludes files and folders.",
        default="",
    )
    include_ignored: bool = argument(
        "Also search what .gitignore leaves out, which the result names.",
        default=False,
    )
    ignore_case: bool = argument("Match upper and lower case alike.", default=False)
    literal: bool = argument("Take the pattern as plain text.", default=False)
    limit: int = argument("The most lines to return.", default=200)
    names: list[str] = argument(
        "Also give the files whose path holds one of these words.", factory=list
    )
    encoding: str = argument("The files', such as utf-16, cp1252 or shift_jis.", default="utf-8")

    def __attrs_post_init__(self) -> None:
        _require_text_encoding(self.encoding)
        _require_range(self.limit, "limit", 1, 5000)
        require(len(self.pattern) <= 10_000, "pattern", "must be at most 10000 characters")
        require(len(self.glob) <= 1000, "glob", "must be at most 1000 characters")
        require(len(self.names) <= 10, "names", "must be at most 10 words")
        require("\n" not in self.pattern, "pattern", "cannot span lines")


@frozen
class FindFiles:
    """Find files and folders by name, at any depth, without what git ignores."""

    name: str = argument("A part of the name, or a glob such as *.py or src/**/test_*. Any case.")
    path: str = shared_path(default=".")
    limit: int = argument("The most paths to return.", default=200)

    def __attrs_post_init__(self) -> None:
        _require_range(self.limit, "limit", 1, 5000)
        require(len(self.name) <= 1000, "name", "must be at most 1000 characters")


@frozen
class WebFetch:
    """Fetch a web page, or another text, from this device. A page comes as readable text."""

    url: str = argument("An http or https URL.")

    def __attrs_post_init__(self) -> None:
        complaint = "must be like https://example.org/page, with no user or password"
        require(len(self.url) <= 8192 and site_of(self.url), "url", complaint)


@frozen
class WebSearch:
    """Search the web. Gives the URL, title and a snippet of each page that is found."""

    query: str = argument("A few words. They go to a search service, so put no secret in them.")
    limit: int = argument("The most pages to return.", default=8)
    past: Literal["day", "month", "year"] | None = argument("Only pages that new.", default=None)

    def __attrs_post_init__(self) -> None:
        fits = len(self.query) <= 400 and 0 < len(self.query.split()) <= 50
        require(fits, "query", "must have 1 to 50 words, and at most 400 characters")
        require(well_formed(self.query) == self.query, "query", "is not valid text")
        _require_range(self.limit, "limit", 1, 20)


@frozen(kw_only=True)
class Selecting:
    """The arguments that leave things out of a copy, or of a watch."""

    exclude: list[str] = argument("Globs of what to leave out.", factory=list)
    gitignore: bool = argument("Leave out what git ignores at the source.", default=False)


@frozen(kw_only=True)
class Copying(Selecting):
    """The arguments that both ends of a copy get."""

    recursive: bool = argument("Copy folders and links too.", default=False)
    delete: bool = argument("Delete from copied folders what the source lacks.", default=False)
    dry_run: bool = argument("Change nothing, and tell what would change.", default=False)
    only: list[str] = argument("Just these paths, each from its source's name.", factory=list)


@frozen
class CopyFrom(Copying):
    """Send a file or a tree as a stream. `meshd cp` calls this."""

    path: str = shared_path()


@frozen
class CopyTo(Copying):
    """Receive files or trees as a stream. `meshd cp` calls this."""

    path: str = shared_path()
    names: list[str] = argument("The names of the sources. Nothing else is accepted.")
    several: bool = argument("There are more sources, so `path` must be a folder.", default=False)
    onto: bool = argument("`path` is the copy itself, even if it is a folder.", default=False)


@frozen
class CopyWatch(Selecting):
    """Tell which paths of a file or a tree change, as a stream. `meshd cp --watch` calls this."""

    path: str = shared_path()


@frozen
class Sftp:
    """Serve SFTP on stdin and stdout, with the rights of a command. scp and sshfs call this."""


def _require_endpoints(ports: list[str], *, listens: bool) -> None:
    require(len(ports) <= MOST_PORTS, "ports", f"must be at most {MOST_PORTS}")
    try:
        for each in ports:
            parse_endpoint(each, listens=listens)
    except MeshError as error:
        raise refusal("ports", f"is wrong: {error.message.rstrip('.')}") from None


@frozen
class Forward:
    """Connect to ports for the caller, until stopped. `meshd forward` calls this."""

    ports: list[str] = argument(
        "Each is HOST:PORT or a socket's path. With none, each connection names its own.",
        factory=list,
    )
    inside: str = argument(
        "Connect on a model's loopback: that of a conversation, of a run, or `last`.", default=""
    )

    def __attrs_post_init__(self) -> None:
        _require_endpoints(self.ports, listens=False)
        if self.inside:
            places = [*map(parse_endpoint, self.ports)]
            is_loopback = places and all(not isinstance(p, str) and p.is_loopback for p in places)
            require(is_loopback, "inside", "goes only with ports of localhost")
            require(len(self.inside) <= 256, "inside", "must be at most 256 characters")


@frozen
class Listen:
    """Listen on ports for the caller, until stopped. `meshd forward --reverse` calls this."""

    ports: list[str] = argument("Each is HOST:PORT or a socket's path. Port 0 is any free one.")

    def __attrs_post_init__(self) -> None:
        require(self.ports, "ports", "must name at least one")
        _require_endpoints(self.ports, listens=True)


class Declaration(NamedTuple):
    """A built-in tool: the record of its arguments, whose docstring describes it, and its reach."""

    arguments: type
    reach: Reach
    streams: bool = False  # For programs, not models. Most such speak through stdin and stdout.


TOOLS: Final = {
    "info": Declaration(Info, Reach.DEVICE),
    "run": Declaration(Run, Reach.COMMAND),
    "git_commit": Declaration(GitCommit, Reach.COMMAND),
    "read_file": Declaration(ReadFile, Reach.READ),
    "write_file": Declaration(WriteFile, Reach.WRITE),
    "edit_file": Declaration(EditFile, Reach.WRITE),
    "list_dir": Declaration(ListDir, Reach.READ),
    "grep": Declaration(Grep, Reach.READ),
    "find_files": Declaration(FindFiles, Reach.READ),
    "web_fetch": Declaration(WebFetch, Reach.NAMED),
    "web_search": Declaration(WebSearch, Reach.NAMED),
    "forward": Declaration(Forward, Reach.NETWORK, streams=True),
    "listen": Declaration(Listen, Reach.NETWORK, streams=True),
    "copy_from": Declaration(CopyFrom, Reach.READ, streams=True),
    "copy_to": Declaration(CopyTo, Reach.WRITE, streams=True),
    "sftp": Declaration(Sftp, Reach.COMMAND, streams=True),
    "copy_watch": Declaration(CopyWatch, Reach.READ, streams=True),
    "show_changes": Declaration(ShowChanges, Reach.DEVICE, streams=True),
    "apply_changes": Declaration(ApplyChanges, Reach.WRITE, streams=True),
}

# A Hand lists these only if its owner has set them up, and to a caller whom a rule lets use them.
OPTIONAL: Final = ("web_search",)

# The tools whose work each of these can do too.
_STANDS_IN_FOR: Final = {
    "git_commit": ("run",),
    "sftp": ("run",),
    "forward": ("run",),
    "listen": ("run", "forward"),
    "grep": ("read_file", "list_dir"),
    "find_files": ("list_dir",),
    "copy_from": ("read_file", "list_dir"),
    "copy_watch": ("copy_from", "read_file", "list_dir"),
    "edit_file": ("read_file", "write_file"),  # Whether a passage matches tells what a file holds.
    "write_file": ("edit_file",),
    "copy_to": ("write_file", "edit_file"),
    "apply_changes": ("write_file", "edit_file"),
}


def restricts(pattern: str, tool: str) -> bool:
    """Whether a rule against `pattern` binds `tool`. Another tool must be no way round it."""
    return any(fnmatchcase(name, pattern) for name in (tool, *_STANDS_IN_FOR.get(tool, ())))


_JSON_TYPES: Final = {str: "string", int: "integer", float: "number", bool: "boolean"}


def description(arguments: type) -> str:
    """What models and people are told of a tool: the docstring of its arguments' record."""
    return getdoc(arguments) or ""


def schema(arguments: type) -> dict[str, Any]:
    """The JSON Schema of a tool's arguments."""
    fields = attrs.fields(arguments)
    return {
        "type": "object",
        "properties": {
            each.name: _type_schema(each.type)
            | ({"description": each.metadata["help"]} if each.metadata["help"] else {})
            for each in fields
        },
        "required": [each.name for each in fields if each.default is attrs.NOTHING],
        "additionalProperties": False,
    }


def _type_schema(declared: Any) -> dict[str, Any]:
    origin, parts = get_origin(declared), get_args(declared)
    if origin in (Union, UnionType):
        return _type_schema(next(part for part in parts if part is not NoneType))
    if origin is Literal:
        return {"type": "string", "enum": list(parts)}
    if origin is list:
        return {"type": "array", "items": _type_schema(parts[0])}
    if origin is dict:
        return {"type": "object", "additionalProperties": _type_schema(parts[1])}
    return {"type": _JSON_TYPES[declared]}
