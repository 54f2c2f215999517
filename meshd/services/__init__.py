"""The services that start the daemon with the machine: systemd, launchd or a Windows task."""

import sys

from meshd.services.base import Service
from meshd_nodes.home import Home


def services(home: Home) -> list[Service]:
    """The services that this system offers: the user's own, then any system-wide one."""
    found: list[Service]
    if sys.platform == "win32":
        from meshd.services.logon_task import LogonTask

        found = [LogonTask(home)]
    elif sys.platform == "darwin":
        from meshd.services.launchd import LaunchAgent, LaunchDaemon

        found = [LaunchAgent(home), LaunchDaemon(home)]
    else:
        from meshd.services.systemd import SystemUnit, UserUnit

        found = [UserUnit(home), SystemUnit(home)]
    return found


def installed_service(home: Home) -> Service | None:
    return next((service for service in services(home) if service.installed), None)
