import json

from hypothesis import given
from hypothesis import strategies as st

from meshd_nodes.hand.tools.mcp.long_lines import END_KEPT, answered_id

INNER = {"id": 5, "text": '"id": 6}' * 1000, "result": {"jsonrpc": "2.0", "id": 7}}


@given(
    st.permutations(["jsonrpc", "id", "body"]),
    st.sampled_from(["result", "error", "params"]),
    st.integers(0, 10**9) | st.just("a-1"),
    st.sampled_from([(",", ":"), (", ", ": ")]),
    st.sampled_from(["", "Listening on {stdio}"]),
)
def test_only_the_id_of_the_answer_itself_counts(order, kind, id, separators, banner):
    members = {"jsonrpc": ("jsonrpc", "2.0"), "id": ("id", id), "body": (kind, INNER)}
    message = json.dumps(dict(map(members.get, order)), separators=separators)
    line = f"{banner}{message}\r".encode()
    assert answered_id(line[:END_KEPT], line[-END_KEPT:]) == (None if kind == "params" else id)
