"""Each program as an agent that meshd hands work to."""

import pytest
import tomlkit

from tests.mind.workflows.rig import govern
from vendors.model import TASK, VendorModel
from vendors.programs import KEY, PROGRAMS, codex, gemini, opencode, write_files


def set_up(desk, installed, agent):
    with desk.config.open("a") as file:
        file.write(tomlkit.dumps({"agents": {"coder": agent}}))
    rules = {"effect": "allow", "tool": "agent.coder"}, {"effect": "allow", "path": str(installed)}
    govern(desk.up(), *rules)


@pytest.mark.parametrize("logs_in_with", ["key", "login"])
@pytest.mark.parametrize("make", PROGRAMS)
def test_worker(make, logs_in_with, desk, model, installed):
    program = make(model.url)
    agent = program.worker | {"env": program.env, "hosts": [model.host]}
    if logs_in_with == "key":
        agent["env"] |= {program.key: KEY}
        if make is codex:
            agent["args"] += ["-c", "cli_auth_credentials_store=ephemeral"]
            agent["args"] += ["-c", "features.shell_snapshot=false"]
    else:
        write_files(desk.home, program.login)
        agent["login"] = [f"~/{name}" for name in program.login]
        if make is gemini:
            agent["auth"] = "gemini-api-key"
        if make is opencode:
            agent["env"] |= {"OPENCODE_PERMISSION": '{"edit": "ask", "bash": "ask"}'}
    asks = not (make is opencode and logs_in_with == "key")
    set_up(desk, installed, agent)

    with VendorModel() as unnamed:
        fetch = f"curl -s -m 9 -o /dev/null -w %{{http_code}} {unnamed.url} > status"
        model.steps = [program.write(str(desk.site / "written"), "hello"), program.shell(fetch)]
        flags = ("--on", "desk:site", "--mode", "auto")
        done = desk.cli("agent", "ask", "coder", *flags, TASK, check=True, timeout=180)
    assert "All done." in done.stdout and KEY in str(model.requests[0].headers)
    assert (desk.site / "status").read_text() == "502"  # The proxy's: that port is not in `hosts`.
    assert done.stderr.count("agent.coder (permission") == (2 if asks else 0)
    for shown in (done.stderr, desk.cli("history", "last").stdout):
        wrote, ran = (line for line in shown.splitlines() if line.strip().startswith("coder: "))
        assert "written" in wrote and "curl" in ran and ran.endswith("[completed]")
    kept = (path for path in (desk.state / "homes").rglob("*") if path.is_file())
    assert not [path for path in kept if KEY.encode() in path.read_bytes()]

    assert "+hello" in desk.cli("diff", "last", check=True).stdout
    desk.cli("undo", "last", "--yes", check=True)
    assert not [*desk.site.iterdir()]
