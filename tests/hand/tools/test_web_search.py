"""`web_search`, against a stand-in on loopback that follows the two services' documentation."""

import json
from urllib.parse import parse_qsl, urlsplit

import pytest

from meshd_nodes.hand.tools.web_search.settings import SEARCH_FILE, SearchSettings
from meshd_nodes.home import Home
from meshd_protocol import methods
from meshd_protocol.errors import MeshError
from meshd_protocol.messages.links import Empty
from meshd_protocol.model_tools import model_tools
from tests.hand.tools.test_web_fetch import Site, page, redirect
from tests.mind.rig import Mind
from tests.scripted_model import Call, ScriptedModel

KEY = "BSA-only-for-this-test"
TRIO = {"url": "https://trio.example/", "title": "Trio", "snippet": "Tom & <b>Jerry's</b> scopes"}


def answer(value, status=200):
    return status, {"Content-Type": "application/json"}, json.dumps(value).encode()


class Services:
    """SearXNG at the top and Brave beneath /res, as the `pages` of a `Site`."""

    def __init__(self, site):
        self.site, self.url, self.queries, self.instead = site, site.url, [], None

    def get(self, path, missing):
        parts = urlsplit(path)
        self.queries.append(query := dict(parse_qsl(parts.query)))
        serve = {"/search": self.searxng, "/res/v1/web/search": self.brave}.get(parts.path)
        return self.instead or (serve(query) if serve else missing)

    def searxng(self, query):
        if query.get("format") != "json":
            return page("<html>", "text/html")
        hit = {"url": TRIO["url"], "title": "Trio", "content": TRIO["snippet"], "engine": "a"}
        return answer({"query": query["q"], "results": [hit] * 25, "unresponsive_engines": []})

    def brave(self, query):
        if (key := self.site.asked[-1]["X-Subscription-Token"]) != KEY:
            error = {"code": "SUBSCRIPTION_TOKEN_INVALID", "detail": f"{key} is invalid."}
            return answer({"type": "ErrorResponse", "error": error}, 422)
        text = "Tom &amp; &lt;b&gt;Jerry&#x27;s&lt;/b&gt; <strong>scopes</strong>"
        hits = [{"url": TRIO["url"], "title": "Trio", "description": text}] * int(query["count"])
        web = {} if query["q"] == "nothing" else {"web": {"type": "search", "results": hits}}
        return answer({"type": "search", "query": {"original": query["q"]}, **web})


@pytest.fixture
def services(laptop):
    before = laptop.policy.read_text()
    with Site() as site:
        site.pages = Services(site)
        yield site.pages
    SEARCH_FILE.forget(Home(str(laptop.state)))
    laptop.policy.write_text(before)


def search(device, query="trio", **more):
    with device.connect() as mesh:
        return mesh.call("local", "web_search", query=query, **more)["results"]


def failure(device, **more):
    with pytest.raises(MeshError) as caught:
        search(device, **more)
    return f"{caught.value.code}: {caught.value}"


def offered(device):
    """Whether the tool is listed, and whether a model gets it."""
    with device.connect() as mesh:
        tools = mesh.send(methods.TOOL_LIST, Empty(), "local").tools
    return "web_search" in [t.name for t in tools], "web_search" in model_tools({"d": tools})


def test_it_needs_a_service_and_a_rule_and_is_offered_only_then(laptop, services):
    laptop.cli("web-search", "set", "--url", services.site.host + "/?q=pasted", check=True)
    assert "no rule names this tool" in failure(laptop) and offered(laptop) == (False, False)
    laptop.add_rule(effect="allow", tool="web_search", origin="direct")
    assert offered(laptop) == (True, False)
    laptop.add_rule(effect="ask", tool="web_search", origin="model")
    assert offered(laptop) == (True, True) and len(services.queries) == 1
    assert search(laptop, "東京 a&b=c", past="month") == [TRIO] * 8
    assert services.queries[-1] == {"q": "東京 a&b=c", "format": "json", "time_range": "month"}
    shown = laptop.cli("call", "local", "web_search", "query=42", "limit=1", check=True).stdout
    assert shown == f"Trio\n  {TRIO['url']}\n  {TRIO['snippet']}\n"
    laptop.cli("web-search", "off", check=True)
    assert "meshd web-search set" in failure(laptop) and offered(laptop) == (False, False)


def test_the_key_goes_to_the_service_and_nowhere_else(laptop, services):
    setting = ("web-search", "set", "--service", "brave", "--url", f"{services.url}/res/v1/web")
    wrong = laptop.cli(*setting, input="mistyped\n")
    assert "The key may be wrong" in wrong.stderr and "mistyped" not in wrong.stderr
    assert not (laptop.state / "web-search.json").exists()
    said = [laptop.cli(*setting, "--json", input=f"\ufeff{KEY}\r\n", check=True).stdout]
    laptop.add_rule(effect="allow", tool="web_search")
    assert search(laptop, limit=2, past="day") == [TRIO] * 2
    assert services.queries[-1]["freshness"] == "pd" and search(laptop, "nothing") == []
    hit = {"url": f"https://a.example/{KEY}", "title": KEY, "description": KEY}
    services.instead = answer({"type": "search", "web": {"results": [hit]}})
    said.append(repr(search(laptop)))
    with Site() as other:
        services.instead = redirect(other.url)
        said.append(failure(laptop))
    assert "answered 302" in said[-1] and not other.asked and KEY not in "".join(said)
    files = (path for path in laptop.state.rglob("*") if path.is_file())
    [holder] = (path for path in files if KEY.encode() in path.read_bytes())
    assert holder.name == "web-search.json" and holder.stat().st_mode & 0o077 == 0
    holder.write_text(holder.read_text()[:-2])
    assert "cannot be read" in (damaged := failure(laptop)) and KEY not in damaged
    with pytest.raises(MeshError, match="must be https"):
        SearchSettings("brave", "http://search.example/search", KEY)


@pytest.fixture
def searxng(laptop, services):
    SEARCH_FILE.save(Home(str(laptop.state)), SearchSettings("searxng", f"{services.url}/search"))
    laptop.add_rule(effect="allow", tool="web_search")
    return services


def test_results_are_bounded_and_only_links_to_the_web(laptop, searxng):
    urls = ("javascript:alert(1)", "https://a.example/" + "x" * 3000, None, "https://a.example/")
    hits = [{"url": url, "title": "\ud800\n" * 900, "content": "word " * 9000} for url in urls]
    searxng.instead = answer({"results": [*hits, {"url": TRIO["url"], "content": None}]})
    long, bare = search(laptop)
    assert [len(long[key]) for key in ("url", "title", "snippet")] == [18, 200, 600]
    assert bare == {"url": TRIO["url"], "title": "", "snippet": ""}


def test_a_model_gets_the_results_as_plain_text(laptop, searxng):
    with ScriptedModel() as model, Mind(laptop, model) as mind:
        model.script(Call("web_search", query="trio", limit=1), "Found.")
        mind.ask().ended()
    assert f"Trio\n{TRIO['url']}\n{TRIO['snippet']}" in model.requests[1].results[0]


def test_a_failure_names_its_cause(laptop, searxng):
    for searxng.instead, cause in (
        ((403, {}, b"Forbidden"), "Add `json` to `formats`"),
        (page("<html>", "text/html"), "did not answer as searxng does"),
        (answer({"results": [1]}), "did not answer as searxng does"),
        (page("[" * 100_000), "did not answer as searxng does"),
        (page(" " * 3 * 2**20), "sent over 2 MiB"),
        (answer({"results": [], "unresponsive_engines": [["a", "CAPTCHA"]]}), "engines failed"),
    ):
        assert cause in failure(laptop)
    assert "1 to 50 words" in failure(laptop, query=" ")


def test_a_service_that_is_not_there_is_refused_in_plain_words(laptop):
    with Site() as gone:
        pass
    said = laptop.cli("web-search", "set", "--url", gone.url).stderr
    assert f"{gone.host} cannot be reached: Connection refused. Check that it runs" in said
