"""The services that this system offers."""

import sys

from meshd_nodes.home import Home
from meshd_nodes.platforms.service import Service


def services(home: Home) -> list[Service]:
    """The user's own, and then the system-wide one if there is such a thing."""
    found: list[Service]
    if sys.platform == "win32":
        from meshd_nodes.platforms.windows.logon_task import LogonTask

        found = [LogonTask(home)]
    elif sys.platform == "darwin":
        from meshd_nodes.platforms.macos.launchd import LaunchAgent

        found = [LaunchAgent(home)]
    else:
        from meshd_nodes.platforms.linux.systemd import SystemUnit, UserUnit

        found = [UserUnit(home), SystemUnit(home)]
    return found


def installed_service(home: Home) -> Service | None:
    return next((service for service in services(home) if service.installed), None)
