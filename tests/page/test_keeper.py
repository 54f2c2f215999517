"""The page as part of the daemon's service."""

import json
import socket
from urllib.request import ProxyHandler, build_opener

import psutil

from meshd_nodes.face.web.address import last_published
from meshd_nodes.home import Home
from tests.devices import eventually

fetch = build_opener(ProxyHandler({})).open


def servers(device):
    return psutil.Process(device.request("status")["pid"]).children()


def test_the_page_comes_and_goes_with_the_daemon(new_device):
    desk = new_device("desk")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        where, before = f"127.0.0.1:{taken.getsockname()[1]}", desk.config.read_text()
        assert "Cannot listen" in desk.cli("web", "on", "--listen", where).stderr
        assert desk.config.read_text() == before and not desk.request("status")["problems"]

        desk.kill()
        desk.config.write_text(f'{before}[web]\nlisten = "{where}"\n')
        desk.up()
        (problem,) = eventually(lambda: desk.request("status")["problems"])
        assert problem.startswith("The web page is not served. Cannot listen")
    eventually(lambda: not desk.request("status")["problems"])
    manifest = json.load(fetch(f"http://{where}/app.webmanifest"))
    for icon in manifest["icons"]:
        assert fetch(f"http://{where}{icon['src']}").read().startswith(b"\x89PNG")

    (first,) = servers(desk)
    desk.request("restart", {"id": "again"})
    assert desk.json("web", "link")["url"] == f"http://{where}/"
    assert fetch(f"http://{where}/").status == 200
    eventually(lambda: f"Page: http://{where}/\n" in desk.cli("status").stdout)
    assert len(servers(desk)) == 1 and not first.is_running()

    desk.cli("web", "off", check=True)
    assert not servers(desk) and "[web]" not in desk.config.read_text()
    assert not last_published(Home(desk.state))
