"""A Hand whose user is not root, and a host that stands for the internet, in our own namespaces."""

from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from tests.certificates import certified
from tests.hand.tools.test_web_fetch import Site, page

# A retired range that counts as public. It exists only between these two namespaces.
OWN, PUBLIC = "192.88.99.1", "192.88.99.2"
AS_A_USER = 'mount --bind "$0" /etc/hosts && exec unshare --map-user=1000 --map-group=1000 "$@"'


@pytest.fixture(scope="module")
def world(module_network, module_device, tmp_path_factory):
    folder, home, away = tmp_path_factory.mktemp("w"), module_network.host(), module_network.host()
    home.ip("address", "add", f"{OWN}/24", "dev", "eth0")
    away.ip("address", "add", f"{PUBLIC}/24", "dev", "eth0")
    (folder / "hosts").write_text(
        f"127.0.0.1 localhost inward.test\n{PUBLIC} site.test other.test proxy.test\n"
        f"{away.address} lan.test\n{OWN} own.test\n"
    )
    tls = certified(folder, "site.test")
    certificate = (folder / "site.pem").read_text().partition("-----BEGIN PRIVATE")[0]
    (folder / "authority.pem").write_text(certificate)

    def hand(name, config="", **env):
        prefix = ("unshare", "-m", "sh", "-c", AS_A_USER, folder / "hosts")
        device = module_device(name, up=False, host=home, prefix=prefix)
        device.config.write_text(
            f'name = "{name}"\nlisten = "127.0.0.1:0"\ndiscovery = false\n{config}'
        )
        trusting = ("CURL_CA_BUNDLE", "GIT_SSL_CAINFO")
        device.env |= dict.fromkeys(trusting, str(folder / "authority.pem")) | env
        return device.up()

    with ExitStack() as sites:
        plain = sites.enter_context(away.call(Site, "0.0.0.0", 80))
        secure = sites.enter_context(away.call(Site, PUBLIC, 443, tls))
        inside = sites.enter_context(home.call(Site, "0.0.0.0", 80))
        plain.pages["/"], secure.pages["/"] = page("Public"), page("Secure")
        yield SimpleNamespace(
            home=home, away=away, plain=plain, secure=secure, inside=inside, hand=hand
        )
