"""Importing this loads the daemon's libraries without the parts that it seldom or never uses."""

from importlib import import_module

from meshd.deferring import Deferred, standing_in

with standing_in(**{name: Deferred(name) for name in ("bz2", "idna", "lzma", "ssl", "zlib")}):
    import_module("trio")

# Only zeroconf runs on asyncio, and has no TLS. structlog would take the others for its console.
with standing_in(ssl=None, rich=None, greenlet=None):
    import_module("structlog")
