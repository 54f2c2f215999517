"""`web_fetch`, against servers of these tests, on loopback or in network namespaces."""

import gzip
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from meshd_nodes.hand.tools.text.html_text import readable
from meshd_protocol.errors import MeshError
from tests.certificates import certified


class Site(ThreadingHTTPServer):
    """`pages[path]` is (status, headers, body), or a function that gives that."""

    def __init__(self, address="127.0.0.1", port=0, tls=None):
        super().__init__((address, port), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.pages, self.asked = {"/": page("Inside")}, []
        self.host = f"{address}:{self.server_port}"
        self.url = f"http://{self.host}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def server_bind(self):
        self.socket.bind(self.server_address)  # Without the look-up of its own name.
        self.server_port = self.socket.getsockname()[1]

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.headers)
        found = self.server.pages.get(self.path, (404, {}, b""))
        status, headers, body = found() if callable(found) else found
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        with suppress(OSError):
            for piece in [body] if isinstance(body, bytes) else body:
                self.wfile.write(piece)


def page(text, kind="text/plain", **headers):
    return 200, {"Content-Type": kind, **headers}, text.encode() if isinstance(text, str) else text


def redirect(url):
    return 302, {"Location": url}, b""


def fetch(device, url):
    with device.connect() as mesh:
        return mesh.call("local", "web_fetch", url=url)


def failure(device, url):
    with pytest.raises(MeshError) as caught:
        fetch(device, url)["content"]
    return f"{caught.value.code}: {caught.value}"


@pytest.fixture
def hand(laptop):
    before = laptop.policy.read_text()
    yield laptop
    laptop.policy.write_text(before)


@pytest.fixture
def site(hand):
    with Site() as site:
        hand.add_rule(effect="allow", tool="web_fetch", host=site.host)
        yield site


@pytest.fixture
def other():
    with Site() as other:
        yield other


def test_it_is_denied_until_a_rule_allows_it_and_loopback_until_one_names_it(hand, other):
    assert "no rule names this tool" in failure(hand, other.url)
    hand.cli("policy", "allow", "local", "--tool", "web_fetch", check=True)
    for host in ("127.0.0.1", "localhost", "2130706433", "0x7f.1", "[::ffff:127.0.0.1]"):
        assert "private network" in failure(hand, f"http://{host}:{other.server_port}/")
    check = ("policy", "check", "local", "--tool", "web_fetch", "--host", other.host)
    checked = hand.json(*check)
    assert checked["verdict"] == "deny" and checked["reason"].endswith("needs a rule")
    assert f"run on {hand.name}: meshd" in failure(hand, other.url)
    assert not other.asked
    hand.cli("policy", "allow", "local", "--host", other.host, check=True)
    assert hand.json(*check)["verdict"] == "allow"
    assert hand.cli("call", "local", "web_fetch", f"url={other.url}").stdout == "Inside\n"


def test_a_refusal_advises_a_rule_that_opens_just_that_site(hand, other):
    advice = failure(hand, other.url).rpartition(": meshd ")[2].split()
    assert advice[-2:] == ["--host", other.host]
    hand.cli(*advice, check=True)
    assert fetch(hand, other.url)["content"] == "Inside"


def test_a_redirect_is_judged_like_a_call(hand, site, other):
    site.pages |= {"/out": redirect(other.url), "/in": redirect("/"), "/loop": redirect("/loop")}
    site.pages["/file"] = redirect(f"file://{hand.policy}")
    assert fetch(hand, f"{site.url}/in")["url"] == f"{site.url}/"
    assert f"no rule names this tool for {other.host}." in failure(hand, f"{site.url}/out")
    hand.add_rule(effect="allow", tool="web_fetch")
    assert "private network" in failure(hand, f"{site.url}/out")
    hand.add_rule(effect="ask", tool="web_fetch", host=other.host)
    assert "says `ask web_fetch" in failure(hand, f"{site.url}/out")
    assert "not a plain http" in failure(hand, f"{site.url}/file")
    assert "more than 10 times" in failure(hand, f"{site.url}/loop")
    assert not other.asked


def test_a_denied_address_is_denied_under_any_name(hand, other):
    hand.add_rule(effect="allow", tool="web_fetch", host=f"localhost:{other.server_port}")
    hand.add_rule(effect="deny", tool="web_fetch", host="127.0.0.1")
    assert "a rule says `deny" in failure(hand, f"http://localhost:{other.server_port}")
    assert not other.asked


@pytest.mark.parametrize("host", ["*", "https://example.org/", "a b", "10.0.0.0/8"])
def test_a_rule_with_a_wrong_host_is_refused(hand, host):
    with pytest.raises(MeshError, match="'host' must be like"):
        hand.add_rule(effect="allow", tool="web_fetch", host=host)


def test_a_page_comes_as_text_and_no_cookie_goes_back(hand, site):
    html = "<title>Café</title><p>Grüß <a href=b>dich</a>".encode("latin-1")
    site.pages["/a"] = 302, {"Location": "/caf%C3%A9", "Set-Cookie": "id=1"}, b""
    zipped = {"Content-Encoding": "gzip"}
    site.pages["/caf%C3%A9"] = page(gzip.compress(html), "text/html; charset=latin-1", **zipped)
    got = fetch(hand, f"{site.url}/a").result
    assert (got["title"], got["content"]) == ("Café", f"Grüß [dich]({site.url}/b)")
    assert not got["truncated"]
    assert [(each["Host"], each["Cookie"]) for each in site.asked] == [(site.host, None)] * 2
    assert fetch(hand, f"{site.url}/café")["title"] == "Café"


def test_the_audit_trail_says_which_page_was_fetched(hand, site):
    fetch(hand, f"{site.url}/which")
    assert f"web_fetch {site.url}/which" in hand.cli("audit").stdout


def test_what_is_not_a_whole_text_is_an_error(hand, site):
    site.pages["/png"] = page(b"\x89PNG\0\0", "image/png")
    site.pages["/gif"] = page(b"GIF89a\xff\xfe", "image/gif")
    site.pages["/svg"] = page("<svg/>", "image/svg+xml")
    site.pages["/cut"] = page("Half", **{"Content-Length": "100"})
    site.pages["/odd"] = page("Text", "text/plain; charset=hex")
    assert "is not text (image/png)" in failure(hand, f"{site.url}/png")
    assert "is not text (image/gif)" in failure(hand, f"{site.url}/gif")
    assert fetch(hand, f"{site.url}/svg")["content"] == "<svg/>"
    assert "broke off" in failure(hand, f"{site.url}/cut")
    assert "character set" in failure(hand, f"{site.url}/odd")
    assert failure(hand, f"{site.url}/none").startswith("not_found")
    assert failure(hand, f"http://me:pw@{site.host}/").startswith("invalid")


def test_size_and_time_are_bounded(hand, site):
    ended = threading.Event()
    site.pages["/endless"] = page(iter(lambda: b"words " * 10_000, None))
    site.pages["/bomb"] = page(gzip.compress(b"a" * 2**20) * 2000, **{"Content-Encoding": "gzip"})
    site.pages["/slow"] = page(iter(lambda: ended.wait(0.05) or b".", True))
    for path in ("/endless", "/bomb"):
        got = fetch(hand, site.url + path)
        assert (len(got["content"]), got["truncated"]) == (200_000, True)
    hand.add_rule(effect="allow", tool="web_fetch", timeout=0.3)
    assert failure(hand, f"{site.url}/slow").startswith("timed_out")
    ended.set()


@pytest.mark.needs("root", "ip", "unshare", "mount")
def test_a_public_site_is_fetched_and_cannot_lead_inside(network, new_device, tmp_path):
    # A retired range that counts as public. It exists only between these two namespaces.
    own, public = "192.88.99.1", "192.88.99.2"
    home, away = network.host(), network.host()
    home.ip("address", "add", f"{own}/24", "dev", "eth0")
    away.ip("address", "add", f"{public}/24", "dev", "eth0")
    hosts = tmp_path / "hosts"
    hosts.write_text(f"{public} site.test other.test\n{away.address} lan.test\n{own} own.test\n")
    with_hosts = ("unshare", "-m", "sh", "-c", 'mount --bind "$0" /etc/hosts && exec "$@"', hosts)
    tls = certified(tmp_path, "site.test")
    hand = new_device("hand", up=False, host=home, prefix=with_hosts)
    hand.env |= {"SSL_CERT_FILE": str(tmp_path / "site.pem"), "http_proxy": "http://127.0.0.1"}
    hand.up().add_rule(effect="allow", tool="web_fetch", host="*.test")

    def rebind():
        hosts.write_text("127.0.0.1 site.test\n")
        return redirect("http://site.test/")

    with (
        home.call(Site, "0.0.0.0", 80) as inside,
        away.call(Site, "0.0.0.0", 80) as site,
        away.call(Site, public, 443, tls) as secure,
    ):
        site.pages |= {"/": page("Public"), "/lan": redirect("http://lan.test/"), "/rebind": rebind}
        secure.pages["/"] = page("Secure")
        assert fetch(hand, "http://site.test")["content"] == "Public"
        assert fetch(hand, "https://site.test")["content"] == "Secure"
        assert [each["Host"] for each in (*site.asked, *secure.asked)] == ["site.test"] * 2
        assert "certificate" in failure(hand, "https://other.test")
        assert "cannot be reached" in failure(hand, "http://site.test:81")
        for url in ("http://own.test", "http://site.test/lan", "http://site.test/rebind"):
            assert "private network" in failure(hand, url)
        assert not inside.asked


def text_of(html):
    return trio.run(trio.to_thread.run_sync, readable, html, "https://a.test/docs/", 10_000)[1]


@pytest.mark.parametrize(
    ("html", "text"),
    [
        ("<style>p{}</style><script>'<p>x'</script><nav><nav>a</nav>b</nav>Text", "Text"),
        ("<h2>One\n two</h2><p>a<b>b</b> <i>c</i>&amp;d<br>e", "## One two\n\nab c&d\ne"),
        ("<ul><li></li><li><p>a</p><li>b</ul>c", "- a\n\n- b\n\nc"),
        ("<pre>if a:\n    <b>b</b></pre>", "```\nif a:\n    b\n```"),
        ("<table><tr><th>a<th>b<tr><td>1<td>2</table>", "a | b\n1 | 2"),
        ("<a href=../x><img alt=Logo></a> <a href=y></a>", "[Logo](https://a.test/x)"),
        ("<a href=javascript:go()>a</a> <a href=#b>b</a> <a href='//[x'>c</a>", "a b c"),
        ("a<![odd]>b<!-- c --> AT&T", "ab AT&T"),
    ],
)
def test_markup_becomes_readable_text(html, text):
    assert text_of(html) == text


TAGS = ["<pre>", "</pre>", "<a href=x>", "</a>", "<li>", "<svg>", "</svg>", "<![", "<", ">", "&#"]


@given(st.lists(st.sampled_from(TAGS) | st.text(max_size=3)))
def test_broken_markup_never_loses_the_text_before_it(parts):
    assert text_of("Start" + "".join(parts)).startswith("Start")


def test_a_small_page_cannot_make_a_huge_text():
    assert len(text_of(f"<base href=/{'x' * 100_000}/>" + "<a href=y>z</a>" * 4000)) < 200_000
    assert text_of("a&#" + "9" * 5000 + ";b").startswith("a")
