"""An `[agents.NAME]` table of config.toml."""

import os

from attrs import Factory, frozen

from meshd_protocol.tools import require_hosts
from meshd_protocol.wire.convert import require


@frozen
class AgentSettings:
    """How to start one agent. Its values are checked when it is made."""

    command: str
    args: list[str] = Factory(list)
    env: dict[str, str] = Factory(dict)
    login: list[str] = Factory(list)  # Files of the owner's that its sandbox shows.
    auth: str = ""  # The id of one of the ways to log in that it offers.
    hosts: list[str] = Factory(list)  # Most agents call a model of their own.
    network: bool = False
    sandbox: bool = True

    def __attrs_post_init__(self) -> None:
        require_hosts(self.hosts)
        is_confined = self.sandbox and not self.network
        require(is_confined or not self.hosts, "hosts", "needs sandbox = true and network = false")
        plain = self.command and not os.path.dirname(self.command)
        anchored = plain or os.path.isabs(os.path.expanduser(self.command))
        require(anchored, "command", "must be a program's name, or start with / or ~/")
        require(all(name and "=" not in name for name in self.env), "env", "has an invalid name")
        words = [self.command, *self.args, *self.env, *self.env.values(), *self.login]
        require("\0" not in "".join(words), "command", "and its settings cannot hold a NUL")
        require(all(map(os.path.isabs, self.lent)), "login", "takes files that start with / or ~/")

    @property
    def lent(self) -> list[str]:
        return [os.path.normpath(os.path.expanduser(path)) for path in self.login]

    @property
    def argv(self) -> list[str]:
        return [*map(os.path.expanduser, (self.command, *self.args))]

    @property
    def code(self) -> list[str]:
        """The files that its command line names."""
        return [word for word in self.argv if os.path.isabs(word) and os.path.isfile(word)]
