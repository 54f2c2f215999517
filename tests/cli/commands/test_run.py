"""`run`, `rsh` and the commands for long runs, as scripts use them."""

import json
import os
import shlex
import signal
import subprocess

import pytest

from meshd.cli.table import COMMANDS
from tests.devices import eventually, is_alive, pair
from tests.policies import answer, ask, set_policy

KEYS = {"id", "peer", "state", "exit_code", "stdout", "stderr", "result", "error"}


def state(laptop, id):
    return laptop.request("call.list", {"id": id})["jobs"][0]["status"]["state"]


def started(laptop, id, line, **options):
    """A client whose run has printed its first line."""
    client = laptop.spawn("run", "study", "--id", id, "--shell", line, **options)
    return client, client.stdout.readline().decode().strip()


def shell(laptop, line, **options):
    """Run a line of bash here, with `meshd` as a program."""
    program = laptop.home / "bin/meshd"
    if not program.exists():
        program.parent.mkdir()
        program.write_text(f'#!/bin/sh\nexec {shlex.join(laptop.command)} "$@"\n')
        program.chmod(0o755)
    env = laptop.env | {"PATH": f"{program.parent}:{laptop.env['PATH']}"}
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen(["bash", "-ec", line], env=env, cwd=laptop.home, **streams, **options)


def output_of(laptop, line):
    with shell(laptop, line) as process:
        said = process.stdout.read()
    assert process.returncode == 0, said
    return said


def test_bytes_pass_through_untouched(laptop, study):
    data = bytes(range(256)) * 20_000
    done = laptop.cli("run", "study", "--shell", "cat; printf '\\033e' >&2", input=data, text=False)
    assert (done.returncode, done.stdout == data, done.stderr) == (0, True, b"\x1be")


def test_arguments_arrive_as_they_are(laptop, study):
    words = ["", "a b", "--json", "$HOME", "\u00e9", os.fsdecode(b"caf\xe9")]
    done = laptop.cli("run", "study", "printf", "%s|", *words, text=False)
    assert done.stdout == b"|a b|--json|$HOME|\xc3\xa9|caf\xe9|"


@pytest.mark.parametrize(
    ("words", "status", "state", "code"),
    [
        ("study --env A=7 --shell 'exit $A'", 7, "failed", None),
        ("study --shell 'kill -9 $$'", 137, "failed", None),
        ("study --timeout 0.1 -- sleep 600", 124, "timed_out", "timed_out"),
        ("study -- no-such-program", 255, "rejected", "not_found"),
        ("study --cwd nowhere -- true", 255, "rejected", "not_found"),
        ("studdy -- true", 255, "rejected", "unknown_peer"),
    ],
)
def test_exit_statuses_and_json(laptop, study, words, status, state, code):
    done = laptop.cli("run", "--json", *shlex.split(words))
    record = json.loads(done.stdout)
    assert record.keys() >= KEYS
    assert (done.returncode, record["state"]) == (status, state)
    assert (record["error"] and record["error"]["code"]) == code
    if code != "unknown_peer":
        assert laptop.cli("wait", record["id"]).returncode == status


@pytest.mark.parametrize(
    ("words", "status", "code"),
    [
        ("run study", 2, "usage"),
        ("run study --timeout soon true", 2, "usage"),
        ("run @nobody true", 255, "unknown_peer"),
        *((f"{name} nothing", 255, "not_found") for name in ("wait", "attach")),
        *((f"{name} nothing", 1, "not_found") for name in ("jobs", "logs", "cancel", "approve")),
        ("policy check nobody ls", 1, "unknown_peer"),
        ("call study nothing", 1, "unknown_tool"),
    ],
)
def test_every_failure_is_json_with_a_code(laptop, study, words, status, code):
    name, *rest = words.split()
    done = laptop.cli(name, "--json", *rest)
    assert (done.returncode, json.loads(done.stdout)["error"]["code"]) == (status, code)


def test_every_command_takes_json():
    from meshd.cli import meshd

    commands = [meshd.get_command(None, name) for name in COMMANDS]
    for command in commands:
        commands += getattr(command, "commands", {}).values()
        assert any("--json" in option.opts for option in command.params), command.name


def test_json_keeps_bytes_that_are_not_text(laptop, study):
    assert laptop.json("run", "study", "printf", "\\377")["stdout_base64"] == "/w=="


def test_a_detached_run_is_listed_followed_and_waited_for(laptop, study):
    line = "echo one; until [ -e go ]; do sleep 0.02; done; echo two; exit 3 # \x1b[2J"
    id = laptop.cli("run", "study", "--detach", "--shell", line, check=True).stdout.strip()
    following = laptop.spawn("logs", id, "-f")
    assert following.stdout.readline() == b"one\n"
    assert laptop.cli("logs", id).stdout == "one\n"
    now = laptop.json("jobs", id)
    assert (now.keys() >= KEYS, now["state"], now["stdout"]) == (True, "running", "one\n")
    assert "exit 3 # \\x1b[2J" in laptop.cli("jobs").stdout
    (study.shared / "go").touch()
    assert (following.stdout.read(), following.wait()) == (b"two\n", 0)
    done = laptop.cli("wait", id)
    assert (done.returncode, done.stdout) == (3, "one\ntwo\n")


def test_cancel_returns_when_the_whole_tree_is_gone(laptop, study):
    client, pid = started(laptop, "tree", "setsid sleep 600 & echo $!; wait")
    assert laptop.json("cancel", "tree")["state"] == "cancelled"
    assert not is_alive(int(pid))
    assert client.wait() == 143


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_cancels_and_the_program_hears_which_signal(laptop, study, number):
    line = f"trap 'echo heard; exit' {number.name}; echo ready; while :; do sleep 0.02; done"
    client, _ = started(laptop, number.name, line)
    client.send_signal(number)
    assert (client.stdout.read(), client.wait()) == (b"heard\n", 128 + number)
    assert state(laptop, number.name) == "cancelled"


def test_other_signals_are_passed_on(laptop, study):
    client, _ = started(laptop, "usr1", "trap 'exit 9' USR1; echo ready; while :; do :; done")
    client.send_signal(signal.SIGUSR1)
    assert client.wait() == 9


def test_ctrl_c_in_a_pipeline_is_not_an_end_of_input(laptop, study):
    reader = "trap '' INT; cat; touch whole"
    line = f"(echo ready; sleep 600) | meshd run study --id piped --shell {shlex.quote(reader)}"
    with shell(laptop, line, start_new_session=True, preexec_fn=heed_ctrl_c) as pipeline:
        assert pipeline.stdout.readline() == "ready\n"
        os.killpg(pipeline.pid, signal.SIGINT)
        eventually(lambda: state(laptop, "piped") == "cancelled")
    assert not (study.shared / "whole").exists()


def heed_ctrl_c():
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # A test run in the background ignores it.


def test_a_hang_up_leaves_the_run_for_attach(laptop, study):
    client, _ = started(laptop, "hup", "echo one; until [ -e on ]; do sleep 0.02; done; echo two")
    client.send_signal(signal.SIGHUP)
    client.wait()
    (study.shared / "on").touch()
    done = laptop.cli("attach", "hup", check=True)
    assert done.stdout.endswith("two\n")


def test_head_ends_an_endless_run_quietly(laptop, study):
    line = "meshd run study --id endless -- yes 2>&1 | head -1; echo ${PIPESTATUS[0]}"
    assert output_of(laptop, line) == "y\n141\n"
    eventually(lambda: state(laptop, "endless") == "cancelled")


def test_dash_n_leaves_stdin_alone(laptop, study):
    assert output_of(laptop, "echo kept | { meshd run study -n cat; echo -; cat; }") == "-\nkept\n"


def test_under_admin_a_program_may_leave_a_daemon_running(laptop, study):
    pid = int(laptop.cli("run", "study", "--shell", "sleep 600 & echo $!", check=True).stdout)
    assert is_alive(pid)
    os.kill(pid, signal.SIGKILL)


@pytest.mark.needs("rsync", "git", "bwrap")
@pytest.mark.parametrize("access", ["work", "admin"])
def test_rsync_and_git_work_over_rsh(laptop, study, access):
    set_policy(study, {laptop: access})
    subprocess.run(["git", "init", "-q", "--bare", study.shared / f"{access}.git"], check=True)
    line = f"""
        export GIT_SSH_COMMAND='meshd rsh'; mkdir {access}; cd {access}
        git clone -q me@study:{access}.git site; cd site
        seq 100000 > 'a b'; git add .; git -c user.name=T -c user.email=t@example.org commit -qm a
        git push -q origin HEAD; git clone -q study:{access}.git ../cloned
        rsync -a --exclude .git -e 'meshd rsh' ./ study:{access}/
        rsync -a -e 'meshd rsh' study:{access}/ ../synced/
        cat '../cloned/a b' '../synced/a b' | wc -l
    """
    assert output_of(laptop, line).strip() == "200000"


@pytest.fixture(scope="module")
def attic(module_device, laptop, study):
    attic, cellar = module_device("attic"), module_device("cellar")
    for hand in (attic, cellar):
        pair(laptop, hand)
    cellar.kill()
    for name in ("study", "attic"):
        laptop.request("tag", {"peer": name, "tag": "lab"})
    return attic


def test_several_devices_get_the_same_input_and_labelled_lines(laptop, attic):
    (attic.shared / "odd").touch()
    done = laptop.cli("run", "@lab", "--shell", "cat; [ ! -e odd ] || exit 4", input="a\nb")
    assert sorted(done.stdout.splitlines()) == ["attic: a", "attic: b", "study: a", "study: b"]
    assert (done.returncode, done.stderr) == (4, "meshd: 1 of 2 succeeded. Not: attic (exit 4).\n")


def test_an_offline_device_is_named_and_the_others_finish(laptop, attic):
    done = laptop.cli("run", "study,cellar", "echo", "hi")
    assert (done.returncode, done.stdout) == (255, "study:  hi\n")
    assert done.stderr.endswith("1 of 2 succeeded. Not: cellar (unreachable).\n")
    records = map(json.loads, laptop.cli("run", "--json", "@all", "true").stdout.splitlines())
    states = {record["peer"]: record["state"] for record in records}
    assert states.items() >= {("study", "succeeded"), ("cellar", "unreachable")}


def test_a_device_that_waits_holds_up_nobodys_input(laptop, attic):
    set_policy(attic, {laptop: {"access": "admin", "approver": False}})
    client = laptop.spawn("run", "@lab", "--id", "held", "wc", "-c", stdin=subprocess.PIPE)
    client.stdin.write(b"x" * 12_000_000)
    client.stdin.close()
    assert client.stdout.readline().split() == [b"study:", b"12000000"]
    answer(attic, "held")
    assert client.stdout.readline().split() == [b"attic:", b"12000000"]


@pytest.mark.needs("bash", "bwrap")
def test_tab_completes_commands_peers_and_ids(laptop, study, attic):
    with laptop.connect("model") as mesh:
        mesh.start("study", "run", {"command": "true"}, id="$(reboot)")
        id = ask(mesh, study, "true").id
    line = """
        eval "$(meshd completion bash)"
        tab() { COMP_WORDS=(meshd "$@") COMP_CWORD=$# COMPREPLY=(); _meshd_completion meshd
                echo "${COMPREPLY[*]}"; }
        tab rs; tab run study,at; tab run @; tab policy allow st; tab approve ''
    """
    assert output_of(laptop, line).splitlines() == ["rsh", "study,attic", "@all @lab", "study", id]


@pytest.mark.parametrize(
    "words", ["-n -l me study", "study -n -l me", "-n study --", "-n -- study"]
)
def test_rsh_takes_options_on_either_side_of_the_peer_as_ssh_does(laptop, study, words):
    done = laptop.cli("rsh", *words.split(), "cat;", "echo", "-n", "a", "--", input="unread")
    assert (done.stdout, done.returncode) == ("a --", 0)


def test_a_line_that_starts_with_a_dash_is_no_option_of_the_shell(laptop, study):
    assert laptop.cli("run", "study", "--shell", "-x; echo after").stdout == "after\n"
