"""The `info` tool: facts about the device, and what its caller may use there."""

import os
import platform
import time
from contextlib import suppress
from functools import partial
from typing import Any

from meshd_nodes.hand.mounts import is_stalled, remote_mounts
from meshd_nodes.hand.runs.run import Run
from meshd_nodes.hand.runs.toolbox import Tool, built_in
from meshd_nodes.hand.sandbox.availability import sandbox_problem
from meshd_nodes.hand.threads import read_in_thread
from meshd_nodes.hand.tools.context import ToolContext
from meshd_nodes.mesh.device import Device
from meshd_protocol.tools import Info


def tool(context: ToolContext) -> Tool:
    return built_in("info", partial(_describe, context.device))


async def _describe(device: Device, _: Info, run: Run) -> dict[str, Any]:
    peer = run.evaluator.peer
    return {
        "name": device.name,
        "access": peer.access,
        "shared": await read_in_thread(lambda: peer.folders),
        "sandbox": not await sandbox_problem(lambda: run.evaluator.policy.writable),
        **await read_in_thread(_machine),
    }


def _machine() -> dict[str, Any]:
    import psutil

    memory, battery = psutil.virtual_memory(), psutil.sensors_battery()
    disks, remote = [], remote_mounts()
    for partition in psutil.disk_partitions():
        if is_stalled(partition.mountpoint, remote):
            continue
        with suppress(OSError):
            if os.path.isdir(partition.mountpoint) and partition.fstype != "squashfs":
                usage = psutil.disk_usage(partition.mountpoint)
                disks.append(
                    {"path": partition.mountpoint, "total": usage.total, "free": usage.free}
                )
    return {
        "os": platform.system(),
        "release": platform.release(),
        "architecture": platform.machine(),
        "uptime": round(time.time() - psutil.boot_time()),
        "cpus": psutil.cpu_count(),
        "load": [round(load, 2) for load in psutil.getloadavg()],
        "memory": {"total": memory.total, "available": memory.available},
        "disks": disks,
        "battery": battery
        and {"percent": round(battery.percent), "plugged": bool(battery.power_plugged)},
    }
