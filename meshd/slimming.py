"""Importing this loads the daemon's libraries without the parts that it seldom or never uses."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType


class _Deferred(ModuleType):
    """Stands for a module, and imports it when something in it is first used."""

    def __getattr__(self, name: str) -> object:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]
        return getattr(import_module(self.__name__), name)


@contextmanager
def _replaced(modules: Mapping[str, ModuleType | None]) -> Iterator[None]:
    """Only for the imports inside. None makes a module seem not to be installed."""
    fresh = {name: module for name, module in modules.items() if name not in sys.modules}
    sys.modules.update(fresh)  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name, module in fresh.items():
            if name in sys.modules and sys.modules[name] is module:
                del sys.modules[name]


with _replaced({name: _Deferred(name) for name in ("bz2", "idna", "lzma", "ssl", "zlib")}):
    import_module("trio")

# Only zeroconf runs on asyncio, and has no TLS. structlog would take the others for its console.
with _replaced(dict.fromkeys(("ssl", "rich", "greenlet"))):
    import_module("structlog")
