"""Lines and pages in every text encoding that Python has."""

import pkgutil
from encodings import __path__ as encodings_path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from meshd_nodes.hand.tools.text.encodings import TextDecoder
from meshd_protocol.tools import ReadFile
from meshd_protocol.wire.convert import ShapeError


def is_taken(encoding):
    try:
        return ReadFile("f", encoding=encoding).encoding != "base64"
    except ShapeError:
        return False


ENCODINGS = [each.name for each in pkgutil.iter_modules(encodings_path) if is_taken(each.name)]
# In UTF-16, U+0A0A and U+010A hold the byte of a line end.
texts = st.text("aé€я東京한😀\u0a0a\u010a\r\n\n", max_size=30)


def test_the_codecs_for_text_are_taken_and_no_others():
    assert {"utf_16", "utf_32_be", "cp037", "shift_jis", "iso2022_jp", "utf_7"} < set(ENCODINGS)
    assert not any(map(is_taken, ["zlib", "rot13", "hex", "punycode", "undefined", "", "a\0"]))


@pytest.mark.parametrize("encoding", ENCODINGS)
@settings(max_examples=10)
@given(texts, st.integers(1, 9), st.integers(1, 4))
def test_lines_and_pages_are_those_of_the_text(encoding, text, size, lines):
    text = (data := text.encode(encoding, "ignore")).decode(encoding)
    chunks = [data[start : start + size] for start in range(0, len(data), size)]
    head = b"".join((decoder := TextDecoder(encoding)).take_lines(chunks, lines))
    rest = "".join(text.split("\n", lines)[lines:])
    assert decoder.text(data[len(head) :]) == rest
    assert TextDecoder(encoding).text(head) + rest == text

    pages, offset = [], 0
    while offset < len(data):
        (decoder := TextDecoder(encoding)).skip(chunks, offset)
        most = size + 3
        while offset + most < len(data) and not decoder.last_boundary(data[offset:][:most]):
            most += 1
        page = data[offset:][:most]
        if offset + most < len(data):
            page = page[: decoder.last_boundary(page)]
        pages.append(decoder.text(page))
        offset += len(page)
    assert "".join(pages) == text
