"""`[mind]` in config.toml."""

import shlex
from contextlib import suppress
from fnmatch import fnmatchcase

from attrs import Factory, asdict, frozen

from meshd_protocol.conversation.requests import Mode
from meshd_protocol.errors import nearest
from meshd_protocol.tools import TOOLS
from meshd_protocol.wire.convert import ShapeError, require


@frozen
class Deny:
    """A call that matches all that the rule names is never sent."""

    device: str = ""
    tool: str = ""
    path: str = ""
    command: str = ""

    def __attrs_post_init__(self) -> None:
        require(any(asdict(self).values()), "tool", "or a device, path or command is needed")
        for name, value in asdict(self).items():  # shlex and fnmatch take quadratic time.
            require(len(value) <= 4096, name, "must be at most 4,096 characters")
        # The owner's own tools are SERVER.TOOL, and are not known until their server runs.
        known = "." in self.tool or any(fnmatchcase(name, self.tool or "*") for name in TOOLS)
        if not known:
            raise ShapeError(
                ("tool",), f"No Hand's tool is called '{self.tool}'.{nearest(self.tool, TOOLS)}"
            )
        require(not self.command or self.words, "command", "must be words, with balanced quotes")
        require(
            not self.path.startswith(("/", "~")) and ".." not in self.path.split("/"),
            "path",
            "must be names that may stand anywhere in a path, such as '.env' or 'keys/*.pem'. "
            "Only a Hand knows where a path leads, so deny a folder in that Hand's policy",
        )

    @property
    def words(self) -> list[str]:
        with suppress(ValueError):
            return shlex.split(self.command)
        return []

    def __str__(self) -> str:
        return ", ".join(f"{key} = {value}" for key, value in asdict(self).items() if value)


@frozen
class MindSettings:
    """The keys of `[mind]`. `tokens` and `seconds` are the budget of each turn."""

    mode: Mode = "normal"
    tokens: int = 2_000_000
    seconds: float = 4 * 3600.0
    instructions: str = ""
    review_model: str = ""
    skills: list[str] = Factory(list)
    deny: list[Deny] = Factory(list)
    compact_at: float = 0.8
    tool_output_kib: int = 32
    input_kib: int = 256
    queued: int = 100
    artifact_mib: int = 4096
    keep_days: float = 0.0

    def __attrs_post_init__(self) -> None:
        for name in ("tokens", "seconds", "tool_output_kib", "input_kib", "queued", "artifact_mib"):
            require(0 < getattr(self, name) < 2**62, name, "must be a number above 0")
        require(0 <= self.keep_days < 2**32, "keep_days", "must be a number of days, or 0 for ever")
        require(0.5 <= self.compact_at <= 1, "compact_at", "must be between 0.5 and 1")
        absolute = all(folder.startswith(("/", "~")) or ":" in folder for folder in self.skills)
        require(absolute, "skills", "must be folders that start with / or ~/")
