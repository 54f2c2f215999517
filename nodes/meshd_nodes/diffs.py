"""Showing a change as a diff."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import Match, SequenceMatcher
from io import BytesIO
from typing import Final

_CONTEXT: Final = 3
_COMPARED_PAIRS: Final = 1000**2  # Of lines, in one diff. difflib is quadratic, or worse.


def shared_ends(old: Sequence[object], new: Sequence[object]) -> tuple[int, int]:
    """How many items the two have in common at their start, and in the rest at their end."""
    most = min(len(old), len(new))
    head = next((n for n in range(most) if old[n] != new[n]), most)
    return head, next((n for n in range(most - head) if old[~n] != new[~n]), most - head)


def diff(before: bytes, after: bytes) -> str:
    """The hunks of a unified diff. The work is bounded: a huge change shows as replaced whole."""
    old, new = BytesIO(before).readlines(), BytesIO(after).readlines()
    lines = []
    for steps in _Matcher(old, new).get_grouped_opcodes(_CONTEXT):
        (_, start, _, new_start, _), (_, _, end, _, new_end) = steps[0], steps[-1]
        lines.append(f"@@ -{_range(start, end)} +{_range(new_start, new_end)} @@\n")
        for kind, start, end, new_start, new_end in steps:
            lines += _marked(" " if kind == "equal" else "-", old[start:end])
            if kind != "equal":
                lines += _marked("+", new[new_start:new_end])
    return "".join(lines)


def merged(base: bytes, ours: bytes, theirs: bytes) -> bytes | None:
    """`base` with the edits of both. None if they change the same lines, or add at one place."""
    old, edits = BytesIO(base).readlines(), set[tuple[int, int, bytes]]()
    for new in (BytesIO(ours).readlines(), BytesIO(theirs).readlines()):
        for kind, start, end, new_start, new_end in _Matcher(old, new).get_opcodes():
            if kind != "equal":
                edits.add((start, end, b"".join(new[new_start:new_end])))
    lines, at, last = list[bytes](), 0, -1
    for start, end, text in sorted(edits):
        if start < at or start == last:
            return None
        lines += [*old[at:start], text]
        at, last = end, start
    return b"".join(lines + old[at:])


def shortened(hunks: str, most: int) -> str:
    """At most `most` characters of a diff, and then a line that says what is left out."""
    if len(hunks) <= most:
        return hunks
    cut = hunks.rfind("\n", 0, most)
    removed, added = (hunks.count(f"\n{mark}", cut) for mark in "-+")
    left_out = f"NOT SHOWN: it also removes {removed:,} lines and adds {added:,}."
    return f"{hunks[: cut + 1]}{left_out}\n"


def _range(start: int, end: int) -> str:
    return str(end) if end - start == 1 else f"{min(start + 1, end)},{end - start}"


def _marked(mark: str, lines: list[bytes]) -> Iterator[str]:
    for line in lines:
        end = "" if line.endswith(b"\n") else "\n\\ No newline at the end\n"
        yield mark + line.decode(errors="surrogateescape") + end


class _Matcher(SequenceMatcher[bytes]):
    """Splits the files at lines that occur once in each, so that difflib compares short parts."""

    def __init__(self, old: list[bytes], new: list[bytes]) -> None:
        super().__init__(None, [], [])
        self._old, self._new = old, new
        self._pairs_left = _COMPARED_PAIRS

    def get_matching_blocks(self) -> list[Match]:
        old, new = self._old, self._new
        head, tail = shared_ends(old, new)
        ends = (len(old) - tail, len(new) - tail)
        anchors = _anchors(old[head : ends[0]], new[head : ends[1]])
        blocks, i, j = [Match(0, 0, head)], head, head
        for a, b, size in (*((a + head, b + head, 1) for a, b in anchors), (*ends, tail)):
            matches = self._matches(old[i:a], new[j:b])
            between = (Match(i + x, j + y, n) for x, y, n in matches if n)
            for block in (*between, Match(a, b, size)):
                last = blocks[-1]
                if (last.a + last.size, last.b + last.size) == (block.a, block.b):
                    blocks[-1] = Match(last.a, last.b, last.size + block.size)
                else:
                    blocks.append(block)
            i, j = a + size, b + size
        return blocks

    def _matches(self, old: list[bytes], new: list[bytes]) -> list[Match]:
        """The blocks that match. None are sought once the budget of comparisons is spent."""
        if old == new or not (old and new):
            return [Match(0, 0, min(len(old), len(new)))]
        if (pairs := len(old) * len(new)) > self._pairs_left:
            return []
        self._pairs_left -= pairs
        return SequenceMatcher(None, old, new).get_matching_blocks()


def _anchors(old: list[bytes], new: list[bytes]) -> list[tuple[int, int]]:
    """The places of as many lines as possible that occur once in each, and in the same order."""
    in_old, in_new = Counter(old), Counter(new)
    places = {line: at for at, line in enumerate(new) if in_old[line] == in_new[line] == 1}
    pairs = [(at, places[line]) for at, line in enumerate(old) if line in places]
    last: list[int] = []  # For each length, the pair that ends a chain of that length soonest.
    previous = []
    for index, (_, place) in enumerate(pairs):
        length = bisect_left(last, place, key=lambda each: pairs[each][1])
        previous.append(last[length - 1] if length else -1)
        last[length : length + 1] = [index]
    chain, index = [], last[-1] if last else -1
    while index >= 0:
        chain.append(pairs[index])
        index = previous[index]
    return chain[::-1]
