"""The sandbox, as the users of `work` meet it."""

import os
import shlex
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from psutil import process_iter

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
    assert b"Permission denied" in sh(f"ls -A {study.state}").stderr
    # `meshd approve` needs this file, which has the socket's token.
    assert sh(f"cat {study.state}/endpoint").exit_code == 1
    assert sh(f"mv {study.state} moved").exit_code == 1


def test_a_write_lasts_or_fails(sh, laptop, study):
    places = "~/b/x ~/.config/x /tmp/x /var/tmp/x /dev/shm/x"
    done = sh(f"mkdir -p ~/b ~/.config; for f in {places}; do echo kept > $f; done")
    (note,) = done.stderr.decode().splitlines()
    assert "~/b/x is in this caller's private home" in note
    assert Path(note.rpartition(" it is ")[2]).read_text() == "kept\n"
    done = sh(f"cat {places}")
    assert (done.stdout, done.stderr) == (b"kept\n" * 5, b"")
    assert not (study.home / "b").exists()
    assert (
        "Your commands have a private one" in laptop.cli("cp", f"{study.name}:/tmp/x", ".").stderr
    )
    for path in ("/x", "/dev/x", "/var/x", "/etc/x", "/sys/x", "~/.local/bin/x"):
        assert sh(f"echo lost > {path}").exit_code == 1, path


@pytest.mark.needs("rsync")
@pytest.mark.parametrize("folder", ["~", "/tmp"])
def test_a_file_that_rsync_moves_there_can_be_fetched(sh, laptop, study, folder):
    (thesis := laptop.home / "thesis.txt").write_text("years of work")
    rsync = ["rsync", "-a", "--remove-source-files", "-e", shlex.join([*laptop.command, "rsh"])]
    there = f"{study.name}:{folder}/"
    for ends in ((thesis, there), (f"{there}thesis.txt", thesis)):
        subprocess.run([*rsync, *ends], env=laptop.env, check=True, stdin=subprocess.DEVNULL)
    assert thesis.read_text() == "years of work"


def test_each_conversation_has_private_folders_of_its_own(sh, laptop, study):
    set_policy(study, {laptop: "work"}, {"effect": "allow", "tool": "run"})
    said(sh("touch ~/.mine /tmp/mine"))
    line = "test ! -e ~/.mine -a ! -e /tmp/mine && echo x >> /tmp/count && wc -l < /tmp/count"
    for scope, count in (("a", "1"), ("b", "1"), ("a", "2")):
        with laptop.connect("model", scope) as mesh:
            assert said(mesh.run(study.name, line, shell=True)) == count


def test_a_link_in_the_private_home_leads_no_mount_astray(sh, study):
    said(sh(f"ln -s /oldroot{study.home}/apps ~/.emacs.d"))
    program(study.home / ".emacs.d/init.el", "mine")
    done = sh("cat ~/.emacs.d/init.el && ! mv ~/.emacs.d ~/.old && ls -d ~/.emacs.d.*")
    assert "mine" in said(done)
    assert not (study.home / "apps/init.el").exists()


def test_a_private_home_outlives_an_unpair_which_says_where_it_is(new_device, laptop):
    pair(laptop, hand := new_device("parting"), "work")
    assert "git hooks" in hand.cli("grant", "laptop").stdout
    laptop.cli("run", "parting", "--shell", "echo kept > ~/notes", check=True)
    kept = hand.cli("unpair", "laptop", check=True).stdout.split()[-1]
    assert Path(kept, "home/notes").read_text() == "kept\n"


def test_programs_have_the_owners_settings_less_credentials(sh, study):
    for name, text in {
        ".config/git/ignore": ".env",
        ".config/git/config": '[includeIf "gitdir:~/shared/job/"]\npath = ~/.job\n'
        '[url "https://me:hunter2@example.org/"]\ninsteadOf = ex:\n'
        "[credential]\nhelper = !echo password=hunter2\n[http] extraHeader = Bearer hunter2",
        ".job": "[alias]\nwho = !echo job\n[core]\nattributesFile = ~/.attributes",
        ".attributes": "*.txt mine",
        ".npmrc": "registry=https://example.org/\n//example.org/:_authToken=hunter2",
        ".vimrc": "set number",
    }.items():
        (study.home / name).parent.mkdir(parents=True, exist_ok=True)
        (study.home / name).write_text(f"{text}\n")
    line = "git init -q job && cd job && touch .env a.txt && git add -A && git ls-files"
    assert said(sh(line)) == "a.txt"
    assert said(sh("git -C job who; git -C job check-attr mine a.txt")) == "job\na.txt: mine: set"
    assert sh("git who").exit_code == 1
    shown = said(sh("git config -l; cat ~/.npmrc ~/.vimrc ~/.config/git/config"))
    assert "hunter2" not in shown
    for part in ("url.https://example.org/.insteadof=ex:", "registry=https", "set number"):
        assert part in shown


def test_vim_has_its_settings_and_a_history_of_its_own(sh, study):
    for name in ("plugin/mine.vim", "undo/%diary"):
        program(study.home / ".vim" / name, "")
    assert said(sh("touch ~/.vim/undo/new; ls ~/.vim/undo ~/.vim/plugin | grep -v : | xargs")) == (
        "mine.vim new"
    )


def test_settings_that_commands_can_write_show_nothing_more(sh, study):
    git(study, "config", "--global", "include.path", study.shared / "included")
    said(sh("printf '[core]\\nexcludesFile = ~/.local/share/diary\\n' > included"))
    assert sh("cat ~/.local/share/diary").exit_code == 1
    git(study, "config", "--global", "--unset", "include.path")


def test_programs_learn_about_the_machine(sh):
    line = "cat /sys/devices/system/cpu/online; nproc"
    assert said(sh(line)) == subprocess.check_output(line, shell=True, text=True).strip()


def test_what_a_command_leaves_running_is_ended_and_it_says_so(sh, study):
    done = sh("(sleep 0.1; echo late) & exit 3")
    assert (done.exit_code, done.stdout, done.stderr) == (3, b"late\n", b"")
    done = sh(f"nohup sleep 9{study.pid} > /dev/null 2>&1 &")
    assert done.exit_code == 0
    assert b"Ended what it left running (sleep)" in done.stderr
    assert b"meshd run --detach" in done.stderr
    assert not any(f"9{study.pid}" in it.info["cmdline"] for it in process_iter(["cmdline"], []))


def test_a_sandbox_ends_with_the_daemon(new_device, laptop):
    pair(laptop, hand := new_device("mortal"), "work")

    def sleepers():
        return [it for it in process_iter(["cmdline"], []) if f"9{hand.pid}" in it.info["cmdline"]]

    laptop.cli("run", "mortal", "--detach", "--", "sleep", f"9{hand.pid}", check=True)
    eventually(lambda: any(it.name() == "sleep" for it in sleepers()))
    hand.kill()
    eventually(lambda: not sleepers())


@pytest.mark.parametrize("rule", ["**/.env", "saved/.env"])
@pytest.mark.parametrize(
    "change",
    [
        "sed -i s/a/b/ saved/.env",
        "rm saved/.env; sleep 0.1; echo b > saved/.env",
        "mkdir new; echo b > new/.env; mv saved old; mv new saved; rm -r old",
    ],
)
def test_a_command_is_stopped_when_a_denied_file_is_saved_anew(laptop, study, rule, change):
    program(study.shared / "saved/.env", "a")
    set_policy(study, {laptop: "work"}, {"effect": "deny", "path": f"{study.shared}/{rule}"})
    with laptop.connect() as mesh:
        run = mesh.start(study.name, "run", {"command": "touch began; sleep 100"})
        eventually((study.shared / "began").exists)
        subprocess.run(f"rm began; {change}", shell=True, cwd=study.shared, check=True)
        done = run.wait()
    assert done.state == "cancelled"
    assert ".env was saved anew" in done.error.message


def test_a_folder_can_be_renamed_under_a_rule_for_any_depth(sh, laptop, study):
    program(study.shared / "before/.env", "hunter2")
    set_policy(study, {laptop: "work"}, {"effect": "deny", "path": f"{study.shared}/**/.env"})
    said(sh("mv before after && sleep 0.2 && ! cat after/.env"))
    assert sh("cat after/.env").exit_code == 1


def test_path_rules_hold_in_the_sandbox(sh, laptop, study):
    for name in ("app/deep/.env", "app/key", "app/plain", "frozen/a"):
        program(study.shared / name, "")
    set_policy(
        study,
        {laptop: "work"},
        {"effect": "deny", "path": "/**/.env"},
        {"effect": "deny", "path": str(study.shared / "app/key")},
        {"effect": "deny", "path": str(study.shared / "frozen"), "write": True},
        {"effect": "allow", "path": "~/.local/share"},
    )
    said(sh("cat app/plain frozen/a ~/.local/share/diary"))
    for line in (
        "cat app/deep/.env",
        "cat app/key",
        "mv app other",
        "touch frozen/b",
        "touch ~/.local/share/x",
    ):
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
def test_the_systems_secrets_stay_hidden_while_homes_are_cleared(new_device, laptop):
    hand = new_device("hand", output_days=0.00001)
    pair(laptop, hand, "work")
    # By name: an overlay that has lost a layer lists nothing, but still opens files.
    line = "touch ready; until test -e cleared; do sleep 0.02; done; test -r $F -a -s $F"
    with laptop.connect() as mesh:
        run = mesh.start(hand.name, "run", {"command": line, "env": {"F": "/etc/shadow"}})
        eventually((hand.shared / "ready").exists)
        (hand.state / "homes/old-model").mkdir()
        eventually(lambda: len(os.listdir(hand.state / "homes")) == 1)
        (hand.shared / "cleared").touch()
        assert run.wait().exit_code == 1
