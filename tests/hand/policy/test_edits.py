"""Any series of changes leaves a policy that means what it should, however it was written."""

import re
import tomllib
from types import SimpleNamespace

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from meshd_nodes.hand.policy.file import PolicyFile
from meshd_nodes.hand.policy.toml import BLANK, policy_text, policy_toml
from meshd_nodes.hand.sandbox.availability import sandbox_problem
from meshd_nodes.home import Home
from meshd_protocol.messages.links import Grant

IDS = {"laptop": "a" * 64, "pi.lan": "b" * 64, "phone": "c" * 64, "local": "own"}
LAPTOP, PI = (f'id = "{IDS[name]}"' for name in ("laptop", "pi.lan"))
MINE, ANY = '{effect = "allow", peer = "laptop", command = "ls"}', '{effect="deny",tool="run"}'
RULE = '# Why.\n[[rules]]\neffect = "ask"  # Sure.\npeer = "laptop"\ncommand = "rm"\n'
OTHER = '  [[ rules ]]\n  effect = "deny"\n  command = """\ngit push"""\n'
FORMS = {
    "new": BLANK,
    "as 0.1.0 left it after an unpairing": f"rules = []\n{BLANK}\n",
    "only a comment": "# Nothing yet.",
    "only one peer": f"[peers.laptop]\n{LAPTOP}",
    "empty tables": "peers = {}  # None.\nrules = [\n  # Later.\n]\n",
    "inline": f'peers = {{laptop = {{{LAPTOP}}}, "pi.lan" = {{ {PI} }}}}\nrules = [{MINE}, {ANY}]',
    "inline on many lines": f"rules = [\n  # First.\n  {MINE},  # Mine.\n  {ANY}\n]\n"
    f"[peers]  # All.\nlaptop = {{ {LAPTOP}, share = ['/a', '/b'] }}  # Bag.\n",
    "dotted": f"# Top.\npeers.laptop.{LAPTOP}\nrules = [{MINE},]\npeers.laptop.access = 'read'\n"
    f"peers.'pi.lan'.{PI}  # Attic.",
    "dotted in a table": f"[peers]\nlaptop.{LAPTOP}\nlocal.access = 'work'\nlaptop.relay = true\n"
    f'[peers."pi.lan"]\n{PI}\n{RULE}',
    "dotted and inline": f"peers = {{laptop.{LAPTOP}, local.access = 'work', laptop.relay = true}}",
    "interleaved": f'{RULE}\n# Bag.\n[peers.laptop]\n{LAPTOP}\nshare = [\n  "/a",  # Work.\n]\n'
    f'{OTHER}# Attic.\n[peers."pi.lan"]\n{PI}\n{RULE}[peers]\n# End.',
}
names = st.sampled_from([*IDS])
grants = st.builds(
    Grant,
    st.sampled_from(["none", "read", "admin"]),
    st.lists(st.sampled_from(["/a", "/b", '/"c\\\x1b#']), max_size=2, unique=True),
    st.booleans(),
    st.sampled_from(["none", "operator"]),
    st.booleans(),
)
steps = st.one_of(
    st.tuples(st.just("give"), names, grants),
    st.tuples(st.just("revoke"), names, st.none()),
    st.tuples(st.just("add"), names, st.sampled_from(["ls", "echo '\"# é'"])),
)


@pytest.mark.parametrize("form", FORMS)
@settings(max_examples=25)
@example([("add", "laptop", "ls"), ("revoke", "laptop", None), ("add", "local", "ls")])
@given(st.lists(steps, min_size=1, max_size=8))
def test_any_series_of_changes_is_made_and_keeps_the_comments(tmp_path, form, series):
    home = Home(tmp_path)
    file, policy = (
        policy_toml(home.policy),
        PolicyFile(SimpleNamespace(home=home, id="own"), sandbox_problem),
    )
    file.save(FORMS[form])
    rules = tomllib.loads(FORMS[form]).get("rules", [])
    peers = {name: peer.grant for name, peer in file.parse(FORMS[form]).peers.items()}
    for verb, name, what in series:
        if verb == "give":
            policy.give(IDS[name], name, what)
            peers[name] = what
        elif verb == "revoke" and name != "local":
            policy.revoke(IDS[name])
            peers.pop(name, None)
            rules = [rule for rule in rules if rule.get("peer") != name]
        elif verb == "add":
            rule = {"effect": "allow", "command": what} | ({"peer": name} if name in peers else {})
            policy.add_rule(rule)
            rules += [] if rule in rules else [rule]
        text = policy_text(file)
        assert {name: peer.grant for name, peer in file.parse(text).peers.items()} == peers
        assert tomllib.loads(text).get("rules", []) == rules
        assert {*re.findall(r"(?m)^ *(#.*)", FORMS[form])} <= {*re.findall(r"#.*", text)}
