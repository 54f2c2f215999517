"""A Mind with some of each kind of long work, for the Faces to show."""

import subprocess

from tests.mind.rig import Mind
from tests.mind.workflows.rig import begin, govern, write
from tests.scripted_model import Stall

HOSTILE, AS_TEXT = "<b>[red]\x1b[31m", r"<b>[red]\x1b[31m"
SITE = {"device": "desk", "folder": "site"}


def furnish(desk, model):
    """`desk` has not been started. Its mission is paused, and its agent fails at once."""
    with desk.config.open("a") as file:
        file.write('[mind]\nmode = "auto"\n[agents.coder]\ncommand = "false"\n')
    govern(desk, {"effect": "allow", "tool": "agent.coder"})
    commit = "git -c user.name=t -c user.email=t@l commit -qm Start --allow-empty"
    line = f"git init -q site && cd site && {commit}"
    subprocess.run(line, shell=True, check=True, cwd=desk.shared)
    with Mind(desk.up(), model) as mind:
        mind.mesh.request("project.save", {"name": "website", "place": SITE})
        agents = {
            "writer": {"instructions": ""},
            "editor": {"instructions": "", "after": ["writer"]},
        }
        mind.mesh.request("team.save", {"name": "docs", "agents": agents})
        model.script(write("page.html", f"Hello {HOSTILE}\n"), "A plain page.")
        begin(
            mind, "candidates.start", "Write a page", places=[SITE], count=1, checks=["ls"]
        ).ended()
        model.script(write("notes"), "All done.", gate := Stall())
        checks = ["test -e notes", "cat done"]
        watch = begin(mind, "mission.start", f"Finish {HOSTILE}", place=SITE, checks=checks)
        assert gate.reached.wait(45)
        watch.request("stop")
        watch.ended()
