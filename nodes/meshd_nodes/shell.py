"""What a shell line does, as far as that can be proved without running it."""

import os
import re
import shlex
from functools import cache
from itertools import islice, pairwise
from typing import TYPE_CHECKING, Final

from attrs import Factory, define

from meshd_nodes.platforms import host

if TYPE_CHECKING:
    from tree_sitter import Node, Parser

Words = list[str | None]  # None: a word that the shell works out later, such as `*.py`.

_LONGEST: Final = 16 * 1024
_MOST_FORKS: Final = 256  # The grammar's time and memory grow with the square of their number.
_PLAIN: Final = {"program", "list", "pipeline", "redirected_statement", "subshell"}
_JOINERS: Final = {"&&", "||", "|", "|&", ";", "&", "(", ")"}
_QUOTED: Final = re.compile(r"""'[^']*'|"[^"$`\\]*\"""")
# These run their arguments as another command, or change what later words mean.
_WRAPPERS: Final = """
    . alias bash builtin busybox chroot command dash declare doas enable env eval exec export fish
    flock hash ionice ksh let mapfile nice nohup read readarray set setsid sh shopt source stdbuf
    strace su sudo time timeout trap typeset unshare watch xargs zsh coproc
"""
WRAPPERS: Final = frozenset(_WRAPPERS.split())


@define
class Line:
    """The commands of a shell line, and the files that its redirections read and write."""

    commands: list[Words] = Factory(list)
    reads: list[str] = Factory(list)
    writes: list[str] = Factory(list)
    doubt: str = ""  # What could not be proved. Then there may be more than is listed here.


def program_of(word: str | None) -> str | None:
    """The name by which a rule knows the program `word`. None if the word is not known."""
    return word and host.program_name(word)


def is_wrapper(words: Words) -> bool:
    """Whether the command may run its arguments as another one, as sudo does."""
    # With an empty action, `trap` runs nothing, now or later. A stop still ends in SIGKILL.
    only_ignores = words[:2] == ["trap", ""] and None not in words
    return program_of(words[0]) in WRAPPERS and not only_ignores


def programs(words: Words) -> dict[str | None, int]:
    """Each program that a command may start, with the index at which its arguments begin.

    Behind a wrapper such as sudo, any word may be a program.
    """
    count = len(words) if is_wrapper(words) else 1
    return {program_of(words[at]): at + 1 for at in reversed(range(count))}


def has_arguments(words: Words, start: int, wanted: list[str]) -> bool:
    """Whether `wanted` occur from `start` on, in that order, with any words between them."""
    rest = islice(words, start, None)
    return all(word in rest for word in wanted)


def may_run(words: Words, wanted: list[str]) -> bool:
    """Whether the command may start the program `wanted[0]` with the arguments `wanted[1:]`."""
    start = programs(words).get(program_of(wanted[0]))
    return start is not None and has_arguments(words, start, wanted[1:])


def parse(text: str) -> Line:
    """Read a bash line. Whatever is not plainly understood sets `doubt`, and does not raise."""
    line = Line()
    if len(text) > _LONGEST or text.count("|") + text.count("=(") > _MOST_FORKS:
        line.doubt = "its length"
        return line
    source = text.encode(errors="replace")
    root = _parser().parse(source).root_node
    # Here the grammar and bash are known to split words differently.
    if root.has_error or not re.sub("[\t\n]", "", text).isprintable() or "\\\n" in text:
        line.doubt = "its syntax"
    if (source[: root.start_byte] + source[root.end_byte :]).strip():
        line.doubt = "its syntax"
    nodes = [(root, "")]  # With its parent's type, which a node itself is slow to find.
    while nodes:
        node, parent = nodes.pop()
        if node.type == "command":
            _command(node, source, line)
        elif node.type == "file_redirect":
            _redirection(node, source, line)
        elif parent in _PLAIN and not _is_plain(node, source):
            line.doubt = line.doubt or node.type.replace("_", " ")
        if node.type in _PLAIN:
            _check_gaps(node, source, line, rb"[ \t\n]*")
        nodes += ((child, node.type) for child in reversed(node.children))
    relative = any(not os.path.isabs(path) for path in line.reads + line.writes)
    if relative and any(words[0] in ("cd", "pushd", "popd") for words in line.commands):
        line.doubt = line.doubt or "a redirection after a change of folder"
    return line


@cache
def _parser() -> "Parser":
    import tree_sitter_bash
    from tree_sitter import Language, Parser

    return Parser(Language(tree_sitter_bash.language()))


def _is_plain(node: "Node", source: bytes) -> bool:
    if node.type == "comment":
        return source[max(0, node.start_byte - 1) : node.start_byte] in (b"", b" ", b"\t", b"\n")
    return node.type in _PLAIN or node.type in _JOINERS


def _check_gaps(node: "Node", source: bytes, line: Line, allowed: bytes) -> None:
    """Doubt any text between children but `allowed`: the grammar skips some that bash obeys."""
    for before, after in pairwise(node.children):
        redirects = after.type == "file_redirect"
        gap = source[before.end_byte : after.start_byte]
        if not re.fullmatch(rb"[ \t]*" if redirects else allowed, gap):
            line.doubt = line.doubt or "its syntax"


def _command(node: "Node", source: bytes, line: Line) -> None:
    _check_gaps(node, source, line, rb"[ \t]+")
    words: Words = []
    spoken = {*node.children_by_field_name("name"), *node.children_by_field_name("argument")}
    for child in node.children:
        if child in spoken:
            words.append(_word(child, line))
        elif child.type != "file_redirect":
            prefix = child.type == "variable_assignment"
            line.doubt = line.doubt or ("an environment prefix" if prefix else "its syntax")
    if not words or not words[0] or "=" in words[0]:
        line.doubt = line.doubt or "a program that is not named plainly"
    # printf and test take variable names with -v, and bash evaluates their subscripts.
    elif words[0] in ("printf", "test") and any(not w or w.startswith("-v") for w in words[1:]):
        line.doubt = line.doubt or f"`{words[0]} -v`"
    line.commands.append(words or [None])


def _redirection(node: "Node", source: bytes, line: Line) -> None:
    _check_gaps(node, source, line, rb"[ \t]*")
    operator = next((child.type for child in node.children if not child.is_named), "")
    targets = [_word(each, line) for each in node.children_by_field_name("destination")]
    descriptor = node.child_by_field_name("descriptor")
    if (
        len(targets) != 1
        or not targets[0]
        or (descriptor and not (descriptor.text or b"").isdigit())
    ):
        line.doubt = line.doubt or "a redirection"
    elif operator in (">&", "<&") and targets[0] in ("0", "1", "2"):
        pass
    elif targets[0].startswith("/dev/"):  # bash opens sockets and descriptors for such names.
        if targets[0] != "/dev/null":
            line.doubt = line.doubt or "a redirection to a device"
    else:
        (line.reads if operator == "<" else line.writes).append(os.path.join(".", targets[0]))


def _word(node: "Node", line: Line) -> str | None:
    """The word without its quotes, or None if the shell would expand it."""
    text = (node.text or b"").decode(errors="replace")
    bare = _QUOTED.sub("", text)
    if re.search(r"""[$`\\'"<>()&|;\s]""", bare):
        plain_escape = re.fullmatch(r"(?:\\.|[\w./-])+", text)
        if not plain_escape:
            line.doubt = line.doubt or "a variable, a substitution or an escape"
            return None
    if re.search(r"[*?\[{}]|(?:^|[=:])~", bare) or text.startswith("#"):
        if text.startswith("#") or re.search("[{}]", bare):
            line.doubt = line.doubt or "a brace expansion"
        return None
    return "".join(shlex.split(text))
