"""Credentials among a program's settings, in any format that has a `key = value` on each line."""

import re
from typing import Final

_SECRET_KEY: Final = re.compile(
    r"token|secret|passw|pass\b|auth(?!or(?:\b|_))|api.?key|extraheader|cookie|helper|\b_?key\b",
    re.IGNORECASE,
)
# With the lines that continue it. git takes a setting on the line of its section, too.
_SETTING: Final = re.compile(
    r"""^(?P<section> [ \t]* \[ (?: "(?:[^"\\\n]|\\.)*+" | [^]"\n] )*+ \] )?
    (?P<key> [^\n=\[]*+ (?==) | [ \t]*+ [\w.-]++ [ \t]*+ (?=:\s) ) (?P<value> (?:\\\r?\n|.)* )""",
    re.MULTILINE | re.VERBOSE,
)
_INNER_KEY: Final = re.compile(r"""[{,]\s*+["']?([\w.-]++)["']?\s*+=""")  # Of an inline table.
_LOGIN_IN_URL: Final = re.compile(
    r"(?<=://)[^\s/@:]*+:[^\s/]*@|(?:(?<=http://)|(?<=https://))[^\s/]*@"
)


def without_credentials(text: str) -> str:
    """The text without settings whose key speaks of a secret, and without logins in URLs."""

    def kept(setting: re.Match[str]) -> str:
        keys = (setting["key"], *_INNER_KEY.findall(setting["value"]))
        return (setting["section"] or "") if any(map(_SECRET_KEY.search, keys)) else setting[0]

    return _LOGIN_IN_URL.sub("", _SETTING.sub(kept, text))
