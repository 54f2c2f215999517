"""The Mind's deny rules match words and names, never substrings."""

import pytest

from meshd import MeshError
from meshd_nodes.mind.hands.deny_rules import check
from meshd_nodes.mind.settings import Deny

PUSH, KEYS = Deny(command="git push"), Deny(path="keys/*.pem")


@pytest.mark.parametrize(
    ("rule", "tool", "args", "denied"),
    [
        (Deny(device="NAS", tool="write_*"), "write_file", {}, True),
        (Deny(device="nas", tool="write_*"), "read_file", {}, False),
        (Deny(tool="write_file"), "edit_file", {}, True),
        (Deny(device="study"), "info", {}, False),
        (PUSH, "run", {"command": "make && /usr/bin/git -C site 'push' origin"}, True),
        (PUSH, "run", {"command": "git status; echo git push"}, False),
        (PUSH, "run", {"command": "git $(echo push)"}, True),
        (PUSH, "run", {"command": "sh -c 'git push'"}, True),
        (PUSH, "run", {"command": "trap '' TERM && git status"}, False),
        (Deny(command="trap"), "run", {"command": "trap '' TERM && git status"}, True),
        (PUSH, "run", {"command": "trap 'git push' EXIT"}, True),
        (PUSH, "run", {"command": "trap '' $(git push)"}, True),
        (PUSH, "read_file", {"path": "git push"}, False),
        (KEYS, "read_file", {"path": "/srv/KEYS/x/../a.pem"}, True),
        (KEYS, "read_file", {"path": "monkeys/a.pem"}, False),
        (KEYS, "run", {"command": "cat < a.pem", "cwd": "keys"}, True),
        (KEYS, "run", {"command": "curl --cert=keys/a.pem"}, True),
        (KEYS, "run", {"command": "cat k*/*"}, True),
        (KEYS, "run", {"command": "cd keys && cat a.pem"}, True),
        (KEYS, "run", {"command": "cd site && ls keys"}, False),
    ],
)
def test_a_rule_denies_what_it_names_and_what_cannot_be_read(rule, tool, args, denied):
    try:
        check([rule], ["nas"], tool, args)
    except MeshError as error:
        assert denied, error
    else:
        assert not denied


@pytest.mark.parametrize("keys", [{}, {"tool": "rn"}, {"path": "~/keys"}, {"command": "git 'push"}])
def test_a_rule_that_could_not_work_is_refused(keys):
    with pytest.raises(MeshError):
        Deny(**keys)
