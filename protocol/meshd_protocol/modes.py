"""The modes that a program's output leaves a terminal in, and how to set them or put them back."""

import re
from typing import Final

ALTERNATE: Final = "alternate screen"
_MARGINS: Final = "margins"
_KEY_FLAGS: Final = "key flags"  # kitty's keyboard protocol, which is a stack.

# Each mode that is followed, and what puts it back. Key flags belong to the screen that they were
# set on, so they go before it.
_RESETS: Final = {
    _KEY_FLAGS: b"\x1b[<16u",
    ALTERNATE: b"\x1b[?1049l",
    _MARGINS: b"\x1b[r",
    "mouse": b"\x1b[?1003l\x1b[?1002l\x1b[?1000l",
    "keypad": b"\x1b>",
    "other keys": b"\x1b[>4m",
    "cursor shape": b"\x1b[0 q",
    "character set": b"\x1b(B",
    "insert": b"\x1b[4l",
    **{str(number): b"\x1b[?%dh" % number for number in (7, 25)},
    **{
        str(number): b"\x1b[?%dl" % number
        for number in (1, 5, 1004, 1005, 1006, 1015, 1016, 2004, 2026, 2031, 2048)
    },
}
_ALIASES: Final = {
    **dict.fromkeys(("47", "1047", "1049"), ALTERNATE),
    **dict.fromkeys(("1000", "1002", "1003"), "mouse"),
}
DRAWING: Final = frozenset((_MARGINS, "character set", "insert", "7"))  # They move or change text.

_CHANGE: Final = re.compile(
    rb"\x1b(?:[=>c]|\([0AB]|\[(?:\?[\d;]{1,64}[hl]|4[hl]|[\d;]{0,12}r|\d? q|!p"
    rb"|>4(?:;\d?)?m|[<=>][\d;]{0,8}u))"
)
_UNFINISHED: Final = re.compile(rb"\x1b(?:\(|\[[ -?]{0,66})?\Z")
_BY_LAST_BYTE: Final = {
    **dict.fromkeys(b"=>", "keypad"),
    **dict.fromkeys(b"0AB", "character set"),
    **dict.fromkeys(b"hl", "insert"),
    ord("r"): _MARGINS,
    ord("m"): "other keys",
    ord("q"): "cursor shape",
}
_ALSO_RESETS: Final = (b"\x1b[;r", b"\x1b[>4;m", b"\x1b[>4;0m", b"\x1b[ q")
_SOFT_RESET: Final = (*DRAWING, "keypad", "1", "25")


class Modes:
    """Follows a terminal's modes through its output, which may be cut anywhere."""

    def __init__(self) -> None:
        # For each mode that has been touched, what set it. Empty if it is as a terminal starts.
        self.settings: dict[str, bytes] = {}
        self._unfinished = b""

    def feed(self, data: bytes) -> list[tuple[int, int]]:
        """Take in more output. Returns the spans of it that switch between the two screens.

        A span starts below 0 if its sequence began in earlier output.
        """
        earlier, data = len(self._unfinished), self._unfinished + data
        if (last := data.rfind(b"\x1b")) < 0:
            return []
        self._unfinished = data[last:] if _UNFINISHED.match(data, last) else b""
        switches = []
        for change in _CHANGE.finditer(data):
            was_alternate = self.alternate
            self._apply(change[0])
            if self.alternate != was_alternate:
                switches.append((change.start() - earlier, change.end() - earlier))
        return switches

    def note_resize(self) -> None:
        """A terminal drops its margins when its size changes, and programs count on that."""
        self.settings[_MARGINS] = b""

    @property
    def alternate(self) -> bool:
        """Whether a full-screen program has the screen."""
        return bool(self.settings.get(ALTERNATE))

    def change_to(self, wanted: dict[str, bytes]) -> bytes:
        """What takes a terminal from these settings to others. With none, it puts all back."""
        changes = {
            name: wanted.get(name) or reset
            for name, reset in _RESETS.items()
            if wanted.get(name, b"") != self.settings.get(name, b"")
        }
        if _MARGINS in changes:  # Setting them moves the cursor.
            changes[_MARGINS] = b"\x1b7" + changes[_MARGINS] + b"\x1b8"
        return b"".join(changes.values())

    def _apply(self, sequence: bytes) -> None:
        if sequence.startswith(b"\x1b[?"):
            for number in sequence[3:-1].decode().split(";"):
                if (name := _ALIASES.get(number, number)) in _RESETS:
                    self._set(name, b"\x1b[?" + number.encode() + sequence[-1:])
        elif sequence == b"\x1bc":
            self.settings = dict.fromkeys(_RESETS, b"")
        elif sequence == b"\x1b[!p":
            self.settings |= dict.fromkeys(_SOFT_RESET, b"")
        elif sequence.endswith(b"u"):
            self._stack_key_flags(sequence)
        else:
            self._set(_BY_LAST_BYTE[sequence[-1]], sequence)

    def _set(self, name: str, sequence: bytes) -> None:
        is_off = name in _ALIASES.values() and sequence.endswith(b"l")
        is_reset = is_off or sequence == _RESETS[name] or sequence in _ALSO_RESETS
        self.settings[name] = b"" if is_reset else sequence

    def _stack_key_flags(self, sequence: bytes) -> None:
        stack = self.settings.get(_KEY_FLAGS, b"").split(b"u")[:-1]
        number = sequence[3:-1].partition(b";")[0]
        if sequence.startswith(b"\x1b[<"):
            del stack[-max(1, int(number or 1)) :]
        elif sequence.startswith(b"\x1b[>"):
            stack.append(b"\x1b[>" + number)
        else:
            stack[-1:] = [b"\x1b[>" + number] if len(stack) > 1 or int(number or 0) else []
        self.settings[_KEY_FLAGS] = b"".join(push + b"u" for push in stack[-16:])
