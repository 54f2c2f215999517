"""Each program as an agent that meshd hands work to."""

import pytest
import tomlkit

from tests.mind.workflows.rig import govern
from vendors.model import TASK, VendorModel
from vendors.programs import KEY, PROGRAMS, write_files


@pytest.mark.parametrize("logs_in_with", ["key", "login"])
@pytest.mark.parametrize("program", PROGRAMS)
def test_worker(program, logs_in_with, desk, model, installed):
    program = program(model.url)
    agent = program.worker | {"env": program.env, "hosts": [model.host]}
    if logs_in_with == "key":
        agent["env"] |= {program.key: KEY}
    else:
        write_files(desk.home, program.login)
        agent["login"] = [f"~/{name}" for name in program.login]
    with desk.config.open("a") as file:
        file.write(tomlkit.dumps({"agents": {"coder": agent}}))
    rules = {"effect": "allow", "tool": "agent.coder"}, {"effect": "allow", "path": str(installed)}
    govern(desk.up(), *rules)

    with VendorModel() as unnamed:
        fetch = f"curl -s -m 9 -o /dev/null -w %{{http_code}} {unnamed.url}"
        model.steps = [program.shell("echo 42 > made"), program.shell(f"{fetch} > status")]
        done = desk.cli("agent", "ask", "coder", "--on", "desk:site", "--mode", "auto", TASK)
    print(
        done.stdout,
        done.stderr,
        model.requests and model.requests[-1].results,
        desk.cli("audit").stdout,
    )
    assert done.returncode == 0 and done.stdout.endswith("All done.\n"), done.stderr
    assert KEY in str(model.requests[0].headers)
    assert (desk.site / "made").read_text() == "42\n"
    assert (desk.site / "status").read_text() != "404"  # What that server would have said.
    for shown in (done.stderr, desk.cli("history", "last").stdout):
        steps = [line for line in shown.splitlines() if line.strip().startswith("coder: ")]
        assert len(steps) == 2 and "echo 42 > made" in steps[0] and "completed" in steps[0]
