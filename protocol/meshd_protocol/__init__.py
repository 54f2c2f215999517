"""The meshd protocol as pure logic: no I/O, no clock, no event loop."""

RELEASE = "0.2.0.dev0"
MAJOR_VERSION = 1
