"""The text of a Seatbelt profile, for /usr/bin/sandbox-exec.

Everything is denied, and each place is allowed less the places inside it that are closed. No rule
about reading or writing contradicts another, so nothing depends on which of two would win.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import PurePosixPath
from typing import Final

PROGRAM: Final = "/usr/bin/sandbox-exec"
# Not /System as a whole: /System/Volumes/Data leads to the user's files.
SYSTEM: Final = (
    *("/System/Library", "/System/Cryptexes", "/System/Volumes/Preboot/Cryptexes"),
    *("/Library/Apple", "/Library/Developer", "/Library/Frameworks", "/Library/Java"),
    *("/Applications/Xcode.app", "/Library/Preferences/com.apple.dt.Xcode.plist"),
    *("/var/db/dyld", "/var/db/timezone", "/var/db/xcode_select_link", "/var/select"),
)

# No launchd, Launch Services, Apple events, pasteboard or keychain: each leads out of the sandbox.
# Shared memory has one set of names for the machine, so only some that are made up anew are open.
_BASE: Final = """\
(version 1)
(deny default)
(deny process-info*)
(allow process-exec process-fork)
(allow process-info* signal (target same-sandbox))
(allow ipc-posix-sem)
(allow ipc-posix-shm (ipc-posix-name-prefix "/psm_") (ipc-posix-name-prefix "/torch_")
  (ipc-posix-name-prefix "/__KMP_REGISTERED_LIB_"))
(allow ipc-posix-shm-read*
  (ipc-posix-name "apple.shm.notification_center") (ipc-posix-name-prefix "apple.cfprefs."))
(allow sysctl-read
  (sysctl-name-prefix "hw.") (sysctl-name-prefix "machdep.cpu.") (sysctl-name-prefix "kern.os")
  (sysctl-name "kern.argmax" "kern.hostname" "kern.maxfilesperproc" "kern.ngroups" "kern.version")
  (sysctl-name "kern.secure_kernel" "kern.usrstack64" "sysctl.proc_cputype" "vm.loadavg"))
(allow mach-lookup
  (global-name "com.apple.system.opendirectoryd.libinfo")
  (global-name "com.apple.system.opendirectoryd.membership")
  (global-name "com.apple.system.notification_center")
  (global-name "com.apple.bsd.dirhelper"))
(allow file-read* (literal "/") (literal "/dev/random") (literal "/dev/urandom"))
(allow file-read* file-write* file-ioctl
  (literal "/dev/null") (literal "/dev/zero") (literal "/dev/tty") (literal "/dev/ptmx")
  (subpath "/dev/fd") (literal "/dev/stdin") (literal "/dev/stdout") (literal "/dev/stderr")
  (require-all (regex #"^/dev/ttys[0-9]+$") (extension "com.apple.sandbox.pty")))
(allow file-ioctl (regex #"^/dev/ttys[0-9]+$"))
(allow pseudo-tty)
(allow system-socket (socket-domain AF_UNIX))
"""
_ONLINE: Final = """\
(allow network-outbound (remote ip "*:*") (literal "/private/var/run/mDNSResponder"))
(allow network-outbound (control-name "com.apple.netsrc"))
(allow network-bind network-inbound (local ip "*:*"))
(allow system-socket (require-all (socket-domain AF_SYSTEM) (socket-protocol 2)))
(allow sysctl-read (sysctl-name-prefix "net.routetable."))
(allow file-read* (literal "/private/var/run/resolv.conf"))
(allow mach-lookup
  (global-name "com.apple.SystemConfiguration.DNSConfiguration")
  (global-name "com.apple.SystemConfiguration.configd")
  (global-name "com.apple.networkd")
  (global-name "com.apple.trustd.agent"))
"""


def quote(text: str) -> str:
    escaped = re.sub(r'["\\]', r"\\\g<0>", text)
    return '"' + re.sub(r"[\x00-\x1f\x7f]", lambda it: f"\\x{ord(it[0]):02x}", escaped) + '"'


def profile(
    readable: Mapping[str, bool],
    writable: Mapping[str, bool],
    links: Iterable[str],
    scratch: str,
    *,
    online: bool,
    proxy_port: int = 0,
    missing: Collection[str] = (),
) -> str:
    """The profile for one command.

    Each mapping is from real paths to whether access is allowed beneath them, and the deepest path
    counts. The `missing` paths cannot be created, nor can a folder or link on the way to one.
    """
    writable = {**writable, **dict.fromkeys(missing, False)}
    opened = [path for path, allowed in readable.items() if allowed]
    on_the_way = {*links, *_parents([*opened, *links])}
    # Rules go by path, so a folder that moved would take a closed place out of their reach.
    fixed = {*readable, *_parents(readable)}
    sockets = f"(subpath {quote(scratch)})"
    rules = [
        *(f"(allow file-read* file-map-executable {place})" for place in _places(readable)),
        *(f"(allow file-write* {place})" for place in _places(writable)),
        *(f"(allow file-read-metadata (literal {quote(path)}))" for path in sorted(on_the_way)),
        *(f"(deny file-write-unlink (literal {quote(path)}))" for path in sorted(fixed)),
        *(f"(deny file-write-create (literal {quote(it)}))" for it in sorted({*_parents(missing)})),
        f"(allow network-bind (local unix-socket {sockets}))",
        f"(allow network-outbound (remote unix-socket {sockets}))",
    ]
    if proxy_port:  # Not trustd, which would fetch any URL that a certificate names.
        rules.append(f'(allow network-outbound (remote tcp "localhost:{proxy_port:d}"))')
    return _BASE + _ONLINE * online + "\n".join(rules) + "\n"


def _places(allowed: Mapping[str, bool]) -> Iterator[str]:
    for path in sorted(filter(allowed.get, allowed)):
        inside = path.rstrip("/") + "/"
        closed = (inner for inner in allowed if inner.startswith(inside) and not allowed[inner])
        but = "".join(f" (require-not (subpath {quote(inner)}))" for inner in sorted(closed))
        yield f"(require-all (subpath {quote(path)}){but})"


def _parents(paths: Collection[str]) -> Iterator[str]:
    return (str(parent) for path in paths for parent in PurePosixPath(path).parents)
