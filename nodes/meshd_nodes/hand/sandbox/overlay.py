"""Hiding many files of one folder with one mount.

bubblewrap rereads the whole mount table for each mount, and root has a dozen secrets in /etc.
"""

import os
import shutil
import subprocess
import sys
from hashlib import sha256

assert sys.platform == "linux"

_works: dict[str, bool] = {}  # By layer. One from before a crash may be incomplete.


def masking(bubblewrap: str, top: str, hidden: list[str], store: str) -> list[str]:
    """The arguments that show `top` read-only, less `hidden`. Empty where that cannot be done.

    It takes bubblewrap 0.11, Linux 5.11, and a file system for `store` that can be a layer.
    """
    name = sha256(os.fsencode("\0".join(hidden))).hexdigest()[:16]
    layer = os.path.join(store, f"masks-{name}")
    if _works.get(layer) is False or _has_mounts(top):
        return []
    words = ["--overlay-src", top, "--overlay-src", layer, "--ro-overlay", top]
    if not (layer in _works and os.path.isdir(layer)):
        probe = [bubblewrap, "--unshare-all", "--ro-bind", "/", "/", *words, bubblewrap, "--help"]
        try:
            _make(layer, top, hidden)
            _works[layer] = not subprocess.run(probe, capture_output=True, check=False).returncode
        except OSError:
            _works[layer] = False
    return words if _works[layer] else []


def _has_mounts(top: str) -> bool:
    """As /etc has in a container. An overlay cannot show them."""
    with open("/proc/self/mountinfo", "rb", buffering=0) as mounts:
        return os.fsencode(f" {top}/") in mounts.read()


def _make(layer: str, top: str, hidden: list[str]) -> None:
    shutil.rmtree(layer, ignore_errors=True)
    for path in hidden:
        os.makedirs(os.path.dirname(mask := layer + path.removeprefix(top)), exist_ok=True)
        if os.path.isdir(path):
            os.mkdir(mask)
            os.setxattr(mask, "user.overlay.opaque", b"y")  # Or what is in it shows through.
        else:
            os.close(os.open(mask, os.O_CREAT | os.O_EXCL, 0))
