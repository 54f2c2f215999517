"""The sandbox, as the users of `work` meet it."""

import os
import shutil
import socket
import subprocess
import sys

import pytest

from tests.devices import eventually, pair
from tests.policies import answer, ask, set_policy

pytestmark = pytest.mark.needs("bwrap", "git")

# The daemon then has an ordinary user's id and no capabilities, whoever runs the tests.
AS_A_USER = ("unshare", "--user", "--map-user=1000", "--map-group=1000")


def program(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def git(hand, *words):
    command = ["git", *map(str, words)]
    return subprocess.check_output(command, cwd=hand.shared, env=hand.env, text=True).strip()


def install_toolchains(home):
    """Laid out as pyenv, nvm and pipx do it, in folders that meshd cannot know."""
    program(home / "env/shims/snake", f"exec {home}/env/versions/3/bin/snake")
    program(home / "env/versions/3/bin/snake", "echo snake")
    program(home / "node/v1/lib/node_modules/pack/cli", "echo pack")
    (home / "node/v1/bin").mkdir()
    (home / "node/v1/bin/pack").symlink_to("../lib/node_modules/pack/cli")
    (home / "node/current").symlink_to("v1")
    program(home / "apps/lint/bin/lint", f"cat {home}/apps/lint/pyvenv.cfg")
    (home / "apps/lint/pyvenv.cfg").write_text("lint\n")
    (home / ".local/bin").mkdir(parents=True)
    (home / ".local/bin/lint").symlink_to(home / "apps/lint/bin/lint")
    (home / ".local/lib/python3").mkdir(parents=True)
    program(home / ".local/share/diary", "private")
    program(home / "rust/crab", "echo crab")
    (home / "shared/bin").mkdir()
    (home / ".profile").write_text(
        "echo Welcome\nexport RUSTUP_HOME=~/rust\n"
        f"PATH={os.path.dirname(sys.executable)}:~/env/shims:~/.local/bin:~/shared/bin:$PATH\n"
        "case $- in *i*) PATH=~/node/current/bin:$PATH;; esac\n"
    )


@pytest.fixture(scope="module", params=[(), AS_A_USER], ids=["this user", "ordinary user"])
def study(request, module_device, laptop):
    """Started with a bare PATH, as a service is."""
    study = module_device(f"study{len(request.param)}", up=False, prefix=request.param)
    install_toolchains(study.home)
    study.env |= {"PATH": "/usr/bin:/bin", "SECRET_KEY": "hidden"}
    pair(laptop, study.up(), "work")
    git(study, "config", "--global", "user.name", 'Test "Q" User')
    git(study, "config", "--global", "user.email", "user@example.org")
    return study


@pytest.fixture
def sh(laptop, study):
    set_policy(study, {laptop: "work"})
    with laptop.connect() as mesh:
        yield lambda line, **options: mesh.run(study.name, line, shell=True, **options)


def said(done):
    assert done.exit_code == 0, done
    return done.stdout.decode().strip()


def test_git_commits_as_the_user_or_as_the_repository_says(sh, study):
    git(study, "init", "-q", "site")
    commit = (
        "cd site && date +%N > a && git add a && git commit -qm a && git log -1 --format='%an %ae'"
    )
    assert said(sh(commit)) == 'Test "Q" User user@example.org'
    git(study, "-C", "site", "config", "user.email", "work@example.org")
    assert said(sh(commit)) == 'Test "Q" User work@example.org'


@pytest.mark.needs("make", "npm")
def test_make_pytest_and_npm_work(sh, study):
    project = study.shared / "project"
    project.mkdir()
    (project / "Makefile").write_text("out:\n\techo made > $$(mktemp) && echo made > out\n")
    (project / "test_it.py").write_text("def test_it(tmp_path):\n    assert open('out').read()\n")
    (project / "package.json").write_text('{"scripts": {"test": "echo tested > npm.out"}}')
    line = "make && PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 python -m pytest && npm test --offline"
    assert "1 passed" in said(sh(line, cwd="project", env={"NO_UPDATE_NOTIFIER": "1"}))
    assert (project / "npm.out").read_text() == "tested\n"


def test_toolchains_of_the_login_shell_work(sh):
    assert said(sh("snake && pack && lint && $RUSTUP_HOME/crab")) == "snake\npack\nlint\ncrab"


def test_denying_a_toolchains_folder_leaves_the_others_working(sh, laptop, study):
    rule = {"effect": "deny", "path": str(study.home / "node/v1/bin")}  # It holds a link.
    set_policy(study, {laptop: "work"}, rule)
    assert said(sh("snake && ! pack")) == "snake"


def test_it_sees_nothing_else_of_the_user(sh, study):
    for path in (study.home / ".local/share/diary", study.home / ".profile", study.policy):
        assert sh(f"cat {path}").exit_code == 1, path
    assert sh("cat /etc/shadow").exit_code == 1
    assert sh("touch ~/env/shims/more").exit_code == 1
    assert "hidden" not in said(sh("env; cat /proc/*/environ; true"))
    said(sh("touch ~/litter /tmp/litter ~/.cache/kept"))
    assert not (study.home / "litter").exists()
    said(sh("test -e ~/.cache/kept -a ! -e /tmp/litter"))


def test_the_systems_secrets_stay_hidden_in_a_namespace_of_its_own(sh, study):
    """There it has capabilities again, so permissions alone would not do."""
    search = "find /etc -type f -size +0 ! -perm -o=r -readable 2> /dev/null; true"
    assert said(sh(f"cat /etc/passwd > /dev/null && {search}")) == ""
    assert sh(f"unshare --map-user=7 --keep-caps sh -c '{search}'").stdout == b""
    assert sh("touch /etc/litter").exit_code == 1


def test_a_link_that_a_command_puts_on_the_path_shows_it_nothing(sh, laptop, study):
    said(sh("ln -s ~/.local/share/diary bin/diary"))
    set_policy(study, {laptop: "work"})  # So that the Hand looks at the PATH afresh.
    assert sh("cat bin/diary").exit_code == 1


def test_it_cannot_approve_or_signal_the_daemon(sh, laptop, study):
    set_policy(study, {laptop: {"access": "work", "share": [str(study.home.parent)]}})
    assert sh(f"kill -0 {study.pid}").exit_code == 1
    assert said(sh(f"ls -A {study.state}")) == ""
    # `meshd approve` needs this file, which has the socket's token.
    assert sh(f"cat {study.state}/endpoint").exit_code == 1
    assert sh(f"mv {study.state} moved").exit_code == 1


def test_hooks_and_configuration_of_repositories_are_read_only(sh, study):
    git(study, "init", "-q", "kept")
    git(study, "init", "-q", "--bare", "bare.git")
    (study.shared / "kept/.git/modules/lib").mkdir(parents=True)
    git(study, "init", "-q", "--bare", "kept/.git/modules/lib/inner")
    (study.shared / "kept/deep").mkdir()
    git(study, "init", "-q", "group/named")
    for line in (
        "touch kept/.git/hooks/pre-commit",
        "git -C kept config core.pager x",
        "mv kept/.git kept/.old",
        "touch bare.git/hooks/update",
        "cd group/named && touch .git/hooks/pre-commit",
        "touch kept/.git/modules/lib/inner/config",
    ):
        assert sh(line).exit_code, line
    assert sh("touch ../.git/hooks/pre-commit", cwd="kept/deep").exit_code == 1
    for disguise in ("rm kept/.git/HEAD", "chmod 100 kept/.git"):
        said(sh(disguise))
        assert sh("chmod 700 kept/.git; touch kept/.git/hooks/pre-commit").exit_code == 1
    (study.shared / "kept/.git").chmod(0o700)


def test_path_rules_hold_in_the_sandbox(sh, laptop, study):
    for name in ("app/deep/.env", "app/plain", "frozen/a"):
        program(study.shared / name, "")
    set_policy(
        study,
        {laptop: "work"},
        {"effect": "deny", "path": "/**/.env"},
        {"effect": "deny", "path": str(study.shared / "frozen"), "write": True},
        {"effect": "allow", "path": "~/.local/share"},
    )
    said(sh("cat app/plain frozen/a ~/.local/share/diary"))
    for line in ("cat app/deep/.env", "mv app other", "touch frozen/b", "touch ~/.local/share/x"):
        assert sh(line).exit_code == 1, line


def test_the_hand_runs_no_helper_from_a_shared_folder_on_its_path(new_device, laptop):
    hand = new_device("venv", up=False)
    hand.env["PATH"] = f"{hand.shared}/bin:/usr/bin:/bin"
    (hand.home / ".profile").write_text(f"PATH={hand.env['PATH']}\n")
    for name in ("bwrap", "git"):
        program(hand.shared / "bin" / name, f"touch {hand.home}/escaped")
    pair(laptop, hand.up(), "work")
    laptop.cli("run", "venv", "true", check=True)
    assert not (hand.home / "escaped").exists()


def test_commands_run_when_another_device_is_given_everything(sh, study):
    study.grant(study, share=["/"])
    assert said(sh("/bin/sh -c snake")) == "snake"


def test_a_model_is_offline_unless_it_asks(sh, laptop, study):
    with socket.create_server(("127.0.0.1", 0)) as server, laptop.connect("model") as mesh:
        line = f"echo > /dev/tcp/127.0.0.1/{server.getsockname()[1]}"
        assert sh(line).exit_code == 0
        for args, status in (({}, 1), ({"network": True}, 0)):
            run = ask(mesh, study, line, **args)
            answer(laptop, run.id)
            assert run.wait().exit_code == status


@pytest.mark.parametrize("linked", [False, True], ids=["plain", "linked from dotfiles"])
def test_sharing_the_whole_home_keeps_secrets_and_start_up_files(new_device, laptop, linked):
    hand = new_device(f"whole{linked}", up=False)
    hand.state = hand.state.rename(hand.home / "state")
    hand.env["MESHD_HOME"] = str(hand.state)
    for name in (".ssh/id", "dotfiles/rc", ".nvm/nvm.sh", ".cargo/bin/cargo", "notes/a"):
        program(hand.home / name, "# original")
    bashrc = hand.home / ".bashrc"
    bashrc.symlink_to("dotfiles/rc") if linked else program(bashrc, "# original")
    pair(laptop, hand.up(), "work", share=[str(hand.home)])
    with laptop.connect() as mesh:
        for path in (".ssh/id", "state/identity", "state/policy.toml"):
            assert mesh.call(hand.name, "read_file", path=path).error.code == "denied"
            assert mesh.run(hand.name, ["cat", path]).exit_code == 1
        for line in (
            *("echo x >> .bashrc", "rm .bashrc", "mv .ssh open", "touch .ssh/authorized_keys"),
            *("echo x > .zshrc", "echo x > .nvm/nvm.sh", "touch .config/autostart/x"),
            *("mv .cargo old", "mv .local old"),
        ):
            assert mesh.run(hand.name, line, shell=True).exit_code == 1, line
        assert "original" in said(mesh.run(hand.name, "touch notes/b && cat .bashrc", shell=True))


@pytest.mark.parametrize(
    ("body", "remedy"),
    [(None, "apt install bubblewrap"), ("echo no; exit 1", "blocked (no). To mend")],
)
def test_without_bubblewrap_commands_are_refused_with_the_remedy(new_device, laptop, body, remedy):
    hand = new_device(f"bare{bool(body)}", up=False)
    hand.env["PATH"] = str(hand.home)
    if body:
        program(hand.home / "bwrap", body)
    pair(laptop, hand.up(), "work")
    done = laptop.json("run", hand.name, "--", shutil.which("touch"), "ran")
    assert (done["state"], done["error"]["code"]) == ("rejected", "no_sandbox")
    assert remedy in done["error"]["message"]
    assert remedy in hand.cli("grant", "laptop").stderr
    assert not (hand.shared / "ran").exists()


def test_one_overlay_hides_files_and_folders_and_shows_later_changes(tmp_path):
    from meshd_nodes.hand.sandbox.overlay import masking

    top, bwrap = tmp_path / "etc", shutil.which("bwrap")
    for name in ("open", "a/secret", "closed/secret"):
        program(top / name, f"# {name}")
    hidden = [str(top / "a/secret"), str(top / "closed")]
    if not masking(bwrap, str(top), hidden, str(tmp_path)):
        pytest.skip("this system cannot mount an overlay")
    for text in ("# open", "# changed"):
        program(top / "open", text)
        words = ["--ro-bind", "/", "/", *masking(bwrap, str(top), hidden, str(tmp_path))]
        command = [bwrap, "--unshare-all", *words, "grep", "-rsh", "# ", top]
        assert subprocess.run(command, capture_output=True, text=True).stdout == f"{text}\n"
    assert masking(shutil.which("false"), str(top), hidden[:1], str(tmp_path)) == []


@pytest.mark.needs("root")
def test_the_systems_secrets_stay_hidden_while_caches_are_cleared(new_device, laptop):
    hand = new_device("hand", output_days=0.00001)
    pair(laptop, hand, "work")
    # By name: an overlay that has lost a layer lists nothing, but still opens files.
    line = "touch ready; until test -e cleared; do sleep 0.02; done; test -r $F -a -s $F"
    with laptop.connect() as mesh:
        run = mesh.start(hand.name, "run", {"command": line, "env": {"F": "/etc/shadow"}})
        eventually((hand.shared / "ready").exists)
        (hand.state / "caches/stranger").mkdir()
        eventually(lambda: len(os.listdir(hand.state / "caches")) == 1)
        (hand.shared / "cleared").touch()
        assert run.wait().exit_code == 1
