"""OpenSSH's own clients, against Hands that have no sshd."""

import asyncio
import fcntl
import os
import random
import termios

import asyncssh
import psutil
import pytest

from tests.devices import eventually, is_alive, pair
from tests.policies import answer, set_policy, waiting

pytestmark = pytest.mark.needs("ssh")
BULK = random.Random(0).randbytes(6_000_000)  # More than any window on the way.


def read_until(descriptor, text):
    seen = b""
    while text not in seen:
        more = os.read(descriptor, 65536)
        assert more, seen
        seen += more
    return seen


def test_a_command_has_its_streams_variables_and_status(ssh, hand):
    line = 'pwd; cat; echo "$WHO $LANG" >&2; exit 7'
    done = ssh("-oSetEnv=WHO=me LANG=xx_XX", f"anyone@{hand.name}.mesh", line, input="in\n")
    assert (done.stdout, done.stderr) == (f"{hand.home}\nin\n", "me C.UTF-8\n")
    assert done.returncode == 7


def test_bulk_passes_both_ways_at_once(ssh, study):
    assert ssh("study.mesh", "cat", input=BULK).stdout == BULK


def test_a_terminal_is_resized_and_takes_ctrl_c(ssh, hand):
    keys, inner = os.openpty()
    ssh.children.callback(os.close, keys)
    termios.tcsetwinsize(keys, (30, 100))
    line = "trap 'stty size' WINCH; trap 'exit 9' INT; stty size; while :; do sleep 0.05; done"
    client = ssh.spawn(
        *("-t", f"{hand.name}.mesh", line),
        **dict.fromkeys(("stdin", "stdout", "stderr"), inner),
        start_new_session=True,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
    )
    os.close(inner)
    read_until(keys, b"30 100")
    termios.tcsetwinsize(keys, (40, 120))
    read_until(keys, b"40 120")
    os.write(keys, b"\x03")
    assert client.wait(45) == 9


@pytest.mark.parametrize("terminal", ["-T", "-tt"])
def test_a_hang_up_ends_the_command_and_spares_what_is_under_nohup(ssh, study, terminal):
    line = "nohup sh -c 'echo $$ $PPID > pids; exec sleep 100' >/dev/null 2>&1 & echo up; cat; >eof"
    (pids := study.home / "pids").write_text("")
    client = ssh.spawn(terminal, "study.mesh", line)
    read_until(client.stdout.fileno(), b"up")
    spared, shell = map(int, eventually(pids.read_text).split())
    ssh.children.callback(psutil.Process(spared).kill)
    client.kill()
    eventually(lambda: not study.request("status")["runs"])
    assert is_alive(spared) and not is_alive(shell) and not (study.home / "eof").exists()


def test_a_command_ends_when_nobody_reads_its_output(ssh, study):
    assert ssh.run("sh", "-c", f"{ssh.line} study.mesh yes | head -n 1").stdout == "y\n"
    eventually(lambda: not study.request("status")["runs"])


def test_a_signal_reaches_the_command(ssh, study):
    async def signalled():  # ssh itself cannot send one.
        proxy = [*ssh.device.command[:2], "-m", "meshd.ssh.proxy", "study.mesh"]
        command = ["env", *(f"{name}={value}" for name, value in ssh.device.env.items()), *proxy]
        alone = {"known_hosts": None, "config": None, "client_keys": None, "agent_path": None}
        async with asyncssh.connect("study.mesh", proxy_command=command, **alone) as connection:
            process = await connection.create_process("trap 'exit 5' USR1; echo up; read")
            await process.stdout.readline()
            process.send_signal("USR1")
            return (await process.wait()).exit_status

    assert asyncio.run(signalled()) == 5


def test_a_master_carries_sessions_side_by_side(ssh, study, tmp_path_factory):
    shared = ("-S", tmp_path_factory.mktemp("c") / "s", "study.mesh")
    master = ssh.spawn("-M", *shared, "echo up; cat")
    read_until(master.stdout.fileno(), b"up")
    clients = [ssh.spawn("-oProxyCommand=false", *shared, f"read; exit {n}") for n in range(12)]
    assert [each.communicate(b"\n") and each.returncode for each in clients] == [*range(12)]


@pytest.mark.needs("scp", "sftp")
def test_scp_and_sftp_see_the_files_that_commands_do(ssh, hand):
    home, host = ssh.device.home, f"{hand.name}.mesh"
    (tree := home / hand.name / "a b").mkdir(parents=True)
    (tree / "bulk").write_bytes(BULK[:1_000_000])
    (odd := tree / os.fsdecode(b"caf\xe9")).touch(0o640)
    os.utime(odd, (10**9, 10**9))
    ssh.run("scp", "-F", ssh.config, "-rp", tree, f"{host}:{hand.shared}", check=True)
    facts = (hand.shared / "a b" / odd.name).stat()
    assert (facts.st_mode & 0o777, facts.st_mtime) == (0o640, 10**9)
    batch = f"cd {hand.shared}\nget -r 'a b' {tree.parent}/back\nls -l\ndf\n"
    assert "a b" in ssh.run("sftp", "-F", ssh.config, "-b-", host, input=batch, check=True).stdout
    ssh.run("diff", "-r", tree, tree.parent / "back", check=True)
    sent = ssh.run("scp", "-F", ssh.config, tree / "bulk", f"{host}:~/up", check=True)
    assert ssh(host, "wc -c < ~/up; wc -c < up").stdout == "1000000\n" * 2
    assert (hand.home / "up").exists() == (hand.name == "study")
    assert ("~/up is in this caller's private home" in sent.stderr) == (hand.name == "shed")


@pytest.mark.needs("bwrap")
def test_a_command_that_a_rule_frees_starts_in_the_shared_folder(ssh, laptop, shed):
    ssh.children.callback(set_policy, shed, {laptop: "work"})
    set_policy(shed, {laptop: "read"}, {"effect": "allow", "command": "pwd", "sandbox": False})
    assert ssh("shed.mesh", "pwd").stdout == f"{shed.shared}\n"


@pytest.mark.needs("sftp")
def test_sftp_keeps_the_rules_on_paths(ssh, laptop, hand):
    access = "admin" if hand.name == "study" else "work"
    ssh.children.callback(set_policy, hand, {laptop: access})
    (top := hand.shared / "ruled").mkdir()
    names = {"denied", "unread", "kept", "a.key"}
    for name in {*names, "open"}:
        (top / name).write_text(name)
    (top / "link").symlink_to("denied")
    set_policy(
        hand,
        {laptop: access},
        {"effect": "deny", "path": f"{top}/denied"},
        {"effect": "deny", "path": f"{top}/unread", "tool": "read_file"},
        {"effect": "deny", "path": f"{top}/kept", "write": True},
        {"effect": "ask", "path": f"{top}/*.key", "tool": "sftp"},
    )
    refused = [f"get {name}" for name in ("denied", "link", "unread", "a.key", hand.policy)]
    refused += ["put open kept", "rm kept", "chmod 0 kept", "rename open kept", "ln unread b"]
    refused += ["rename unread b", "rename ../ruled ../b", "mkdir b.key"]
    (got := ssh.device.home / f"from-{hand.name}").mkdir()
    batch = [f"cd {top}", "get open", "get kept", *(f"-{line}" for line in refused), ""]
    words = ("sftp", "-F", ssh.config, "-b-", f"{hand.name}.mesh")
    done = ssh.run(*words, input="\n".join(batch), cwd=got, check=True)
    assert len(done.stderr.splitlines()) == len(refused), done.stderr
    assert {*os.listdir(got)} == {"open", "kept"}
    assert {*os.listdir(top)} == {*names, "open", "link"} and (top / "kept").read_text() == "kept"


@pytest.mark.parametrize("change", ["access", "rule"])
def test_sftp_ends_when_the_policy_allows_less(ssh, laptop, study, change):
    ssh.children.callback(set_policy, study, {laptop: "admin"})
    client = ssh.spawn("-s", "study.mesh", "sftp")
    os.write(client.stdin.fileno(), b"\0\0\0\5\1\0\0\0\3")
    read_until(client.stdout.fileno(), b"expand-path")
    if change == "access":
        set_policy(study, {laptop: "read"})
    else:
        assert study.cli("restart").returncode == 0
        set_policy(study, {laptop: "admin"}, {"effect": "deny", "path": "~/diary"})
    assert client.wait(45) != 0
    assert (b"`read` access" if change == "access" else b"allows less") in client.stderr.read()


@pytest.mark.needs("sftp", "bwrap")
def test_sftp_stays_in_the_sandbox_and_under_the_policy(ssh, laptop, shed):
    def sftp(batch):
        return ssh.run("sftp", "-F", ssh.config, "-b-", f"shed.mesh:{shed.shared}", input=batch)

    ssh.children.callback(set_policy, shed, {laptop: "work"})
    (shed.home / "diary").write_text("private")
    (shed.shared / "link").symlink_to(shed.home / "diary")
    (shed.shared / "page").write_text("shared")
    refusals = sftp(f"-get link\n-get {shed.home}/diary\n-get {shed.policy}\n").stderr
    assert len(refusals.splitlines()) == 3
    set_policy(shed, {laptop: "work"}, {"effect": "deny", "tool": "run"})
    assert "shed refused" in sftp("ls").stderr
    set_policy(shed, {laptop: "read"}, {"effect": "allow", "tool": "sftp"})
    writes = sftp("get page\n-rm page\n-put page ../page\n-mkdir /tmp/new\n").stderr
    assert writes.count("Permission denied") == 3
    assert (laptop.home / "page").read_text() == (shed.shared / "page").read_text()
    assert not {"link", "diary", "policy.toml"} & {*os.listdir(laptop.home)}


@pytest.mark.needs("git", "rsync", "bwrap")
def test_rsync_and_git_work_also_under_a_rule_on_commands(ssh, laptop, shed):
    ssh.children.callback(set_policy, shed, {laptop: "work"})
    set_policy(shed, {laptop: "work"}, {"effect": "deny", "command": "shred"})
    git = ("git", "-c", "user.name=a", "-c", "user.email=a@b", "-c", f"core.sshCommand={ssh.line}")
    ssh.run(*git, "init", "site", check=True)
    ssh.run(*git, "-C", "site", "commit", "--allow-empty", "-m", "first", check=True)
    ssh.run("rsync", "-a", "-e", ssh.line, "site", f"shed.mesh:{shed.shared}", check=True)
    ssh.run(*git, "clone", f"shed.mesh:{shed.shared}/site", "clone", check=True)
    assert "first" in ssh.run(*git, "-C", "clone", "log").stdout


def test_a_call_that_waits_says_so_and_goes_with_its_client(ssh, laptop, study):
    ssh.children.callback(set_policy, study, {laptop: "admin"})
    set_policy(study, {laptop: "admin"}, {"effect": "ask", "tool": "run"})
    for approves in (True, False):
        client = ssh.spawn("study.mesh", "echo ran")
        id = client.stderr.readline().decode().partition("meshd approve ")[2].strip()
        if approves:
            answer(laptop, id)
            assert client.communicate()[0] == b"ran\n"
        client.kill()
    eventually(lambda: not waiting(laptop))


def test_a_session_outlasts_a_dropped_link(ssh, laptop, new_device, new_proxy):
    proxy = new_proxy(attic := new_device("attic"))
    pair(laptop, attic, at=proxy.address)
    client = ssh.spawn("attic.mesh", "echo up; cat")
    read_until(client.stdout.fileno(), b"up\n")
    proxy.cut()
    assert b"out of reach" in client.stderr.readline()
    client.stdin.write(b"typed meanwhile")
    client.stdin.flush()
    proxy.heal()
    assert client.communicate()[0] == b"typed meanwhile" and client.returncode == 0


def test_an_unknown_device_is_named(ssh, study):
    done = ssh("stdy.mesh", "true")
    assert done.returncode == 255 and "Did you mean 'study'?" in done.stderr


def test_the_ssh_end_stops_with_the_daemon_and_comes_back(ssh, laptop, study):
    def servers():
        wanted = ["meshd.ssh.server", str(laptop.state)]
        found = psutil.process_iter(["cmdline"])
        return [each.pid for each in found if (each.info["cmdline"] or [])[-2:] == wanted]

    client = ssh.spawn("study.mesh", "echo up; cat")
    read_until(client.stdout.fileno(), b"up")
    assert len(servers()) == 1
    laptop.kill()
    assert client.wait(45) == 255 and b"daemon has stopped" in client.stderr.read()
    eventually(lambda: not servers())
    done = ssh("local.mesh", "echo again")
    assert done.stdout == "again\n" and "started the daemon" in done.stderr


@pytest.mark.needs("bwrap")
def test_a_sandbox_that_shares_the_home_cannot_use_the_master_of_ansible(ssh, laptop, shed):
    ssh.children.callback(set_policy, shed, {laptop: "work"})
    set_policy(shed, {laptop: {"access": "work", "share": ["~"]}})
    (shed.home / ".ansible" / "cp").mkdir(parents=True)
    shared = ("-S", ".ansible/cp/master", "shed.mesh")
    read_until(ssh.spawn("-M", *shared, "echo up; cat", cwd=shed.home).stdout.fileno(), b"up")
    inside = ssh("shed.mesh", "ssh", "-F/dev/null", "-Ocheck", *shared)
    assert "Permission denied" in inside.stderr
