"""The file tools, called on a real Hand."""

import base64
import json
import os
import socket
import stat
from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.devices import eventually, pair

_numbers = count()


@pytest.fixture(scope="module")
def mesh(laptop, study):
    with laptop.connect() as mesh:
        yield mesh


@pytest.fixture
def folder(study):
    (folder := study.shared / f"case{next(_numbers)}").mkdir()
    return folder


@pytest.fixture(scope="module")
def call(mesh):
    return lambda tool, path, **args: mesh.call("study", tool, path=str(path), **args)


def refused(done, code, *words):
    assert done.error and done.error.code == code, done
    assert all(word in done.error.message for word in words), done.error


@pytest.mark.parametrize(
    "data", [b"", b"\xef\xbb\xbfa\r\nb\r\n", "é\x1b[2J\r".encode(), b"0123456789" * 2**20], ids=len
)
def test_a_file_read_into_another_is_the_same(laptop, folder, data):
    (folder / "f").write_bytes(data)
    done = laptop.cli("call", "study", "read_file", f"path={folder}/f", text=False, check=True)
    assert (done.stdout, done.stderr) == (data, b"")


def test_a_file_past_the_message_limit_is_refused_whole_and_read_in_parts(laptop, call, folder):
    (path := folder / "f").write_bytes(b"first\n" + b"x" * 20 * 2**20 + b"\nlast\n")
    done = laptop.cli("call", "study", "read_file", f"path={path}")
    assert (done.returncode, done.stdout) == (1, "") and "max_bytes" in done.stderr
    refused(call("read_file", path, lines=2), "too_large", "message_mib")
    assert call("read_file", path, first_line=3)["content"] == "last\n"
    page = call("read_file", path, first_line=2, max_bytes=10).result
    assert (page["content"], page["next_line"], page["next_offset"]) == ("x" * 10, None, 16)
    done = laptop.cli("call", "study", "read_file", f"path={path}", "lines=1", check=True)
    assert done.stdout == "first\n" and "first_line=2" in done.stderr


@settings(max_examples=40)
@given(
    st.text("aé😀\u010a\r\n", max_size=30),
    st.integers(4, 12),
    st.integers(1, 3),
    st.sampled_from(["utf-8", "utf-16", "gb18030"]),
)
def test_pages_add_up_to_the_file(study, call, text, max_bytes, lines, encoding):
    (path := study.shared / "paged").write_bytes(text.encode(encoding))
    for start, key, position, size in (
        ("offset", "next_offset", 0, {"max_bytes": max_bytes}),
        ("first_line", "next_line", 1, {"lines": lines}),
    ):
        pages = []
        while position is not None:
            page = call("read_file", path, encoding=encoding, **{start: position}, **size)
            pages.append(page["content"])
            position = page[key]
        assert "".join(pages) == text


@pytest.mark.parametrize(
    ("data", "cause"),
    [(b"\x7fELF\0", "binary"), ("hi".encode("utf-16"), "UTF-16"), (b"caf\xe9", "byte 3")],
)
def test_what_is_not_text_is_named_and_travels_as_base64(call, folder, data, cause):
    encoded = base64.b64encode(data).decode()
    assert call("write_file", folder / "f", content=encoded, encoding="base64")["created"]
    assert (folder / "f").read_bytes() == data
    refused(call("read_file", folder / "f"), "invalid", cause, "base64")
    assert call("read_file", folder / "f", encoding="base64")["content"] == encoded


@pytest.mark.parametrize("order", ["le", "be"])
def test_utf_16_as_powershell_writes_it_is_read_by_line(laptop, call, folder, order):
    text = "".join(f"\u0a0a línea {number}\r\n" for number in range(1, 20_001))
    (path := folder / "f").write_bytes(f"\ufeff{text}".encode(f"utf-16-{order}"))
    refused(call("read_file", path, first_line=2), "invalid", "encoding=utf-16")
    assert call("read_file", path, encoding="UTF16")["content"] == text
    page = call("read_file", path, encoding="utf-16", first_line=15_000, lines=1).result
    assert (page["content"], page["next_line"]) == ("\u0a0a línea 15000\r\n", 15_001)
    words = [f"path={path}", "encoding=utf-16", f"offset={page['next_offset']}", "lines=1"]
    assert laptop.cli("call", "study", "read_file", *words).stdout == "\u0a0a línea 15001\n"


@pytest.mark.parametrize("encoding", ["utf-16", "utf-8-sig", "shift_jis", "iso2022_jp"])
def test_text_is_written_and_read_in_the_encoding_that_is_named(call, folder, encoding):
    assert call("write_file", folder / "f", content="東京\n", encoding=encoding)["created"]
    assert (folder / "f").read_bytes() == "東京\n".encode(encoding)
    assert call("read_file", folder / "f", encoding=encoding)["content"] == "東京\n"


def test_a_wrong_encoding_is_refused_and_changes_nothing(call, folder):
    (path := folder / "f").write_bytes(b"+2AA-\n")  # Half a surrogate pair, in UTF-7.
    for encoding in ("utf-61", "zlib"):
        refused(call("read_file", path, encoding=encoding), "invalid", "text encoding")
        refused(call("write_file", path, content="x", encoding=encoding), "invalid", "encoding")
    refused(call("write_file", path, content="東京", encoding="cp1252"), "invalid", "cp1252")
    refused(call("read_file", path, encoding="utf-7"), "invalid", "not UTF-7")
    refused(call("read_file", path, encoding="utf-7", max_bytes=4), "invalid", "max_bytes")
    refused(call("read_file", path, encoding="utf-16", first_line=2), "invalid", "utf-16-le")
    assert path.read_bytes() == b"+2AA-\n"


@pytest.mark.parametrize(
    ("typed", "real"),
    [
        ("caf\xe9", "cafe\u0301"),
        ("Screenshot at 9.41 AM.png", "Screenshot at 9.41\u202fAM.png"),
        ("a\xa0b", "a b"),
        ('Bob\'s "plan" - 2', "Bob\u2019s \u201cplan\u201d \u2013 2"),
        ("readme.md", "\u200eREADME.md "),
        ("R\xe9sum\xe9s/cv", "Re\u0301sume\u0301s/CV"),
    ],
)
def test_a_name_that_only_looks_like_the_typed_one_is_offered(mesh, call, folder, typed, real):
    (folder / real).parent.mkdir(exist_ok=True)
    (folder / real).touch()
    for done in (
        call("read_file", folder / typed),
        call("list_dir", folder / typed),
        call("grep", folder / typed, pattern="x"),
        mesh.copy(f"study:{folder}/{typed}", folder / "copy"),
        mesh.copy(folder / typed, f"study:{folder}/copy"),
        mesh.copy(folder / real, f"study:{folder}/{typed}/copy"),
        mesh.copy(f"study:{folder}/{real}", folder / typed / "copy"),
    ):
        refused(done, "not_found", f"Did you mean '{folder}/{real}'", json.dumps(real)[1:-1])


@pytest.mark.parametrize("rule", [{}, {"tool": "list_dir"}, {"effect": "ask"}])
def test_a_name_that_the_policy_withholds_is_never_offered(mesh, study, call, folder, rule):
    for name in ("Bob\u2019s", "open\u2019s"):
        (folder / name).touch()
    (folder / "link\u2019s").symlink_to("Bob\u2019s")
    study.add_rule(**{"effect": "deny", "path": f"{folder}/Bob\u2019s", **rule})
    refused(call("read_file", folder / "open's"), "not_found", "open\u2019s")
    for typed in (folder / "Bob's", folder / "link's"):
        for done in (
            call("read_file", typed),
            call("grep", typed, pattern="x"),
            mesh.copy(f"study:{typed}", folder / "copy"),
            mesh.copy(folder / "open\u2019s", f"study:{typed}/copy"),
        ):
            assert done.error.code == "not_found" and "mean" not in done.error.message


def test_grep_leaves_out_what_git_ignores_and_says_so(laptop, call, folder):
    for name, text in (("node_modules/a/index.js", "needle\n" * 300), ("src/app.js", "needle")):
        (folder / name).parent.mkdir(parents=True)
        (folder / name).write_text(text)

    def paths(path=folder, **args):
        found = call("grep", path, pattern="needle", **args)
        return {each["path"].partition("/")[2] for each in found["matches"]}, found["ignored"]

    assert paths(glob="!node_modules") == ({"src/app.js"}, [])
    (folder / ".gitignore").write_text("node_modules/\nindex.js\n")
    assert paths() == ({"src/app.js"}, [f"{folder.name}/node_modules/"])
    for found in (paths(include_ignored=True), paths(folder / "node_modules/a")):
        assert found == ({"node_modules/a/index.js"}, [])
    told = laptop.cli("call", "study", "grep", "pattern=needle", f"path={folder}").stderr
    assert "node_modules/" in told and "include_ignored=true" in told
    found = laptop.cli("call", "study", "find_files", "name=app*", f"path={folder}").stdout
    assert found == f"{folder.name}/src/app.js\n"


def test_pipes_sockets_devices_and_folders_are_refused_by_kind(call, folder, monkeypatch):
    os.mkfifo(folder / "p")
    monkeypatch.chdir(folder)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("s")
    kinds = {folder / "p": "pipe", folder / "s": "socket", folder: "folder"}
    if os.geteuid() == 0:
        os.mknod(folder / "d", stat.S_IFCHR | 0o666, os.stat(os.devnull).st_rdev)
        kinds[folder / "d"] = "device"
    for path, kind in kinds.items():
        refused(call("read_file", path), "invalid", kind)
        refused(call("write_file", path, content="x"), "invalid", kind)
        refused(call("edit_file", path, old="x", new="y"), "invalid", kind)
    assert call("grep", folder, pattern="x")["matches"] == []
    listed = {each["kind"] for each in call("list_dir", folder)["entries"]}
    assert listed == set(kinds.values()) - {"folder"}


def test_a_write_makes_missing_folders_and_an_edit_does_not(call, folder):
    assert call("write_file", folder / "a/b" / ("n" * 255), content="x")["size"] == 1
    assert (folder / "a/b" / ("n" * 255)).read_text() == "x"
    refused(call("edit_file", folder / "c/f", old="x", new="y"), "not_found")
    refused(call("write_file", f"{folder}/d/", content="x"), "invalid", "folder")
    assert os.listdir(folder) == ["a"]


def test_an_edit_changes_only_the_edited_bytes_and_is_atomic(call, folder):
    before = b"\xef\xbb\xbfone\r\ntwo\r\ncaf\xe9"
    (path := folder / "f").write_bytes(before)
    path.chmod(0o751)
    if os.geteuid() == 0:
        os.chown(path, 1234, 4321)
    old = path.stat()
    with path.open("rb") as reader:
        assert call("edit_file", path, old="one\ntwo", new="one\n1.5\n2")["replaced"] == 1
        assert reader.read() == before
    assert path.read_bytes() == b"\xef\xbb\xbfone\r\n1.5\r\n2\r\ncaf\xe9"
    new = path.stat()
    assert (new.st_mode, new.st_uid, new.st_gid) == (old.st_mode, old.st_uid, old.st_gid)
    assert os.listdir(folder) == ["f"]


def test_an_edit_needs_one_match(call, folder):
    (path := folder / "f").write_text("x = 1\n\tx = 1\naaa\n")
    refused(call("edit_file", path, old="x = 1", new=""), "ambiguous", "lines 1, 2")
    refused(call("edit_file", path, old="aa", new=""), "ambiguous")
    refused(call("edit_file", path, old="    x = 1", new=""), "not_found", "tabs")
    refused(call("edit_file", path, old="", new="y"), "invalid", "write_file")
    assert call("edit_file", path, old="x", new="y", all=True)["replaced"] == 2
    assert path.read_text() == "y = 1\n\ty = 1\naaa\n"


def test_edits_of_one_file_at_once_all_count(mesh, folder):
    (path := folder / "f").write_text("".join(f"<{n}>" for n in range(20)))
    edits = [{"path": str(path), "old": f"<{n}>", "new": "."} for n in range(20)]
    for run in [mesh.start("study", "edit_file", edit) for edit in edits]:
        assert run.wait()["replaced"] == 1
    assert path.read_text() == "." * 20


def test_a_read_only_file_is_left_alone(call, folder):
    (path := folder / "f").write_text("kept")
    path.chmod(0o444)
    refused(call("write_file", path, content="x"), "denied", "read-only")
    refused(call("edit_file", path, old="kept", new="x"), "denied", "read-only")
    assert path.read_text() == "kept"


def test_a_write_follows_a_symbolic_link_and_parts_from_a_hard_one(call, study, folder):
    (outside := study.home / "hard").write_text("old")
    os.link(outside, folder / "f")
    (folder / "link").symlink_to("f")
    assert call("write_file", folder / "link", content="new")["other_links"] == 1
    assert (folder / "link").is_symlink()
    assert ((folder / "f").read_text(), outside.read_text()) == ("new", "old")


def test_odd_names_work_and_are_shown_as_text(laptop, call, folder):
    names = sorted([os.fsdecode(b"caf\xe9"), "two\nlines", "\x1b[2J", "-rf"])
    for name in names:
        assert call("write_file", folder / name, content="needle\x1b[1m")["created"]
    assert sorted(os.listdir(folder)) == names
    assert [each["name"] for each in call("list_dir", folder)["entries"]] == names
    for match in call("grep", folder, pattern="needle")["matches"]:
        assert call("read_file", match["path"])["content"] == match["text"]
    for words in (["list_dir"], ["grep", "pattern=needle"]):
        shown = laptop.cli("call", "study", *words, f"path={folder}", check=True).stdout
        assert len(shown.splitlines()) == 4 and "\x1b" not in shown and r"two\nlines" in shown


def test_a_listing_comes_in_pages(call, folder):
    for number in range(7):
        (folder / str(number)).touch()
    pages, after = [], ""
    while after is not None:
        page = call("list_dir", folder, after=after, limit=3)
        pages.append("".join(each["name"] for each in page["entries"]))
        after = page["next_after"]
    assert pages == ["012", "345", "6"]
    refused(call("list_dir", folder / "0"), "invalid", "not a folder")


@pytest.mark.parametrize("limit", [1, 2, 3, 4])
def test_pages_count_each_withheld_name_once(call, study, folder, limit):
    study.add_rule(effect="deny", path=f"{folder}/*.key")
    for name in ("b", "d", "f", *(f"{first}{n}.key" for first in "aceg" for n in range(150))):
        (folder / name).touch()
    names, withheld, after = [], 0, ""
    while after is not None:
        page = call("list_dir", folder, after=after, limit=limit)
        assert len(page["entries"]) == min(limit, 3 - len(names))
        names += (each["name"] for each in page["entries"])
        withheld, after = withheld + page["withheld"], page["next_after"]
    assert (names, withheld) == (["b", "d", "f"], 600)


def test_walks_leave_out_secrets_and_what_links_lead_to(call, study, folder):
    for path in (folder / ".ssh/key", folder / ".git/x", study.home / "far/x", folder / "src/x"):
        path.parent.mkdir()
        path.write_text("needle")
    (folder / "out").symlink_to(study.home / "far")
    found = call("grep", folder, pattern="needle")
    assert [each["path"] for each in found["matches"]] == [f"{folder.name}/src/x"]
    assert [each["path"] for each in found["skipped"]] == [str(folder / ".ssh")]
    listed = call("list_dir", folder)
    assert [each["name"] for each in listed["entries"]] == [".git", "out", "src"]
    assert listed["withheld"] == 1


def test_grep_finds_the_same_lines_however_a_file_was_saved(call, folder):
    text = "café\n\n" + "filler\n" * 50_000 + "cafe\nno café"
    (folder / "a.txt").write_text(text)
    (folder / "b.txt").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    (folder / "c.txt").write_bytes(text.encode("latin-1") + b"\n")
    (folder / "d.txt").write_bytes(b"\0\ncafe\n")
    (folder / "e.md").write_text(text)
    found = call("grep", folder, pattern="^(CAF.)?$", ignore_case=True, glob="*.txt")
    assert [each["line"] for each in found["matches"]] == [1, 2, 50_003] * 3
    assert (found["binary"], found["truncated"]) == (1, False)


@pytest.mark.parametrize("size", [0, 1, 4, 2**17 - 1, 2**17, 2**17 + 1, 2**18 + 3])
def test_grep_numbers_lines_alike_on_either_side_of_a_block(call, folder, size):
    text = ("\r\n" + "filler\r\n" * 999).encode() * 40
    (folder / "f").write_bytes(text := text[: max(0, size - 1)] + b"!"[:size])
    wanted = [n for n, line in enumerate(text.split(b"\n"), 1) if line == b"\r" or b"!" in line]
    assert [each["line"] for each in call("grep", folder, pattern="^$|!")["matches"]] == wanted


@pytest.mark.parametrize(
    ("encoding", "codec", "mark"),
    [
        ("utf-16", "utf-16-le", "\ufeff"),
        ("utf-16", "utf-16-be", "\ufeff"),
        ("utf-32", "utf-32-le", "\ufeff"),
        ("utf-16-le", "utf-16-le", ""),
        ("utf-8-sig", "utf-8", ""),
        ("cp1252", "cp1252", ""),
        ("shift_jis", "shift_jis", ""),
    ],
)
def test_text_in_another_encoding_is_searched_and_edited(call, folder, encoding, codec, mark):
    text = f"{mark}§ 1\r\n" + "filler\r\n" * 30_000 + "20 °C\r\nend"
    (file := folder / "f").write_bytes(text.encode(codec))
    found = call("grep", folder, pattern="^§|°.$", encoding=encoding)["matches"]
    assert [(each["line"], each["text"]) for each in found] == [(1, "§ 1"), (30_002, "20 °C")]
    assert call("edit_file", file, old="°C\nend", new="±\n", encoding=encoding)["replaced"] == 1
    assert file.read_bytes() == text.replace("°C\r\nend", "±\r\n").encode(codec)


def test_the_wrong_encoding_is_named_and_changes_nothing(call, folder):
    (wide := folder / "wide").write_text("café", "utf-16")
    (old := folder / "old").write_text("café", "cp1252")
    refused(call("grep", wide, pattern="caf"), "invalid", "encoding=utf-16")
    refused(call("grep", old, pattern="caf", encoding="utf-16"), "invalid", "not UTF-16")
    refused(call("grep", old, pattern="caf", encoding="base64"), "invalid", "read_file")
    refused(call("edit_file", wide, old="caf", new=""), "invalid", "encoding=utf-16")
    refused(call("edit_file", old, old="é", new="e"), "not_found", "encoding=cp1252")
    refused(call("edit_file", old, old="c", new="", encoding="utf-16"), "invalid", "not utf-16")
    refused(call("edit_file", old, old="é", new="日", encoding="cp1252"), "invalid", "'new'")
    assert (wide.read_text("utf-16"), old.read_text("cp1252")) == ("café", "café")


def test_grep_is_bounded_and_says_so(call, folder):
    (folder / "long").write_text("x" * 100_000 + "a.(" + "x" * 100_000)
    (folder / "many").write_text("a.(\n" * 1000)
    (folder / "huge").write_text("x" * 9 * 2**20)
    found = call("grep", folder, pattern="a.(", literal=True, limit=5)
    assert len(found["matches"]) == 5 and found["truncated"]
    assert "a.(" in found["matches"][0]["text"] and len(found["matches"][0]["text"]) < 600
    assert [each["code"] for each in found["skipped"]] == ["too_large"]
    refused(call("grep", folder, pattern="a.("), "invalid", "literal=true")
    refused(call("grep", folder / "none", pattern="a"), "not_found")


def test_a_costly_pattern_holds_up_nobody_and_can_be_cancelled(mesh, call, folder):
    (folder / "f").write_text("a" * 100_000 + "!")
    assert call("grep", folder, pattern="^(a+)+$")["matches"] == []
    line = os.urandom(2**19).hex() + "\n"
    (folder / "f").write_text(line * 40)
    run = mesh.start("study", "grep", {"path": str(folder), "pattern": "[0-7].{900}[0-7].{900}!"})
    assert next(iter(run)).state == "running"
    assert call("read_file", folder / "f", max_bytes=8)["content"] == line[:8]
    run.cancel()
    assert run.wait().state == "cancelled"


def test_an_approver_sees_the_whole_change_as_a_diff(laptop, study, folder):
    (path := folder / "f").write_text("".join(f"line {n}\n" for n in range(1, 5001)))
    edit = {"path": str(path), "old": "line 4000\n", "new": "\x1b[2Jchanged\n"}
    with laptop.connect("model") as mesh:
        runs = [
            mesh.start("study", "edit_file", edit),
            mesh.start("study", "write_file", {"path": f"{folder}/new", "content": "a\nb"}),
        ]
        eventually(lambda: len(study.json("approvals")) == 2)
        shown = study.cli("approvals").stdout
        assert "@@ -3997,7 +3997,7 @@" in shown and "| -line 4000\n  | +\\x1b[2Jchanged" in shown
        assert "Creates" in shown and "| +a\n  | +b\n  | \\ No newline" in shown
        for run in runs:
            study.cli("approve", run.id, check=True)
            assert run.wait().state == "succeeded"


def test_a_preview_shows_nothing_of_a_file_to_who_may_not_read_it(new_device):
    hand, caller = new_device("hand"), new_device("caller")
    pair(caller, hand, "work")
    (path := hand.shared / "f").write_text("private\nold\n")
    hand.add_rule(effect="deny", peer="caller", tool="read_file")
    with hand.connect("model") as mesh:
        mesh.start("local", "edit_file", {"path": str(path), "old": "old", "new": "new"})
        mesh.start("local", "write_file", {"path": str(path), "content": "new"})
        eventually(lambda: len(caller.json("approvals")) == 2)
        for each in caller.json("approvals"):
            assert "+new" in each["preview"] and "private" not in each["preview"]
        assert all("private" in each["preview"] for each in hand.json("approvals"))


def test_info_is_readable(laptop, study):
    shown = laptop.cli("call", "study", "info", check=True).stdout
    assert "Memory" in shown and str(study.shared) in shown


@pytest.mark.parametrize("ending", ["/", "/.", "/inner/.."])
def test_a_path_that_names_a_folder_does_not_become_a_file(call, folder, ending):
    refused(call("write_file", f"{folder}/new{ending}", content="x"), "invalid", "folder")
    assert not os.listdir(folder)
