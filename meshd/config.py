"""`config.toml`: how this device's daemon runs."""

import hashlib
import re
import socket
from collections.abc import Callable
from functools import lru_cache
from typing import Any, get_args

from attrs import Factory, field, frozen

from meshd.page.settings import WebSettings
from meshd_nodes.hand.tools.agent_settings import AgentSettings
from meshd_nodes.hand.tools.mcp.settings import SERVER_NAME, ServerSettings
from meshd_nodes.home import Home
from meshd_nodes.limits import Limits
from meshd_nodes.mesh.transport.addresses import Address
from meshd_nodes.mind.settings import MindSettings
from meshd_nodes.settings.tomlfile import TomlFile
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.links import LOCAL, NAME, Role
from meshd_protocol.wire.convert import ShapeError, require, structure, unstructure


def _host_name() -> str:
    name = re.sub(r"[^\w-]+", "-", socket.gethostname().partition(".")[0]).strip("-").lower()
    return name[:63] if name and name != LOCAL else "device"


@frozen
class Config:
    """The settings of `config.toml`. Making one with a value that is not valid raises."""

    name: str = Factory(_host_name)
    roles: list[Role] = Factory(lambda: list(get_args(Role)))
    listen: str = ""  # Every interface, on the port of last time or else the usual one.
    discovery: bool = True
    notifications: bool = True
    web: WebSettings = Factory(WebSettings)
    limits: Limits = Factory(Limits)
    tools: dict[str, ServerSettings] = Factory(dict)
    agents: dict[str, AgentSettings] = Factory(dict)
    mind: MindSettings = field(factory=MindSettings, repr=False)  # It needs no restart.

    def __attrs_post_init__(self) -> None:
        valid = NAME.fullmatch(self.name) and self.name.lower() != LOCAL
        rule = "must be 1 to 63 letters, digits, '.', '-' or '_', with no spaces, and not 'local'"
        require(valid, "name", rule)
        require(self.roles, "roles", "must name at least one of mind, hand and face")
        for table, names in (("tools", [*self.tools]), ("agents", [*self.agents])):
            for name in names:
                if not SERVER_NAME.fullmatch(name):
                    complaint = f"'{name}' must be up to 32 letters, digits, '-' or '_'."
                    raise ShapeError((table, name), complaint)
        clash = "cannot have a server called 'agent', since agents are the tools agent.NAME"
        require("agent" not in self.tools, "tools", clash)
        try:
            Address.parse(self.listen)
        except MeshError as error:
            raise ShapeError(("listen",), error.message) from None

    @property
    def fingerprint(self) -> str:
        """A digest of the settings that need a restart, to compare with a running daemon's."""
        return hashlib.sha256(ascii(self).encode()).hexdigest()[:16]


def config_toml(home: Home) -> TomlFile[Config]:
    return TomlFile(home.config, Config, Code.BAD_CONFIG)


def load_config(home: Home, options: dict[str, Any]) -> Config:
    """The file's settings, overridden by the `options` of `meshd up`. Raises `MeshError`."""
    file = config_toml(home)
    saved = file.parse(file.text() or "")
    return structure({**unstructure(saved), **options}, Config) if options else saved


def mind_settings(home: Home) -> Callable[[], MindSettings]:
    """A function that reads `[mind]` from the file at each call, and raises if it is broken."""
    file = config_toml(home)
    parse = lru_cache(maxsize=1)(file.parse)
    return lambda: parse(file.text() or "").mind


def follow_rename(home: Home, old: str, new: str) -> None:
    """Have the Mind's deny rules for the device with the name or id `old` say `new`."""

    def change(document: dict[str, Any]) -> None:
        for rule in document["mind"]["deny"]:
            if rule.get("device", "").casefold() == old.casefold():
                rule["device"] = new

    if any(rule.device.casefold() == old.casefold() for rule in mind_settings(home)().deny):
        config_toml(home).edit(change)
