import pytest

from meshd_nodes.hand.tools.mcp.arguments import validate
from meshd_protocol.errors import MeshError

POINT = {"type": "object", "properties": {"x": {"type": "number"}}}


def holding(schema, **more):
    return {"type": "object", "properties": {"it": schema}, **more}


@pytest.mark.parametrize(
    ("schema", "args", "passes"),
    [
        ({"type": "object"}, {"y": 1}, False),
        ({**POINT, "additionalProperties": True}, {"y": 1}, True),
        ({"allOf": [POINT, {"properties": {"y": {}}}]}, {"x": 1, "y": 1}, True),
        (holding({"type": "object"}), {"it": {"y": 1}}, True),
        (holding({"type": "array", "items": POINT}), {"it": [{"x": 1}, {"y": 1}]}, False),
        (holding({"additionalProperties": POINT}), {"it": {"any": {"y": 1}}}, False),
        (holding({"$ref": "#"}), {"it": {"it": {}}}, True),
        (holding({"$ref": "#"}), {"it": {"y": {}}}, False),
        (POINT, {"x": float("nan")}, False),
        (holding({}), {"it": b"bytes"}, False),
        (holding({}), {"it": "\udcff"}, False),
    ],
)
def test_only_json_with_declared_keys_passes(schema, args, passes):
    if passes:
        assert validate("a.b", schema, args) is None
    else:
        with pytest.raises(MeshError, match=r"Wrong arguments for a\.b"):
            validate("a.b", schema, args)


@pytest.mark.parametrize("inner", [{"type": "nonsense"}, {"$ref": "#/nowhere"}, {"anyOf": 3}])
def test_a_broken_schema_is_the_servers_fault(inner):
    with pytest.raises(MeshError, match="schema that cannot be used"):
        validate("a.b", holding(inner), {"it": {}})


def test_a_reference_to_another_document_is_not_followed(tmp_path):
    (tmp_path / "any.json").write_text("{}")
    with pytest.raises(MeshError, match="schema that cannot be used"):
        validate("a.b", holding({"$ref": (tmp_path / "any.json").as_uri()}), {"it": 1})
