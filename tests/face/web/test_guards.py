"""Who `meshd web` answers, over what, and what it says to bad input."""

import hashlib
import http.client
import json
import os
import pty
import socket
import ssl
import time
from contextlib import closing
from itertools import takewhile

import pytest

from meshd_nodes.face.web import certificate
from meshd_nodes.face.web.pages import ACTIONS, PAGES
from meshd_nodes.face.web.passes import BROWSER_SECONDS, LINK_SECONDS, Passes
from meshd_nodes.home import Home
from meshd_protocol.errors import MeshError
from tests.browsers import Web
from tests.pictures import plain
from tests.scripted_model import ScriptedModel

INPUT = {"mind": "local", "conversation": "", "id": "one", "text": "Hello"}


@pytest.fixture(scope="module")
def web(laptop):
    with ScriptedModel() as model, closing(Web(laptop, "--host", "Laptop.Test")) as web:
        model.install(laptop.state)
        model.otherwise = "Hello."
        yield web


@pytest.fixture(scope="module")
def operator(web):
    return web.headers(web.printed["link"])


def status(web, *request, **headers):
    with web.request(*request, **headers) as response:
        return response.status


def test_only_its_own_names_are_answered(web):
    for host in ("localhost:1", "laptop.test", "LAPTOP.test:80", "[::1]:9", web.address):
        assert status(web, "/", host=host) == 200
    for host in ("rebound.test", "localhost.rebound.test", "localhost@rebound.test", "a b"):
        assert status(web, "/", host=host) == 421


def test_only_its_own_page_may_post(web, operator, laptop):
    for origin in (None, "null", "http://127.0.0.1:1", f"https://{web.address}", "http://a.test"):
        for path in ("/enter", "/stream", "/do/chat.send"):
            assert status(web, path, INPUT, origin=origin, **operator) == 403
    assert status(web, "/do/chat.send", **operator) == 405
    assert "Hello" not in laptop.cli("history").stdout


def test_every_response_has_the_policy(web):
    for request in (["/"], ["/missing"], ["/../app.py"], ["/stream", {}]):
        with web.request(*request) as response:
            policy = response.headers["content-security-policy"]
            assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
            assert "unsafe" not in policy and b"Starlette" not in response.read()


def test_it_takes_both_the_cookie_and_the_key(web, operator):
    for half in ({}, {"cookie": operator["cookie"]}, {"meshd_key": operator["meshd_key"]}):
        assert status(web, "/stream", {"page": "chat"}, **half) == 401
        assert status(web, "/do/chat.send", INPUT, **half) == 401
    link = web.link().partition("=")[2]
    assert status(web, "/stream", {"page": "chat"}, meshd_key=link) == 401
    with web.request("/enter", {"link": link}) as response:
        assert {"HttpOnly", "SameSite=strict"} <= set(response.headers["set-cookie"].split("; "))


def test_an_observer_reads_every_page_and_runs_no_action(web, laptop):
    observer = web.headers(web.link("observer"))
    for page in PAGES:
        with web.request("/stream", {"page": page}, **observer) as response:
            assert json.loads(response.readline())["patches"]
    for action in ACTIONS:
        assert status(web, f"/do/{action}", INPUT, **observer) == 403
        assert status(web, f"/upload/{action}", INPUT, **observer) == 403
    assert "Hello" not in laptop.cli("history").stdout


def test_an_upload_gives_an_action_bytes(web, operator):
    body = b'{"name": "a.txt"}\n' + "one\ntwo".encode("utf-16")
    with web.request("/upload/chat.convert", body, **operator) as response:
        assert response.read() == b"one\ntwo"
    assert status(web, "/upload/chat.convert", body) == 401
    for before in ({"images_before": 20}, {"size_before": 15 << 20}):
        one_more = json.dumps({"name": "a.png", **before}).encode() + b"\n" + plain()
        assert status(web, "/upload/chat.convert", one_more, **operator) == 413
    unmatched = json.dumps({**INPUT, "files": [{"name": "a", "size": 9}]}).encode() + b"\nshort"
    for bad in (b"", b"[]\n", b"\xff\n", unmatched):
        assert status(web, "/upload/chat.send", bad, **operator) == 400


def test_revoking_ends_an_open_stream_and_only_that_browsers(web, laptop, operator):
    doomed = web.headers()
    with web.request("/stream", {"page": "runs"}, **doomed) as stream:
        stream.readline()
        laptop.cli("web", "revoke", laptop.json("web", "list")[-1]["id"].upper(), check=True)
        assert json.loads(stream.read().splitlines()[-1]) == {}
    assert status(web, "/do/chat.send", INPUT, **doomed) == 401
    assert status(web, "/stream", {"page": "runs"}, **operator) == 200
    assert laptop.json("web", "revoke", "nobody")["error"]["code"] == "not_found"


def test_no_secret_is_stored(web, laptop, operator):
    secrets = (web.link().partition("=")[2], *(v.rpartition("=")[2] for v in operator.values()))
    for path in laptop.state.rglob("*"):
        kept = str(path).encode() + (path.read_bytes() if path.is_file() else b"")
        assert not any(secret.encode() in kept for secret in secrets)


def test_links_and_browsers_expire_or_go_all_at_once(tmp_path, monkeypatch):
    passes, now = Passes(Home(tmp_path)), time.time()
    browser, link = (
        passes.admit(passes.invite("operator"), "", "", tls=True),
        passes.invite("operator"),
    )
    monkeypatch.setattr(time, "time", lambda: now + LINK_SECONDS + 60)
    with pytest.raises(MeshError, match="10 minutes"):
        passes.admit(link, "", "", tls=True)
    assert passes.find(browser)
    monkeypatch.setattr(time, "time", lambda: now + BROWSER_SECONDS + 60)
    assert not passes.find(browser) and not passes.browsers()
    browser, link = (
        passes.admit(passes.invite("observer"), "", "", tls=True),
        passes.invite("operator"),
    )
    assert len(passes.revoke_all()) == 1 and not passes.find(browser)
    with pytest.raises(MeshError):
        passes.admit(link, "", "", tls=True)


def test_only_a_browser_that_came_over_tls_outlasts_the_server(tmp_path):
    passes = Passes(Home(tmp_path))
    plain, secure = (passes.admit(passes.invite("operator"), "", "", tls=t) for t in (False, True))
    link = passes.invite("operator")
    passes.start_afresh()
    assert passes.find(secure) and not passes.find(plain)
    with pytest.raises(MeshError):
        passes.admit(link, "", "", tls=False)


@pytest.mark.parametrize(
    ("path", "body", "words"),
    [
        ("/enter", b"\xff", "not JSON"),
        ("/enter", b"[" * 9000, "not JSON"),
        ("/enter", b" " * 20000, "over 16 KiB"),
        ("/enter", {"link": "\ud800"}, "meshd web link"),
        ("/do/chat.sned", {}, "no such action"),
        ("/do/chat.send", {**INPUT, "text": 7}, "'text'"),
        ("/do/chat.send", {**INPUT, "text": "x" * 300_000}, "input_kib"),
        ("/do/chat.send", {**INPUT, "mind": "nobody"}, "No paired device"),
        ("/do/chat.answer", {"mind": "local", "terms": "0", "allow": True}, "Nothing was signed"),
        ("/do/approvals.answer", {"id": "a", "terms": "", "allow": True}, "'terms'"),
    ],
    ids=range(10),
)
def test_bad_input_gets_its_cause(web, operator, path, body, words):
    with web.request(path, body, **operator) as response:
        assert 400 <= response.status < 500 and words in json.load(response)["message"]


def test_half_an_emoji_does_not_lose_the_input(web, operator):
    assert status(web, "/do/chat.send", {**INPUT, "text": "Cut \ud83d"}, **operator) == 200


def test_a_second_server_gives_a_link_to_the_first(web, laptop):
    assert laptop.json("web", "link")["url"] == web.printed["url"]
    refusal = laptop.json("web", "--listen", "127.0.0.1:0")["error"]
    assert refusal["code"] == "busy" and str(web.process.pid) in refusal["message"]


@pytest.fixture(scope="module")
def spare(module_device):
    return module_device("spare")


def test_wrong_options_are_named(spare, web):
    def refusal(*words):
        return spare.json("web", *words)["error"]["message"]

    here = ("--listen", "127.0.0.1:0")
    assert "not being served" in refusal("link")
    assert "Choose another with --listen" in refusal("--listen", web.address)
    assert "not a host name" in refusal(*here, "--host", "https://a.test/")
    assert "Cannot use the certificate" in refusal(*here, "--cert", spare.config)


def test_the_owners_certificate_is_served_under_its_own_name(spare, tmp_path):
    certificate.generated(path := str(tmp_path / "own.pem"), ["spare.test"])
    with closing(Web(spare, "--cert", path)) as web:
        assert web.printed["url"].startswith("https://spare.test:")
        trusting = ssl.create_default_context(cafile=path)
        with (
            socket.create_connection(("127.0.0.1", web.port)) as plain,
            trusting.wrap_socket(plain, server_hostname="spare.test") as secure,
        ):
            secure.sendall(b"GET / HTTP/1.1\r\nHost: spare.test\r\n\r\n")
            assert secure.recv(12) == b"HTTP/1.1 200"


@pytest.mark.needs("root", "ip")
def test_other_addresses_get_only_tls_with_a_lasting_fingerprint_and_a_code(network, new_device):
    here, phone = network.host(), network.host()
    device = new_device("study", host=here)

    def enter():
        served = ssl.get_server_certificate((here.address, 7421))
        with closing(http.client.HTTPConnection(here.address, 7421)) as plain:
            plain.request("GET", "/")
            with pytest.raises((ConnectionError, http.client.HTTPException)):
                plain.getresponse()
        trusting = ssl.create_default_context(cadata=served)
        with closing(http.client.HTTPSConnection(here.address, 7421, context=trusting)) as secure:
            body = json.dumps({"link": web.printed["link"].partition("=")[2]})
            secure.request("POST", "/enter", body, {"origin": f"https://{here.address}:7421"})
            assert "; Secure" in secure.getresponse().headers["set-cookie"]
        return hashlib.sha256(ssl.PEM_cert_to_DER_cert(served)).digest().hex(":").upper()

    with closing(Web(device, listen="0.0.0.0")) as web:
        assert web.printed["url"] == f"https://{here.address}:7421/"
        assert phone.call(enter) == web.printed["fingerprint"]
    with closing(Web(device, listen=here.address)):
        screen, terminal = pty.openpty()
        device.spawn("web", stderr=terminal)
        os.close(terminal)
        with open(screen) as lines:
            shown = "".join(takewhile(lambda line: web.printed["fingerprint"] not in line, lines))
        assert shown.count("█") > 300
    with closing(Web(device, listen="localhost")) as web:
        assert web.printed["url"] == "http://localhost:7421/"
