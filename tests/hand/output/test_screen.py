"""A redraw must leave tmux as the whole output does."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from meshd_nodes.hand.output.screen import Screen
from meshd_nodes.hand.output.spool import Spool
from meshd_protocol.modes import Modes
from meshd_protocol.wire.frames import MAX_CHUNK
from tests.tmux import Tmux

LINES = b"".join(b"\x1b[3%dm%d \xe6\x97\xa5\x1b[m\r\n" % (n % 8, n) for n in range(20_000))
BAR = b"".join(b"\r%d of many" % n for n in range(50_000))
EDITOR = b"\x1b[?1049h\x1b[?1h\x1b=\x1b[?1006;1002h\x1b[H\x1b[2J\x1b[7mtitle\x1b[m\x1b[9;5Htext"
QUIT = b"\x1b[?1006;1002l\x1b[?1l\x1b>\x1b[?1049l"
OUTPUTS = {
    "a prompt": (b"$ ls\r\na b\r\n$ ec", b"ho"),
    "hours of lines": (b"\x1b[?25l" + LINES, b"more"),
    "a progress bar": (b"$ fetch\r\nfrom afar\r\n" + BAR, b"\r\ndone"),
    "a progress bar that ended": (b"$ fetch\r\n" + BAR + b"\r\n$ ", b""),
    "an editor, and the shell beneath": (LINES + b"$ edit\r\n" + EDITOR, QUIT + b"$ "),
    "an editor that has quit": (b"$ edit\r\n" + EDITOR + LINES + QUIT + b"$ ", b""),
    "a status line": (b"\x1b[1;23r" + LINES + b"\x1b7\x1b[24;1Hstatus\x1b8", b"a\r\nb\r\n"),
    "a reset": (b"old\r\n\x1b[?25l\x1b[?1000h\x1bcnew", b""),
    "half a sequence": (b"a\x1b[3", b"1mred"),
    "half a switch": (b"a\x1b[?10", b"49hb"),
    "half a character": (b"\x1b[?25la\xe6\x97", b"\xa5"),
}


def screen_of(output, step=4096):
    spool = Spool("", 1)
    for start in range(0, len(output), step):
        spool.tail.append(output[start : start + step])
    screen = Screen(spool)
    while not screen.read_on():
        pass
    return screen


@pytest.fixture(scope="module")
def tmux(tmp_path_factory):
    yield (server := Tmux(tmp_path_factory.mktemp("tmux")))
    server.close()


@pytest.mark.needs("tmux")
@pytest.mark.parametrize("case", OUTPUTS)
def test_a_redraw_shows_the_same_and_goes_on_the_same(tmux, tmp_path, case):
    def picture(name, output):
        (tmp_path / name).write_bytes(output)
        return tmux.pane("cat", tmp_path / name).ended().picture()

    before, after = OUTPUTS[case]
    redraw = screen_of(before).redraw(24)
    assert len(redraw.data) <= MAX_CHUNK
    if redraw.offset == len(before):
        assert picture("redrawn", redraw.data) == picture("before", before)
    rest = (before + after)[redraw.offset :]
    assert picture("resumed", redraw.data + rest) == picture("whole", before + after)


@pytest.mark.parametrize(
    "act",
    [
        *(b"\x1b[6n", b"\x1b[c", b"\x1b[>c", b"\x1b[?u", b"\x1b[14t", b"\x1b[?2026$p", b"\x1bZ"),
        *(b"\x1b]52;c;c2VjcmV0\x07", b"\x1b]11;?\x1b\\", b"\x1bP+q544e\x1b\\", b"\x07", b"\x1b[3J"),
    ],
)
def test_what_asks_or_acts_is_not_done_again(act):
    assert screen_of(b"a" + act + b"b").redraw(24).data == screen_of(b"ab").redraw(24).data


PIECES = st.lists(
    st.sampled_from(
        [
            *(EDITOR, QUIT, b"text\r\n", b"\x1b[?47h", b"\x1b[?2004h", b"\x1b[?25l", b"\x1b[2;9r"),
            *(b"\x1b[>1u", b"\x1b[<u", b"\x1b[=5u", b"\x1b[>4;2m", b"\x1b[5 q", b"\x1b(0"),
            *(b"\x1b[4h", b"\x1b[?7l", b"\x1b[?1003h", b"\x1b[!p", b"\x1bc"),
        ]
    )
).map(b"".join)


def modes_set_by(output):
    modes = Modes()
    modes.feed(output)
    return modes, {name: value for name, value in modes.settings.items() if value}


@given(PIECES, st.integers(1, 9))
def test_modes_are_restored_and_put_back_however_the_output_was_cut(output, step):
    redraw = screen_of(output, step).redraw(24)
    assert redraw == screen_of(output).redraw(24)
    modes, restored = modes_set_by(redraw.data)
    assert restored.keys() == modes_set_by(output)[1].keys()
    assert modes_set_by(redraw.data + modes.change_to({}))[1] == {}


@given(st.lists(st.sampled_from([*b"\x1b\x1b[[?;01489hlrumq <=>(]\x07\n\xe6"])).map(bytes))
def test_any_output_can_be_redrawn(output):
    assert screen_of(output, 3).redraw(24).offset <= len(output)
