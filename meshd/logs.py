"""The daemon's log: one line for each event, in a few files of bounded size."""

import logging
import sys
from logging.handlers import RotatingFileHandler
from typing import Any

import structlog

from meshd_nodes.home import private

log = structlog.get_logger()


class _PrivateFiles(RotatingFileHandler):
    def _open(self) -> Any:
        return open(self.baseFilename, "a", encoding="utf-8", errors="replace", opener=private)


def start_logging(path: str, *, also_to_stderr: bool) -> None:
    """Send structlog's events, and other libraries' warnings, to private files at `path`."""
    logging.raiseExceptions = False  # A full disk loses lines, and nothing else.
    handlers: list[logging.Handler] = [_PrivateFiles(path, maxBytes=2**21, backupCount=3)]
    if also_to_stderr:
        handlers.append(logging.StreamHandler(sys.stderr))
    logging.basicConfig(format="%(message)s", handlers=handlers, level=logging.WARNING)
    logging.getLogger("meshd").setLevel(logging.INFO)
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper("iso"),
            structlog.processors.format_exc_info,
            structlog.processors.JSONRenderer(),
        ],
        logger_factory=lambda *_: logging.getLogger("meshd"),
    )
