"""A Hand knows what a model has changed, and takes back that and nothing else."""

import os
import random
import shutil
import subprocess
import time

import pytest

from meshd_nodes.client.run import new_id
from meshd_protocol.errors import MeshError
from tests.devices import eventually, pair
from tests.policies import set_policy

pytestmark = pytest.mark.needs("bwrap")

LINES = "".join(f"{number}\n" for number in range(20))
WRITERS = ("run", "write_file", "edit_file", "apply_changes")
FREE = [{"effect": "allow", "tool": name} for name in WRITERS]
EMPTY_BLOB = "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391"


def tree(folder):
    """Each path's mode, and its content or target."""
    return {
        str(path.relative_to(folder)): (
            path.lstat().st_mode,
            os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes(),
        )
        for path in folder.rglob("*")
    }


def adding(*names):
    """A patch that adds empty files."""
    header = f"new file mode 100644\nindex {'0' * 40}..{EMPTY_BLOB}\n"
    return "".join(f"diff --git a/{name} b/{name}\n{header}" for name in names)


class Work:
    """A model's calls under one scope, and its owner's view of them."""

    def __init__(self, caller, hand):
        self.id, self.caller, self.hand = new_id(), caller, hand

    def call(self, tool, origin="model", **args):
        with self.caller.connect(origin, self.id) as mesh:
            return mesh.call(self.hand.name, tool, **args)

    def run(self, line, **args):
        done = self.call("run", command=line, **args)
        assert done.exit_code == 0, done

    def start(self, line):
        """It runs `line`, waits for the file `../go`, and writes `late`."""
        (self.hand.shared / "go").unlink(missing_ok=True)
        line += "; touch began; until [ -e ../go ]; do sleep 0.02; done; echo x > late"
        with self.caller.connect("model", self.id) as mesh:
            run = mesh.start(self.hand.name, "run", {"command": line, "cwd": "site"}, detach=True)
            run.wait()
        eventually((self.hand.shared / "site/began").exists)

    def shown(self, origin="direct"):
        result = self.call("show_changes", origin, work=self.id, all=True).result
        self.notes = " ".join(result.get("notes", ()))
        return {each["path"].removeprefix("~/shared/"): each for each in result.get("files", ())}

    def undo(self, **args):
        return self.call("apply_changes", "direct", work=self.id, **args)


@pytest.fixture
def work(laptop, study):
    set_policy(study, {laptop: "admin"}, *FREE)
    return Work(laptop, study)


@pytest.fixture
def site(study):
    shutil.rmtree(study.shared)
    (site := study.shared / "site" / "lib").mkdir(parents=True)
    for name in ("a", "b", "gone", "lib/c", "turns"):
        (site.parent / name).write_text(LINES)
    (site.parent / "link").symlink_to("a")
    return site.parent


def test_every_kind_of_change_is_shown_undone_and_redone(work, site):
    (site / "b").chmod(0o600)
    before = tree(site)
    work.call("edit_file", path="site/a", old="19\n", new="end\n")
    work.call("write_file", path="site/new/deep/file", content="new\n")
    line = "echo more | tee -a a b; rm -r gone turns; mv lib moved; ln -sf b link; chmod +x a"
    work.run(
        rf"""{line}; mkdir turns; printf '\0\377' > "turns/$(printf 'é\377\n.')" """, cwd="site"
    )
    after, shown = tree(site), work.shown()
    assert "-19\n+end\n+more\n" in shown["site/a"]["diff"] and "Mode" in shown["site/a"]["diff"]
    assert (shown["site/gone"]["kind"], shown["site/gone"]["removed"]) == ("deleted", 20)
    assert {each["standing"] for each in shown.values()} == {"changed"}
    assert work.undo().result == {"changed": len(shown), "left": 0} and tree(site) == before
    assert {each["standing"] for each in work.shown().values()} == {"undone"}
    assert work.undo().result["changed"] == 0
    assert work.undo(redo=True).state == "succeeded" and tree(site) == after


def test_random_commands_are_undone_and_redone_exactly(laptop, study, work, site):
    chance = random.Random(0)
    steps = ("echo $$ > {}", "rm -rf {}", "mkdir -p {}", "mv {} {}", "ln -s {} {}", "ln {} {}")
    steps += ("chmod 750 {}", "cp -r {} {}", "echo x >> {}")

    def step():
        names = ("/".join(chance.choices(("a", "lib", "c"), k=chance.randint(1, 2))) for _ in "12")
        return chance.choice(steps).format(*names)

    for _ in range(12):
        work, before = Work(laptop, study), tree(site)
        lines = ["; ".join(step() for _ in range(6)) for _ in range(2)]
        for line in lines:
            work.run(f"{line}; true", cwd="site")
        after = tree(site)
        assert not work.undo().error and tree(site) == before, lines
        assert not work.undo(redo=True).error and tree(site) == after, lines


def test_a_write_through_a_hard_link_is_undone_under_both_names(work, site):
    before = tree(site)
    work.run("ln a lib/second; echo x >> lib/second", cwd="site")
    assert not work.undo().error and tree(site) == before


def test_an_edit_between_two_calls_is_the_owners_even_in_the_same_file(work, site):
    work.run("sed -i s/^2$/two/ a", cwd="site")
    (site / "a").write_text(mine := (site / "a").read_text().replace("10\n", "mine\n"))
    (site / "b").write_text("mine")
    work.run("echo end >> a", cwd="site")
    shown = work.shown()
    assert [*shown] == ["site/a"] and (shown["site/a"]["added"], shown["site/a"]["removed"]) == (
        2,
        1,
    )
    assert work.undo().state == "succeeded"
    assert (site / "a").read_text() == mine.replace("two", "2")
    assert (site / "b").read_text() == "mine"


def test_a_file_that_has_changed_since_is_refused_by_name(work, site):
    work.run("echo x | tee -a a b lib/c", cwd="site")
    (site / "lib/c").write_text("in between\n")
    work.run("echo y >> lib/c", cwd="site")
    (site / "b").write_text("mine")
    before = tree(site)
    error = work.undo().error
    assert error.code == "conflict" and "site/b has changed since" in error.message
    assert "lib/c was also edited" in error.message and tree(site) == before
    assert work.undo(revision=0).error.code == "conflict"
    done = work.undo(partial=True)
    assert (done["changed"], done["left"]) == (1, 2) and "site/b has changed since" in done["why"]
    assert tree(site) == before | {"a": (before["a"][0], LINES.encode())}


def test_an_edit_during_a_command_comes_back_with_a_redo(work, site, laptop, study):
    work.start("true")
    (site / "b").write_text("mine")
    Work(laptop, study).call("write_file", path="site/others", content="x")
    assert [*work.shown()] == ["site/b", "site/began"]
    assert work.undo().state == "succeeded" and (site / "b").read_text() == LINES
    (study.shared / "go").touch()
    eventually((site / "late").exists)
    assert work.undo(redo=True).state == "succeeded" and (site / "b").read_text() == "mine"
    assert "site/late" not in work.shown() and "still running" in work.notes


def test_two_agents_in_one_shared_folder_each_get_their_own_projects_changes(work, site):
    (site.parent / "other").mkdir()
    work.start("true")
    (second := Work(work.caller, work.hand)).run("touch new", cwd="other")
    assert [*work.shown()] == ["site/began"]
    assert "someone else" in second.shown()["other/new"]["remark"]
    (site.parent / "go").touch()
    eventually((site / "late").exists)


@pytest.mark.needs("git")
def test_what_git_ignores_is_named_and_left_and_git_is_never_run(work, site, study):
    subprocess.run(["git", "init", "-q", site], check=True)
    with (site / ".git/config").open("a") as config:
        trap = f"touch {study.home}/ran"
        config.write(f'[core]\nfsmonitor = {trap}\n[filter "f"]\nclean = {trap}\nsmudge = {trap}\n')
    (site / ".gitattributes").write_text("* filter=f text eol=crlf\n")
    (site / ".gitignore").write_text("*.log\nbuild\n")
    (site / "build").mkdir()
    for name in ("build/out", "x.log", "y.log"):
        (site / name).write_text("old")
    before, touched = tree(site), (site / ".git").stat().st_mtime_ns
    work.run("echo new > x.log; echo a > .gitignore; echo new > a", cwd="site")
    shown = work.shown()
    assert [*shown] == ["site/.gitignore", "site/a", "site/x.log"]
    assert shown["site/x.log"]["standing"] == "unkept" and "site/build" in work.notes
    assert work.undo().state == "succeeded"
    assert tree(site) == before | {"x.log": (before["x.log"][0], b"new\n")}
    assert (site / ".git").stat().st_mtime_ns == touched and not (study.home / "ran").exists()


def test_a_diff_shows_only_what_its_caller_may_read(work, site, laptop, study):
    (site / ".env").write_text("KEY=hush\n")
    work.run("echo more | tee -a .env a b", cwd="site")
    assert "hush" in work.shown()["site/.env"]["diff"] and "hush" not in str(work.shown("model"))
    assert Work(laptop, study).call("show_changes", work=work.id, all=True).result == {}
    set_policy(study, {laptop: "admin"}, {"effect": "deny", "path": str(site / "b")})
    eventually(lambda: "site/b" not in work.shown())
    assert "may not read them: 1" in work.notes
    set_policy(study, {laptop: "admin"}, {"effect": "allow", "tool": "apply_changes"})
    eventually(lambda: "site/b" in work.shown())
    assert "Only a person" in work.call("apply_changes", work=work.id).error.message


@pytest.fixture
def shed(new_device, laptop):
    def make(**limits):
        pair(laptop, shed := new_device(f"shed{new_id()[-4:]}", **limits))
        set_policy(shed, {laptop: "admin"}, *FREE)
        (shed.shared / "site").mkdir()
        return shed, Work(laptop, shed)

    return make


def again(shed, laptop):
    shed.up("--listen", f"127.0.0.1:{shed.port}")
    eventually(lambda: laptop.sees(shed))


def test_limits_are_said_and_kept(shed, laptop):
    shed, work = shed(undo_file_mib=1, undo_files=20, undo_mib=4)
    for number in range(30):
        (shed.shared / f"f{number}").touch()
    work.run("head -c 2000000 /dev/zero > big; echo x > small", cwd="site")
    shown = work.shown()
    assert shown["site/big"]["remark"] == "is too large to keep"
    assert shown["site/small"]["standing"] == "changed" and "limits.undo_files" in work.notes
    for _ in range(6):
        (last := Work(laptop, shed)).run("head -c 900000 /dev/urandom > small", cwd="site")
    eventually(lambda: not work.shown())
    assert last.undo().result["changed"] == 1
    assert work.undo().error.code == "not_found"


def test_records_expire(shed):
    shed, work = shed(undo_days=0.00001)
    work.run("head -c 500000 /dev/urandom > file", cwd="site")
    eventually(lambda: not work.shown())
    eventually(lambda: (shed.state / "changes/records.db").stat().st_size < 200_000)


def test_a_recording_goes_on_through_a_restart_and_outlasts_a_crash(shed, laptop):
    shed, work = shed()
    work.start("echo x > early")
    shed.cli("restart", check=True)
    (shed.shared / "go").touch()
    eventually(lambda: laptop.sees(shed) and not shed.request("status").get("active"))
    eventually(lambda: "site/late" in work.shown())
    assert "site/early" in work.shown() and "remark" not in work.shown()["site/late"]
    assert work.undo().state == "succeeded" and not os.listdir(shed.shared / "site")
    (work := Work(laptop, shed)).start("echo x > early")
    shed.kill()
    again(shed, laptop)
    eventually(lambda: "site/early" in work.shown())
    assert work.undo().state == "succeeded" and not os.listdir(shed.shared / "site")


def test_an_undo_that_is_killed_ends_whole_or_not_begun(shed, laptop):
    shed, work = shed()
    site = shed.shared / "site"
    for number in range(600):
        (site / f"{number:04}").write_text("old")
    before = tree(site)
    work.run("for each in *; do echo $each > $each; done", cwd="site")
    after = tree(site)
    signs = (lambda: len(os.listdir(site)) > 600, lambda: (site / "0000").read_text() == "old")
    for has_come, outcomes in zip(signs, ([before, after], [before]), strict=True):
        with laptop.connect() as mesh:
            run = mesh.start(shed.name, "apply_changes", {"work": work.id}, detach=True)
            run.wait()
            while not (has_come() or signs[1]()):
                pass
            shed.kill()
        again(shed, laptop)
        eventually(lambda: len(os.listdir(site)) == 600 and tree(site) in outcomes)  # noqa: B023


def test_a_patch_that_is_killed_is_completed_and_can_be_undone(shed, laptop):
    shed, work = shed()
    site, patch = shed.shared / "site", adding(*(f"{number:04}" for number in range(600)))
    with laptop.connect("model", work.id) as mesh:
        mesh.start(shed.name, "apply_changes", {"path": "site", "patch": patch}, detach=True).wait()
        while not (site / "0000").exists():
            pass
        shed.kill()
    again(shed, laptop)
    assert work.undo().result["changed"] == 600 and not os.listdir(site)


def test_a_patch_that_makes_a_file_beneath_a_file_changes_nothing(work, site):
    done = work.call("apply_changes", path="site", patch=adding("new", "new/file"))
    assert done.error.code == "conflict" and not (site / "new").exists()


def test_a_folder_that_cannot_go_is_named_and_not_counted(work, site):
    work.run("mkdir -p new/deep; touch new/deep/made; rm -r lib", cwd="site")
    (site / "new/deep/mine").touch()
    stays = {path: each["stays"] for path, each in work.shown().items() if "stays" in each}
    assert stays == {"site/new/": "still holds deep", "site/new/deep/": "still holds mine"}
    done = work.undo()
    assert (done["changed"], done["left"]) == (3, 2) and "deep still holds mine" in done["why"]
    (site / "lib/mine").touch()
    assert work.shown()["site/lib/"]["stays"] == "still holds mine"
    done = work.undo(redo=True)
    assert (done["changed"], done["why"]) == (2, "~/shared/site/lib still holds mine.")


def test_all_turns_are_undone_and_redone_from_wherever_single_undos_have_left_them(work, site):
    def turn(name, line):
        with work.caller.connect("model", work.id) as mesh:
            call = {"peer": work.hand.name, "id": new_id(), "tool": "run", "turn": name}
            call |= {"args": {"command": line, "cwd": "site"}, "watch": {"output": False}}
            assert mesh.request("call.submit", call)["exit_code"] == 0

    before = tree(site)
    turn("1", "echo soy > a; echo x > new; sed -i s/^2$/two/ b")
    (site / "b").write_text((site / "b").read_text().replace("10\n", "mine\n"))
    before["b"] = (before["b"][0], LINES.replace("10\n", "mine\n").encode())
    turn("2", "echo rice > a")
    assert work.undo(turn="2")["changed"] == 1
    turn("3", "echo oat > a; rm new; echo end >> b")
    after = tree(site)
    assert work.undo(turn="3")["changed"] == 3
    assert work.undo(redo=True)["changed"] == 3 and tree(site) == after
    assert work.undo(turn="3")["changed"] == 3
    assert work.undo()["changed"] == 3 and tree(site) == before
    assert not work.undo(redo=True).error and tree(site) == after


def test_bad_arguments_are_refused(work):
    for args in ({}, {"patch": "diff --git a/../x b/../x\nnew file mode 100644\n"}, {"patch": "x"}):
        try:
            error = work.call("apply_changes", "direct", **args).error
        except MeshError as refusal:
            error = refusal
        assert error.code == "invalid"


@pytest.mark.parametrize("line", ["echo generated > a", "rm a"])
def test_an_edit_that_a_repeated_call_has_wiped_out_is_not_forgotten(work, site, line):
    work.run(line, cwd="site")
    (site / "a").write_text("mine\n")
    work.run(line, cwd="site")
    shown = work.shown()["site/a"]
    assert shown["standing"] == "conflict" and "-mine" in shown["diff"]


def test_the_only_copy_of_an_unrecorded_file_is_not_removed(work, site):
    """A move out of the ignored looks like a new file. So does an unpacked one, which is."""
    subprocess.run(["git", "init", "-q", site], check=True)
    (site / ".gitignore").write_text("/data\n.env\n")
    (site / "data").mkdir()
    for name in (".env", "data/one", "data/two"):
        (site / name).write_text(f"Only in {name}")
    time.sleep(0.05)  # Past the tick of the files' clock.
    work.run("cp -p data/one copy; mv .env env; mv data/one .; mv data old; mv a c", cwd="site")
    assert "was moved here" in work.shown()["site/old/two"]["remark"]
    assert work.undo().state == "succeeded"
    assert all((site / name).exists() for name in ("env", "one", "old/two", "a"))
    assert not any((site / name).exists() for name in ("copy", "c"))


def test_an_edit_under_another_name_between_two_calls_stays(work, site, tmp_path):
    os.link(site / "a", tmp_path / "a")
    work.run("true")
    (tmp_path / "a").write_text("mine\n")
    work.run("echo end >> a", cwd="site")
    assert work.undo().state == "succeeded" and (site / "a").read_text() == "mine\n"
