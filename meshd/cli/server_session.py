"""Trying a model's server from a command, with a key that is piped in or asked for."""

import sys
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from typing import TYPE_CHECKING, TypeVar

import click

from meshd.cli.terminal import output
from meshd_nodes.home import Home
from meshd_protocol.errors import Code, MeshError

if TYPE_CHECKING:
    from meshd_nodes.mind.models import Models

T = TypeVar("T")


class ServerSession:
    """Requests to one server, with a key that is asked for when it is needed."""

    def __init__(self, home: Home, url: str, key_stdin: bool) -> None:
        from meshd_nodes.mind.models.keys import checked, environment_key

        self._home, self._url = home, url
        if not key_stdin:
            self.key = environment_key(url)
        elif sys.stdin.isatty():
            self._ask_for_key()
        elif key := checked(sys.stdin.buffer.read().decode("utf-8-sig", "replace")):
            self.key = key
        else:
            raise click.UsageError("--key-stdin was given, but stdin is empty.")

    def run(self, job: "Callable[[Models], Awaitable[T]]") -> T:
        import trio

        while True:
            try:
                return trio.run(self._run, job)
            except MeshError as error:
                if error.code != Code.BAD_KEY or not can_ask():
                    raise
                output.tell(f"{error.message.partition('. ')[0]}.")
                self._ask_for_key()

    async def _run(self, job: "Callable[[Models], Awaitable[T]]") -> T:
        from meshd_nodes.mind.models import Models

        async with aclosing(Models(self._home, {self._url: self.key})) as models:
            return await job(models)

    def _ask_for_key(self) -> None:
        from meshd_nodes.mind.models.keys import checked

        self.key = checked(click.prompt("API key (not shown)", hide_input=True, err=True))


def can_ask() -> bool:
    return sys.stdin.isatty() and not output.as_json
