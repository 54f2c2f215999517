"""The variables that name a proxy or a private certificate authority, kept for the daemon.

A service sees nothing of its owner's shell. Its definition is no place for them either, since
others can read it and a proxy's URL may hold a password. So they are kept in the state folder.
"""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Final

from meshd_nodes.home import Home, replace_file

_SCHEMES: Final = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
PROXIES: Final = (*_SCHEMES, *map(str.upper, _SCHEMES))
AUTHORITIES: Final = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"),
    *("NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO"),
)
_FILE: Final = "proxies.json"
_ADOPTED: Final = "MESHD_ADOPTED"  # Names those that came from the file. It outlasts an exec.


def among(variables: Mapping[str, str]) -> dict[str, str]:
    """Those of these variables that are set."""
    return {name: variables[name] for name in (*PROXIES, *AUTHORITIES) if variables.get(name)}


def of_this_shell() -> dict[str, str]:
    """As they would be kept: with paths that hold in any folder."""
    return {
        name: os.path.abspath(value) if name in AUTHORITIES else value
        for name, value in among(os.environ).items()
    }


def kept(home: Home) -> dict[str, str]:
    """What `keep` has stored. Empty if the file is missing or damaged."""
    with suppress(OSError, ValueError, AttributeError), open(home.path(_FILE), "rb") as file:
        return among({k: v for k, v in json.load(file).items() if isinstance(v, str)})
    return {}


def keep(home: Home) -> str:
    """Store this shell's in place of the last. Returns a sentence on what changed, or ""."""
    before, now = kept(home), of_this_shell()
    if now == before:
        return ""
    home.create()
    replace_file(home.path(_FILE), json.dumps(now).encode())
    said = []
    if changed := ", ".join(name for name in now if now[name] != before.get(name)):
        said.append(f"Kept this shell's {changed} for the daemon.")
    if dropped := ", ".join(name for name in before if name not in now):
        said.append(f"No longer kept for the daemon, since this shell has none: {dropped}.")
    return " ".join(said)


def adopt(home: Home) -> None:
    """Put those that are kept into the daemon's environment, as the file has them now.

    A daemon that was started with proxies, or with authorities, of its own stays with those.
    """
    stored, adopted = kept(home), os.environ.get(_ADOPTED, "").split()
    wanted: dict[str, str] = {}
    for group in (PROXIES, AUTHORITIES):
        if not any(os.environ.get(name) for name in group if name not in adopted):
            wanted |= {name: stored[name] for name in group if name in stored}
    for name in {*adopted} - {*wanted}:
        os.environ.pop(name, None)
    if wanted or adopted:
        os.environ.update({**wanted, _ADOPTED: " ".join(wanted)})
