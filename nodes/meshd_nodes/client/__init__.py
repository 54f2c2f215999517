"""The thin client of a local daemon.

`session`, `run`, `conversation` and `requests` hold the logic, with no I/O. A driver moves their
bytes: `blocking` for threads, and `asynchronous` for trio and asyncio.
"""
