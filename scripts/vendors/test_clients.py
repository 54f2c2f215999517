"""Each program as a client of `meshd mcp`."""

import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import tomlkit

from tests.devices import ROOT
from tests.mind.workflows.rig import govern
from tests.pictures import photo
from tests.policies import answer, waiting
from tests.scripted_model import Call
from vendors.programs import KEY, PROGRAMS, write_files

CAMERA = str(ROOT / "tests/hand/tools/mcp/camera_server.py")
FINDER = str(Path(__file__).with_name("finder.py"))


def meshd(tool, **arguments):
    return lambda request: Call(request.tool(tool), **arguments)


def on_desk(tool, **arguments):
    return meshd(tool, device="desk", **arguments)


def run(desk, argv, env):
    options = {"cwd": desk.home, "stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
    done = subprocess.run(argv, env=env, timeout=180, **options)
    assert done.returncode == 0, (done.stdout, done.stderr)
    return done.stdout


def installed_meshd(desk):
    """A program that finds this device by itself, since some clients pass on no variables."""
    variables = [f"{name}={desk.env[name]}" for name in ("MESHD_HOME", "PYTHONPATH")]
    program = desk.home / "meshd"
    program.write_text(f'#!/bin/sh\nexec env {shlex.join([*variables, *desk.command])} "$@"\n')
    program.chmod(0o755)
    return program


@pytest.mark.parametrize("program", PROGRAMS)
def test_client(program, desk, model):
    program, asked = program(model.url), []
    servers = {"camera": [CAMERA, photo().hex()], "finder": [FINDER]}
    tools = {name: {"command": sys.executable, "args": args} for name, args in servers.items()}
    with desk.config.open("a") as file:
        file.write(tomlkit.dumps({"tools": tools}))
    commands = ({"effect": "allow", "tool": "run", "command": c} for c in ("python3", "curl"))
    govern(desk.up(), *commands, *({"effect": "allow", "tool": f"{name}.*"} for name in servers))
    env = desk.env | program.env | {program.key: KEY}
    write_files(desk.home, program.settings or {})
    run(desk, [*program.add_server, installed_meshd(desk), "mcp"], env)

    append = on_desk("run", command="echo once >> site/made")

    def approve_and_repeat(request):
        asked.extend(waiting(desk))
        answer(desk, asked[0])
        return append(request)

    fetch = "curl -sS --retry 9 --retry-connrefused --retry-delay 1 localhost:8000/site/made"
    steps = [
        (meshd("devices"), "online"),
        (on_desk("camera__shoot"), "Click."),
        (on_desk("finder__find", name="a"), "Found it."),
        (append, "meshd approve"),
        (approve_and_repeat, "succeeded"),
        (on_desk("start_run", command="python3 -m http.server 8000"), "background"),
        (on_desk("run", command=fetch), "once"),
    ]
    model.steps = [*program.first_steps, *(step for step, _ in steps)]
    assert "All done." in run(desk, program.client, env)

    last = model.requests[-1]
    for (_, wanted), result in zip(steps, last.results[-len(steps) :], strict=True):
        assert wanted in result
    assert len(asked) == 1 and (desk.site / "made").read_text() == "once\n"
    assert "image/jpeg" in last.raw and last.raw.count("/9j/") == 1  # A picture, and no text of it.
    assert not [name for name, schema in last.tools.items() if "anyOf" in schema]
    assert "+once" in desk.cli("diff", "mcp", check=True).stdout
    desk.cli("undo", "mcp", "--yes", check=True)
    assert not [*desk.site.iterdir()]
