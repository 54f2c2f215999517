"""Finding what is wrong with this device. It starts no daemon, needs none, and mends nothing."""

from typing import Final

from meshd.doctor import device, network
from meshd.doctor.findings import DeviceFacts, Finding
from meshd_nodes.home import Home
from meshd_protocol.errors import MeshError

_OF_SETTINGS: Final = (network.port, network.firewall, network.multicast)
_CHECKS: Final = (
    *(device.daemon, device.config, device.permissions, device.disk, device.policy),
    *(device.sandbox, device.service, device.model),
    *(*_OF_SETTINGS, network.peers),
)


def examine(home: Home) -> list[tuple[str, Finding]]:
    """Run every check, and return each finding with the name of its check.

    A check is a function of `DeviceFacts` that yields findings. Its name is printed.
    """
    facts, found = DeviceFacts(home), []
    for check in _CHECKS:
        if check in _OF_SETTINGS and facts.config_error and not facts.status:
            continue  # It would try, and report on, defaults that the owner did not choose.
        try:
            for finding in check(facts):
                found.append((check.__name__, finding))
        except (MeshError, OSError) as error:  # One check that cannot be made stops no other.
            message = f"It cannot be checked until the rest is mended: {error}"
            found.append((check.__name__, Finding("problem", message, "meshd doctor")))
    return found
