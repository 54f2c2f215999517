"""`meshd ask`, `history`, `stop` and `queue`, as a person or a script uses them."""

import json
import signal

import pytest

from tests.devices import eventually
from tests.policies import set_policy
from tests.scripted_model import Call, Cut, Say, ScriptedModel, Stall, Think


def lines(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_a_question_goes_to_the_model_then_a_hand_and_back(laptop, study, script, provider):
    script.install(laptop.state, provider)
    (study.shared / "README.md").write_text("Blue whales.\n")
    reading = Call("read_file", device="study", path="README.md")
    thought = [Think("hm")] * (provider == "anthropic")
    script.script(Say(*thought, "Looking.", reading), "It is about whales.")
    done = laptop.cli("ask", "Summarise README.md on study", check=True)
    assert done.stdout == "It is about whales.\n"
    assert "study: read_file README.md  [succeeded]" in done.stderr
    result = script.requests[1].results[0]
    assert result.startswith("[read_file on study: succeeded]") and "Blue whales." in result
    assert (b"signed:mh" in script.requests[1].raw) == bool(thought)
    run = script.requests[0].tools["run"]
    assert run["properties"]["device"]["enum"] == ["laptop", "study"]
    assert not {"argv", "stdin"} & run["properties"].keys()


def test_in_a_pipe_each_call_is_one_line(mind, laptop, study, script):
    set_policy(study, {laptop: {"access": "work", "accept": ["auto"]}})
    writes = (Call("write_file", device="study", path=name, content="x") for name in "ab")
    script.script(Say(*writes), "Written.")
    assert laptop.cli("ask", "--mode", "auto", "Write", check=True).stderr.splitlines() == [
        f"study: write_file {name}  [succeeded, approved by auto mode]" for name in "ab"
    ]


def test_json_events_end_with_the_state_and_an_id_is_one_turn(mind, laptop, script):
    script.script(Say("Half an ans", Cut()), "One answer.")
    first, again = (lines(laptop.cli("ask", "--json", "--id", "q1", "Hi")) for _ in range(2))
    assert all({"type", "conversation", "seq", "mind"} <= event.keys() for event in first)
    assert (first[-1]["state"], first[-1]["text"]) == ("done", "One answer.")
    assert again[-1] == first[-1] and len(script.requests) == 2
    assert laptop.json("ask", "--id", "q1", "Other")["error"]["code"] == "conflict"
    assert "Half an" not in laptop.cli("history", "last").stdout


def test_piped_input_is_attached_and_history_finds_prints_and_exports(mind, laptop, script):
    script.script(Say("\x1b[2JChecking", Call("devices")), "A walrus did it.")
    laptop.cli("ask", "Who broke it?", input="\ufeffline 7: tusk marks\r\n", check=True)
    assert script.requests[0].said[0].endswith(":]\nline 7: tusk marks\r\n")
    (match,) = laptop.json("history", "--search", '"walrus (did')
    id = match["conversation"]
    assert laptop.json("history")[0]["title"] == "Who broke it?"
    shown = laptop.cli("history", id[:6], "--export", "markdown", check=True).stdout
    assert "\x1b" not in shown and '"name": "laptop"' in shown and "A walrus did it." in shown
    log = lines(laptop.cli("history", id, "--export", "jsonl"))
    assert [event["seq"] for event in log] == list(range(1, len(log) + 1))
    assert laptop.json("history", id, "--export", "markdown")["error"]["code"] == "usage"
    assert laptop.json("history", "feed")["error"]["code"] == "not_found"
    binary = laptop.cli("ask", "Hi", input="Grüß".encode("cp1252"), text=False)
    assert binary.returncode == 1 and b"not UTF-8" in binary.stderr


def test_an_answer_is_printed_where_stdout_is_not_utf8(mind, laptop, script):
    script.script("Café ✓")
    done = laptop.cli("ask", "Hi", text=False, env={**laptop.env, "PYTHONIOENCODING": "cp1252"})
    assert done.stdout == b"Caf\xe9 \\u2713\n"


def test_with_no_model_one_line_says_how_to_set_one_and_nothing_is_stored(mind, laptop):
    before = mind.request("list")
    (laptop.state / "model.toml").unlink()
    done = laptop.cli("ask", "Hi")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1) and "meshd model set" in done.stderr
    assert mind.request("list") == before


def test_a_wrong_key_or_model_name_is_one_line_and_the_key_is_kept_nowhere(mind, laptop, script):
    keys = laptop.state / "keys.toml"
    with ScriptedModel(key="right") as model:
        model.install(laptop.state, name="other")
        for key, cause in (("sk-wrong-secret", "key"), ("right", "other")):
            keys.write_text(f'[keys]\n"{model.url()}" = "{key}"\n')
            told = laptop.cli("ask", "Hi").stderr
            assert told.count("\n") == 1 and cause in told and "meshd model set" in told
    files = (file for file in laptop.state.iterdir() if file.is_file())
    assert not any(b"wrong-secret" in file.read_bytes() for file in files)


def test_ctrl_c_stops_the_turn_and_keeps_what_was_said(mind, laptop, script):
    script.script(Say("Once upon ", Stall()))
    asking = laptop.spawn("ask", "--json", "A story")
    while json.loads(asking.stdout.readline())["type"] != "delta":
        pass
    asking.send_signal(signal.SIGINT)
    last = json.loads(asking.stdout.read().splitlines()[-1])
    assert (asking.wait(), last["state"]) == (130, "stopped") and last["text"].startswith("Once")
    assert script.requests[0].closed.wait(30)


def test_stop_holds_the_queue_until_it_is_resumed(mind, laptop, script):
    script.script(silence := Stall(), "Second.")
    watch = mind.ask()
    assert silence.reached.wait(30)
    queued = laptop.spawn("ask", "--in", watch.id, "Next")
    watch.until(lambda view: view.head.queue and view.head.in_turn)
    watch.say("Unwanted", id="unwanted")
    assert laptop.json("stop", watch.id)["state"] == "stopped"
    assert queued.wait() == 1 and b"--resume" in queued.stderr.read()
    held = laptop.json("queue", watch.id, "--drop", "unwanted")
    assert [(each["state"], each["text"]) for each in held] == [("held", "Next")]
    laptop.cli("queue", watch.id, "--resume", check=True)
    assert watch.ended(2)["text"] == "Second."


def test_whoever_asked_is_told_who_stopped_it(mind, laptop, script):
    script.script(silence := Stall())
    asking = laptop.spawn("ask", "A story")
    assert silence.reached.wait(30)
    laptop.cli("stop", "last", check=True)
    assert asking.stderr.read() == b"meshd: Stopped by laptop.\n"


def test_an_interjection_is_told_from_queued_input(mind, laptop, script):
    script.script(Say(gate := Stall(), Call("devices")), "Both.")
    watch = mind.ask()
    assert gate.reached.wait(30)
    joining = laptop.spawn("ask", "--in", watch.id, "--interject", "Also")
    said = joining.stderr.readline()
    queue = laptop.json("queue", watch.id)
    gate.release()
    assert b"joins the running turn" in said and [each["state"] for each in queue] == ["joining"]
    assert joining.stdout.read() == b"Both.\n"


@pytest.mark.parametrize("mode", ["normal", "strict"])
def test_without_a_terminal_a_call_waits_for_meshd_approve(mind, laptop, study, script, mode):
    script.script(Call("write_file", device="study", path=mode, content="x"), "Written.")
    asking = laptop.spawn("ask", "--mode", mode, "Write")
    while b"meshd approve" not in (line := asking.stderr.readline()):
        assert line
    (waiting,) = eventually(lambda: laptop.json("approvals"))
    assert (waiting["peer"], waiting["tool"]) == ("study", "write_file")
    assert not (study.shared / mode).exists()
    laptop.cli("approve", waiting["id"], check=True)
    assert asking.wait() == 0 and (study.shared / mode).read_text() == "x"
