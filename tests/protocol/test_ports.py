from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from meshd_protocol.errors import MeshError
from meshd_protocol.ports import parse_map


@pytest.mark.parametrize(
    ("text", "listen", "target"),
    [
        ("3000", "localhost:3000", "localhost:3000"),
        ("0:3000", "localhost:0", "localhost:3000"),
        ("db.lan:5432", "localhost:5432", "db.lan:5432"),
        ("10.0.0.5:80", "localhost:80", "10.0.0.5:80"),
        ("81:[::1]:80", "localhost:81", "[::1]:80"),
        ("0.0.0.0:81:80", "0.0.0.0:81", "localhost:80"),
        ("[::]:81:web:80", "[::]:81", "web:80"),
        ("*:81:80", "*:81", "localhost:80"),
        ("81:/run/a:b", "localhost:81", "/run/a:b"),
        ("/tmp/a:db:80", "/tmp/a", "db:80"),
    ],
)
def test_each_way_to_write_a_port(text, listen, target):
    assert parse_map(text) == (listen, target)


@pytest.mark.parametrize(
    "text",
    ["", "0", "65536", "70000:80", "web", "::1:80", "*:80", "1:2:3", "/a", "a b:80", "http://a:80"],
)
def test_a_wrong_port_is_named(text):
    with pytest.raises(MeshError, match=r"^'.*' (is not|needs)"):
        parse_map(text)


@given(st.text("019:[]/*.aé\n", max_size=14))
def test_what_is_read_can_be_written_out_and_read_again(text):
    found = None
    with suppress(MeshError):
        found = parse_map(text)
    assert found is None or parse_map(":".join(found)) == found
