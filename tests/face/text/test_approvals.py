"""What a card says."""

import pytest
from attrs import evolve
from hypothesis import given
from hypothesis import strategies as st

from meshd_nodes.face.pending import PendingCall
from meshd_nodes.face.text.approvals import change_first, content, describe
from meshd_protocol.messages.approvals import Pending, Source
from meshd_protocol.messages.runs import Call


def card(tool, args, **more):
    pending = Pending("id", "laptop", Call("c1", tool, args, "model"), "of a rule", 600, **more)
    return PendingCall("study", pending)


@pytest.mark.parametrize("hand_says", [{"git": True, "needs_person": True}, {}])
def test_a_command_that_may_write_git_says_what_that_risks(hand_says):
    call = card("run", {"command": "git rebase", "git": True}, sandboxed=True, **hand_says)
    assert "plant hooks or settings that git or an editor later runs outside" in describe(call)
    command, where = change_first(call).splitlines()[:2]
    assert command.startswith("| git rebase") and "MAY PLANT GIT HOOKS" in where
    assert not call.may_last


def test_a_private_address_is_said_to_need_a_rule():
    hosts = ["10.77.0.3:8080", "example.org", "1.1.1.1"]
    call = card("run", {"command": "make", "hosts": hosts}, sandboxed=True, hosts=hosts)
    assert "A private address (10.77.0.3:8080) is open only if a rule names it" in describe(call)


@pytest.mark.parametrize("tool", ["run", "agent.claude"])
def test_a_private_address_that_the_owner_has_opened_is_not_called_closed(tool):
    call = card(tool, {"command": "make"}, sandboxed=True, hosts=["10.77.0.3:8080"])
    assert "ONLINE only to 10.77.0.3:8080" in describe(call) and "private" not in describe(call)


def test_a_read_says_where_the_content_goes():
    call = card("read_file", {"path": ".env", "first_line": 2}, folder="/p/.env", may_last=False)
    assert content(call) == ["Reads .env (first_line: 2)"]
    assert "Path: /p/.env\n  What it reads goes to the model" in describe(call)
    assert not call.may_last


@pytest.mark.parametrize(("encoding", "named"), [("utf-16", True), ("base64", False)])
def test_a_write_names_its_encoding_in_the_first_lines(encoding, named):
    call = card("write_file", {"path": "f", "content": "", "encoding": encoding}, preview="+a")
    assert (f"AS {encoding}" in change_first(call).splitlines()[1]) == named


def test_a_card_with_no_preview_shows_every_argument_as_text():
    edit = card("edit_file", {"path": "f", "old": "a\nb", "new": "c", "all": True})
    assert content(edit) == ["Changes such a passage in f (all: True):", "-a", "-b", "+c"]
    commit = card("git_commit", {"message": "Mend it", "branch": "fix"}, folder="/p")
    assert content(commit) == ["Commits (branch: fix) with the message:", "Mend it"]
    assert "Folder: /p" in describe(commit)


@given(st.text("\n\r\u2028 x", max_size=300))
def test_no_command_pushes_itself_or_its_risk_out_of_the_first_lines(padding):
    line = f"true{padding}rm -r ."
    call = card("run", {"command": line}, preview=line, sandboxed=False)
    command, where = change_first(call).splitlines()[:2]
    assert command.endswith("rm -r .") or "more characters below] true" in command
    assert where == "run on study, NOT SANDBOXED and offline"


@pytest.mark.parametrize(
    ("mind", "who", "says"), [("local", "meshd", ""), ("laptop", "A model", "laptop says: ")]
)
def test_only_this_devices_mind_is_believed_that_a_step_is_meshds_own(mind, who, says):
    source = Source(mind, "abc", "Speed\nup", "It makes a tree.", own_step=True)
    lines = describe(evolve(card("run", {"command": "git clone"}), source=source)).splitlines()
    assert lines[0] == f"c1  {who} on laptop wants to call run on study"
    assert (
        lines[1].startswith("  Conversation: abc  Speed")
        and lines[2] == f"  {says}It makes a tree."
    )
