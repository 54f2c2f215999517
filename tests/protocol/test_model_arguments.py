import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from meshd_protocol import tools
from meshd_protocol.model_arguments import as_meant


@pytest.mark.parametrize(
    ("tool", "typed", "meant"),
    [
        ("read_file", {"first_line": "2", "lines": 3.0}, {"first_line": 2, "lines": 3}),
        ("read_file", {"lines": "", "offset": "None", "max_bytes": None}, {}),
        ("grep", {"ignore_case": "True", "literal": 0}, {"ignore_case": True, "literal": False}),
        ("grep", {"query": 404}, {"pattern": "404"}),
        ("run", {"cmd": "ls", "env": '{"A": "b"}'}, {"command": "ls", "env": {"A": "b"}}),
        ("git_commit", {"paths": "a b"}, {"paths": ["a b"]}),
        ("git_commit", {"paths": '["a", "b"]'}, {"paths": ["a", "b"]}),
        ("edit_file", {"file_path": "a", "new_string": ""}, {"path": "a", "new": ""}),
    ],
)
def test_a_plain_meaning_is_taken(tool, typed, meant):
    taken = as_meant(typed, tools.schema(tools.TOOLS[tool].arguments))
    assert json.dumps(taken, sort_keys=True) == json.dumps(meant, sort_keys=True)


@pytest.mark.parametrize(
    "typed",
    [
        {"sandbox": "maybe", "network": 2},
        {"timeout": "NaN"},
        {"timeout": "1e999"},
        {"timeout": "true"},
        {"command": 1.50},
        {"command": "null"},
        {"command": "ls", "cmd": "rm"},
    ],
)
def test_anything_else_is_left_for_the_tool_to_judge(typed):
    assert as_meant(typed, tools.schema(tools.Run)) == typed


@given(st.text(), st.text())
def test_text_is_never_changed(path, content):
    typed = {"path": path, "content": content}
    assert as_meant(typed, tools.schema(tools.WriteFile)) == typed


@pytest.mark.parametrize(
    "declared", [{"type": ["string", "null"]}, {"anyOf": [{"type": "string"}, {"type": "null"}]}]
)
def test_null_stays_where_the_tool_takes_it(declared):
    schema = {"properties": {"assignee": declared}, "required": []}
    assert as_meant({"assignee": None}, schema) == {"assignee": None}
