import os
import platform
import sys
from importlib import import_module

from benchmarks.memory import keep_resident
from benchmarks.rig import Rig
from benchmarks.timing import HEADING

GROUPS = (
    "calls",
    "sandbox",
    "network",
    "undo",
    "bulk",
    "forwards",
    "sync",
    "fleet",
    "enrolment",
    "audit",
    "growth",
    "commands",
    "ssh",
    "terminals",
    "search",
    "floors",
    "mind",
    "notes",
    "web",
    "notifications",
    "resilience",
    "restart",
    "schedules",
    "faces",
)


def main(wanted):
    if unknown := set(wanted) - set(GROUPS):
        sys.exit(f"No group {', '.join(unknown)}. The groups are: {', '.join(GROUPS)}.")
    print(f"{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    with keep_resident():
        for group in wanted or GROUPS:
            print(f"\n### {group}\n\n{HEADING}", flush=True)
            with Rig() as rig:
                for row in import_module(f"benchmarks.{group}").rows(rig):
                    print(row, flush=True)


main(sys.argv[1:])
