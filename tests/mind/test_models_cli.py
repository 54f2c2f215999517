"""`meshd model`. The tests that look for servers do so inside a network namespace."""

import os
import pty
import re
import select
import stat

import pytest

from meshd_nodes.home import Home
from meshd_nodes.mind.models import Models
from meshd_nodes.mind.models.choice import proposed
from meshd_nodes.mind.models.keys import key_for
from meshd_nodes.mind.models.model_file import load_all, load_settings, remove, save
from meshd_nodes.mind.models.probe import probe
from meshd_nodes.mind.models.settings import Price
from meshd_protocol.errors import MeshError
from tests.scripted_model import Call, Say, ScriptedModel, Status

KEY = "sk-secret-0123456789"
CONFIRM = Call("confirm", word="ready")


@pytest.fixture
def model():
    with ScriptedModel() as model:
        model.otherwise = CONFIRM
        yield model


@pytest.fixture
def desk(new_device):
    return new_device("desk", up=False)


@pytest.fixture
async def models(tmp_path):
    models = Models(Home(tmp_path))
    yield models
    await models.aclose()


def test_a_model_is_tried_once_and_saved_with_its_window(desk, model):
    assert desk.json("model", "show")["error"]["code"] == "no_model"
    model.pages["/v1/models"] = {"data": [{"id": "scripted", "max_model_len": 65536}]}
    done = desk.cli("model", "set", "--url", model.root.removeprefix("http://"), check=True)
    assert "Tool calling works." in done.stdout
    assert len(model.requests) == 1
    assert load_settings(Home(desk.state)) == model.settings(window=65536)
    assert "65,536 tokens" in desk.cli("model", "show", check=True).stdout


def test_a_server_that_drops_tools_is_found_out_with_one_request(desk, model):
    model.script(Say("Ready.", usage=(40, 2)))
    done = desk.cli("model", "set", "--url", model.url(), "--name", "scripted", "--window", 50000)
    assert "The server drops tools" in done.stdout
    assert len(model.requests) == 1
    assert load_settings(Home(desk.state)) == model.settings(tools=False, window=50000)


def test_a_key_is_stored_for_its_owner_only_and_a_failure_changes_nothing(desk, model):
    model.key = KEY
    words = "model", "set", "--provider", "anthropic", "--url", model.url(), "--name", "scripted"
    good = desk.cli(*words, "--key-stdin", input=f"\ufeff{KEY}\r\n", check=True)
    saved = {path: path.read_text() for path in desk.state.iterdir()}
    wrong_key = desk.cli(*words, "--key-stdin", input=f"{KEY}-old")
    wrong_name = desk.cli("model", "set", "--name", "scrypted")
    assert "refused the key" in wrong_key.stderr
    assert "has no model 'scrypted'" in wrong_name.stderr
    assert wrong_key.returncode == wrong_name.returncode == 1
    assert {path: path.read_text() for path in desk.state.iterdir()} == saved
    (holder,) = (path for path, text in saved.items() if KEY in text)
    assert stat.S_IMODE(holder.stat().st_mode) == 0o600
    shown = desk.json("model", "show")
    assert shown["key"] == "stored"
    assert "secret" not in f"{good.stdout} {good.stderr} {wrong_key.stderr} {shown}"


def test_a_key_in_the_environment_is_stored_for_a_daemon_that_lacks_it(desk, model):
    model.key = KEY
    desk.env |= {"OPENAI_API_KEY": KEY, "OPENAI_BASE_URL": model.url()}
    desk.cli("model", "set", "--url", model.url(), check=True)
    assert key_for(Home(desk.state), model.url()) == KEY


def test_a_variable_holds_the_key_of_one_url(tmp_path, monkeypatch):
    home, own, gateway = Home(tmp_path), "https://api.openai.com/v1", "https://gateway.test/v1"
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    assert (key_for(home, own), key_for(home, gateway)) == (KEY, "")
    monkeypatch.setenv("OPENAI_BASE_URL", f"{gateway}/")
    assert (key_for(home, own), key_for(home, gateway)) == ("", KEY)
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret\nmore")
    with pytest.raises(MeshError, match=r"^The key holds a space or a character that no key has"):
        key_for(home, gateway)


def test_several_models_are_listed_when_none_is_named(desk, model):
    model.pages["/v1/models"] = {"data": [{"id": "b"}, {"id": "a\x1b[2J"}, {"id": "embedder"}]}
    done = desk.cli("model", "set", "--url", model.url())
    assert (done.returncode, done.stderr.partition("has: ")[2]) == (2, "a\\x1b[2J, b\n")


def read_until(terminal, text):
    seen = b""
    while text.encode() not in seen:
        assert select.select([terminal], [], [], 60)[0], seen
        seen += os.read(terminal, 4096)
    return seen.decode()


@pytest.mark.needs("root", "ip")
def test_with_no_options_local_servers_and_keys_are_offered(network, new_device):
    host = network.host()
    desk = new_device("desk", up=False, host=host)
    assert "Found no model server" in desk.cli("model", "set").stderr
    desk.env["ANTHROPIC_API_KEY"] = KEY
    with host.call(ScriptedModel, port=11434) as model, host.call(ScriptedModel, port=8000) as web:
        web.pages["/v1/models"] = ["something else"]
        offers = [(o["url"], o["name"]) for o in desk.json("model", "set")["offers"]]
        assert offers == [(model.url(), "scripted"), ("https://api.anthropic.com", "")]
        assert not model.requests

        terminal, far = pty.openpty()
        ends = dict.fromkeys(("stdin", "stdout", "stderr"), far)
        setting = desk.spawn("model", "set", start_new_session=True, **ends)
        assert "ANTHROPIC_API_KEY" in read_until(terminal, "Which one")
        model.key, model.otherwise = "typed-secret", CONFIRM
        os.write(terminal, b"1\n")
        read_until(terminal, "API key (not shown)")
        os.write(terminal, b"typed-secret\n")
        assert "typed-secret" not in read_until(terminal, "Tool calling works.")
        assert setting.wait() == 0
        assert KEY not in "".join(str(request.headers) for request in model.requests)
        os.close(terminal)
        os.close(far)
    assert desk.json("model", "show")["url"] == model.url()


@pytest.mark.parametrize(
    ("replies", "calling", "tools"),
    [
        ([CONFIRM], "works", True),
        (["I would rather not."], "unused", True),
        ([Say("Ready.", usage=None)], "unused", True),
        ([Status(400, "library/smol does not support tools"), "Ready."], "refused", False),
        ([Status(500, "tools param requires --jinja flag"), "Ready."], "refused", False),
    ],
)
async def test_the_probe_tells_what_became_of_the_tool(models, model, replies, calling, tools):
    model.script(*replies)
    found = await probe(models, model.settings())
    assert (found.calling, found.settings.tools, found.window_is_known) == (calling, tools, False)


async def test_the_probe_switches_a_gateway_to_the_responses_api(models, model):
    refusal = "Function tools with reasoning_effort are not supported. Please use /v1/responses"
    model.script(Status(400, refusal))
    found = await probe(models, model.settings())
    assert (found.calling, found.settings) == ("works", model.settings("responses"))


@pytest.mark.parametrize(
    ("path", "page"),
    [
        ("/props", {"default_generation_settings": {"n_ctx": 9000}}),
        ("/api/ps", {"models": [{"name": "scripted:latest", "context_length": 9000}]}),
        ("/api/v0/models", {"data": [3, {"id": "scripted", "loaded_context_length": 9000}]}),
        ("/v1/models", {"data": [{"id": "x"}, {"id": "scripted", "context_length": 9000}]}),
    ],
)
async def test_the_window_is_learned_from_each_kind_of_server(models, model, path, page):
    model.pages = {"/v1/models": {"data": [{"id": "scripted", "context_length": 1e6}]}, path: page}
    found = await probe(models, model.settings())
    assert (found.settings.window, found.window_is_known) == (9000, True)


async def test_anthropic_tells_its_limits_and_whether_it_thinks(models, model):
    model.pages["/v1/models/scripted"] = {
        "max_input_tokens": 1_000_000,
        "max_tokens": 128_000,
        "capabilities": {"thinking": {"types": {"adaptive": {"supported": True}}}},
    }
    settings = (await probe(models, model.settings("anthropic"))).settings
    assert (settings.window, settings.max_output, settings.thinking) == (1_000_000, 32_000, True)


@pytest.mark.parametrize(
    ("provider", "typed", "url"),
    [
        (None, "localhost:11434", "http://localhost:11434/v1"),
        (None, " http://pc:8080/v1/chat/completions ", "http://pc:8080/v1"),
        (None, "openrouter.ai", "https://openrouter.ai/api/v1"),
        (None, "https://api.anthropic.com/v1/messages", "https://api.anthropic.com"),
        ("anthropic", "http://[::1]:8080/v1/", "http://[::1]:8080"),
        ("openai", "", "https://api.openai.com/v1"),
    ],
)
def test_a_url_is_taken_as_people_type_it(tmp_path, provider, typed, url):
    assert proposed(Home(tmp_path), provider, typed, "m").base_url == url


@pytest.mark.parametrize(
    "url", ["ftp://pc", "http://me:secret@pc", "http://pc/v1?key=secret", "pc:99999", "http://"]
)
def test_a_wrong_url_is_refused_and_not_repeated(tmp_path, url):
    with pytest.raises(MeshError, match="must look like") as caught:
        proposed(Home(tmp_path), None, url, "m")
    assert "secret" not in caught.value.message


def test_another_model_keeps_the_owners_comments_and_not_the_old_limits(tmp_path):
    home, file = Home(tmp_path), tmp_path / "model.toml"
    lines = ["# Mine", 'provider = "gemini"', 'name = "a"', "attempts = 9", "max_output = 5", ""]
    file.write_text("\r\n".join(lines), encoding="utf-8-sig")
    save(home, proposed(home, None, "", "b"))
    settings = load_settings(home)
    assert (settings.name, settings.attempts, settings.max_output) == ("b", 9, 0)
    assert file.read_text().startswith("# Mine")
    file.write_text('provider = "gemini"\nname = "a"\nwindwo = 1\n')
    with pytest.raises(MeshError, match=r"line 3.*Did you mean 'window'"):
        load_settings(home)


def test_a_running_daemon_takes_each_new_model_and_writes_its_key_nowhere(desk, model):
    desk.up()
    assert "meshd model set" in desk.cli("ask", "Hello").stderr
    for provider in ("openai", "anthropic"):
        model.key = f"{KEY}-{provider}"
        where = "--provider", provider, "--url", model.url(provider)
        desk.cli("model", "set", *where, "--key-stdin", input=model.key, check=True)
        model.script(Status(500, f"Bad {model.key}", retry_after=0), f"From {provider}.")
        assert desk.json("ask", "Hello")["text"] == f"From {provider}."
    model.key = "another"
    assert "refused the key" in desk.cli("ask", "Hello").stderr
    assert desk.json("status")["pid"] == desk.pid
    files = (path for path in desk.state.rglob("*") if path.is_file())
    assert [path.name for path in files if KEY.encode() in path.read_bytes()] == ["keys.toml"]


def test_models_are_added_listed_made_the_default_and_removed(desk, model):
    def listed():
        return [(each.label, each.name) for each in load_all(Home(desk.state))]

    model.other_names = ["large"]
    model.install(desk.state)
    file = desk.state / "model.toml"
    file.write_text(f"# Mine.\n{file.read_text()}")
    added = desk.cli("model", "add", "--name", "large", "--as", "big", "--price", "$3, 15,.3")
    assert "meshd ask --model big" in added.stdout
    assert load_settings(Home(desk.state), "big").price == Price(3, 15, 0.3)
    assert re.search(
        r"scripted \(default\).*\nbig +large.*\$3 in.*\$0.3 cached",
        desk.cli("model", "list").stdout,
    )
    assert "--as" in desk.cli("model", "add", "--name", "scripted", "--as", "big").stderr
    assert "First choose another" in desk.cli("model", "remove", "scripted").stderr
    desk.cli("model", "default", "big", check=True)
    assert listed() == [("big", "large"), ("scripted", "scripted")]
    desk.cli("model", "set", "--name", "scripted", check=True)
    assert listed() == [("scripted", "scripted"), ("big", "large")]
    assert load_settings(Home(desk.state), "big").price == Price(3, 15, 0.3)
    assert desk.json("model", "remove", "big") == {"removed": "big"}
    assert file.read_text().startswith("# Mine.") and "others" not in file.read_text()
    remove(Home(desk.state), "scripted")
    assert listed() == []


def test_two_models_of_one_name_are_refused(tmp_path):
    entry = 'provider = "openai"\nname = "a"\n'
    (tmp_path / "model.toml").write_text(f"{entry}[[others]]\n{entry}")
    with pytest.raises(MeshError, match="two models called 'a'"):
        load_all(Home(tmp_path))
