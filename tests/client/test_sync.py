"""A copy as a mirror: deleting, excluding, dry runs, deltas, several destinations and watching."""

import json
import os
import subprocess
import threading
import venv
from contextlib import aclosing, closing
from itertools import count
from pathlib import Path
from random import Random

import psutil
import pytest

import meshd
from meshd_nodes.client.copy_pipe import RunPipe
from meshd_nodes.files.reading import is_past
from meshd_nodes.platforms.linux.writers import shows_every_write
from meshd_protocol.wire.copy import DONE
from tests.devices import eventually, pair

_numbers = count()
LARGE = Random(0).randbytes(4 * 2**20)


@pytest.fixture(scope="module")
def nas(module_device, laptop):
    nas = module_device("nas")
    pair(laptop, nas)
    return nas


@pytest.fixture(scope="module")
def mesh(laptop):
    with laptop.connect() as mesh:
        yield mesh


class Mirror:
    """Two new folders, of which `copy` makes the second like the first."""

    def __init__(self, mesh, source, target):
        self.mesh, self.hand = mesh, target
        self.source, self.target = (d.shared / f"case{next(_numbers)}" for d in (source, target))
        self.peers = ["" if d.name == "laptop" else f"{d.name}:" for d in (source, target)]
        self.ends = f"{self.peers[0]}{self.source}/.", f"{self.peers[1]}{self.target}"
        self.source.mkdir()
        self.target.mkdir()

    def copy(self, **options):
        done = self.mesh.copy(*self.ends, recursive=True, **options)
        return {**done.result, "error": done.error}


@pytest.fixture(params=["up", "down", "across"])
def mirror(request, mesh, laptop, study, nas):
    ends = {"up": (laptop, study), "down": (study, laptop), "across": (study, nas)}
    return Mirror(mesh, *ends[request.param])


def test_a_copy_that_a_restart_interrupts_as_it_ends_is_not_repeated_inside(mirror, monkeypatch):
    take, write, interruptions = RunPipe.take, RunPipe.write, [meshd.MeshError("interrupted", "")]

    def unless_last(chunks):
        if chunks and chunks[0][0] == DONE and interruptions:
            raise interruptions.pop()
        return chunks

    monkeypatch.setattr(RunPipe, "take", lambda pipe: unless_last(take(pipe)))
    monkeypatch.setattr(RunPipe, "write", lambda pipe, it: write(pipe, it) or unless_last(it))
    (mirror.source / "file").touch()
    done = mirror.mesh.copy(mirror.ends[0][:-2], f"{mirror.ends[1]}/new", recursive=True)
    assert (done.state, interruptions) == ("succeeded", [])
    assert os.listdir(mirror.target / "new") == ["file"]


@pytest.fixture
def up(mesh, laptop, study):
    return Mirror(mesh, laptop, study)


def make(top, *paths):
    for path in paths:
        (top / path).parent.mkdir(parents=True, exist_ok=True)
        (top / path).mkdir() if path.endswith("/") else (top / path).write_text(path)


def names(top):
    return {
        os.path.relpath(os.path.join(folder, name), top)
        for folder, folders, files in os.walk(top)
        for name in (*folders, *files)
    }


def test_delete_makes_a_mirror_and_a_dry_run_foretells_it(mirror):
    source, target = mirror.source, mirror.target
    make(source, "same", "edited", "d/new/f", "was-folder", "was-file/f", "was-link/f")
    make(target, "edited", "d/old", "gone/deep/f", "was-folder/f", "was-file")
    make(outside := target.with_suffix(".outside"), "precious")
    for link in ("gone/link", "was-link"):
        (target / link).symlink_to(outside)
    (target / "edited").write_text("other")
    (target / "edited").chmod(0o444)
    subprocess.run(["cp", "-p", source / "same", target], check=True)
    before = {name: os.lstat(target / name).st_ctime_ns for name in {".", *names(target)}}
    dry = mirror.copy(delete=True, dry_run=True)
    assert before == {name: os.lstat(target / name).st_ctime_ns for name in {".", *names(target)}}
    foretold = {(each["action"], each["path"][len(f"{target}/") :]) for each in dry["changes"]}
    gone = "d/old gone/ gone/link gone/deep/ gone/deep/f was-folder/ was-folder/f was-file was-link"
    made = "d/new/ d/new/f was-folder was-file/ was-link/"
    assert foretold == {
        ("update", "edited"),
        *(("delete", path) for path in gone.split()),
        *(("create", path) for path in made.split()),
    }
    done = mirror.copy(delete=True)
    assert (done["error"], done["deleted"], done["files"]) == (None, dry["deleted"], 5)
    assert names(target) == names(source) and names(outside) == {"precious"}
    assert (target / "edited").read_text() == "edited"


def test_what_is_excluded_or_ignored_is_neither_copied_nor_deleted(mirror):
    make(mirror.source, "a.py", "a.log", "build/x", "src/build/y", "src/b.o", "src/keep.o")
    make(mirror.target, "old.log", "build/z", "old/c.o", "old/c.py", "src/node_modules/m/i.js")
    (mirror.source / ".gitignore").write_text("*.o\n!keep.o\n")
    (mirror.source / ".git/info").mkdir(parents=True)
    (mirror.source / ".git/info/exclude").write_text("node_modules/\n")
    done = mirror.copy(delete=True, gitignore=True, exclude=["*.log", "/build", ".git"])
    assert (done["error"], done["deleted"], done["kept"]) == (None, 1, 4)
    files = {name for name in names(mirror.target) if (mirror.target / name).is_file()}
    assert files == {
        *(".gitignore", "a.py", "src/build/y", "src/keep.o"),
        *("old.log", "build/z", "old/c.o", "src/node_modules/m/i.js"),
    }


def test_delete_keeps_what_either_policy_protects(mirror):
    make(mirror.source, "new")
    make(mirror.target, ".ssh/key", "old/.aws/key", "old/f")
    done = mirror.copy(delete=True)
    assert (done["error"], done["deleted"]) == (None, 1)
    assert names(mirror.target) - {"new"} == {".ssh", ".ssh/key", "old", "old/.aws", "old/.aws/key"}


def test_a_file_that_may_not_be_read_is_not_deleted_and_lends_no_chunks(up):
    up.hand.add_rule(effect="deny", path=f"{up.target}/denied")
    up.hand.add_rule(effect="deny", path=f"{up.target}/large", tool="read_file")
    make(up.target, "denied")
    (up.target / "large").write_bytes(LARGE)
    (up.source / "large").write_bytes(LARGE + b"more")
    done = up.copy(delete=True)
    assert (done["files"], done["reused"], names(up.target)) == (1, 0, {"denied", "large"})


def test_nothing_is_deleted_unless_the_source_was_read_whole(mirror):
    make(mirror.source, "new")
    make(mirror.target, "old")
    os.mkfifo(mirror.source / "pipe")
    done = mirror.copy(delete=True)
    assert done["withheld"] and "Nothing was deleted" in done["error"].message
    assert names(mirror.target) == {"new", "old"}
    assert mirror.copy(delete=True, exclude="pipe")["deleted"] == 1
    mirror.source.rename(mirror.source.with_suffix(".away"))
    assert mirror.copy(delete=True)["error"] and names(mirror.target) == {"new"}


def test_delete_spares_a_source_that_lies_in_its_destination(mesh, study):
    make(study.shared, "outer/inner/f", "outer/old")
    assert mesh.copy("study:outer/inner/.", "study:outer", delete=True)["deleted"] == 1
    assert names(study.shared / "outer") == {"f", "inner", "inner/f"}


def test_delete_spares_that_source_also_while_it_is_worked_in(mesh, study):
    make(study.shared, "busy/inner/f")
    stop = threading.Event()

    def work():
        while not stop.wait(0.0005):
            os.utime(study.shared / "busy/inner")

    (worker := threading.Thread(target=work)).start()
    try:
        deleted = [mesh.copy("study:busy/inner/.", "study:busy", delete=True) for _ in range(3)]
    finally:
        stop.set()
        worker.join()
    assert [done["deleted"] for done in deleted] == [0, 0, 0]


def test_a_source_is_not_made_a_mirror_of_its_own_folder(mesh, study):
    make(study.shared, "nest/app/setup.py", "nest/app/app/main.py")
    before = names(study.shared / "nest/app")
    done = mesh.copy("study:nest/app/.", "study:nest", delete=True)
    assert names(study.shared / "nest/app") == before and "source" in done.error.message


@pytest.mark.parametrize(
    ("sources", "options", "complaint"),
    [
        ("a", {"exclude": "{a"}, "unpaired"),
        ("a", {"exclude": ""}, "empty"),
        ("a", {"exclude": "!keep"}, "no exceptions"),
        (["a/.", "nas:b"], {"delete": True}, "only source"),
        ("study,nas:a", {}, "one device"),
    ],
)
def test_wrong_options_are_refused_before_anything_runs(mesh, sources, options, complaint):
    with pytest.raises(meshd.MeshError, match=complaint):
        mesh.copy(sources, "study:", **options)


def test_only_the_changed_parts_of_a_large_file_are_sent(mirror):
    (mirror.target / "f").write_bytes(LARGE)
    changed = LARGE[:1000] + b"inserted" + LARGE[1000 : 2**20] + LARGE[2**21 :] + LARGE[:99_999]
    (mirror.source / "f").write_bytes(changed)
    done = mirror.copy()
    assert done["bytes"] < 100_000 and done["bytes"] + done["reused"] == len(changed)
    assert (mirror.target / "f").read_bytes() == changed


def test_a_repeat_reads_nothing_and_still_sees_a_change_that_keeps_size_and_time(up):
    for number in range(40):
        (up.source / str(number)).write_bytes(LARGE[:100_000])
    with (up.source / "39").open("rb") as file:
        if not shows_every_write(file.fileno()):
            pytest.skip("this file system hides some writes")
        eventually(lambda: is_past(os.fstat(file.fileno()).st_ctime_ns))
    up.copy()
    for path in (up.source / "1", up.target / "2"):
        facts = path.stat()
        path.write_bytes(bytes(100_000))
        os.utime(path, ns=(0, facts.st_mtime_ns))
    ends = [psutil.Process(), psutil.Process(up.hand.pid)]
    before = [end.io_counters().read_chars for end in ends]
    assert (up.copy()["files"], (up.target / "2").read_bytes()) == (2, LARGE[:100_000])
    assert all(
        end.io_counters().read_chars - n < 10**6 for end, n in zip(ends, before, strict=True)
    )


def test_a_sparse_file_stays_so_and_its_holes_are_not_read(mirror):
    size = 2**40
    with (mirror.source / "disk").open("wb") as file:
        file.truncate(size)
        for place in (2**20, 2**39):
            os.pwrite(file.fileno(), b"data", place)
            file.flush()
            assert mirror.copy()["bytes"] < 2**16
    assert mirror.copy()["unchanged"] == 1
    with (mirror.target / "disk").open("rb") as file:
        facts = os.fstat(file.fileno())
        assert facts.st_size == size and facts.st_blocks < 1000
        assert {os.pread(file.fileno(), 6, at - 1) for at in (2**20, 2**39)} == {b"\0data\0"}


def test_a_growing_log_arrives_as_it_was_at_one_moment(mirror):
    (log := mirror.source / "log").write_bytes(LARGE)
    stop = threading.Event()

    def append():
        with log.open("ab", buffering=0) as file:
            while not stop.wait(0.0005):
                file.write(b"a line\n")

    (writer := threading.Thread(target=append)).start()
    try:
        outcomes = [mirror.copy(), mirror.copy()]
    finally:
        stop.set()
        writer.join()
    assert [done["error"] for done in outcomes] == [None, None]
    copied = (mirror.target / "log").read_bytes()
    assert len(copied) >= len(LARGE) and log.read_bytes().startswith(copied)


@pytest.mark.needs("git")
def test_a_repository_and_a_venv_arrive_and_work(up):
    venv.create(up.source / ".venv", symlinks=True)
    git = ["git", "-c", "user.name=n", "-c", "user.email=n@example.org", "-C"]
    for line in ("init", "add .", "commit -m one", "commit --allow-empty -m two", "gc"):
        subprocess.run([*git, up.source, *line.split()], check=True, capture_output=True)
        assert up.copy(delete=True)["error"] is None
    assert names(up.target) == names(up.source)
    subprocess.run([*git, up.target, "fsck"], check=True, capture_output=True)
    ask = [up.target / ".venv/bin/python3", "-c", "import sys; print(sys.prefix)"]
    assert Path(subprocess.check_output(ask, text=True).strip()) == up.target / ".venv"


def test_the_owner_gets_its_write_bit_back(up):
    make(up.source, "d/f")
    for modes in ((0o555, 0o444), (0o755, 0o644)):
        for name, mode in zip(("d", "d/f"), modes, strict=True):
            (up.source / name).chmod(mode)
        assert up.copy()["error"] is None
    assert [(up.target / name).stat().st_mode & 0o777 for name in ("d", "d/f")] == [0o755, 0o644]


def test_the_command_reports_for_each_destination(laptop, study, nas, mesh):
    make(laptop.home, "site/index")
    make(nas.shared, "site/old")
    laptop.cli("tag", "nas", "web", check=True)
    dry = laptop.cli("cp", "--delete", "--dry-run", "site", "@web:", check=True)
    assert dry.stdout.splitlines() == [
        f"nas: create {nas.shared}/site/index",
        f"nas: delete {nas.shared}/site/old",
        "nas: Would copy 1 file (10 bytes), 1 to delete.",
    ]
    done = laptop.cli("cp", "--json", "--delete", "site", "study,nas:", check=True)
    records = map(json.loads, done.stdout.splitlines())
    assert {each["peer"]: each["result"]["deleted"] for each in records} == {"study": 0, "nas": 1}
    assert "site to the shared folder --delete" in nas.cli("audit").stdout
    make(study.shared, "only-here/")
    total = mesh.copy("study:site/index", "study,nas:only-here/")
    assert total.error.message.startswith("nas: ") and total.result["files"] == 1
    assert total.result["each"]["study"]["files"] == 1


def test_a_watch_follows_saves_renames_and_deletions(mirror):
    source, copy = mirror.source, mirror.target / "new"
    make(source, "d/f", "skip/f")
    (source / ".gitignore").write_text("skip\n")
    ends = f"{mirror.peers[0]}{source}", f"{mirror.peers[1]}{copy}"
    with closing(mirror.mesh.watch(*ends, delete=True, gitignore=True)) as outcomes:
        assert next(outcomes)["files"] == 2
        make(copy, "untouched")
        odd = os.fsdecode(b"caf\xe9")
        (source / odd).mkdir()
        (source / odd / "f").touch()
        make(source, "skip/g", "a/b/c")
        (source / "d").rename(source / "e")
        expected = {".gitignore", "untouched", odd, f"{odd}/f", "a", "a/b", "a/b/c", "e", "e/f"}
        eventually(lambda: names(copy) == expected)
        (source / "e/f.swp").write_text("saved")
        (source / "e/f.swp").rename(source / "e/f")
        (source / "a/b/c").unlink()
        eventually(lambda: names(copy) == expected - {"a/b/c"})
        eventually(lambda: (copy / "e/f").read_text() == "saved")
        make(copy, "skip/only there")
        (source / ".gitignore").unlink()  # As a checkout does, for a moment.
        eventually(lambda: ".gitignore" not in names(copy))
        make(source, "later")
        eventually(lambda: "later" in names(copy))
        assert "skip/only there" in names(copy)
        (source / ".gitignore").write_text("other\n")
        eventually(lambda: names(copy) == names(source))
        (source / "skip/f").write_text("watched now")
        eventually(lambda: (copy / "skip/f").read_text() == "watched now")


def test_an_empty_source_deletes_nothing(mirror):
    make(mirror.target, "d/f", "f.log")
    for dry_run in (True, False):
        result = mirror.copy(delete=True, dry_run=dry_run)
        assert (result["deleted"], result["changes"], result["skipped_count"]) == (0, [], 1)
        assert "not mounted" in result["error"].message and "rm -r" in result["error"].message
    assert not mirror.copy(delete=True, exclude=["d", "*.log"])["error"]
    assert names(mirror.target) == {"d", "d/f", "f.log"}
    make(mirror.source, "d/")
    assert not mirror.copy(delete=True)["error"] and names(mirror.target) == {"d"}


def test_a_watch_mirrors_a_source_that_was_empty_once_it_holds_something(up):
    make(up.target, "old")
    with closing(up.mesh.watch(*up.ends, delete=True)) as outcomes:
        assert next(outcomes).error and names(up.target) == {"old"}
        make(up.source, "new")
        eventually(lambda: names(up.target) == {"new"})
        (up.source / "new").unlink()  # Seen to go, so no drive is missing.
        eventually(lambda: not names(up.target))


def test_a_watch_catches_up_with_a_device_that_was_away(laptop, study, nas):
    (note := laptop.home / "note").write_text("one")
    client = laptop.spawn("cp", "--watch", "note", "study,nas:", text=True)
    assert {client.stdout.readline().partition(":")[0] for _ in "ab"} == {"study", "nas"}
    nas.kill()
    note.write_text("two")
    eventually(lambda: (study.shared / "note").read_text() == "two")
    nas.up()
    eventually(lambda: (nas.shared / "note").read_text() == "two")
    client.terminate()
    assert client.wait() == 130


def test_a_watch_ends_when_its_source_is_no_longer_allowed(mesh, laptop, study):
    down = Mirror(mesh, study, laptop)
    outcomes = mesh.watch(*down.ends)
    next(outcomes)
    study.add_rule(effect="deny", path=str(down.source))
    make(down.source, "secret-name")
    with pytest.raises(meshd.MeshError, match="rule"):
        next(outcomes)
    assert "secret-name" not in str(laptop.request("call.list"))


@pytest.mark.needs("root", "unshare")
def test_delete_keeps_a_folder_that_is_mounted_from_the_same_disk(mesh, study, laptop):
    down = Mirror(mesh, study, laptop)
    make(down.source, "new")
    make(down.target, "old/uploads/", "old/f")
    make(outside := down.target.with_suffix(".outside"), "precious")
    line = f'mount --bind "{outside}" "{down.target}/old/uploads"; exec "$@"'
    argv = ["unshare", "--mount", "sh", "-ec", line, "sh", *laptop.command, "cp", "--delete"]
    done = subprocess.run([*argv, *down.ends], env=laptop.env, capture_output=True, text=True)
    assert names(outside) == {"precious"} and "1 deleted, 1 kept" in done.stdout


@pytest.mark.needs("root", "unshare")
def test_a_drive_that_is_no_longer_mounted_keeps_its_copy(laptop, up):
    make(up.source, "drive/stray", "f")
    line = f'mount -t tmpfs none "{up.source}/drive"; touch "{up.source}/drive/photo"; exec "$@"'
    argv = ["unshare", "--mount", "sh", "-ec", line, "sh", *laptop.command, "cp", "-r", *up.ends]
    subprocess.run(argv, env=laptop.env, capture_output=True, check=True)
    assert "A drive was mounted there" in up.copy(delete=True)["error"].message
    assert not up.copy(delete=True, exclude="/drive")["error"] and not up.copy()["error"]
    assert (up.target / "drive" / "photo").exists()
    for old, new in (("drive", "away"), ("away", "drive")):
        (up.source / old).rename(up.source / new)
        assert not up.copy(delete=True)["error"]
    assert names(up.target) == {"drive", "drive/stray", "f"}


@pytest.mark.needs("root", "unshare", "nsenter")
@pytest.mark.parametrize("drive", [".", "drive"])
def test_a_watch_does_not_mirror_a_drive_that_was_unmounted(laptop, up, drive):
    (top := up.source / drive).mkdir(exist_ok=True)
    line = f'mount -t tmpfs none "{top}"; touch "{top}/f"; exec "$@"'
    argv = ["unshare", "--mount", "sh", "-ec", line, "sh", *laptop.command]
    argv += ["cp", "--watch", "--delete", *up.ends]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(argv, env=laptop.env, text=True, **pipes) as client:
        try:
            assert "Copied 1 file" in client.stdout.readline()
            subprocess.run(["nsenter", "-m", "-t", str(client.pid), "umount", top], check=True)
            assert "unmounted" in client.stdout.readline() and client.wait() == 1
        finally:
            client.kill()
    assert (up.target / drive / "f").exists()


async def test_a_watch_is_an_async_iterator_too(laptop, up):
    async with (
        meshd.connect_async(laptop.state) as mesh,
        aclosing(mesh.watch(*up.ends)) as outcomes,
    ):
        assert (await anext(outcomes))["files"] == 0
        make(up.source, "f")
        assert (await anext(outcomes))["files"] == 1
