"""Devices with the default settings, each on a host of its own."""

import json
import subprocess

import pytest

from tests.devices import eventually

pytestmark = pytest.mark.needs("root", "ip")


def pair_by_code_alone(joiner, offerer, *flags):
    showing = offerer.spawn("pair", "--json", *flags)
    code = json.loads(showing.stdout.readline())["code"]
    assert joiner.json("pair", code).get("paired") == offerer.name
    assert json.loads(showing.stdout.readline())["paired"] == joiner.name


@pytest.mark.needs("git", "bwrap")
def test_two_hosts_pair_with_the_code_alone_and_work_on_a_repository(network, new_device):
    laptop, study = (new_device(name, host=network.host()) for name in ("laptop", "study"))
    site = study.shared / "site"
    site.mkdir()
    (site / "README.md").write_text("# The site\n")
    git = ["git", "-C", site, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "Begin the site"]):
        subprocess.run([*git, *words], check=True, env=study.env)
    (study.home / "diary").write_text("private")
    (nearby,) = eventually(lambda: laptop.request("peers")["peers"])
    assert (nearby["name"], nearby["paired"]) == ("study", False)

    pair_by_code_alone(laptop, study, "--share", study.shared)

    log = laptop.cli("run", "study", "--", "git", "-C", site, "log", "-3", check=True)
    assert "Begin the site" in log.stdout
    page = laptop.cli("call", "study", "read_file", f"path={site}/README.md", check=True)
    assert "# The site" in page.stdout
    refused = laptop.json("call", "study", "read_file", f"path={study.home}/diary")
    assert refused["error"]["code"] == "denied"
    assert [peer["online"] for peer in laptop.json("peers")] == [True]


def test_codes_find_their_devices_though_all_have_one_address_on_a_container_bridge(
    network, new_device
):
    devices = []
    for name in ("laptop", "study", "shed"):
        host = network.host()
        host.ip("link", "add", "docker0", "up", "type", "bridge")
        host.ip("address", "add", "198.51.100.1/24", "dev", "docker0")
        devices.append(new_device(name, host=host))
    laptop, *others = devices
    shown = [other.spawn("pair", "--json") for other in others]
    codes = [json.loads(each.stdout.readline())["code"] for each in shown]
    assert [laptop.json("pair", code).get("paired") for code in codes] == ["study", "shed"]
    assert "already used" in laptop.json("pair", codes[0])["error"]["message"]


def test_a_device_is_shown_at_the_address_on_our_network_and_dialled_only_where_it_can_be(
    network, new_device
):
    here, there = network.host(), network.host()
    for host in (here, there):
        host.ip("link", "add", "docker0", "up", "type", "bridge")
        host.ip("address", "add", "198.51.100.1/24", "dev", "docker0")
    there.ip("address", "add", "203.0.113.5/24", "dev", "docker0")
    there.ip("address", "add", "fe80::5/64", "nodad", "dev", "eth0")
    laptop, study = new_device("laptop", host=here), new_device("study", host=there)
    assert eventually(lambda: laptop.view_of(study))["address"] == f"{there.address}:{study.port}"
    pair_by_code_alone(laptop, study)
    study.kill()
    eventually(
        lambda: "203.0.113.5:7420: network is unreachable" in laptop.view_of(study)["problem"]
    )
    assert "fe80" not in laptop.view_of(study)["problem"]


def test_a_token_finds_an_inviter_that_has_moved(network, new_device):
    laptop, pi, shed = (new_device(name, host=network.host()) for name in ("laptop", "pi", "shed"))
    token = laptop.request("invite", {"grant": {}, "at": ["127.0.0.1:9"]})["token"]
    pi.request("token.use", {"grant": {}, "token": token})
    eventually(lambda: laptop.sees(pi) and laptop.view_of(shed))
    assert laptop.request("unpair.everywhere", {"peer": "pi"})["not_asked"] == ["shed"]
