"""No path leaves a shared folder, and no entry leaves a copy."""

import os
import shutil

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from meshd_nodes.files.destination import CopyOrder
from meshd_nodes.files.opening import Cursor, open_file
from meshd_nodes.files.receiving import Rights, receive
from meshd_nodes.files.selection import CopyOptions
from meshd_nodes.platforms.linux import descriptors
from meshd_protocol.errors import MeshError
from meshd_protocol.wire import copy
from meshd_protocol.wire.copy import Entry, EntryDecoder, encode
from tests.devices import pair


def contents(top, but):
    return {
        os.path.join(folder, name): os.lstat(os.path.join(folder, name)).st_ctime_ns
        for folder, folders, files in os.walk(top)
        for name in (*folders, *files)
        if not f"{folder}/{name}/".startswith(f"{but}/")
    }


@pytest.fixture(scope="module")
def worker(module_device):
    """A Hand whose shared folder is full of ways out, and a caller that may work in it."""
    hand, caller = module_device("hand"), module_device("caller")
    pair(caller, hand, "work")
    for folder in (hand.home, hand.home / "shared-old"):
        folder.mkdir(exist_ok=True)
        (folder / "f").write_text("private")
        (folder / "private-name").touch()
    (hand.shared / "d").mkdir()
    links = {"up": "..", "d/back": "..", "far": hand.home / "f", "none": "../new", "loop": "loop"}
    for name, target in links.items():
        (hand.shared / name).symlink_to(target)
    with caller.connect() as mesh:
        yield hand, caller, mesh


steps = [
    "..",
    ".",
    "",
    "d",
    "f",
    "new",
    "up",
    "back",
    "far",
    "none",
    "loop",
    "shared",
    "shared-old",
]


@settings(max_examples=60)
@given(st.sampled_from(["", "~/", "HOME/"]), st.lists(st.sampled_from(steps), max_size=5))
@example("", ["..", "f"])
@example("HOME/", ["shared-old", "f"])
@example("", ["loop", "..", "up", "f"])
@example("", ["loop", "..", "far"])
@example("", ["new", "..", "none"])
def test_no_path_leaves_a_shared_folder(worker, start, names):
    hand, caller, mesh = worker
    path = start.replace("HOME", str(hand.home)) + "/".join(names).lstrip("/")
    before, fetched = contents(hand.home, but=hand.shared), caller.home / "fetched"
    shutil.rmtree(fetched, ignore_errors=True)
    fetched.mkdir()
    (caller.home / "f").write_text("sent")
    for tool, args in (
        ("read_file", {}),
        ("list_dir", {}),
        ("grep", {"pattern": "priv"}),
        ("edit_file", {"old": "private", "new": "x"}),
        ("write_file", {"content": "x"}),
    ):
        done = mesh.call("hand", tool, path=path, **args)
        assert "private" not in str(done.result)
        assert not done.error or done.error.code != "internal"
    mesh.copy(caller.home / "f", f"hand:{path}")
    mesh.copy(f"hand:{path}", fetched, recursive=True)
    assert not any(each.is_file() and each.read_text() == "private" for each in fetched.rglob("*"))
    assert contents(hand.home, but=hand.shared) == before


@pytest.fixture(params=["this kernel", "one without openat2"])
def either_kernel(request, monkeypatch):
    if request.param != "this kernel":
        monkeypatch.setattr(descriptors, "_OPENAT2", -1)


def test_a_link_that_appears_after_the_verdict_is_not_followed(tmp_path, either_kernel):
    (tmp_path / "real/inner").mkdir(parents=True)
    (tmp_path / "real/f").touch()
    (tmp_path / "real/inner/f").touch()
    (tmp_path / "swapped").symlink_to("real")
    (tmp_path / "real/g").symlink_to("f")
    for path in ("swapped/f", "swapped/inner/f", "real/g"):
        with pytest.raises((OSError, MeshError)), Cursor() as cursor:
            open_file(*cursor.at(f"{tmp_path}/{path}"))


def test_a_folder_is_opened_by_its_whole_path_and_no_program_inherits_it(tmp_path, either_kernel):
    (inner := tmp_path / "é/inner").mkdir(parents=True)
    with Cursor() as cursor:
        folder, _ = cursor.at(f"{inner}/f")
        assert os.path.samestat(os.fstat(folder), inner.stat())
        assert not os.get_inheritable(folder)
        with pytest.raises(ValueError, match="null"):
            cursor.at(f"{inner}\0more/f")


class ScriptedSender:
    """Offers whatever it is told to, and sends each file that is wanted."""

    def __init__(self, entries):
        self._said = [encode(copy.OFFER, entries)]

    def read(self):
        said, self._said = self._said, []
        return said

    def write(self, chunks):
        for kind, body in EntryDecoder().feed(b"".join(chunks)):
            if kind == copy.WANT:
                file = encode(copy.FILE, 0, 1, 0o644, 0) + copy.data_header(1) + b"x"
                self._said = [(file + encode(copy.WHOLE)) * len(body[1]) + encode(copy.END)]

    def check(self):
        pass


def deliver(pipe, folder):
    return receive(pipe, str(folder), CopyOrder(".", ["top"], CopyOptions(True)), Rights())


def paths(first):
    rest = st.lists(st.sampled_from(["a", "a", "b", "b", "..", "..", ".", ""]), max_size=3)
    return st.builds(lambda one, more: "/".join([one, *more]), st.sampled_from(first), rest)


entries = st.builds(
    lambda path, kind, target: Entry(path, kind, 0o755, 0, 1, 0, target),
    paths(["top"] * 6 + ["..", ".", "other", "OUT"]),
    st.sampled_from(["file", "folder", "link"]),
    paths(["..", "a", "b", ".", "OUT"]),
)


@settings(max_examples=150)
@given(st.lists(entries, max_size=8))
@example([Entry("../x", "file", 0o644, 0)])
@example(
    [
        Entry("top/a", "folder", 0o755, 0),
        Entry("top/b", "link", 0, 0, detail="a/up/.."),
        Entry("top/a/up", "link", 0, 0, detail=".."),
        Entry("top/b/x", "file", 0o644, 0),
    ]
)
def test_nothing_that_a_sender_offers_leaves_the_copy(tmp_path_factory, offered):
    root = tmp_path_factory.mktemp("copy")
    (top := root / "1/2/3/into/top").mkdir(parents=True)
    before = contents(root, but=top)
    offered = [
        each._replace(
            path=each.path.replace("OUT", str(root)), detail=each.detail.replace("OUT", str(root))
        )
        for each in offered
    ]
    deliver(ScriptedSender([Entry("top", "folder", 0o755, 0), *offered]), top.parent)
    assert contents(root, but=top) == before
    for link in contents(top, but=root / "none"):
        assert f"{os.path.realpath(link)}/".startswith(f"{top}/")


@pytest.mark.parametrize(
    "stream",
    [
        b"",
        b"GET / HTTP/1.1\r\n",
        encode(copy.OFFER, [["top", "file"]]),
        encode(copy.WHOLE),
        encode(copy.OFFER, [Entry("top", "file", 0o644, 0)]) + encode(copy.END),
        encode(copy.OFFER, [Entry("top", "file", 0o644, 0)]) + encode(copy.SAME),
        encode(copy.OFFER, [Entry("top", "file", 0o644, 0)]) + encode(copy.FILE, 0, 5, 0, 0),
    ],
)
def test_a_broken_stream_is_an_error_and_leaves_nothing(tmp_path, stream):
    sender = ScriptedSender([])
    sender._said, sender.write = [stream], lambda chunks: None
    with pytest.raises(MeshError, match="other end"):
        deliver(sender, tmp_path)
    assert os.listdir(tmp_path) == []


@given(st.lists(st.binary(max_size=20)), st.lists(st.integers(0, 200)))
def test_the_stream_decodes_the_same_however_it_is_cut(pieces, cuts):
    stream = encode(copy.DROP, "code", "why")
    stream += b"".join(copy.data_header(len(each)) + each for each in pieces)
    stream += encode(copy.END)
    decoder, ends = EntryDecoder(), [0, *sorted(cuts), len(stream) + 200]
    heard = [each for cut in map(slice, ends, ends[1:]) for each in decoder.feed(stream[cut])]
    assert (heard[0], heard[-1]) == ((copy.DROP, ["code", "why"]), (copy.END, []))
    assert b"".join(body for _, body in heard[1:-1]) == b"".join(pieces)
