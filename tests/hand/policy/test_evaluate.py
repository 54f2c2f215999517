"""Verdicts, with no daemon. Shell lines are compared with what real bash does."""

import subprocess
from types import SimpleNamespace

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from meshd_nodes.hand.policy.evaluate import Evaluator
from meshd_nodes.hand.policy.protected import Protected
from meshd_nodes.hand.policy.rules import PeerPolicy, Policy, Rule
from meshd_nodes.home import Home
from meshd_protocol.errors import MeshError
from meshd_protocol.tools import TOOLS, Reach, Run


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    return tmp_path_factory.mktemp("shared")


@pytest.fixture(scope="module")
def verdict(shared, tmp_path_factory):
    protected = Protected(Home(tmp_path_factory.mktemp("state")))

    def verdict(line, *rules, access="work", origin="direct", **args):
        policy = Policy({"laptop": PeerPolicy("0" * 64, access, [str(shared)])}, list(rules))
        run = Run(command=line, **args) if isinstance(line, str) else Run(argv=line, **args)
        evaluator = Evaluator(policy, "laptop", "laptop", origin, lambda: protected)
        return evaluator.call("run", Reach.COMMAND, run)

    return verdict


def allow(command, **more):
    return Rule("allow", command=command, **more)


def deny(command):
    return Rule("deny", command=command)


@pytest.mark.parametrize(
    ("line", "effect"),
    [
        ("git status | wc -l", "allow"),
        ("git status && 'wc' \"a b\" *.py 2>&1 >/dev/null < notes # why", "allow"),
        (["git", "status", "$(x); y"], "allow"),
        ("git status; rm x", "ask"),
        ("git status\nrm x", "ask"),
        ("git status > x", "ask"),
        ("wc < /etc/passwd", "ask"),
        ("wc < /dev/tcp/127.0.0.1/1", "ask"),
        ("git $(cat f)", "ask"),
        ("git statusx", "ask"),
        ("./git status", "ask"),
        ("PAGER=x git status", "ask"),
        ("eval git status", "ask"),
        ("trap '' TERM; git status", "ask"),
        ("wc <<E\n$(rm x)\nE", "ask"),
        ("# nothing", "ask"),
    ],
)
def test_a_line_is_allowed_only_if_all_of_it_is(verdict, line, effect):
    assert verdict(line, allow("git status"), allow("wc")).effect == effect


def test_added_variables_take_a_command_out_of_its_rule(verdict):
    assert verdict(["wc"], allow("wc"), env={"LD_PRELOAD": "x"}).effect == "ask"


@pytest.mark.parametrize(
    "line",
    [
        *("git push", "/usr/bin/git -C x push", "true && (g\\it 'push')", "echo $(git push)"),
        *("if true; then git push; fi", "sudo -u me git push", ["env", "A=b", "git", "push"]),
        "sudo -u git git push git",
    ],
)
def test_a_deny_finds_its_command_wherever_it_stands(verdict, line):
    rules = (allow("git"), allow("sudo -u"), deny("git push"))
    found = verdict(line, *rules, access="admin")
    assert (found.effect, found.reason) == ("deny", "rule 3 says `deny git push`")


@pytest.mark.parametrize(
    "line", ["sh -c 'git push'", "git pu?h", "$GIT push", "sudo -u me gi* push"]
)
def test_what_may_hide_a_denied_command_needs_a_person(verdict, line):
    found = verdict(line, allow("git"), allow("sudo -u"), deny("git push"), access="admin")
    assert (found.effect, found.by_rule, found.routine) == ("ask", True, False)


def test_an_empty_trap_hides_nothing_but_is_a_command_like_any_other(verdict):
    line, anything = "trap '' TERM && wc", Rule("allow", tool="run")
    assert verdict(line, anything, deny("git push")).effect == "allow"
    assert verdict(line, anything, deny("trap")).effect == "deny"
    assert verdict("trap 'git push' EXIT", anything, deny("git push")).effect == "ask"
    assert verdict(line, allow("wc", sandbox=False), access="read").effect == "deny"


def test_a_tilde_inside_a_word_is_no_wildcard(verdict):
    assert verdict("git diff HEAD~1", allow("git"), deny("git push")).effect == "allow"


def test_an_ask_rule_does_not_carry_the_rest_of_its_line(verdict):
    rule = Rule("ask", command="git push")
    assert verdict("git push", rule, access="read").effect == "ask"
    assert verdict("git push; rm x", rule, access="read").effect == "deny"


def test_only_a_line_allowed_whole_leaves_the_sandbox(verdict):
    rules = (allow("make", sandbox=False), allow("wc"), Rule("ask", command="git push"))
    assert verdict("make && make install", *rules).sandboxed is False
    for line in ("make; git push", "make; $(x)", "make; x", "make | wc"):
        assert verdict(line, *rules).sandboxed, line
    assert verdict("make", *rules, origin="model").sandboxed
    assert verdict("make", *rules, cwd="/usr").effect == "deny"


@pytest.mark.parametrize(
    ("access", "origin", "args", "expected"),
    [
        ("none", "direct", {}, ("deny", True, True)),
        ("read", "direct", {}, ("deny", True, True)),
        ("work", "direct", {}, ("ask", True, True)),
        ("work", "direct", {"sandbox": False}, ("deny", False, True)),
        ("work", "model", {}, ("ask", True, False)),
        ("work", "model", {"network": True}, ("ask", True, True)),
        ("admin", "direct", {}, ("ask", False, True)),
        ("admin", "direct", {"network": False}, ("ask", True, False)),
        ("admin", "model", {}, ("ask", True, False)),
        ("admin", "model", {"sandbox": False}, ("ask", False, True)),
    ],
)
def test_presets(verdict, access, origin, args, expected):
    found = verdict("ls", access=access, origin=origin, **args)
    assert (found.effect, found.sandboxed, found.online) == expected


def test_a_model_needs_a_person_for_the_network_even_under_an_allow(verdict):
    assert verdict("wc", allow("wc"), origin="model", network=True).effect == "ask"


def test_the_shortest_timeout_counts(verdict):
    assert verdict("wc", allow("wc", timeout=5), timeout=9).timeout == 5
    assert verdict("wc", allow("wc", timeout=5), timeout=2).timeout == 2


def test_a_folder_outside_is_the_one_that_the_remedy_shares(verdict):
    assert verdict("ls", cwd="/usr/lib").remedy == "meshd grant laptop --share /usr/lib"


@pytest.mark.parametrize(
    "command", ["git *", "git push*", "a;b", "git status|wc", "rm $HOME", "'a", "git\xa0push"]
)
def test_a_rule_that_could_never_match_is_refused(command):
    with pytest.raises(MeshError, match="'command'"):
        deny(command)


@pytest.mark.parametrize("line", ["wc |" * 4000, "(" * 16000, "wc " * 5000 + "$x", "x" * 10**6])
def test_a_huge_line_asks(verdict, line):
    assert verdict(line, allow("wc")).effect == "ask"


@pytest.mark.parametrize("path", ["/data/Caf\u00e9/a", "/data/cafe\u0301"])
def test_a_deny_covers_each_spelling_of_a_name(path):
    assert Rule("deny", path="/data/caf\u00e9").covers(path)
    assert not Rule("allow", path="/data/caf\u00e9").covers(path)


@pytest.fixture(scope="module")
def bash(shared, tmp_path_factory):
    """Runs a line where the only programs are stand-ins, and gives the calls that they got."""
    programs = tmp_path_factory.mktemp("programs")
    log = programs / "log"
    for name in ("ok", "two", "bad"):
        (programs / name).write_text(f'#!/bin/sh\nprintf "%s\\0" "{name}:$1" >> {log}\n')
        (programs / name).chmod(0o755)

    def bash(line):
        log.write_text("")
        for name in ("bad", "x"):  # For wildcards to find.
            (shared / name).write_text("kept")
        subprocess.run(
            ["/bin/bash", "-c", line],
            cwd=shared,
            env={"PATH": str(programs), "HOME": str(shared)},
            stdin=subprocess.DEVNULL,
            capture_output=True,  # Which also waits for what the line put in the background.
        )
        return set(log.read_text().split("\0")[:-1])

    return bash


_PIECES = [
    *("ok", "two", "x", "bad", " bad", " ok", " x", " ", "\t", "\n", "\r", "\\", "\\\n", "\\ "),
    *(";", "&", "&&", "||", "|", "|&", "(", ")", "{ ", ";}", "{", "}", ",", "!", "#", " #", "="),
    *(
        "'",
        '"',
        "''",
        '""',
        "' '",
        "`",
        "$",
        "$(",
        "${",
        "$((",
        "$'",
        "<(",
        "*",
        "?",
        "[",
        "]",
        "~",
    ),
    *(">", ">>", "<", "<>", ">|", "&>", "2>&1", ">&", "<<", "<<<", ">/dev/null", "-", "\xa0", "\v"),
]
_NOISE = st.lists(st.sampled_from(_PIECES), max_size=3).map("".join)
_COMMAND = st.tuples(st.sampled_from(["ok", "two x", "ok x", "ok bad"]), _NOISE).map("".join)
_JOINT = st.sampled_from([" ", ";", "\n", " | ", " && ", " & "])
LINES = st.lists(st.tuples(_JOINT, _COMMAND).map("".join), max_size=2).flatmap(
    lambda rest: _COMMAND.map(lambda first: first + "".join(rest))
)


@pytest.mark.needs("bash")
@settings(max_examples=600)
@given(line=LINES)
@example(line="ok\n\\ bad")
@example(line="two >/dev/null bad x")
@example(line="ok x#;bad")
def test_bash_runs_only_allowed_commands_for_an_allowed_line(verdict, bash, shared, line):
    if verdict(line, allow("ok"), allow("two x")).effect == "allow":
        assert all(call.startswith("ok:") or call == "two:x" for call in bash(line))
        assert {path.name: path.read_text() for path in shared.iterdir()} == {
            "bad": "kept",
            "x": "kept",
        }


@pytest.mark.needs("bash")
@settings(max_examples=300)
@given(line=LINES)
def test_bash_runs_no_denied_command_under_a_blanket_allow(verdict, bash, shared, line):
    if verdict(line, Rule("allow", tool="run"), deny("bad"), deny("ok bad")).effect == "allow":
        assert not any(call.startswith("bad:") or call == "ok:bad" for call in bash(line))
        for path in shared.iterdir():
            path.unlink()


def on_each_file_tool(shared, rule):
    policy = Policy({"laptop": PeerPolicy("0" * 64, "work", [str(shared)])}, [rule])
    evaluator = Evaluator(
        policy, "laptop", "laptop", "direct", lambda: Protected(Home(shared / "state"))
    )
    return {
        name: evaluator.call(name, tool.reach, SimpleNamespace(path="notes/f"))
        for name, tool in TOOLS.items()
        if tool.reach in (Reach.READ, Reach.WRITE)
    }


@pytest.mark.parametrize(
    ("tool", "also"),
    [
        ("read_file", {"grep", "copy_from", "copy_watch", "edit_file"}),
        ("list_dir", {"grep", "find_files", "copy_from", "copy_watch"}),
        ("write_file", {"edit_file", "copy_to", "apply_changes"}),
        ("edit_file", {"write_file", "copy_to", "apply_changes"}),
        ("grep", set()),
        ("copy_to", set()),
    ],
)
def test_no_file_tool_is_a_way_round_a_rule_on_another(shared, tool, also):
    for effect in ("deny", "ask", "allow"):
        for path in ("", str(shared / "notes")):
            verdicts = on_each_file_tool(shared, Rule(effect, tool=tool, path=path))
            bound = {name for name, it in verdicts.items() if it.reason.startswith("rule 1")}
            assert bound == ({tool} if effect == "allow" else {tool, *also})


def test_a_path_rule_has_its_timeout(shared):
    verdicts = on_each_file_tool(shared, Rule("allow", path=str(shared), timeout=5))
    assert (verdicts["grep"].timeout, verdicts["copy_to"].timeout) == (5, None)


@pytest.mark.parametrize("programs", [("sudo", "rm"), ("rm", "sudo")])
def test_of_two_rules_that_say_the_same_the_first_is_named(verdict, programs):
    assert verdict("sudo rm x", *map(deny, programs)).reason.startswith("rule 1 ")
