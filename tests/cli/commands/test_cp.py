"""`meshd cp` between real daemons."""

import json
import mmap
import os
import pty
import stat
import struct
import threading
import time
from contextlib import suppress
from itertools import count

import pytest

from tests.devices import eventually, pair

_numbers = count()


@pytest.fixture(scope="module")
def nas(module_device, laptop):
    nas = module_device("nas")
    pair(laptop, nas)
    return nas


class Route:
    """Two new folders, and how the laptop names what is in them."""

    def __init__(self, laptop, source, target):
        self._laptop = laptop
        self.source, self.target = (d.shared / f"case{next(_numbers)}" for d in (source, target))
        self._prefixes = ["" if d is laptop else f"{d.name}:" for d in (source, target)]
        self.source.mkdir()
        self.target.mkdir()

    def cp(self, *sources, to="", flags=("-r",)):
        words = [f"{self._prefixes[0]}{self.source}/{each}" for each in sources]
        done = self._laptop.cli(
            "cp", "--json", *flags, *words, f"{self._prefixes[1]}{self.target}{to and '/' + to}"
        )
        record = json.loads(done.stdout)
        assert bool(done.returncode) == bool(record["error"]), done
        return {**record.get("result", {}), "error": record["error"], "status": done.returncode}


@pytest.fixture(params=["up", "down", "across"])
def route(request, laptop, study, nas):
    ends = {"up": (laptop, study), "down": (study, laptop), "across": (study, nas)}
    return Route(laptop, *ends[request.param])


@pytest.fixture
def up(laptop, study):
    return Route(laptop, laptop, study)


def picture(top):
    def describe(path):
        facts = path.lstat()
        if path.is_symlink():
            return os.readlink(path)
        return facts.st_mode, facts.st_mtime_ns, path.is_file() and path.read_bytes()

    return {str(path.relative_to(top)): describe(path) for path in [top, *top.rglob("*")]}


def fill(top):
    (top / "a/empty").mkdir(parents=True)
    (top / "a/nothing").touch()
    (top / "large").write_bytes(os.urandom(3 * 2**20 + 17))
    for name in (os.fsdecode(b"caf\xe9"), "two\nlines", "-rf", "a:b", "n" * 255, "[x]*"):
        (top / name).write_bytes(os.fsencode(name))
    for number in range(1100):
        (top / f"a/{number}").write_text(str(number))
    os.link(top / "a/1", top / "hard")
    (top / "a/link").symlink_to("../large")
    (top / "dangling").symlink_to("a/gone")
    (top / "-rf").chmod(0o751)
    (top / "a:b").chmod(0o444)
    os.utime(top / "a/7", ns=(0, 1_000_000_000_123_456_789))
    (top / "a").chmod(0o555)


def test_a_tree_arrives_with_its_modes_and_times_and_is_not_sent_twice(route):
    fill(tree := route.source / "tree")
    first = route.cp("tree")
    assert (first["status"], first["files"], first["links"]) == (0, 1109, 2)
    assert picture(route.target / "tree") == picture(tree)
    (tree / "a/5").write_text("five")
    (tree / "a/6").chmod(0o600)
    second = route.cp("tree")
    assert (second["files"], second["bytes"], second["unchanged"]) == (1, 4, 1110)
    assert picture(route.target / "tree") == picture(tree)


@pytest.mark.parametrize("size", [10, 2**21])
def test_a_change_that_keeps_size_and_time_is_still_copied(up, size):
    (path := up.source / "f").write_bytes(bytes(size))
    up.cp("f")
    facts = path.stat()
    with path.open("r+b") as file:
        os.pwrite(file.fileno(), b"!", size // 2)
    os.utime(path, ns=(0, facts.st_mtime_ns))
    assert up.cp("f")["files"] == 1
    assert (up.target / "f").read_bytes() == path.read_bytes()


def test_files_of_one_size_and_time_that_differ_in_the_middle_are_not_called_unchanged(route):
    for folder, middle in ((route.source, b"a"), (route.target, b"b")):
        (folder / "f").write_bytes(bytes(500_000) + middle + bytes(499_999))
        os.utime(folder / "f", (0, 0))
        time.sleep(0.1)  # So that the destination looks like a later copy.
    assert route.cp("f")["files"] == 1
    assert (route.target / "f").read_bytes() == (route.source / "f").read_bytes()


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_what_is_replaced_or_found_unchanged_is_no_wider_than_it_was(route):
    cases = {  # The source's mode, the destination's, and what that must become.
        "private": (0o644, 0o600, 0o600),
        "same": (0o666, 0o640, 0o640),
        "narrowed": (0o600, 0o644, 0o600),
        "script": (0o755, 0o640, 0o750),
        "private.d": (0o755, 0o700, 0o700),
        "listed.d": (0o755, 0o744, 0o744),
        "team.d": (0o777, 0o3770, 0o3770),
    }
    for side, top in enumerate((route.source, route.target)):
        for name, modes in cases.items():
            if name.endswith(".d"):
                (top / name).mkdir()
            else:
                (top / name).write_text("text" if name == "same" else f"side {side}")
            (top / name).chmod(modes[side])
            os.utime(top / name, (0, 0))
    done = route.cp(".")
    assert (done["status"], done["files"], done["unchanged"]) == (0, 3, 1)
    assert {name: mode_of(route.target / name) for name in cases} == {
        name: modes[2] for name, modes in cases.items()
    }


ACL = "system.posix_acl_access"


def acl(group):
    """The owner and user 1234 may read and write, and others nothing."""
    entries = ((1, 6, -1), (2, 6, 1234), (4, group, -1), (16, 6, -1), (32, 0, -1))
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *each) for each in entries)


@pytest.mark.skipif(not hasattr(os, "setxattr"), reason="needs Linux")
def test_access_control_lists_let_nobody_new_in(route):
    for name in ("listed", "plain", "new"):
        (route.source / name).write_text("new")
        (route.source / name).chmod(0o666)
    for name in ("listed", "plain"):
        (route.target / name).touch(0o640)
    os.setxattr(route.source / "new", ACL, acl(group=0))
    os.setxattr(route.target / "listed", ACL, acl(group=0))
    os.setxattr(route.target, "system.posix_acl_default", acl(group=4))
    assert route.cp(".")["files"] == 3
    assert os.getxattr(route.target / "listed", ACL) == acl(group=0)
    assert ACL not in os.listxattr(route.target / "plain")
    assert (mode_of(route.target / "plain"), mode_of(route.target / "new")) == (0o640, 0o600)


@pytest.mark.needs("root", "setpriv")
def test_a_group_is_kept_or_else_its_rights_do_not_pass_to_another(new_device):
    plain = new_device("plain", prefix=["setpriv", "--bounding-set=-all", "--groups=4321"])
    owners = {"team": (1234, 4321), "foreign": (0, 5678)}
    for name, owner in owners.items():
        for folder in (plain.home, plain.shared):
            (folder / name).write_text(str(folder))
            (folder / name).chmod(0o664)
        os.chown(plain.shared / name, *owner)
    plain.cli("cp", *owners, f"local:{plain.shared}", check=True)
    found = [((plain.shared / name).stat().st_gid, mode_of(plain.shared / name)) for name in owners]
    assert found == [(4321, 0o664), (0, 0o644)]


def test_a_file_that_is_written_through_mmap_arrives_whole_or_is_reported(route):
    (route.source / "f").write_bytes(bytes(8 * 2**20))
    stop = threading.Event()

    def write():
        for number in count():
            mapped[-8:] = mapped[:8] = number.to_bytes(8)
            if stop.is_set():
                return

    with (route.source / "f").open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        (writer := threading.Thread(target=write)).start()
        try:
            done = route.cp("f")
        finally:
            stop.set()
            writer.join()
    if done["status"]:
        assert "kept changing" in done["error"]["message"] and not os.listdir(route.target)
    else:
        data = (route.target / "f").read_bytes()
        assert abs(int.from_bytes(data[:8]) - int.from_bytes(data[-8:])) <= 1


@pytest.mark.skipif(not os.path.exists("/proc/self/io"), reason="needs Linux")
def test_a_file_that_is_made_up_for_each_reading_is_copied(laptop, study):
    laptop.cli("cp", "/proc/self/io", "study:", check=True)
    assert "rchar" in (study.shared / "io").read_text()


def test_the_destination_follows_the_conventions_of_cp(route):
    (route.source / "d").mkdir()
    for name in ("f", "g", "d/x"):
        (route.source / name).write_text(name)
    assert route.cp("f", to="renamed")["status"] == 0
    assert route.cp("d/", to="new")["status"] == 0
    assert route.cp("d", to="new")["status"] == 0
    assert route.cp("d/.")["status"] == 0
    assert route.cp("f", "g", to="new/")["files"] == 2
    for sources, to in ((["f"], "no/"), (["f", "g"], "renamed"), (["f"], "no/f"), (["d"], "x")):
        assert route.cp(*sources, to=to)["status"] == 1
    assert "-r" in route.cp("d", flags=())["error"]["message"]
    made = {".", "renamed", "x", "new", "new/x", "new/d", "new/d/x", "new/f", "new/g"}
    assert set(picture(route.target)) == made


def test_what_cannot_be_copied_is_reported_and_the_rest_arrives(route):
    (tree := route.source / "tree").mkdir()
    (route.target / "tree/blocked").mkdir(parents=True)
    (route.target / "tree/kept").write_text("old")
    (route.target / "tree/kept").chmod(0o444)
    os.mkfifo(tree / "pipe")
    (tree / "absolute").symlink_to(route.source)
    (tree / "out").symlink_to("../x")
    for name in ("fine", "blocked", "kept"):
        (tree / name).write_text(name)
    done = route.cp("missing", "tree")
    assert (done["status"], done["files"]) == (1, 1)
    names = {os.path.basename(each["path"]) for each in done["skipped"]} - {"missing"}
    assert names == {"pipe", "absolute", "out", "blocked", "kept"}
    assert "missing" in str(done["skipped"] + done["failures"])
    assert sorted(os.listdir(route.target / "tree")) == ["blocked", "fine", "kept"]
    assert (route.target / "tree/kept").read_text() == "old"


def test_a_link_at_the_destination_is_never_followed(route):
    (outside := route.target / "outside").mkdir()
    (outside / "f").write_text("kept")
    (route.target / "tree").mkdir()
    (route.target / "tree/d").symlink_to(outside)
    (route.target / "tree/f").symlink_to(outside / "f")
    (route.source / "tree/d").mkdir(parents=True)
    for name in ("f", "d/f"):
        (route.source / "tree" / name).write_text("new")
    (route.source / "tree/via").symlink_to("d/f")
    assert route.cp("tree")["skipped_count"] == 2
    assert (outside / "f").read_text() == "kept"
    assert (route.target / "tree/f").read_text() == "new"


def test_paths_are_typed_as_for_scp(laptop, study):
    (laptop.home / "a:b").write_text("text")
    done = laptop.cli("cp", "./a:b", "study:", check=True)
    assert (done.stdout, done.stderr) == ("Copied 1 file (4 bytes).\n", "")
    assert (study.shared / "a:b").read_text() == "text"
    laptop.cli("cp", "study:~/shared/a:b", "back", check=True)
    assert (laptop.home / "back").read_text() == "text"
    assert "'study'" in laptop.cli("cp", "back", "stduy:").stderr
    for words in (["back", "other"], ["back"], ["back", "x/back", "study:"], ["", "study:"]):
        assert laptop.cli("cp", *words).returncode == 2
    assert "meshd cp" in laptop.cli("call", "study", "copy_from", "path=a:b").stderr


def test_a_wildcard_is_expanded_on_the_hand(laptop, study):
    down = Route(laptop, study, laptop)
    for name in ("a.txt", "b.txt", ".c.txt", "d.md", "[e].md"):
        (down.source / name).touch()
    refused = down.cp("*.txt", to="file")
    assert refused["status"] == 1 and "/file does not exist" in refused["error"]["message"]
    assert down.cp("*.none")["error"]["code"] == "not_found"
    assert down.cp("*.txt", "[e].md")["status"] == 0
    assert sorted(os.listdir(down.target)) == ["[e].md", "a.txt", "b.txt"]


def test_what_two_wildcards_find_never_overwrites_each_other(laptop, study, tmp_path):
    for path in ("one/x", "two/y", "three/x"):
        (study.shared / path).parent.mkdir()
        (study.shared / path).write_text(path)
    laptop.cli("cp", "study:one/*", "study:two/*", tmp_path, check=True)
    clash = laptop.cli("cp", "study:three/*", "study:one/x", tmp_path)
    assert clash.returncode == 2 and "Two sources are called x" in clash.stderr
    assert {file.read_text() for file in tmp_path.iterdir()} == {"one/x", "two/y"}


def test_a_folder_is_not_copied_into_itself(laptop, study):
    (study.shared / "nest/inner").mkdir(parents=True)
    done = laptop.cli("cp", "-r", "study:nest", "study:nest/inner")
    assert done.returncode == 1 and "into itself" in done.stderr
    assert os.listdir(study.shared / "nest/inner") == []


def test_set_user_id_is_not_copied(up):
    (up.source / "f").touch()
    (up.source / "f").chmod(0o4755)
    up.cp("f")
    assert stat.S_IMODE((up.target / "f").stat().st_mode) == 0o755


def test_the_policy_judges_every_path_of_a_tree(laptop, new_device):
    hand = new_device("whole")
    pair(laptop, hand, "work", share=[str(hand.home)])
    tree = laptop.home / "dotfiles"
    for name in (".ssh/authorized_keys", ".bashrc", "repo/.git/hooks/x", "mine/autostart/x", "ok"):
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        (tree / name).write_text("new")
    (tree / ".config").symlink_to("mine")
    done = laptop.json("cp", "-r", f"{tree}/.", "whole:")
    refused = {os.path.relpath(each["path"], hand.home) for each in done["result"]["skipped"]}
    assert refused == {".ssh", ".bashrc", ".config"}
    assert (hand.home / "repo/.git/hooks/x").exists()  # It is a person's own copy.
    assert done["error"]["code"] == "denied" and (hand.home / "ok").exists()
    assert not any(os.path.lexists(hand.home / name) for name in refused)

    (hand.home / ".aws").mkdir()
    (hand.home / ".aws/key").write_text("secret")
    assert laptop.cli("cp", "-r", "whole:", "fetched").returncode == 1
    assert (laptop.home / "fetched/ok").exists() and not (laptop.home / "fetched/.aws").exists()
    (hand.home / "peek").symlink_to(hand.policy)
    for source in ("whole:peek", "whole:pee*", f"whole:{hand.policy}"):
        assert laptop.json("cp", source, "fetched")["error"]["code"] == "denied"


def test_a_copy_waits_for_approval_and_file_bytes_are_not_kept(laptop, new_device):
    hand = new_device("asking")
    pair(laptop, hand, "work", approver=False)
    (laptop.home / "report").write_bytes(secret := b"confidential" * 200_000)
    client = laptop.spawn("cp", "report", "asking:", text=True)
    assert "waits for approval" in client.stderr.readline()
    (waiting,) = hand.json("approvals")
    assert "report" in waiting["preview"] and os.listdir(hand.shared) == []
    hand.cli("approve", waiting["id"], check=True)
    assert client.wait() == 0
    laptop.cli("cp", "asking:report", "returned", check=True)
    assert (laptop.home / "returned").read_bytes() == secret
    kept = [path for path in hand.state.rglob("*") if path.is_file()]
    assert not any(b"confidential" in path.read_bytes() for path in kept)


def test_a_terminal_gets_a_progress_bar(laptop, study):
    with (laptop.home / "long").open("wb") as file:
        os.posix_fallocate(file.fileno(), 0, 4 * 2**30)  # Holes would take no time.
    ours, theirs = pty.openpty()
    env = {**laptop.env, "TERM": "xterm"}
    client = laptop.spawn("cp", "long", "study:", stderr=theirs, env=env)
    os.close(theirs)
    shown = b""
    while b"/4.0 GiB" not in shown:
        shown += os.read(ours, 4096)
    client.terminate()
    with suppress(OSError), open(ours, "rb") as rest:
        rest.read()
    assert client.wait() == 130
    eventually(lambda: "cancelled" in laptop.cli("jobs").stdout)
    assert not (study.shared / "long").exists()
    for part in study.shared.glob(".meshd-*.part"):
        part.unlink()
    (laptop.home / "long").unlink()


def test_python_copies_too(laptop, study):
    (path := laptop.home / "odd:name").write_text("text")
    with laptop.connect() as mesh:
        assert mesh.copy(path, "study:from-python")["files"] == 1
        assert mesh.copy(["study:absent"], path).error.code == "not_found"
    assert (study.shared / "from-python").read_text() == path.read_text() == "text"


def test_a_copy_loads_no_heavy_library(laptop, study):
    (laptop.home / "light").touch()
    env = {**laptop.env, "PYTHONPROFILEIMPORTTIME": "1"}
    loaded = laptop.cli("cp", "light", "study:", env=env, check=True).stderr.split()
    assert "msgpack" in loaded and not {"trio", "attr", "cattrs", "rich"} & set(loaded)


@pytest.mark.needs("setpriv")
def test_modes_that_bind_an_ordinary_user_are_no_obstacle(new_device):
    powerless = ["setpriv", "--bounding-set=-all"] if os.geteuid() == 0 else []
    plain = new_device("plain", prefix=powerless)
    (tree := plain.home / "tree/sealed").mkdir(parents=True)
    for name, mode in (("object", 0o444), ("unreadable", 0o200)):
        (tree / name).write_text("one")
        (tree / name).chmod(mode)
    tree.chmod(0o555)
    for text in ("first", "second"):
        (tree / "object").chmod(0o644)
        (tree / "object").write_text(text)
        (tree / "object").chmod(0o444)
        done = plain.json("cp", "-r", "tree", f"local:{plain.shared}")
        assert [each["path"][-10:] for each in done["result"]["skipped"]] == ["unreadable"]
        assert (plain.shared / "tree/sealed/object").read_text() == text
        assert (plain.shared / "tree/sealed").stat().st_mode == tree.stat().st_mode
    (plain.shared / "drop").mkdir(0o300)
    plain.cli(
        "call", "local", "write_file", f"path={plain.shared}/drop/a/b", "content=x", check=True
    )
    plain.cli("call", "local", "write_file", f"path={plain.shared}/drop/c", "content=x", check=True)


def test_a_copy_to_stdout_does_not_replace_the_file_that_it_is_redirected_to(laptop, study):
    (study.shared / "line").write_text("new\n")
    (log := laptop.home / "log").write_text("old\n")
    with log.open("a") as appended:
        client = laptop.spawn("cp", "study:line", "/dev/stdout", stdout=appended)
        assert b"meshd run" in client.communicate()[1] and client.returncode
    assert log.read_text() == "old\n"
