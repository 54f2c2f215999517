"""Locks, terminals, accounts and other small things that differ between systems.

`posix/host.py` states their contracts. Every command imports this, so it is kept light.
"""

import sys

if sys.platform == "win32":
    from meshd_nodes.platforms.windows import host as _host
else:
    from meshd_nodes.platforms.posix import host as _host

BINARY = _host.BINARY
DETACHED = _host.DETACHED
LOCAL_FAMILY = _host.LOCAL_FAMILY
# What a stop cannot promise here.
UNSEEN_PROCESSES = (
    "macOS cannot show that no detached process is left." if sys.platform == "darwin" else ""
)
account = _host.account
after_interrupts = _host.after_interrupts
become = _host.become
discard_typed = _host.discard_typed
is_null_device = _host.is_null_device
make_private = _host.make_private
prepare_daemon = _host.prepare_daemon
program_at = _host.program_at
program_name = _host.program_name
raw_terminal = _host.raw_terminal
read_at = _host.read_at
require_plain_path = _host.require_plain_path
try_lock = _host.try_lock
wait_for_lock = _host.wait_for_lock
wait_interruptibly = _host.wait_interruptibly
write_at = _host.write_at
