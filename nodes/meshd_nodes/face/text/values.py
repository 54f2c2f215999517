"""Values as people type them, in a command or in a form.

Each parser raises `ValueError` with the remedy. Short commands import this, so it stays light.
"""

import math
import re
from contextlib import suppress
from typing import Final

_UNITS: Final = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


def duration(text: str) -> float:
    """Parse `90`, `10m` or `1h30m` as seconds."""
    part = r"(\d+\.?\d*|\.\d+)\s*([smhdw]|$)"
    if re.fullmatch(rf"(?:{part}\s*)+", text := text.strip().lower()):
        seconds = sum(float(number) * _UNITS[unit] for number, unit in re.findall(part, text))
        if 0 < seconds < math.inf:
            return seconds
    raise ValueError(f"'{text}' is not a length of time. Write, say, 90, 10m or 1h30m.")


def setting(text: str) -> tuple[str, str]:
    """Parse `KEY=VALUE`."""
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise ValueError(f"'{text}' is not of the form KEY=VALUE.")
    return key, value


def device_and_folder(text: str) -> tuple[str, str]:
    """Parse `PEER:FOLDER`."""
    device, _, folder = text.partition(":")
    if not device or "/" in device or device.startswith((".", "~")):
        raise ValueError(f"'{text}' is not PEER:FOLDER. Write, say, study:site or local:site.")
    return device, folder or "."


def local_zone() -> str:
    """The name of this device's time zone. Empty if it has none."""
    from datetime import datetime
    from zoneinfo import ZoneInfo

    import tzlocal

    with suppress(LookupError, ValueError):
        name, now = tzlocal.get_localzone_name() or "UTC", datetime.now().astimezone()
        # tzlocal passes over a TZ such as CET-1, which the clock on the screen obeys.
        if now.astimezone(ZoneInfo(name)).utcoffset() == now.utcoffset():
            return name
    return ""
