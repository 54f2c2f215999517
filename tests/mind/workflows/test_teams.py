"""A team's agents run in the order of their needs, under one budget and one stop."""

import re

import pytest

from meshd_nodes.mind.models.settings import Price
from meshd_protocol.errors import MeshError
from tests.devices import pair
from tests.mind.workflows.rig import begin, govern, restarted, write
from tests.scripted_model import Call, Say, ScriptedModel, Stall, Status

FILE = """\ufeff[agents.editor]\r
instructions = "Join them."\r
model = "large"\r
after = ["left", "right"]\r
[agents.left]\r
instructions = "Look left."\r
[agents.right]\r
instructions = "Look right."\r
"""
AGENTS = {
    "left": {"instructions": "Look left."},
    "right": {"instructions": "Look right."},
    "editor": {"instructions": "Join them.", "after": ["left", "right"]},
}


def agent_of(request):
    return re.search(r"You are (\w+), one agent", request.system)[1]


def run(mind, script, agents=AGENTS, **replies):
    """Each agent gives its `replies`, and then its name."""
    script.otherwise = lambda r: (replies.get(agent_of(r)) or [f"From {agent_of(r)}."]).pop(0)
    mind.mesh.request("team.save", {"name": "trio", "agents": agents})
    return begin(mind, "team.run", team="trio")


def test_each_agent_gets_its_instructions_model_and_the_reports_it_needs(mind, desk, script):
    script.other_names = ["large"]
    (desk.home / "team.toml").write_bytes(FILE.encode())
    desk.cli("team", "add", "trio", "team.toml", check=True)
    script.otherwise = lambda request: f"From {agent_of(request)}."
    assert (
        "## editor (changed nothing)\n\nFrom editor."
        in desk.json("team", "run", "trio", "Survey")["text"]
    )
    *first, last = script.requests
    parts = [[f"Survey\n\nYour part, as {name}: Look {name}."] for name in ("left", "right")]
    assert sorted(each.said for each in first) == parts and first[0].body["model"] != "large"
    assert last.said[0].endswith("Your part, as editor: Join them.")
    assert last.body["model"] == "large" and "Join them." in last.system
    assert "From left." in last.said[0] and "From right." in last.said[0]


def test_an_agent_and_its_subtasks_reach_only_its_devices(mind, desk, site, new_device, script):
    pair(desk, new_device("far"))
    agents = {"left": {"instructions": "", "devices": ["FAR"]}}
    deliver = Call("deliver", device="desk", path="site/a")
    tries = [write("site/a"), Call("subtask", task="Try"), write("site/b"), deliver]
    watch = run(mind, script, agents, left=tries)
    assert watch.ended()["state"] == "done" and "only: far" in script.requests[4].results[1]
    assert not [*site.iterdir()]
    assert "No device called 'desk'" in script.requests[3].results[0]
    desk.request("unpair", {"peer": "far"})


def test_one_failure_holds_back_only_those_who_need_it(mind, script):
    ended = (watch := run(mind, script, left=[Status(400)])).ended()
    assert (ended["state"], ended["text"]) == (
        "failed",
        "## right (changed nothing)\n\nFrom right.",
    )
    assert "left" in ended["error"]["message"] and len(script.requests) == 2
    watch.retry()
    assert "From editor." in watch.ended(2)["text"] and len(script.requests) == 5
    task = script.requests[2].said[0]
    assert task.startswith("Go.\n") and "From right." in task


def test_the_agents_share_one_budget(mind, script):
    mind.configure("tokens = 1000")
    both = Stall(), Stall()
    left, right = ([Say("Long.", gate, usage=(600, 1))] for gate in both)
    watch = run(mind, script, left=left, right=right)
    assert all(gate.reached.wait(30) for gate in both)
    for gate in both:
        gate.release()
    assert watch.ended()["state"] == "exhausted" and len(script.requests) == 2


@pytest.mark.parametrize("end", ["stopped", "interrupted"])
def test_a_stop_or_a_kill_ends_every_agent(mind, desk, script, end):
    both = Stall(), Stall()
    watch = run(mind, script, left=[both[0]], right=[both[1]])
    assert all(gate.reached.wait(30) for gate in both)
    if end == "stopped":
        watch.request("stop")
    else:
        watch = restarted(desk, watch)
    assert watch.ended()["state"] == end and watch.states == ["cancelled"] * 2
    assert [request.closed.wait(30) for request in script.requests] == [True] * 2
    watch.say("Go on")
    assert "From editor." in watch.ended(2)["text"]


def parts(watch, field):
    shown = watch.mind.mesh.request("team.show", {"conversation": watch.id})
    return {part["agent"]: part.get(field) for part in shown["parts"]}


def test_an_interjection_reaches_each_agent_that_has_not_reported(mind, script):
    watch = run(mind, script, left=[Say("Long.", gate := Stall()), "Short."])
    assert gate.reached.wait(30)
    watch.until(lambda _: watch.of("result"))
    assert parts(watch, "state") == {"left": "running", "right": "succeeded", "editor": "queued"}
    assert mind.mesh.request("team.runs")["runs"][0]["state"] == "running"
    watch.say("Shorter.", interject=True)
    notice = watch.until(lambda _: watch.of("notice"))[0]["text"]
    assert notice == "Passed on to left, editor. It came too late for right."
    gate.release()
    assert watch.ended()["state"] == "done" and not watch.view.head.queue
    *_, left, editor = script.requests
    assert len(script.requests) == 4 and left.said[-1] == "Shorter."
    assert re.match(r"Go\.\n\nShorter\..*Short\.", editor.said[0], re.DOTALL)
    watch.say("Again.")
    assert watch.ended(2)["state"] == "done" and len(script.requests) == 7
    assert re.match(r"Go\.\n\nShorter\..*Again\.", script.requests[-1].said[0], re.DOTALL)


def test_an_interjection_that_cannot_join_says_so_and_gets_a_round_of_its_own(mind, script):
    watch = run(mind, script, editor=[Say("First draft.", gate := Stall())])
    assert gate.reached.wait(30)
    watch.say("Careful.", interject=True, mode="strict")
    assert "another mode or model" in watch.until(lambda _: watch.of("notice"))[0]["text"]
    gate.release()
    assert watch.ended(2)["state"] == "done" and len(script.requests) == 6
    watch.say("Too late.", interject=True)
    assert watch.ended(3)["state"] == "done" and len(script.requests) == 9
    assert ["all begin a new one" in each["text"] for each in watch.of("notice")] == [0, 1, 1]


def test_what_an_agent_has_changed_is_told_whatever_it_claims(mind, script):
    absent = Call("edit_file", device="desk", path="site/none", old="a", new="b")
    left = [absent, "I wrote it.", "I did."]
    right = [write("site/a"), write("site/a", "y"), Call("subtask", task="Help"), write("site/b")]
    watch = run(mind, script, left=left, right=right)
    text = watch.ended()["text"]
    assert "## left (changed nothing)" in text and "## right (wrote 2 files)" in text
    assert "The report of left, who changed nothing." in script.requests[-1].said[0]
    assert parts(watch, "effects") == {"left": {}, "right": {"files": 2}, "editor": {}}
    assert watch.states[-1] == "changed nothing" and "wrote 2 files" in watch.states


def test_a_review_of_an_agents_call_knows_what_the_user_asked(mind, desk, script):
    govern(desk, accept=["review"])
    script.script(write("site/a"), "ALLOW", "Written.")
    mind.mesh.request("team.save", {"name": "solo", "agents": {"one": {"instructions": ""}}})
    assert (
        begin(mind, "team.run", "Write a.", team="solo", mode="review").ended()["state"] == "done"
    )
    assert '"user_asked": ["Write a."]' in script.requests[1].said[0]


def test_a_card_names_the_agent_whose_call_it_is(mind, script):
    script.script(write("site/a"), "Not written.")
    mind.mesh.request("team.save", {"name": "solo", "agents": {"one": {"instructions": ""}}})
    watch = begin(mind, "team.run", "Write a.", team="solo", mode="strict")
    assert watch.answer(allow=False).purpose == "It comes from the agent one."
    assert watch.ended()


def test_a_cycle_is_refused_with_its_line(mind, desk):
    (desk.home / "cycle.toml").write_bytes(f'{FILE}after = ["editor"]'.encode())
    message = desk.json("team", "add", "loop", "cycle.toml")["error"]["message"]
    assert "line 4" in message and "editor after right after editor" in message


@pytest.mark.parametrize(
    ("member", "cause"),
    [({"after": ["one"]}, "cycle"), ({"after": ["on"]}, "mean 'one'"), ({"devices": ["x"]}, "'x'")],
)
def test_a_bad_team_is_refused_when_it_is_entered(mind, member, cause):
    body = {"name": "bad", "agents": {"one": {"instructions": "", **member}}}
    with pytest.raises(MeshError, match=cause):
        mind.mesh.request("team.save", body)
    assert "bad" not in [each["name"] for each in mind.mesh.request("team.list")["teams"]]


def test_an_agent_may_have_a_model_at_another_server(mind, desk, script):
    with ScriptedModel() as other:
        other.add(desk.state, "big-2", "anthropic", alias="wise", price=Price(1, 2))
        other.script(Say("Joined.", usage=(1000, 500)))
        agents = AGENTS | {"editor": {**AGENTS["editor"], "model": "wise"}}
        ended = run(mind, script, agents).ended()
    assert "Joined." in ended["text"] and other.requests[0].body["model"] == "big-2"
    assert (ended["spent"]["cost"], ended["spent"]["priced"]) == (0.002, 1500)
