"""Finding devices on the local network with zeroconf, and advertising this one.

Anyone can advertise anything, so what is heard is only a hint of where to dial.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Final, NamedTuple

import structlog
import trio

from meshd_nodes.changes import Changes
from meshd_nodes.mesh.device import Device
from meshd_nodes.mesh.transport.addresses import Address, likeliest_first
from meshd_nodes.mesh.transport.network import Network

if TYPE_CHECKING:
    from zeroconf import ServiceBrowser, ServiceInfo, Zeroconf

log = structlog.get_logger()

SERVICE: Final = "_meshd._tcp.local."
_MOST_NEARBY: Final = 1024
_RETRY_PAUSE: Final = 5.0


class Nearby(NamedTuple):
    """What a device advertises. The offers are the numbers of its pairing codes."""

    id: str
    name: str
    addresses: list[Address]
    offers: list[int]
    closed_offers: list[int]


class Discovery:
    """Keeps `nearby` current while `run` runs, and passes each advertisement to `heard`.

    If zeroconf cannot start, `problem` says why, and it is tried again.
    """

    def __init__(self, device: Device, network: Network, heard: Callable[[Nearby], None]) -> None:
        self.nearby: dict[str, Nearby] = {}
        self.changes = Changes()
        self.enabled = False
        self.problem = ""
        self._device = device
        self._network = network
        self._heard = heard
        self._offers = {"offers": "", "closed": ""}
        self._outdated = trio.Event()
        self._hosts: list[str] = []
        self._zeroconf: Zeroconf | None = None
        self._browser: ServiceBrowser | None = None
        self._loop = trio.lowlevel.current_trio_token()

    def advertise_offers(self, live: list[int], closed: list[int]) -> None:
        """Advertise the numbers of this device's open and lately closed pairing codes."""
        self._offers = {
            "offers": ",".join(map(str, live)),
            "closed": ",".join(map(str, closed[-32:])),
        }
        self.refresh()

    def refresh(self) -> None:
        """Have the advertisement published again, with the addresses that this machine has then."""
        self._outdated.set()

    async def run(self) -> None:
        self.enabled = True
        try:
            while True:
                self._outdated = trio.Event()
                try:
                    if (hosts := self._network.hosts()) != self._hosts:
                        self.nearby.clear()  # A new browser never reports that these have left.
                    await trio.to_thread.run_sync(self._publish, hosts)
                    self.problem = ""
                except Exception as error:  # zeroconf fails in many ways when no network is up.
                    if not self.problem:
                        log.warning("discovery is off until the network is up", cause=repr(error))
                    self.problem = f"Discovery cannot start ({error}). `--at HOST:PORT` works."
                    await trio.to_thread.run_sync(self._close)
                with trio.move_on_after(_RETRY_PAUSE if self.problem else float("inf")):
                    await self._outdated.wait()
        finally:
            with trio.CancelScope(shield=True):
                await trio.to_thread.run_sync(self._close)

    def _publish(self, hosts: list[str]) -> None:
        """Start zeroconf on `hosts`, or update its advertisement. It blocks, so use a thread."""
        from zeroconf import IPVersion, ServiceBrowser, Zeroconf

        if self._zeroconf and hosts == self._hosts:
            self._zeroconf.update_service(self._service(hosts))
            return
        self._close()
        families = {":" in host for host in hosts}
        version = IPVersion.V6Only if families == {True} else IPVersion.V4Only
        # Multicast on IPv4 where there is any: it also carries the IPv6 addresses.
        interfaces = [host for host in hosts if (":" in host) == (version is IPVersion.V6Only)]
        self._zeroconf = Zeroconf(interfaces=interfaces, ip_version=version)
        self._hosts = hosts
        self._browser = ServiceBrowser(self._zeroconf, SERVICE, handlers=[self._on_service])
        # The name comes from our key, so there is no need to probe for another owner.
        self._zeroconf.register_service(self._service(hosts), cooperating_responders=True)

    def _service(self, hosts: list[str]) -> "ServiceInfo":
        from zeroconf import ServiceInfo

        label = f"meshd-{self._device.id[:24]}"
        return ServiceInfo(
            SERVICE,
            f"{label}.{SERVICE}",
            port=self._network.port,
            properties={"id": self._device.id, "name": self._device.name, **self._offers},
            server=f"{label}.local.",
            parsed_addresses=[host.partition("%")[0] for host in hosts],
        )

    def _close(self) -> None:
        browser, zeroconf = self._browser, self._zeroconf
        self._browser = self._zeroconf = None
        self._hosts = []
        if browser:
            browser.cancel()
        if zeroconf:
            zeroconf.close()

    def _on_service(
        self, zeroconf: "Zeroconf", service_type: str, name: str, state_change: Any
    ) -> None:
        """Look up a service that has changed. It runs in zeroconf's thread."""
        nearby = None
        if state_change.name != "Removed":
            with suppress(Exception):  # Anyone can advertise anything.
                if info := zeroconf.get_service_info(service_type, name, timeout=1000):
                    nearby = _read(info)
        with suppress(trio.RunFinishedError):
            self._loop.run_sync_soon(self._record, name, nearby)

    def _record(self, service: str, nearby: Nearby | None) -> None:
        self.nearby.pop(service, None)
        if nearby and nearby.id != self._device.id and len(self.nearby) < _MOST_NEARBY:
            self.nearby[service] = nearby
            self._heard(nearby)
        self.changes.announce()


def _read(info: "ServiceInfo") -> Nearby:
    text = {key: value or "" for key, value in info.decoded_properties.items()}
    hosts = likeliest_first(info.parsed_scoped_addresses())[:16]
    addresses = [Address(host, info.port or 0) for host in hosts]
    offers, closed = (
        [int(number) for number in text.get(key, "").split(",") if number]
        for key in ("offers", "closed")
    )
    return Nearby(text["id"], text["name"], addresses, offers, closed)
