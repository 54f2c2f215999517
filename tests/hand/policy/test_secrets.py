"""A project's secrets, as a model's file tools meet them, and the advice in a refusal."""

import pytest

from meshd_nodes.hand.credentials import without_credentials
from tests.devices import eventually
from tests.policies import answer, set_policy, waiting

SECRETS = {
    **dict.fromkeys((".env", "a/.env.local", "prod.env", ".npmrc", "id_rsa", "tls.key"), "hunter2"),
    "a.pem": "-----BEGIN PRIVATE KEY-----\nhunter2",
    "a/.git/config": '[remote "origin"]\nurl = https://hunter2@example.org/a.git',
}
PLAIN = {
    **dict.fromkeys((".env.example", "id_rsa.pub", "env.py", "b/.env/pyvenv.cfg"), "hunter2"),
    "b.pem": "-----BEGIN CERTIFICATE-----\nhunter2",
    "b/.git/config": '[remote "origin"]\nurl = ssh://git@example.org/hunter2.git',
}


@pytest.fixture
def model(laptop, study):
    set_policy(study, {laptop: "work"}, {"effect": "allow", "path": str(study.shared)})
    for name, text in (SECRETS | PLAIN).items():
        (study.shared / name).parent.mkdir(parents=True, exist_ok=True)
        (study.shared / name).write_text(text)
    with laptop.connect("model") as mesh:
        yield mesh


@pytest.mark.parametrize(("tool", "more"), [("read_file", {}), ("grep", {"pattern": "hunter"})])
def test_a_model_asks_before_it_reads_a_secret_and_only_then(model, laptop, tool, more):
    for name in SECRETS:
        run = model.start("study", tool, {"path": name, **more})
        assert "may hold secrets" in eventually(lambda id=run.id: waiting(laptop).get(id))["reason"]
        answer(laptop, run.id)
        assert "hunter2" in str(run.wait().result)
    for name in PLAIN:
        assert "hunter2" in str(model.call("study", tool, path=name, **more).result)


def test_a_search_leaves_secrets_out_and_a_listing_names_them(model):
    found = model.call("study", "grep", pattern="hunter2").result
    assert {"env.py", ".env.example"} <= {it["path"].rpartition("/")[2] for it in found["matches"]}
    assert not any(it["path"].endswith(tuple(SECRETS)) for it in found["matches"])
    assert ".env" in [it["name"] for it in model.call("study", "list_dir").result["entries"]]


def test_an_approval_for_a_time_does_not_let_a_secret_be_overwritten(model, laptop, study):
    first = model.start("study", "write_file", {"path": "plain", "content": ""})
    answer(laptop, first.id, lasts=60)
    assert model.call("study", "write_file", path="new/.env", content="").state == "succeeded"
    run = model.start("study", "write_file", {"path": ".env", "content": "gone"})
    answer(laptop, run.id, allow=False)
    assert run.wait().state == "rejected" and (study.shared / ".env").read_text() == "hunter2"
    laptop.cli("deny", first.id, check=True)


def test_a_person_or_a_rule_that_names_the_file_needs_no_answer(model, laptop, study):
    with laptop.connect() as mesh:
        assert mesh.call("study", "read_file", path=".env").result["content"] == "hunter2"
    set_policy(study, {laptop: "work"}, {"effect": "allow", "path": f"{study.shared}/**/.env"})
    assert model.call("study", "read_file", path=".env").result["content"] == "hunter2"


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("//a.org/:_authToken=x\nregistry=https://a.org/", "\nregistry=https://a.org/"),
        ("[global]\nindex-url = https://me:x@a.org/b@c", "[global]\nindex-url = https://a.org/b@c"),
        ('[http "https://a.org"] extraHeader = a \\\n x\nb = c', '[http "https://a.org"]\nb = c'),
        ("proxy = socks5://me:x@a.org\n  smtpPass = x", "proxy = socks5://a.org\n"),
        ("password: x\na = { b = 1, token = 'x' }\nc = { d = 1 }", "\n\nc = { d = 1 }"),
        *((text, text) for text in ("signingKey = A1", "GIT_AUTHOR_NAME=A", "url = ssh://git@a")),
    ],
)
def test_credentials_are_taken_out_of_settings(text, kept):
    assert without_credentials(text) == kept


def test_advice_is_never_wider_than_what_was_asked(model, laptop, study):
    (laptop.home / "f").touch()
    refusal = laptop.cli("cp", "f", "study:~/").stderr
    assert "Name a path in one of those" in refusal
    assert "To allow it" not in refusal
    for path, advice in {
        "/shared": "Perhaps you meant ~/shared.",
        "/shared/env.py": "Perhaps you meant ~/shared/env.py.",
        "/env.py": "Perhaps you meant ~/shared/env.py.",
        "~/a/.git": "Perhaps you meant ~/shared/a/.git.",
        "/etc/hosts": "meshd policy allow laptop --path /etc/hosts",
    }.items():
        assert model.call("study", "read_file", path=path).error.message.endswith(advice)


def test_a_huge_line_of_brackets_is_filtered_without_holding_up_the_daemon():
    line = "[" + "]" * 1_000_000
    assert without_credentials(f'{line}\n[url "a]b"] token = x') == f'{line}\n[url "a]b"]'
