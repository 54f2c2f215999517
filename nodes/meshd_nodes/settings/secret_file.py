"""Settings that hold a secret. A command writes them, as JSON, and they lie with the state."""

import json
import os
from contextlib import suppress
from typing import Generic, TypeVar

from attrs import frozen

from meshd_nodes.home import Home, replace_file
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.wire.convert import structure, unstructure

T = TypeVar("T")


@frozen
class SecretFile(Generic[T]):
    """The file `name`, which holds one `record` and is written by `command`."""

    name: str
    record: type[T]
    command: str

    def is_set(self, home: Home) -> bool:
        return os.path.exists(home.path(self.name))

    def load(self, home: Home) -> T | None:
        """None if it is not set. An error never quotes the file."""
        try:
            with open(home.path(self.name), "rb") as file:
                return structure(json.load(file), self.record)
        except FileNotFoundError:
            return None
        except (OSError, ValueError, MeshError):
            text = f"{self.name} in the state folder cannot be read. Make it anew: {self.command}"
            raise MeshError(Code.BAD_CONFIG, text) from None

    def save(self, home: Home, settings: T) -> None:
        path = home.path(self.name)
        try:
            home.create()
            replace_file(path, json.dumps(unstructure(settings)).encode())
        except OSError as error:
            raise MeshError(Code.STORAGE, f"Cannot write {path}: {error}.") from None

    def forget(self, home: Home) -> None:
        with suppress(FileNotFoundError):
            os.unlink(home.path(self.name))
