"""Importing a library without the modules that it imports and meshd seldom or never uses."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType


class Deferred(ModuleType):
    """Stands for a module, and imports it when something in it is first used."""

    def __getattr__(self, name: str) -> object:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]
        return getattr(import_module(self.__name__), name)


@contextmanager
def standing_in(**modules: Deferred | None) -> Iterator[None]:
    """Only for the imports inside. None makes a module seem not to be installed."""
    fresh = {name: module for name, module in modules.items() if name not in sys.modules}
    sys.modules.update(fresh)  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name, module in fresh.items():
            if name in sys.modules and sys.modules[name] is module:
                del sys.modules[name]
