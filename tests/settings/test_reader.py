"""Whatever stands in the place of a file that people edit, it is refused by name."""

import os
import tomllib
from pathlib import Path

import pytest
import tomlkit
from hypothesis import given
from hypothesis import strategies as st

from meshd import MeshError
from meshd.config import load_config
from meshd_nodes.hand.policy.toml import BLANK, policy_text, policy_toml
from meshd_nodes.home import Home
from meshd_nodes.mind.models import keys
from meshd_nodes.mind.models.choice import proposed
from meshd_nodes.mind.tools.skills import description_of, find_skills, load_skill
from meshd_nodes.settings.toml_edits import rewritten
from meshd_nodes.settings.toml_lines import first_excess, line_of

MIB = 2**20


def holding(text):
    return lambda path: path.write_text(text)


def huge(path):
    path.touch()
    os.truncate(path, 2**36)


FILES = {
    "pipe": (os.mkfifo, "it is a pipe"),
    "folder": (Path.mkdir, "it is a folder"),
    "device": (lambda path: path.symlink_to("/dev/zero"), "it is a device"),
    "loop": (lambda path: path.symlink_to(path), "it cannot be read"),
    "dangling": (lambda path: path.symlink_to("gone"), "it is a link to nothing"),
    "huge": (huge, "larger than 1 MiB"),
    "a byte too long": (holding("#" * (MIB + 1)), "larger than 1 MiB"),
    "binary": (lambda path: path.write_bytes(b"\xff\xfe"), "not UTF-8"),
}
TOML = {
    "brackets": (holding("\na = " + "[" * 3000), "line 2: it is nested more than 32"),
    "braces": (holding("a = " + "{a = " * 3000), "nested more than 32"),
    "dots": (holding("a." * 400_000 + "a = 1"), "nested more than 32"),
    "header": (holding("[" + "a." * 400_000 + "a]"), "nested more than 32"),
    "all three": (holding(f"[{'a.' * 11}a]\n{'b.' * 11}b = {'[' * 12}{']' * 12}"), "more than 32"),
    "number": (holding("a = " + "9" * 5000), "line 1: a number has more than 200 digits"),
    "hexadecimal": (holding("a = 0x" + "f" * 5000), "more than 200 digits"),
    "quotes": (holding('a = """' + '\\"""' * 20_000), "not valid TOML"),
}
READERS = {
    "config.toml": lambda home: load_config(home, {}),
    "policy.toml": lambda home: (file := policy_toml(home.policy)).parse(policy_text(file)),
    "model.toml": lambda home: proposed(home, None, "", ""),
    "keys.toml": lambda home: keys.store_key(home, "http://localhost", "key"),
}


@pytest.mark.parametrize("name", READERS)
@pytest.mark.parametrize("kind", FILES | TOML)
def test_a_settings_file_is_refused_by_name(tmp_path, name, kind):
    make, cause = (FILES | TOML)[kind]
    make(tmp_path / name)
    with pytest.raises(MeshError, match=cause) as refusal:
        READERS[name](Home(tmp_path))
    assert refusal.value.message.startswith(str(tmp_path / name))


def front_matter(text):
    return holding(f"---\ndescription: Fine\n{text}\n---\n")


SKILLS = {
    "brackets": (front_matter("a: " + "[" * 3000), "nested more than 32"),
    "dashes": (front_matter("a:\n" + "- " * 3000), "nested more than 32"),
}


@pytest.mark.parametrize("kind", FILES | SKILLS)
def test_a_broken_skill_is_refused_by_name_and_the_others_are_offered(tmp_path, kind):
    make, cause = (FILES | SKILLS)[kind]
    for name, write in (("bad", make), ("good", front_matter(""))):
        (tmp_path / name).mkdir()
        write(tmp_path / name / "SKILL.md")
    skills = find_skills([str(tmp_path), "~nobody-has-this-name"])
    assert skills["good"].description == "Fine"
    assert f"{tmp_path}/bad/SKILL.md: " in skills["bad"].description
    with pytest.raises(MeshError, match=cause):
        load_skill(skills, "bad", "")


BOMB = "a0: &a0 Fine\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(30))


@pytest.mark.parametrize(
    ("text", "description"),
    [
        (f"{BOMB}description: *a0", "Fine"),
        (f"{BOMB}description: *a30", "Title"),
        (f"{BOMB}? *a30\n: 1\ndescription: Fine", "Fine"),
        ("a: {description: Inner}\nb: description", "Title"),
        ('description: Fine\na: "\\UFFFFFFFF"', "Fine"),
        (f"description: {'9' * 5000}", "9" * 1024),
    ],
    ids=["alias", "bomb", "bomb as a key", "nested", "escape", "number"],
)
def test_odd_front_matter_gives_a_description(text, description):
    assert description_of(f"---\n{text}\n---\n# Title", "SKILL.md") == description


def test_a_mistake_after_a_long_value_is_found_on_its_line(tmp_path):
    """A search that parsed the text again for each line would outlast the test's time limit."""
    text = "[peers.local]\nshare = [\n" + '"/a",\n' * 50_000 + "]\nacess = 1\n"
    with pytest.raises(MeshError, match="line 50004: Unknown key 'acess'"):
        policy_toml(str(tmp_path / "policy.toml")).parse(text)


def test_a_huge_rule_is_refused_before_it_is_split_into_words(tmp_path):
    (tmp_path / "config.toml").write_text(f"[[mind.deny]]\ncommand = '{'a' * 10**6}'")
    with pytest.raises(MeshError, match="line 2: 'command' must be at most 4,096"):
        load_config(Home(tmp_path), {})


tricky = st.text("a1 .,=#[]{}'\"\\\n\té", max_size=6)
values = st.recursive(
    tricky | st.integers(-9, 9) | st.floats(0, 9),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(tricky, inner, max_size=3),
    max_leaves=8,
)
documents = st.dictionaries(tricky, values, max_size=4)


@given(documents)
def test_any_values_can_be_written_and_each_key_is_found(document):
    text = rewritten("# [[[ it's\n", document)
    assert tomllib.loads(text) == document
    assert first_excess(text) is None
    for key in document:
        lines = text.split("\n")[: line_of(text, (key,))]
        assert key in tomllib.loads("\n".join(lines))
        assert key not in tomllib.loads("\n".join(lines[:-1]))


@given(st.text("[.9'\"\\\n#", max_size=8), st.booleans(), st.booleans())
def test_what_stands_in_a_string_or_comment_does_not_count(text, literal, multiline):
    text += "[." * 40 + "9" * 300 + text
    try:
        written = tomlkit.string(text, literal=literal, multiline=multiline).as_string()
    except ValueError:
        written = tomlkit.string(text).as_string()
    assert first_excess(f"a = {written}  # {'[' * 40}\n") is None
    assert first_excess(f"a = [{written}, {'[' * 40}\n")


@pytest.mark.parametrize("kind", ["pipe", "brackets", "number"])
def test_the_daemon_and_its_runs_outlive_a_broken_policy(laptop, kind):
    make, cause = (FILES | TOML)[kind]
    with laptop.connect() as mesh:
        run = mesh.start("local", "run", {"argv": ["cat"]}, feeds=True)
        assert any(getattr(event, "state", "") == "running" for event in run)
        laptop.policy.unlink()
        make(laptop.policy)
        assert cause in mesh.run("local", ["true"]).error.message
        assert cause in laptop.cli("policy", "deny", "@all", "rm").stderr
        assert kind != "pipe" or cause in laptop.cli("policy", "edit").stderr
        run.close_stdin()
        assert run.wait().state == "succeeded"
    laptop.policy.unlink()
    laptop.policy.write_text(BLANK)


def test_a_team_may_come_through_a_pipe_but_none_is_waited_for(laptop):
    said = laptop.cli("team", "add", "crew", "/dev/stdin", input="agnets = 1").stderr
    assert "/dev/stdin, line 1: Unknown key 'agnets'" in said
    os.mkfifo(laptop.home / "team.toml")
    assert "team.toml: it is a pipe" in laptop.cli("team", "add", "crew", "team.toml").stderr
