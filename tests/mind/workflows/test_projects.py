"""A project gives the model its folder, instructions, skills and documents."""

import pytest

from meshd_protocol.errors import MeshError
from tests.mind.workflows.rig import begin, govern, restarted, write
from tests.scripted_model import Call, Say, Stall

PLACE = {"device": "desk", "folder": "site"}


@pytest.fixture
def project(mind, site):
    files = {
        "AGENTS.md": "\ufeffUse tabs.\r\n",
        "skills/ship/SKILL.md": "---\r\ndescription: >\r\n  How to ship.\r\n---\r\nRun make.",
        "skills/deep/SKILL.md": f"---\na: {'[' * 3000}\n---\n",
        "skills/folder/SKILL.md/file": "",
        "docs/a.md": "the cat\nthe dog\n",
        "docs/deep/b.md": "the end\nDeploying the site\n",
        "other.md": "deploy",
    }
    for name, text in files.items():
        (site / name).parent.mkdir(parents=True, exist_ok=True)
        (site / name).write_bytes(text.encode())
    body = {"instructions": "Be kind.", "skills": ["skills"], "documents": ["docs"]}
    return mind.mesh.request("project.save", {"name": "site", "place": PLACE, **body})


def test_the_model_and_its_subtasks_work_in_the_project(mind, desk, site, project, script):
    search = Call("search_documents", words="the deploy")
    deliver = Call("deliver", device="desk", path="new")
    script.script(search, Call("subtask", task="Write"), write("new"), "Written.", deliver, "Done.")
    assert desk.json("project", "ask", "site", "--mode", "auto", "Go")["text"] == "Done."
    for request in (script.requests[0], script.requests[2]):
        for told in (":\nUse tabs.\n", "Be kind.", '"skills/ship/SKILL.md": How to ship.'):
            assert told in request.system
        for broken in ("deep", "folder"):
            assert f'"skills/{broken}/SKILL.md": (cannot be loaded: ' in request.system
    assert script.requests[1].results[0].split("\n")[1:3] == [
        "docs/deep/b.md:2: Deploying the site",
        "docs/deep/b.md:1: the end",
    ]
    assert (site / "new").exists() and "Delivered new" in script.requests[-1].results[-1]


@pytest.mark.parametrize("whole", [False, True])
def test_each_path_that_a_model_is_told_leads_to_its_file(mind, desk, site, project, script, whole):
    place = {"device": "desk", "folder": str(site) if whole else "site"}
    mind.mesh.request("project.save", {"name": "site", "place": place})
    (outside := desk.shared / "a.md").write_text("the dog")
    calls = (
        Call("grep", pattern="dog", path=str(site)),
        Call("find_files", name="b.md"),
        Call("read_file", path="a.md"),
        write("docs/new"),
        Call("grep", pattern="dog", path="../a.md"),
    )
    script.script(Say(*calls), "Done.")
    begin(mind, "project.ask", project="site").ended()
    results = script.requests[1].results
    found, named, _, written, beyond = (result.split("\n")[1] for result in results)
    assert (found, named) == ("docs/a.md:2: the dog", "docs/deep/b.md")
    assert "Did you mean 'docs/a.md'?" in results[2]
    assert written.startswith("Created docs/new") and beyond.startswith(f"{outside}:1")


def test_documents_are_found_by_an_absolute_folder_too(mind, desk, site, project):
    desk.cli("project", "add", "Whole", f"local:{site}", "--documents", "docs", check=True)
    found = mind.mesh.request("project.search", {"name": "whole", "words": "DOG!"})
    assert found == {"passages": [{"path": "docs/a.md", "line": 2, "text": "the dog"}]}
    mind.mesh.request("project.remove", {"name": "whole"})
    assert [each["name"] for each in mind.mesh.request("project.list")["projects"]] == ["site"]


def test_after_a_kill_late_input_runs_in_the_project_as_it_now_is(
    mind, desk, site, project, script
):
    script.script(gate := Stall(), "Back.")
    watch = begin(mind, "project.ask", project="site")
    assert gate.reached.wait(30)
    watch.say("Late")
    (site / "AGENTS.md").write_text("Use spaces.")
    watch = restarted(desk, watch)
    assert watch.ended()["state"] == "interrupted"
    watch.request("resume")
    assert watch.ended(2)["text"] == "Back." and "Use spaces." in script.requests[-1].system


def test_what_the_hand_or_the_mind_denies_never_reaches_the_model(
    mind, desk, site, project, script
):
    govern(desk, {"effect": "deny", "path": str(site / "AGENTS.md"), "origin": "model"})
    assert begin(mind, "project.ask", project="site").ended()["error"]["code"] == "denied"
    govern(desk)
    mind.configure('deny = [{path = "AGENTS.md"}]')
    assert begin(mind, "project.ask", project="site").ended()["error"]["code"] == "denied"
    assert not script.requests


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"place": {"device": "desk", "folder": "gone"}}, "gone"),
        ({"documents": ["manuals"]}, "site/manuals"),
        ({"skills": ["../elsewhere"]}, "within the project's folder"),
        ({"name": "two words"}, "letters, digits"),
    ],
)
def test_a_bad_project_is_refused_when_it_is_entered(mind, body, cause):
    with pytest.raises(MeshError, match=cause):
        mind.mesh.request("project.save", {"name": "bad", "place": PLACE, **body})
    with pytest.raises(MeshError, match="no project 'bad'"):
        begin(mind, "project.ask", project="bad")
