"""The `glob` of a search, as ripgrep reads one. RE2 keeps any of them quick."""

import re
from collections.abc import Callable, Iterator
from typing import Final

from meshd_protocol.errors import Code, MeshError

_TOKEN: Final = re.compile(r"\*\*/|\*\*|\[[!^]?+.[^]]*]|\\.|.", re.DOTALL)
_MEANINGS: Final = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]", "{": "(?:", "}": ")"}


def name_filter(glob: str) -> Callable[[str], bool]:
    """A function that says whether the glob takes a path. Raises if the glob is invalid.

    The path is below the top of the search, with `/`, and a folder's ends in one. A folder is
    turned down only if all that it holds would be.
    """
    import re2

    excludes, wanted = glob.startswith("!"), glob.removeprefix("!") or "*"
    anywhere = "" if "/" in wanted.removesuffix("/") else "(?:.*/)?"
    expression = "".join(_translated(wanted.removeprefix("./").removeprefix("/")))
    if wanted.endswith("/"):
        expression += ".*"
    elif excludes:
        expression += "(?:/.*)?"
    options = re2.Options()
    options.log_errors, options.dot_nl = False, True
    try:
        pattern = re2.compile(f"{anywhere}{expression}".encode(errors="replace"), options)
    except re2.error:
        complaint = "'glob' has unpaired braces or a bad [range]. Write a plain { as \\{."
        raise MeshError(Code.INVALID, complaint) from None

    def chooses(path: str) -> bool:
        matches = bool(pattern.fullmatch(path.encode(errors="replace")))
        return not matches if excludes else matches or path.endswith("/")

    return chooses


def _translated(glob: str) -> Iterator[str]:
    depth = 0
    for token in _TOKEN.findall(glob):
        depth += (token == "{") - (token == "}")
        if token in _MEANINGS:
            yield _MEANINGS[token]
        elif token == "," and depth:
            yield "|"
        elif token[0] == "[" and len(token) > 1:
            yield re.sub(r"^\[!", "[^", token.replace("\\", "\\\\"))
        else:
            yield f"\\x{{{ord(token[-1]):x}}}"
