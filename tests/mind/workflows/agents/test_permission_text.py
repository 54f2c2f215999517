"""An agent's request for permission is plain lines that leave nothing out."""

from hypothesis import given
from hypothesis import strategies as st

from meshd_nodes.face.pending import PendingCall
from meshd_nodes.face.text.approvals import content
from meshd_nodes.mind.workflows.agents.permission_text import in_words
from meshd_protocol.messages.approvals import Pending
from meshd_protocol.messages.runs import Call
from meshd_protocol.text import one_line

texts = st.text(st.sampled_from("ab :\n\r\x1b\u202e\ud800"), max_size=8)


def test_every_part_of_a_request_is_shown():
    call = {
        "title": "Tidy up",
        "kind": "execute",
        "rawInput": {"script": 'cd "a b"\nrm -r c', "argv": ["rm", "", "x "], "env": {}, "n": None},
        "locations": [{"path": "/a", "line": 0}, {"path": "/b"}],
        "content": [
            {"type": "diff", "path": "/a", "oldText": "one\ntwo\n", "newText": "one\n2\n"},
            {"type": "diff", "path": "/b", "newText": ""},
            {"type": "content", "content": {"type": "text", "text": "It is safe."}},
            {"type": "terminal", "terminalId": "t"},
        ],
    }
    assert in_words(call).split("\n") == [
        *("Tidy up", "Kind: execute", "Input:"),
        *("  script:", '    > cd "a b"', "    > rm -r c"),
        *("  argv:", "    - rm", '    - ""', '    - "x "', "  env: {}", "  n: null"),
        *("File: /a, line 0", "File: /b"),
        *("Change /a:", "  > @@ -1,2 +1,2 @@", "  >  one", "  > -two", "  > +2"),
        *('Write /b: ""', "It says: It is safe."),
        *("Attached:", "  type: terminal", "  terminalId: t"),
    ]


@given(texts, texts, texts)
def test_an_agents_text_is_all_there_and_poses_as_nothing_else(title, key, value):
    call = {"title": title, "rawInput": {key: value}, "locations": [{"path": value}]}
    _, *lines = in_words(call).split("\n")
    assert all(map(str.isprintable, in_words(call).split("\n")))
    assert [line.partition(":")[0] for line in lines if line[0] != " "] == ["Input", "File"]
    assert "\n".join(lines).count("a") >= one_line(key + value).count("a")


def test_a_face_shows_it_from_the_signed_arguments_and_hides_none():
    args = {"step": "permission", "text": "Run\nInput: \x1b[2J", "cwd": "site", "odd": [1]}
    pending = Pending("id", "laptop", Call("c1", "agent.coder", args), "of a rule", 600)
    assert content(PendingCall("study", pending)) == [
        "The agent coder, which is running, asks for permission (cwd: site, odd: [1]):",
        *("Run", "Input: \\x1b[2J"),
    ]
