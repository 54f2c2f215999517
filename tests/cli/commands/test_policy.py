"""The policy file as its owner edits it, and the audit trail."""

import json
from datetime import datetime

import pytest

from tests.devices import pair
from tests.policies import set_policy


@pytest.fixture(autouse=True)
def commented(laptop, study):
    text = (
        f'# Mine.\n[peers.laptop]  # In the bag.\nid = "{laptop.id}"\n'
        f'access = "work"  # For now.\nshare = ["{study.shared}"]\n\n'
        '# Never publish from here.\n[[rules]]\neffect = "deny"\ncommand = "git push"\n'
    )
    study.policy.write_text(text)
    (study.shared / "a").write_text("shared\n")
    return text


def read(laptop, path="a"):
    with laptop.connect() as mesh:
        return mesh.call("study", "read_file", path=str(path))


def edit(study, script):
    editor = study.home / "editor"
    editor.write_text(f"#!/bin/sh\n{script}\n")
    editor.chmod(0o755)
    return study.cli("policy", "edit", env=study.env | {"EDITOR": str(editor)})


def test_no_path_leads_out_of_a_shared_folder(laptop, study):
    (sibling := study.home / "shared-old").mkdir()
    (sibling / "a").write_text("private")
    (study.shared / "out").symlink_to(sibling)
    assert read(laptop)["content"] == "shared\n"
    for path in ("../shared-old/a", sibling / "a", "out/a", "~/shared-old/a"):
        refusal = read(laptop, path).error.message
        assert "outside the shared folders" in refusal
        assert refusal.endswith(f"run on study: meshd policy allow laptop --path {sibling}/a")
    assert laptop.json("run", "study", "--cwd", "out", "ls")["error"]["code"] == "denied"


def test_a_secret_opens_only_to_a_rule_that_names_it(laptop, study):
    (study.shared / ".aws").mkdir()
    (study.shared / ".aws/key").write_text("key")
    study.add_rule(effect="allow", path="/")
    assert "no rule can open" in read(laptop, study.policy).error.message
    remedy = read(laptop, ".aws/key").error.message.rpartition(": meshd ")[2]
    study.cli(*remedy.split(), check=True)
    assert read(laptop, ".aws/key")["content"] == "key"


def test_rules_added_from_the_command_line_decide_and_keep_comments(study, commented):
    study.cli("policy", "allow", "laptop", "--", "git", "status", check=True)
    study.cli("policy", "allow", "@all", "wc", check=True)
    study.cli("policy", "deny", "laptop", "--path", "shared/*.key", check=True)
    assert study.policy.read_text().startswith(commented)
    assert study.policy.read_text().removeprefix(commented[:-1]).count("\n\n[[rules]]") == 3
    assert study.cli("policy", "show").stdout.endswith(study.policy.read_text())
    assert len(study.json("policy", "show")["rules"]) == 4
    for line, verdict in (
        ("git status | wc -l", "allow"),
        ("git status; rm x", "ask"),
        ("git status > x", "ask"),
        ("git $(cat f)", "ask"),
    ):
        assert study.json("policy", "check", "laptop", "--shell", line)["verdict"] == verdict
    denied = study.cli("policy", "check", "laptop", "--", "git", "push")
    assert (denied.returncode, denied.stdout) == (1, "deny: rule 1 says `deny git push`.\n")
    key = study.cli("policy", "check", "laptop", "--tool", "read_file", "path=b.KEY", "--json")
    assert json.loads(key.stdout)["verdict"] == "deny"


def test_a_bad_rule_changes_nothing(study, commented):
    refused = study.cli("policy", "allow", "laptop", "--tool", "raed_file")
    assert refused.returncode == 1
    assert refused.stderr == "meshd: No tool is called 'raed_file'. Did you mean 'read_file'?\n"
    assert study.policy.read_text() == commented


def test_pairing_and_unpairing_leave_comments_where_they_belong(study, new_device, commented):
    pair(new_device("phone"), study)
    study.add_rule(effect="allow", peer="phone", command="ls")
    assert "[peers.phone]" in study.policy.read_text()
    assert "# Never publish from here.\n[[rules]]" in study.policy.read_text()
    study.cli("unpair", "phone", check=True)
    assert study.policy.read_text().split() == commented.split()


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("access", "acess", "policy.toml, line 4: Unknown key 'acess'. Did you mean 'access'?"),
        ('"deny"', '"Deny"', "line 9: 'effect' cannot be 'Deny'. Did you mean 'deny'?"),
        ("[[rules]]", "[[rule]]", "line 8: Unknown key 'rule'. Did you mean 'rules'?"),
        ('command = "git push"\n', 'command = "git', "not valid TOML"),
        ('command = "git push"\n', "", "line 9: 'effect' needs a tool, path or command"),
        ("command =", 'peer = "laptp"\ncommand =', "line 10: There is no [peers.laptp] here."),
    ],
)
def test_a_broken_policy_refuses_calls_until_it_is_mended(laptop, study, commented, old, new, said):
    study.policy.write_text(commented.replace(old, new))
    refusal = read(laptop).error
    assert refusal.code == "bad_policy"
    assert said in refusal.message
    study.policy.write_text(commented)
    assert read(laptop).state == "succeeded"


def test_a_misspelt_key_in_the_configuration_is_an_error(new_device):
    device = new_device("typo", up=False, runing=2)
    said = "config.toml, line 5: Unknown key 'runing'. Did you mean 'running'?"
    assert said in device.cli("up").stderr


@pytest.mark.parametrize("how", ["missing", "empty"])
def test_no_policy_means_no_access_even_for_the_owner(study, how):
    study.policy.unlink() if how == "missing" else study.policy.write_text("")
    for words in ("run local true", "policy show", "policy allow @all ls"):
        assert f"policy.toml is {how}" in study.json(*words.split())["error"]["message"]
    assert edit(study, "true").stdout == "Saved.\n"
    assert study.cli("run", "local", "true").returncode == 0


def test_a_policy_saved_on_windows_means_the_same(study, commented):
    clean = study.json("policy", "show")
    study.policy.write_bytes(commented.replace("\n", "\r\n").encode("utf-8-sig"))
    assert study.json("policy", "show") == clean
    study.policy.write_bytes(commented.encode("utf-16"))
    assert "Save it as UTF-8" in study.cli("policy", "show").stderr
    assert edit(study, 'echo "# Afresh" > "$1"').returncode == 0


def test_an_edit_applies_only_when_valid_and_is_never_lost(study, commented):
    broken = edit(study, """printf '# Long thought.\\ntimout = 5\\n' >> "$1" """)
    assert broken.returncode == 1
    assert "line 12: Unknown key 'timout'" in broken.stderr
    assert study.policy.read_text() == commented
    assert edit(study, 'sed -i.bak s/timout/timeout/ "$1"').stdout == "Saved.\n"
    assert study.policy.read_text() == commented + "# Long thought.\ntimeout = 5\n"
    raced = edit(study, f'echo "# Mine" >> "$1"; echo "# Theirs" >> {study.policy}')
    assert "changed while you were editing" in raced.stderr
    assert study.policy.read_text().endswith("# Theirs\n")


def test_the_audit_trail_is_filtered_by_peer_time_and_outcome(laptop, study):
    set_policy(study, {laptop: "admin"}, {"effect": "deny", "command": "rm"})
    since = ("--since", datetime.now().isoformat())
    with laptop.connect() as remote, study.connect() as own:
        remote.run("study", ["true"], id="good")
        remote.run("study", ["rm", "\x1b[2J"], id="refused")
        own.run("local", ["false"], id="own")

    def ids(*flags):
        return [entry["id"] for entry in study.json("audit", *flags)]

    assert ids(*since) == ["good", "refused", "own"]
    assert ids(*since, "--peer", "laptop") == ["good", "refused"]
    assert ids(*since, "--outcome", "failed", "--outcome", "rejected") == ["refused", "own"]
    assert ids("--since", "1h", "--limit", "1") == ["own"]
    assert ids("--until", "20200101") == []
    table = study.cli("audit", *since).stdout
    assert "laptop (direct)" in table
    assert "run rm '\\x1b[2J'" in table
    wrong = study.cli("audit", "--since", "lately")
    assert wrong.returncode == 2
    assert "is not a time" in wrong.stderr


def test_refusals_are_bounded_and_push_nothing_else_out(new_device):
    hand = new_device("hand", refusals_kept=10)
    with hand.connect() as mesh:
        mesh.run("local", ["true"], id="kept")
        for number in range(50):
            mesh.call("local", "read_file", path=str(hand.policy), id=f"no{number}")
    ids = [entry["id"] for entry in hand.json("audit", "--limit", "200")]
    assert (ids[0], ids[-1]) == ("kept", "no49")
    assert len(ids) <= 12
