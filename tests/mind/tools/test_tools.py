"""What a model can use, and what it is told when it uses it wrongly."""

import re

import pytest

from meshd import MeshError
from meshd_nodes.face.view import ToolUse
from meshd_nodes.hand.environment import PYTHON
from tests.devices import eventually
from tests.mind.rig import processes, sleeper
from tests.scripted_model import Call, Say
from tests.servers import dial, read_all


def results(mind, script, *calls, **how):
    script.script(Say(*calls), "Done.")
    assert mind.ask(**how).ended()["state"] == "done"
    return script.requests[-1].results


def pager(pages, **how):
    """A model that reads all of what the first result left out."""

    def reply(request):
        last = request.results[-1]
        if found := re.search(r'read_output\(id="(\w+)"', last):
            return Call("read_output", id=found[1], **how)
        found = re.search(r"\[Bytes \d+ to (\d+) of (\w+)\. (.*?)\]\n", last)
        pages.append(last[found.end() :])
        more = "For more" in found[3]
        return Call("read_output", id=found[2], offset=int(found[1]), **how) if more else "Done."

    return reply


def test_each_wrong_call_gets_a_result_that_names_the_fault(mind, study, script):
    faults = {
        "Did you mean 'read_file'": Call("readfile", device="study", path="a"),
        "Did you mean 'study'": Call("info", device="studdy"),
        "must be one of: laptop, study": Call("info"),
        "not valid JSON": Call("info", '{"device": '),
        "Did you mean 'path'": Call("read_file", device="study", pth="a"),
        "Give a shell line": Call("run", device="study", argv=["ls"]),
        "cannot be sent": Call("info", device="study", n=10**30),
        "surrogates": Call("read_file", device="study", path="\ud800"),
        "Nothing in this conversation": Call("check_run", id="other"),
        "'task' is missing": Call("subtask"),
    }
    for fault, result in zip(faults, results(mind, script, *faults.values()), strict=True):
        assert fault in result


@pytest.mark.needs("bwrap")
def test_long_output_is_bounded_and_can_be_paged_through(mind, laptop, study, script):
    script.install(laptop.state, window=400_000)
    pages, line = [], "seq -f 'é%g' 20000 >&2; exit 3"
    script.script(Call("run", device="study", command=line))
    script.otherwise = pager(pages, stream="stderr")
    watch = mind.ask()
    watch.answer()
    assert watch.ended()["state"] == "done"
    shown = script.requests[1].results[0]
    assert "failed, exit code 3" in shown and "é1\n" in shown and shown.endswith("é20000\n")
    assert all(len(result.encode()) <= 32 * 1024 for result in script.requests[-1].results)
    assert "".join(pages) == "".join(f"é{n}\n" for n in range(1, 20001))


def test_a_long_attachment_can_be_paged_through(mind, laptop, script):
    script.install(laptop.state, window=60_000)
    pages, text = [], "".join(f"€{n} " for n in range(11000))
    script.script(lambda request: Call("read_output", id="long"))
    script.otherwise = pager(pages)
    assert mind.ask(id="long", attachment=text).ended()["state"] == "done"
    assert 'read_output(id="long"' in script.requests[0].said[0] and "".join(pages) == text


@pytest.mark.needs("bwrap")
def test_a_background_run_outlives_its_turn_and_can_be_looked_at_and_cancelled(mind, study, script):
    line = sleeper()
    script.script(Call("start_run", device="study", command=f"echo serving; {line}"), "Started.")
    watch = mind.ask()
    id = watch.answer().id
    assert watch.ended()["state"] == "done" and watch.states == ["running"]
    eventually(lambda: processes(line))
    assert "Nothing in this conversation" in results(mind, script, Call("cancel_run", id=id))[0]
    script.script(Call("check_run", id=id, wait=0.2), Call("cancel_run", id=id), "Gone.")
    watch.say("Look, then cancel")
    watch.ended(2)
    looked, cancelled = script.requests[-1].results[1:]
    assert "running]\nserving" in looked and "cancelled" in cancelled and not processes(line)
    watch.until(lambda _: watch.states[0] == "cancelled")


@pytest.mark.needs("bwrap")
def test_calls_to_one_device_keep_their_order_and_output_is_live(mind, study, script):
    write = Call("write_file", device="study", path="order", content="written")
    line = "cat order; until [ -e go ]; do sleep 0.02; done"
    script.script(Say(write, Call("run", device="study", command=line)), "Done.")
    watch = mind.ask()
    watch.answer(lasts=60)
    watch.until(lambda _: watch.items(ToolUse)[1].output == "written")
    (study.shared / "go").touch()
    assert watch.ended()["state"] == "done" and watch.states == ["succeeded"] * 2


def test_the_minds_own_tools_wait_for_the_calls_before_them(mind, study, script):
    (study.shared / "report").write_text("old")
    write = Call("write_file", device="study", path="report", content="newer")
    script.script(
        Say(write, Call("deliver", device="study", path="report"), Call("devices")), "Ok."
    )
    watch = mind.ask(mode="strict")
    asked = [watch.answer().pending.call.tool for _ in range(2)]
    watch.ended()
    kinds = [each["type"] for each in watch.events if each["type"] in ("approval", "result")]
    assert asked == ["write_file", "copy_from"] and kinds[:3] == ["approval", "result", "approval"]
    assert "(5 bytes)" in script.requests[1].results[1]


def test_notes_are_found_from_another_conversation(mind, script):
    notes = [Call("save_note", title="Backups", text=f"They run at {hour}") for hour in (1, 3)]
    results(mind, script, *notes)
    found, none = results(
        mind, script, *(Call("search_notes", words=w) for w in ('backup "', "yak"))
    )
    assert found.endswith("]\n# Backups\nThey run at 3") and "No note" in none


def test_skills_are_listed_by_name_and_loaded_when_needed(mind, script, tmp_path):
    files = {
        "deploy/SKILL.md": "\ufeff---\r\ndescription: >\r\n  Ship\r\n  it\r\n---\r\nSecret steps",
        "deploy/more.md": "More steps",
        "deploy/.env": "KEY=1",
        "colon/SKILL.md": "---\ndescription: Use when: asked\n---\n",
        "bare/SKILL.md": "# Just a title\n",
        "nested/SKILL.md": f"---\na: {'[' * 3000}\n---\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(text.encode())
    mind.configure(f'skills = ["{tmp_path}"]\ninstructions = "Answer in Welsh."')
    (tmp_path / "deploy/loop").symlink_to("loop")
    wanted = ("", "more.md", "../bare/SKILL.md", ".env", "loop")
    loads = [Call("load_skill", name="deploy", file=file) for file in wanted]
    skill, more, outside, hidden, loop = results(mind, script, *loads)
    assert ".env" not in skill and "is hidden" in hidden and "cannot be read" in loop
    system = script.requests[0].system
    assert "- bare: Just a title\n- colon: Use when: asked\n- deploy: Ship it" in system
    assert "nested/SKILL.md: it is nested more than 32 levels deep" in system
    assert "Secret" not in system and system.endswith("Answer in Welsh.")
    assert "Secret steps" in skill and "More steps" in more and "not in the folder" in outside


def test_a_call_that_the_gate_denies_is_never_sent_and_the_model_is_told_why(mind, study, script):
    mind.configure('[[mind.deny]]\ndevice = "Study"\npath = "*.pem"')
    before = study.request("audit")["entries"]
    (told,) = results(mind, script, Call("read_file", device="study", path="keys/a.pem"))
    assert "deny rule (device = Study, path = *.pem)" in told
    since = [each for each in study.request("audit")["entries"] if each not in before]
    assert [each["tool"] for each in since] == ["overview"]
    mind.configure('[[mind.deny]]\ndevice = "stdy"')
    with pytest.raises(MeshError, match="Did you mean 'study'"):
        mind.ask()


@pytest.mark.needs("bwrap", "curl")
def test_a_model_tests_the_server_that_it_has_started(mind, study, script):
    (study.shared / "served.txt").write_text("Served")
    serve = f"{PYTHON} -m http.server 3000 --bind 127.0.0.1"
    fetch = "until curl -s localhost:3000/served.txt; do sleep 0.05; done"
    calls = [
        Call(tool, device="study", command=it)
        for tool, it in (("start_run", serve), ("run", fetch))
    ]
    script.script(*calls, "It works.")
    watch = mind.ask()
    watch.answer()
    watch.answer()
    watch.ended()
    assert script.requests[-1].results[-1].endswith("Served")
    with mind.device.connect() as mesh:
        forward = mesh.forward("study", "0:3000", inside=watch.id)
        with dial(forward.ports[0].port) as client:
            client.sendall(b"GET /served.txt HTTP/1.0\r\n\r\n")
            assert read_all(client).endswith(b"Served")
    watch.request("stop")
