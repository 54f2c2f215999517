"""A `[tools.NAME]` table of config.toml."""

import re
from typing import Final

from attrs import Factory, frozen

from meshd_protocol.wire.convert import require

SERVER_NAME: Final = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,31}")


@frozen
class ServerSettings:
    """How to start one tool server. Its values are checked when it is made."""

    command: str
    args: list[str] = Factory(list)
    env: dict[str, str] = Factory(dict)
    cwd: str = "~"
    start_seconds: float = 30.0
    call_seconds: float = 600.0  # Unless the rule that allows the call sets a timeout.

    def __attrs_post_init__(self) -> None:
        require(self.command, "command", "must name a program")
        require(all(name and "=" not in name for name in self.env), "env", "has an invalid name")
        words = [self.command, self.cwd, *self.args, *self.env, *self.env.values()]
        require("\0" not in "".join(words), "command", "and its settings cannot hold a NUL")
        require(self.start_seconds > 0, "start_seconds", "must be above 0")
        require(self.call_seconds > 0, "call_seconds", "must be above 0")
