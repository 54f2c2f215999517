"""Showing a notification on this device's desktop."""

from typing import Final

import structlog
import trio

from meshd_nodes.platforms.notifications import notification

log = structlog.get_logger()

_NOTIFIER_TIMEOUT: Final = 15.0


async def notify(title: str, body: str) -> bool:
    """Show a notification. False if there is no desktop, or it did not take it."""
    if not (program := notification(title, body)):
        return False
    argv, options = program
    try:
        with trio.move_on_after(_NOTIFIER_TIMEOUT):
            done = await trio.run_process(
                argv, capture_stdout=True, capture_stderr=True, check=False, **options
            )
            if not done.returncode:
                return True
            log.warning("no notification", cause=done.stderr.decode(errors="replace")[:300])
    except (OSError, UnicodeError) as error:
        log.warning("no notification", program=argv[0], cause=str(error))
    return False
