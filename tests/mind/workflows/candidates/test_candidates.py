"""Candidates work apart, each diff outlives its tree, and applying one touches nothing else."""

import os
import re
import subprocess

import pytest

from meshd_nodes.client.run import new_id
from meshd_nodes.face.text.turns import retry
from meshd_protocol.errors import MeshError
from tests.devices import eventually, pair
from tests.mind.rig import processes, sleeper
from tests.mind.workflows.rig import begin, govern, restarted, shell, write
from tests.scripted_model import Call, Say, Stall

pytestmark = pytest.mark.needs("bwrap", "git")

SITE = {"device": "desk", "folder": "site"}
LINES = "".join(f"{number}\n" for number in range(20))


def git(folder, *words):
    who = ("-c", "user.name=t", "-c", "user.email=t@localhost")
    return subprocess.check_output(["git", *who, "-C", folder, *words], text=True)


def files(folder):
    found = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in found}


@pytest.fixture
def repository(site):
    (site / "lib").mkdir()
    for name in ("a", "b", "gone", "lib/c", "tool"):
        (site / name).write_text(LINES)
    (site / "link").symlink_to("a")
    git(site, "init", "-q"), git(site, "add", "."), git(site, "commit", "-qm", "Start")
    return site


def attempt(mind, script, *works, places=(SITE,), **body):
    """Each candidate gives its replies, of which text is a shell line, and then a report."""
    left = [[shell(step) if isinstance(step, str) else step for step in work] for work in works]

    def reply(request):
        number = int(re.search(r"-(\d+)/tree", request.system)[1])
        return (left[(number - 1) % len(left)] or [f"Report {number}."]).pop(0)

    script.otherwise = reply
    return begin(mind, "candidates.start", places=[*places], count=len(works), **body)


def shown(watch):
    return watch.mind.mesh.request("candidates.show", {"conversation": watch.id})["candidates"]


def order(watch, **body):
    id = new_id()
    watch.mind.mesh.request("candidates.order", {"id": id, "conversation": watch.id, **body})
    return watch.until(lambda _: [each for each in watch.of("ended") if each["turn"] == id])[0]


def test_diffs_are_saved_compared_and_applied(mind, desk, repository, script):
    (repository / "b").write_text("not committed\r\n")
    before = files(repository)
    odd = r"""printf '\377\0' > bin; printf '\351\n' > 'é "x'"""
    odd += "; chmod +x tool; rm gone; ln -sf b link"
    first = [f"echo more >> b; {odd}; git -c user.name=m -c user.email=m@l commit -qam Mine"]
    watch = attempt(mind, script, first, ["echo other > a"], checks=["test -e bin"])
    assert watch.ended()["state"] == "done" and files(repository) == before
    report = desk.cli("candidates", "show", "last", check=True).stdout
    assert "1 on desk:site: succeeded, 6 files, +3 -21\n  +1 -0      b\n  binary     bin" in report
    assert [each["checks"][0]["standing"] for each in shown(watch)] == ["passed", "failed"]
    assert b"\n+\xe9\n" in desk.cli("candidates", "diff", watch.id, 1, text=False).stdout

    (repository / "a").write_text("mine")
    mind.configure('deny = [{path = ".env"}]')
    assert desk.json("candidates", "apply", watch.id, 1)["state"] == "done"
    del before["gone"]
    new = {"a": b"mine", "b": b"not committed\r\nmore\n", "bin": b"\xff\0", 'é "x': b"\xe9\n"}
    new["link"] = new["b"]
    assert files(repository) == before | new and os.access(repository / "tool", os.X_OK)
    assert [each.get("applied") for each in shown(watch)] == [True, None]
    desk.cli("undo", watch.id, check=True)
    assert files(repository) == before | {"a": b"mine", "link": b"mine", "gone": LINES.encode()}


@pytest.mark.needs("git-lfs")
def test_the_owners_git_settings_change_no_byte(mind, desk, repository, script, request):
    request.addfinalizer((settings := desk.home / ".gitconfig").unlink)
    settings.write_text("[core]\nautocrlf = true\n[clone]\ndefaultRemoteName = up\n")
    (repository / ".gitattributes").write_text("a text eol=crlf\n")
    line = "git lfs install; git lfs track b; git add --renormalize .; git add ."
    subprocess.run(line, shell=True, cwd=repository, env=desk.env, check=True)
    git(repository, "commit", "-qm", "Large")
    before = files(repository)
    watch = attempt(mind, script, ["echo more | tee -a a b"])
    assert watch.ended()["state"] == "done" and order(watch, apply=1)["state"] == "done"
    assert files(repository) == before | dict.fromkeys(
        ("a", "b", "link"), f"{LINES}more\n".encode()
    )


def test_applying_is_all_or_nothing(mind, desk, repository, script):
    watch = attempt(mind, script, ["echo end | tee -a a b lib/c new"])
    watch.ended()
    # git alone would take the first, which is far from the diff's lines.
    for name, text in (("b", f"start\n{LINES}"), ("new", "")):
        (repository / name).write_text(text)
        before = files(repository)
        error = order(watch, apply=1)["error"]
        assert error["code"] == "conflict" and f"site/{name} " in error["message"]
        assert files(repository) == before
        (repository / "b").write_text(LINES)
    (repository / "new").unlink()
    before = files(repository)
    govern(desk, {"effect": "deny", "path": str(repository / "b"), "write": True})
    assert order(watch, apply=1)["error"]["code"] == "denied" and files(repository) == before


def test_a_diff_of_many_files_is_all_or_nothing_too(mind, repository, script):
    watch = attempt(mind, script, [f"echo end | tee -a b $(seq -f {'n' * 150}%g 1000)"])
    watch.ended()
    (repository / "b").write_text("mine")
    before = files(repository)
    assert "site/b has changed" in order(watch, apply=1)["error"]["message"]
    (repository / "b").write_text(LINES)
    mind.configure('deny = [{path = "b"}]')
    assert order(watch, apply=1)["error"]["code"] == "denied"
    assert {name: files(repository)[name] for name in before} == before | {"b": LINES.encode()}
    assert not list(repository.glob("n*"))


def test_what_is_in_the_way_of_a_new_file_is_a_conflict(mind, repository, script):
    """`git apply --check` passes each of these, and git then fails with the old files removed."""
    work = "rm -r lib gone; mkdir gone new; echo end | tee -a lib gone/x new/x plain tool"
    watch = attempt(mind, script, [work])
    watch.ended()
    for name in ("new", "plain/mine", "lib/mine"):
        (mine := repository / name).parent.mkdir(exist_ok=True)
        mine.write_text("mine")
        before = files(repository)
        assert order(watch, apply=1)["error"]["code"] == "conflict" and files(repository) == before
        mine.unlink()
        if not any(mine.parent.iterdir()):
            mine.parent.rmdir()
    assert order(watch, apply=1)["state"] == "done"
    assert [files(repository)[name] for name in ("lib", "gone/x", "new/x")] == [b"end\n"] * 3


def test_applying_keeps_a_private_file_private_and_tells_of_a_repeat(mind, repository, script):
    (repository / "lib/c").chmod(0o600), (repository / "tool").chmod(0o700)
    watch = attempt(mind, script, ["echo end | tee -a lib/c tool; chmod -x tool"])
    watch.ended()
    assert order(watch, apply=1)["state"] == "done"
    assert [(repository / name).stat().st_mode & 0o777 for name in ("lib/c", "tool")] == [0o600] * 2
    assert "before" in order(watch, apply=1)["text"]


def test_a_repository_with_no_commit_is_named_as_the_cause(mind, site, script):
    git(site, "init", "-q")
    assert "has no commit yet" in attempt(mind, script, []).ended()["error"]["message"]


def test_a_diff_of_new_files_alone_is_applied(mind, repository, script):
    watch = attempt(mind, script, ["echo new > lib/new"])
    watch.ended()
    before = files(repository)
    assert order(watch, apply=1)["state"] == "done"
    assert files(repository) == before | {"lib/new": b"new\n"}


def test_git_stays_in_the_sandbox_and_asks_as_a_model_does(mind, desk, repository, script):
    govern(desk, {"effect": "ask", "tool": "run"})
    mind.configure('deny = [{path = ".env"}]')
    watch = attempt(mind, script, [], mode="normal", checks=["true # It is safe."])
    watch.question()
    assert "waiting for approval" in desk.cli("candidates", "list").stdout
    *steps, check, removal = (watch.answer() for _ in range(4))
    assert (check.own_step, check.purpose) == (False, "It is a check of candidate 1.")
    for word, question in zip(("clone", "diff-index", "rm -rf"), (*steps, removal), strict=True):
        pending = question.pending
        assert question.own_step and "candidate 1" in question.purpose
        assert word in pending.call.args["command"] and pending.call.args["sandbox"]
        assert (pending.call.origin, pending.sandboxed, pending.online) == ("model", True, False)
    assert watch.ended()["state"] == "done"
    with pytest.raises(MeshError, match="changed nothing"):
        order(watch, apply=1)


def test_a_kill_loses_no_work(mind, desk, repository, script):
    before = files(repository)
    watch = attempt(
        mind, script, ["echo half > a", shell(line := sleeper(), "start_run"), gate := Stall()]
    )
    assert gate.reached.wait(30)
    watch = restarted(desk, watch)
    assert watch.ended()["state"] == "interrupted" and shown(watch)[0]["state"] == "cancelled"
    assert git(repository, "status", "--porcelain") == ""
    with pytest.raises(MeshError, match="candidates collect"):
        order(watch, apply=1)
    assert order(watch)["state"] == "done" and files(repository) == before
    assert shown(watch)[0]["files"] == [{"path": "a", "added": 1, "removed": 20}]
    assert not processes(line)


def test_on_two_hands_with_late_input(mind, desk, repository, new_device, script):
    pair(desk, far := new_device("far"), "work")
    far.add_rule(effect="allow", tool="run")
    git(far.shared, "clone", "-q", repository, "copy")
    there = [Call("run", device="far", command="echo far > a"), Say("Done.", gate := Stall())]
    watch = attempt(mind, script, [], there, places=[SITE, {"device": "far", "folder": "copy"}])
    assert gate.reached.wait(30)
    watch.say("Late wish.", interject=True)
    watch.until(lambda _: watch.of("notice"))
    gate.release()
    assert watch.ended()["state"] == "done" and not watch.view.head.queue
    assert [each["place"]["device"] for each in shown(watch)] == ["desk", "far"]
    assert any("-2/tree" in r.system and r.said[-1] == "Late wish." for r in script.requests)
    desk.request("unpair", {"peer": "far"})
    eventually(lambda: not desk.sees(far))
    assert order(watch, apply=2, place=SITE)["state"] == "done"
    assert (repository / "a").read_text() == "far\n"


@pytest.mark.parametrize(
    ("folder", "count", "cause"),
    [("none", 1, "none"), ("site/lib", 1, "no .git folder"), ("site", 17, "between 1 and 16")],
)
def test_bad_input_is_refused_when_it_is_entered(mind, repository, folder, count, cause):
    with pytest.raises(MeshError, match=cause):
        begin(mind, "candidates.start", places=[SITE | {"folder": folder}], count=count)


def test_no_run_of_a_candidates_own_subtask_outlives_it(mind, repository, script):
    def report(_):
        eventually(lambda: processes(line))
        return "Report."

    line = sleeper()
    script.script(Call("subtask", task="Serve"), shell(line, "start_run"), "It serves.", report)
    watch = begin(mind, "candidates.start", places=[SITE], count=1)
    assert watch.ended()["state"] == "done"
    eventually(lambda: not processes(line))


def test_a_candidate_writes_in_its_own_tree_only(mind, desk, repository, script):
    before = files(repository)
    outside = [repository / "a", repository / ".git/refs/heads/new", desk.shared / "stray"]
    scribble = "".join(f"echo x > {path}; " for path in outside)
    work = [
        f"{scribble} for tree in ../../.meshd-*/tree; do echo x >> $tree/b; done; ln -s ../.. up",
        write(str(repository / "a")),
        write("up/a"),
        Call("edit_file", device="desk", path="../../b", old="19", new="x"),
        Call("run", device="desk", command=scribble, within=str(desk.shared)),
        Call("run", device="desk", command=scribble, sandbox=False),
        Call("subtask", task="Help"),
        shell(scribble),
        Say("Helped."),
        write("new"),
        "rm up",
    ]
    govern(desk, {"effect": "allow", "tool": "run", "origin": "model", "sandbox": False})
    watch = attempt(mind, script, work, [], checks=[scribble])
    assert watch.ended()["state"] == "done"
    assert files(repository) == before and not outside[-1].exists()
    changed = [[file["path"] for file in each["files"]] for each in shown(watch)]
    assert changed == [["b", "new"], []]


def test_in_a_pipe_each_step_is_one_short_line(mind, desk, repository, script):
    script.script(shell("touch new"), "Made.")
    flags = ("--on", "desk:site", "-n", "1", "--mode", "auto", "--check", "true")
    said = desk.cli("candidates", "try", *flags, "Go", check=True).stderr.splitlines()
    assert [line.partition("  [")[0] for line in said] == [
        "desk: run (make the tree of candidate 1)",
        "subtask (candidate 1)",
        "desk: run (save the diff of candidate 1)",
        "desk: run (check candidate 1: true)",
        "desk: run (remove the tree of candidate 1)",
    ]
    (desk.state / "model.toml").unlink()
    assert "Applied" in desk.cli("candidates", "apply", "last", 1, check=True).stdout


def test_an_apply_that_comes_to_nothing_says_why_and_fails_no_candidate(
    mind, desk, repository, script
):
    works = ["echo one > a"], ["echo two | tee a b"], []
    watch = attempt(mind, script, *works, checks=["grep -q 1 b"])
    words = re.findall(r"desk: (\w+),", watch.ended()["text"])
    assert words == ["succeeded", "failed", "unchanged"]
    before = files(repository)
    watch.request("mode", mode="strict")
    mind.mesh.request("candidates.order", {"id": new_id(), "conversation": watch.id, "apply": 1})
    watch.until(lambda view: view.head.questions)
    assert "It is being applied." in desk.cli("candidates", "show", watch.id).stdout
    with pytest.raises(MeshError, match="Candidate 1 was chosen meanwhile"):
        order(watch, apply=2, despite=[])
    watch.answer(allow=False)
    assert watch.ended(2)["error"]["message"].startswith("Not applied. Denied by desk")
    assert files(repository) == before and retry(watch.view) is None

    watch.request("mode", mode="auto")
    assert order(watch, apply=1, despite=[])["state"] == "done"
    cause = order(watch, apply=2, despite=[1])["error"]["message"]
    assert cause.startswith("Not applied.") and "site/a has changed since" in cause
    assert files(repository) == before | {"a": b"one\n", "link": b"one\n"}
    assert [each.get("not_applied") for each in shown(watch)] == [None, cause, None]
    assert mind.mesh.request("candidates.list")["trials"][0]["state"] == "done"
    row = next(line for line in desk.cli("history").stdout.splitlines() if watch.id in line)
    assert "apply refused" in row and "failed" not in row
    desk.cli("undo", watch.id, "--yes", check=True)
    assert files(repository) == before
    script.otherwise = "A summary."
    watch.request("compact", id=new_id())
    assert watch.ended(5)["state"] == "done"
    row = next(line for line in desk.cli("history").stdout.splitlines() if watch.id in line)
    assert "apply refused" not in row
