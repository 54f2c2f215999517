"""A person has all of git. After a model's calls, the owner's git runs nothing that they wrote."""

import itertools
import os
import shutil
import subprocess

import pytest

from meshd_protocol.errors import MeshError
from tests.devices import eventually, pair
from tests.hand.sandbox.test_sandbox import AS_A_USER, program, said
from tests.policies import answer, ask, set_policy, waiting

pytestmark = pytest.mark.needs("bwrap", "git")

NUMBERS = itertools.count()
# `trap_ FOLDER` makes a repository's settings leave the marker, for whoever runs `git status`.
PRELUDE = """set -e
trap_() { git config -f "$1/config" core.fsmonitor "touch $MARKER #"; }
nest() { git init -q "$1"; git -C "$1" commit -q --allow-empty -m a; }
decoy() { mkdir -p "$1/objects" "$1/refs"; echo 'ref: refs/heads/x' > "$1/HEAD"; trap_ "$1"; }
"""


@pytest.fixture(scope="module")
def study(module_device, laptop):
    study = module_device("repositories", up=False, prefix=AS_A_USER)
    (study.home / ".gitconfig").write_text(
        '[user]\nname = Test\nemail = user@example.org\n[protocol "file"]\nallow = always\n'
    )
    pair(laptop, study.up(), "work")
    return study


class Site:
    """A throwaway repository with one commit."""

    def __init__(self, study, mesh):
        self.study, self.mesh = study, mesh
        self.top = study.shared / f"case{next(NUMBERS)}" / "site"
        self.marker = study.home / f"{self.top.parent.name}.marker"
        self.env = {"MARKER": str(self.marker)}
        self.top.mkdir(parents=True)
        self.user("git init -q; echo a > a; git add a; git commit -qm a")

    def user(self, line):
        options = {"cwd": self.top, "env": self.study.env | self.env, "text": True}
        return subprocess.check_output(["bash", "-c", PRELUDE + line], **options).strip()

    def sandboxed(self, line, cwd="."):
        options = {"cwd": str(self.top / cwd), "env": self.env}
        return self.mesh.run(self.study.name, PRELUDE + line, shell=True, **options)

    def write(self, path):
        return self.mesh.call(self.study.name, "write_file", path=str(self.top / path), content="x")

    def commit(self, *paths, cwd=".", **more):
        args = {"cwd": str(self.top / cwd), "paths": [*paths], "message": "By a model", **more}
        return self.mesh.start(self.study.name, "git_commit", args)

    def is_trapped(self):
        self.user("git status > /dev/null 2>&1 || true")
        return self.marker.exists()


# So that a model's calls need no answer.
ALLOWED = [
    {"effect": "allow", "tool": tool} for tool in ("run", "git_commit", "write_file", "copy_to")
]


def _site(laptop, study, origin, *rules):
    set_policy(study, {laptop: "work"}, *rules)
    with laptop.connect(origin) as mesh:
        yield (site := Site(study, mesh))
    subprocess.run(["chmod", "-R", "u+rwx", site.top.parent], check=True)
    shutil.rmtree(site.top.parent)


@pytest.fixture
def site(laptop, study):
    """As a model meets it."""
    yield from _site(laptop, study, "model", *ALLOWED)


@pytest.fixture
def own(laptop, study):
    """As a person meets it."""
    yield from _site(laptop, study, "direct")


SUBMODULE = "nest ../lib; git submodule -q add ../lib deep/lib; git commit -qm lib"
LINK = "nest deep/x; trap_ deep/x/.git; git add deep/x"
# What the user had, and what the command then does.
WAYS = {
    "commondir": ("", "cp -r .git other; trap_ other; echo ../other > .git/commondir"),
    "config.worktree": (
        "git config extensions.worktreeConfig true",
        "trap_ .; cp config .git/config.worktree",
    ),
    "missing config": ("rm .git/config", "trap_ .git"),
    "included file": ("touch more; git config include.path ../more", "trap_ .; cat config > more"),
    "missing included file": ("git config include.path ../a.d/config", "mkdir a.d; trap_ a.d"),
    "link to an included file": (
        "git config include.path ../a.d/config",
        "mkdir b.d; trap_ b.d; ln -s b.d a.d",
    ),
    **{
        name: (
            "",
            f"decoy .; printf '[core]\\nrepositoryformatversion=0\\nworktree=.' >> config; {how}",
        )
        for name, how in {
            "broken HEAD": "echo x > .git/HEAD",
            "no HEAD": "rm .git/HEAD",
            "no refs": "mv .git/refs .git/old",
        }.items()
    },
    "repository above": ("", "git init -q ..; trap_ ../.git; rm .git/HEAD"),
    "gitlink": ("", LINK),
    "two levels down": ("nest a.d/b", "trap_ a.d/b/.git"),
    "a repository in its place": ("", "cd ..; mv site old; nest site; trap_ site/.git"),
    "a folder that could not be listed": ("nest a.d/b; chmod 0 a.d", "chmod 700 a.d; trap_ .git"),
    "link that leads elsewhere for git": (
        "git config include.path ../a.d/config",
        "mkdir b.d; trap_ b.d; ln -s /proc/self/cwd/b.d a.d",
    ),
    "submodule's config": (SUBMODULE, "trap_ .git/modules/deep/lib"),
    "submodule's commondir": (
        SUBMODULE,
        "cp -r .git/modules/deep/lib o; git config -f o/config --unset core.worktree; trap_ o;"
        "echo $PWD/o > .git/modules/deep/lib/commondir",
    ),
    "submodule's .git": (SUBMODULE, "rm deep/lib/.git; nest deep/lib; trap_ deep/lib/.git"),
    "empty submodule": (
        f"{SUBMODULE}; git submodule -q deinit deep/lib",
        "nest deep/lib; trap_ deep/lib/.git",
    ),
    "separate folder": ("git init -q --separate-git-dir ../kept", "trap_ ../kept"),
    "main repository of a worktree": (
        "mv ../site ../main; git -C ../main worktree add -q ../site",
        "trap_ ../main/.git",
    ),
}


@pytest.mark.parametrize(("before", "line"), WAYS.values(), ids=WAYS)
def test_a_model_cannot_have_git_status_run_its_code(site, before, line):
    site.user(before)
    done = site.sandboxed(line)
    assert done.exit_code, done
    assert b"bwrap" not in done.stderr
    assert not site.is_trapped()


def test_a_model_reads_with_git_and_is_told_how_to_write(site):
    assert said(site.sandboxed("echo b >> a; git status -s; git log --format=%s")) == "M a\na"
    assert b"git_commit" in site.sandboxed("git commit -am b").stderr


def test_git_true_is_suggested_only_when_the_guard_is_the_cause(site, laptop):
    site.user("git init -q deep/clone")
    guarded = ["git config a.b c", "touch b; git add b 2>&1 | cat"]
    for line in [*guarded, "mv deep far", "rm -rf deep/clone/"]:
        assert b"git=true" in site.sandboxed(line).stderr, line
    others = ["git clone . deep", "git clone https://no.test/x.git", "git clone . /usr/x"]
    for line in [*others, "git show nothing", "touch /usr/x.lock", "rmdir /var/tmp"]:
        done = site.sandboxed(line)
        assert done.exit_code and b"git=true" not in done.stderr, line
    run = ask(site.mesh, site.study, "mv deep far && rm -r far", cwd=str(site.top), git=True)
    answer(laptop, run.id)
    said(run.wait())


def test_a_person_has_a_days_git(own):
    own.user("git checkout -qb topic; git checkout -q -; git clone -q --bare . ../hub.git")
    for line in (
        "git clone -q hub.git clone",
        "git -C clone checkout -q topic",
        "git -C clone branch -m topic idea; git -C clone push -qu origin idea",
        "git -C clone remote add other ../site; git -C clone worktree add -q ../tree",
        "git -C clone worktree remove ../tree",
        "git -C clone config --get-regexp 'idea.merge|other.url' | wc -l | grep -qx 2",
        "rm -rf clone hub.git",
    ):
        done = own.sandboxed(line, cwd="..")
        assert (done.exit_code, done.stderr) == (0, b""), line
    assert os.listdir(own.top.parent) == ["site"]
    assert not own.write(".git/info/exclude").error


@pytest.mark.needs("git-lfs")
def test_git_lfs_works_as_the_owner_has_set_it_up(own, laptop):
    own.user("git lfs install --skip-repo")
    said(own.sandboxed("git lfs track '*.bin'; echo big > a.bin; git add -A; git commit -qm b"))
    assert own.user("git show HEAD:a.bin").startswith("version https://git-lfs")
    assert said(own.sandboxed("rm a.bin; git checkout -q a.bin; cat a.bin")) == "big"
    set_policy(own.study, {laptop: {"access": "work", "approver": False}}, *ALLOWED)
    stored = own.user("find .git/lfs -type f")
    assert (
        said(own.sandboxed("echo BIG > a.bin; git status -s; git diff --quiet || :")) == "M a.bin"
    )
    assert own.user("find .git/lfs -type f") == stored


def test_a_rule_or_a_missing_approver_gives_direct_calls_a_models_limits(own, laptop, study):
    rule = {"effect": "deny", "path": f"{study.shared}/**/.git", "write": True}
    (own.top / ".vscode").mkdir()
    for grant, rules in (("work", [rule]), ({"access": "work", "approver": False}, ALLOWED)):
        set_policy(study, {laptop: grant}, *rules)
        said(own.sandboxed("touch b; git status"))
        for path in (".git/x", ".vscode/tasks.json"):
            assert own.sandboxed(f"touch {path}").exit_code == 1
            assert own.write(path).error.code == "denied"


@pytest.mark.parametrize("who", ["site", "own"])
def test_what_the_owner_does_during_a_command_is_untouched(request, who):
    site = request.getfixturevalue(who)
    line = "touch began; until test -e done; do sleep 0.02; done"
    run = site.mesh.start(site.study.name, "run", {"command": line, "cwd": str(site.top)})
    eventually((site.top / "began").exists)
    site.user(f"{SUBMODULE}; git worktree add -q ../tree; git config include.path ../more")
    listing = site.user("trap_ .; mv config more; touch done; find .. | sort")
    assert run.wait().exit_code == 0
    assert site.user("find .. | sort") == listing


def test_a_new_repository_or_editors_setting_is_pointed_out_and_guarded_from_then_on(site):
    done = site.sandboxed("nest deep/x; mkdir .vscode; mkdir -p node_modules/a/.vscode")
    assert done.result == {"new_settings": [f"{site.top}/.vscode", f"{site.top}/deep/x/.git"]}
    assert b"site/deep/x/.git" in done.stderr
    for path in ("deep/x/.git/config", ".vscode/tasks.json"):
        assert site.sandboxed(f"touch {path}").exit_code == 1
    assert site.sandboxed("rm -r node_modules").stderr == b""


def test_among_many_repositories_a_model_writes_only_in_its_own(site):
    for number in range(900):
        (site.top.parent / f"r{number}/.git").mkdir(parents=True)
    (site.top / "src").mkdir()
    done = site.sandboxed("touch ../b; ! touch ../../r1/b && ! touch ../.git/b", cwd="src")
    assert done.exit_code == 0
    assert b"may write only in ~/shared/case" in done.stderr
    done = site.sandboxed("ls r899; touch r899/b", cwd="..")
    assert done.exit_code == 1
    assert b"may write in no shared folder" in done.stderr


def test_a_model_that_asks_for_git_needs_a_person_each_time(site, laptop):
    for branch in "bc":
        run = ask(site.mesh, site.study, f"git branch {branch}", cwd=str(site.top), git=True)
        with pytest.raises(MeshError, match="once"):
            answer(laptop, run.id, lasts=60)
        answer(laptop, run.id)
        said(run.wait())
    assert len(site.user("git branch").splitlines()) == 3


def test_git_commit_commits_the_named_paths_and_nothing_else(site):
    site.user("mkdir src; touch src/new staged other; git add staged; rm a")
    said(site.commit("new", "../a", cwd="src", branch="idea").wait())
    shown = site.user("git show --name-status --no-renames --format='%D: %s by %an'")
    assert shown == "HEAD -> idea: By a model by Test\n\nD\ta\nA\tsrc/new"
    assert site.user("git status -s") == "A  staged\n?? other"


def test_git_commit_works_in_a_worktree_and_for_a_first_commit(site):
    site.user("git worktree add -q ../tree; git init -q ../new; touch ../tree/b ../new/{b,c}")
    site.user("git -C ../new add c")
    for name in ("tree", "new"):
        said(site.commit("b", cwd=f"../{name}").wait())
        assert site.user(f"git -C ../{name} show --name-only --format=") == "b"


@pytest.mark.parametrize(
    ("before", "complaint"),
    [
        ("nest deep/x; trap_ deep/x/.git", b"a repository of its own"),
        ("", b"have not changed"),
        ("touch b; git rev-parse HEAD > .git/MERGE_HEAD", b"unfinished"),
    ],
)
def test_a_refused_commit_changes_nothing(site, before, complaint):
    state = "git ls-files -s; git log --all --format=%D; ls .git"
    was = site.user(f"{before}\n{state}")
    assert complaint in site.commit(".", branch="idea").wait().stderr
    assert site.user(state) == was
    assert not site.is_trapped()


def test_git_commit_runs_nothing_that_the_model_left_in_its_home(site):
    said(site.sandboxed("mkdir -p ~/.config/git; trap_ ~/.config/git; echo '* x' > .gitattributes"))
    said(site.sandboxed("git config -f ~/.config/git/config filter.x.clean 'touch .git/ran; cat'"))
    said(site.sandboxed("echo '* filter=x' > .gitattributes"))
    said(site.commit(".").wait())
    assert not (site.top / ".git/ran").exists()


@pytest.mark.parametrize(
    "before",
    [
        "echo 'touch ran' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit",
        "git config filter.x.clean 'touch ran; cat'; echo '* filter=x' > .gitattributes",
    ],
)
def test_a_commit_that_would_run_a_hook_waits_for_a_person(site, laptop, before):
    site.user(f"{before}; touch b")
    run = site.commit("b")
    assert "it would run" in eventually(lambda: waiting(laptop).get(run.id))["reason"]
    answer(laptop, run.id)
    said(run.wait())
    assert (site.top / "ran").exists()


def test_hooks_in_the_working_tree_are_read_only(site):
    program(site.top / "scripts/check", "true")
    site.user(
        "git config core.hooksPath '.my hooks'; ln -s ../../scripts/check .git/hooks/pre-push"
    )
    for path in (".my hooks/pre-commit", "scripts/check"):
        assert site.write(path).error.code == "denied"
        assert site.sandboxed(f"mkdir -p '.my hooks'; echo x > '{path}'").exit_code == 1
    assert site.sandboxed("mv scripts old").exit_code == 1
    said(site.sandboxed("echo x > scripts/other"))


@pytest.mark.parametrize(
    "before",
    [
        "git config core.hooksPath Tools/hooks",
        "git config include.path ../Tools/settings",
        "ln -s ../../Tools/check .git/hooks/pre-push",
    ],
)
def test_a_copied_link_cannot_stand_for_a_missing_folder_above_what_git_runs(
    own, laptop, before, tmp_path
):
    set_policy(own.study, {laptop: {"access": "work", "approver": False}}, *ALLOWED)
    (site := own).user(before)
    (tmp_path / "mine").mkdir()
    for name in ("Tools", "Tool"):
        (tmp_path / name).symlink_to("mine")
    done = site.mesh.copy(f"{tmp_path}/.", f"{site.study.name}:{site.top}", recursive=True)
    assert sorted(os.listdir(site.top)) == [".git", "Tool", "a", "mine"]
    assert done.error.code == "denied"


def test_file_tools_write_nothing_that_leads_git(site):
    site.user("git config include.path ../more; git init -q --bare ../hub")
    for path in (
        *(".git/commondir", ".git/index", ".git/HEAD", ".git/rebase-merge/git-rebase-todo"),
        *(".git/modules/x/config", "sub/.git", "sub/.git/config", "sub/HEAD", "more"),
        *("../hub/config", "../hub/hooks/update"),
    ):
        assert site.write(path).error.code == "denied", path
    for path in (".gitignore", ".github/config", "sub/config", "sub/HEAD.txt", "sub/head"):
        assert not site.write(path).error, path


def test_only_a_rule_that_names_them_opens_hooks_and_settings(site, laptop, study):
    def allow(path):
        return {"effect": "allow", "path": str(path), "write": True}

    site.user("mkdir hooks; git config core.hooksPath hooks")
    set_policy(study, {laptop: "work"}, *ALLOWED, allow(site.top))
    assert site.sandboxed("touch hooks/x").exit_code == 1
    set_policy(study, {laptop: "work"}, *ALLOWED, allow(site.top / "hooks"))
    said(site.sandboxed("touch hooks/x"))
    assert not site.write("hooks/y").error
    assert sorted(os.listdir(site.top / "hooks")) == ["x", "y"]


def test_a_command_goes_on_when_a_guarded_repository_changes_in_place(site):
    line = "touch began; until test -e done; do sleep 0.02; done; touch .; sleep 0.3"
    run = site.mesh.start(site.study.name, "run", {"command": line, "cwd": str(site.top)})
    eventually((site.top / "began").exists)
    site.user("git commit -q --allow-empty -m b; touch done")
    said(run.wait())


def test_an_empty_submodule_cannot_be_unlisted_and_then_filled(site):
    site.user(f"{SUBMODULE}; git submodule -q deinit deep/lib")
    site.sandboxed(": > .gitmodules")
    site.write(".gitmodules")
    assert site.sandboxed("nest deep/lib; trap_ deep/lib/.git").exit_code
    assert not site.is_trapped()


def test_editors_settings_that_are_links_are_read_only_where_they_lead(site):
    site.user("mkdir -p tools/agent; touch tools/mcp; ln -s tools/agent .claude")
    site.user("ln -s tools/mcp .mcp.json")
    for path in (".claude/settings.json", ".mcp.json"):
        assert site.sandboxed(f"echo x > {path}").exit_code == 1
        assert site.write(path).error.code == "denied"
    said(site.sandboxed("touch tools/other"))
    assert b"is a link" in site.sandboxed("touch b").stderr


def test_a_model_that_may_only_read_sees_no_secret_at_any_depth(site, laptop):
    site.user("mkdir -p deploy/.aws; echo key > deploy/.aws/credentials")
    set_policy(site.study, {laptop: "read"}, ALLOWED[0])
    done = site.sandboxed("cat a deploy/.aws/credentials")
    assert (done.exit_code, done.stdout) == (1, b"a\n")


def test_a_repository_may_have_a_name_that_is_not_utf_8(site):
    done = site.sandboxed(r"nest $'caf\xe9'; touch ~/$'caf\xe9'")
    assert done.exit_code == 0, done
    assert b"New here" in done.stderr
    assert site.sandboxed(r"touch $'caf\xe9'/.git/x").exit_code == 1


def test_git_commit_in_a_folder_made_to_look_bare_opens_no_repository_in_it(site):
    settings = (site.top / ".git/config").read_text()
    line = "git init -q --bare .; mkdir ../mine; ln -s site/.git/config COMMIT_EDITMSG"
    mine = site.top.parent.with_name("mine")
    try:
        said(site.sandboxed(f"{line}; echo gitdir: $PWD > ../mine/.git; touch ../mine/b", cwd=".."))
        site.commit("b", cwd=mine).wait()
    finally:
        shutil.rmtree(mine)
    assert (site.top / ".git/config").read_text() == settings


def test_a_rule_that_names_a_repository_opens_it_wholly(site, laptop):
    rule = {"effect": "allow", "path": str(site.top / ".git"), "write": True}
    set_policy(site.study, {laptop: "work"}, *ALLOWED, rule)
    said(site.sandboxed("git commit -q --allow-empty -m b; git remote add hub ../hub"))
    assert site.user("git remote; git log -1 --format=%s") == "hub\nb"


def test_git_commit_works_in_a_submodule_and_then_records_it(site):
    site.user(f"{SUBMODULE}; touch deep/lib/b")
    said(site.commit("b", cwd="deep/lib").wait())
    said(site.commit("deep/lib").wait())
    assert site.user("git status -s; git show --name-only --format=") == "deep/lib"


def test_git_commit_works_in_a_worktree_of_a_bare_repository(site):
    site.user("git clone -q --bare . ../hub; git -C ../hub worktree add -q ../tree")
    site.user("touch ../tree/b")
    said(site.commit("b", cwd="../tree").wait())
    assert site.user("git -C ../hub log -1 --format=%s tree") == "By a model"


def test_a_write_fails_once_the_owner_has_replaced_a_file_in_a_folder_that_takes_none(site):
    site.user("git config include.path ../more")
    line = "echo b >> a; touch ../began; until test -e ../done; do sleep 0.02; done; echo d >> a"
    run = site.mesh.start(site.study.name, "run", {"command": line, "cwd": str(site.top)})
    eventually((site.top.parent / "began").exists)
    site.user("sed -i s/a/c/ a; touch ../done")
    assert run.wait().exit_code == 1
    assert (site.top / "a").read_text() == "c\nb\n"
