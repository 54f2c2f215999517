import json
import sys
from pathlib import Path

import psutil
import pytest

from tests.devices import eventually, is_alive, pair

HERE = Path(__file__).parent
NOTES = {"command": sys.executable, "args": [str(HERE / "notes_server.py")]}
RAW = {"command": sys.executable, "args": [str(HERE / "raw_server.py")]}


def with_servers(make, allow="*.*", **servers):
    hand = make("study", up=False, kill_grace_seconds=1)
    hand.env["DAEMON_SECRET"] = "hunter2"
    hand.diary = hand.home / "diary"
    hand.diary.touch()
    with hand.config.open("a") as config:
        for name, settings in servers.items():
            env = {"DIARY": str(hand.diary), **settings.pop("env", {})}
            for table, values in ((name, settings), (f"{name}.env", env)):
                print(f"[tools.{table}]", file=config)
                config.writelines(f"{key} = {json.dumps(v)}\n" for key, v in values.items())
    hand.up()
    if allow:
        hand.add_rule(effect="allow", tool=allow)
    return hand


def diary(hand, word):
    lines = hand.diary.read_text().splitlines()
    return [line.partition(" ")[2] for line in lines if line.split()[0] == word]


def call(device, tool, *words, on="local"):
    return device.json("call", on, tool, *words)


def begin(hand, tool, id, *words):
    client = hand.spawn("--json", "call", "local", tool, "--id", id, *words)
    return lambda: json.loads(client.communicate()[0].splitlines()[-1])


def own_tools(device, on):
    return [tool["name"] for tool in device.json("tools", on) if "." in tool["name"]]


@pytest.fixture(scope="module")
def hand(module_device):
    return with_servers(module_device, notes=NOTES, raw=RAW)


def test_a_rule_for_a_misspelt_server_gets_a_warning(hand):
    before = hand.policy.read_text()
    tools = ("ntes.*", "raw.*", "[nr]*.list", "n?tes.*")
    wrong, *right = (hand.cli("policy", "allow", "local", "--tool", each) for each in tools)
    hand.policy.write_text(before)
    assert "no [tools.ntes]" in wrong.stderr and "notes" in wrong.stderr
    assert wrong.returncode == 0 and not any(each.stderr for each in right)


def test_a_server_is_neither_started_nor_listed_until_a_rule_names_it(new_device, laptop):
    study = with_servers(new_device, allow=None, notes=NOTES)
    pair(laptop, study, access="admin")
    study.add_rule(effect="allow", tool="notes.*", peer="local")
    study.add_rule(effect="allow", tool="other.*")
    refused = call(laptop, "notes.add", "text=hi", on=study.id)
    assert (refused["state"], refused["error"]["code"]) == ("rejected", "denied")
    assert "meshd policy allow laptop --tool notes.add" in refused["error"]["message"]
    assert own_tools(laptop, study.id) == []
    assert diary(study, "start") == []

    study.add_rule(effect="allow", tool="notes.add", peer="laptop")
    assert own_tools(laptop, study.id) == ["notes.add"]
    assert laptop.cli("call", study.id, "notes.add", "text=7", "times=2").stdout == "77\n"
    assert len(diary(study, "start")) == 1
    assert "notes.add" in study.cli("audit").stdout


def test_a_server_that_is_denied_as_a_whole_is_not_started(new_device):
    study = with_servers(new_device, notes=NOTES)
    study.add_rule(effect="deny", tool="notes.*")
    assert own_tools(study, "local") == []
    assert call(study, "notes.add", "text=x")["error"]["code"] == "denied"
    assert diary(study, "start") == []


def test_an_ask_rule_shows_the_arguments_and_waits_for_a_person(new_device):
    study = with_servers(new_device, allow=None, notes=NOTES)
    study.add_rule(effect="ask", tool="notes.add")
    result = begin(study, "notes.add", "asked", "text=milk")
    assert eventually(lambda: study.json("approvals"))[0]["args"] == {"text": "milk"}
    assert diary(study, "add") == []
    study.cli("approve", "asked", check=True)
    assert result()["state"] == "succeeded"


def test_a_policy_tightened_while_the_server_starts_decides(new_device, tmp_path):
    study = with_servers(new_device, raw={**RAW, "env": {"GATE": str(tmp_path / "gate")}})
    result = begin(study, "raw.chatty", "late")
    eventually((tmp_path / "gate.reached").exists)
    study.add_rule(effect="deny", tool="raw.chatty")
    (tmp_path / "gate").touch()
    assert result()["error"]["code"] == "denied"
    assert diary(study, "raw") == []


def test_a_servers_script_is_read_only_even_in_a_shared_folder(new_device):
    study = with_servers(new_device, mine={"command": "sh", "args": ["server.sh"], "cwd": "~/Mesh"})
    study.cli("down", check=True)
    (study.home / "Mesh").mkdir(exist_ok=True)
    (study.home / "Mesh" / "server.sh").write_text("true")
    refused = call(study.up(), "write_file", "path=server.sh", "content=false")
    assert "would run later, outside the sandbox" in refused["error"]["message"]
    assert call(study, "write_file", "path=other.sh", "content=x")["state"] == "succeeded"


def test_a_repeated_id_calls_the_server_once(hand):
    first, second = (call(hand, "notes.add", "--id", "once", "text=once") for _ in range(2))
    assert first["result"] == second["result"]
    assert first["result"]["structured"] == {"result": "once"}
    assert diary(hand, "add").count("once") == 1


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["txet=bad"], "Unknown key 'txet'. Did you mean 'text'?"),
        (["text=bad", 'place={"town": "x", "flor": 1}'], "Did you mean 'floor'?"),
        (["text=bad", "times=often"], "'times': 'often' is not of type 'integer'"),
        ([], "'text' is a required property"),
    ],
)
def test_wrong_arguments_never_reach_the_server(hand, words, complaint):
    done = call(hand, "notes.add", *words)
    assert (done["state"], done["error"]["code"]) == ("rejected", "invalid")
    assert complaint in done["error"]["message"]
    assert "bad" not in diary(hand, "add")


def test_a_misspelt_tool_names_the_nearest(hand):
    error = call(hand, "notes.ad")["error"]
    assert error["code"] == "unknown_tool"
    assert "Did you mean 'notes.add'?" in error["message"]


def test_the_daemons_environment_stays_with_the_daemon(hand):
    seen = call(hand, "notes.environment")["result"]["structured"]
    assert seen["DIARY"] == str(hand.diary)
    assert not {"DAEMON_SECRET", "MESHD_HOME", "PYTHONPATH"} & seen.keys()


@pytest.mark.parametrize(("tool", "said"), [("notes.refuse", "is full"), ("raw.error", "no luck")])
def test_a_tools_own_error_is_a_failure(hand, tool, said):
    done = call(hand, tool)
    assert done["state"] == "failed"
    assert said in done["error"]["message"]


def test_a_crash_is_lost_and_not_repeated_and_the_next_call_works(hand):
    done = call(hand, "notes.crash")
    assert done["state"] == "lost"
    assert "exited with status 3" in done["error"]["message"]
    assert "out of ink" in done["error"]["message"]
    assert call(hand, "notes.add", "text=again")["state"] == "succeeded"
    assert len(diary(hand, "crash")) == 1


@pytest.mark.parametrize(
    ("tool", "cause"),
    [
        ("mangled", "not valid MCP"),
        ("endless", "over 256 MiB"),
        ("shapeless", "other than a result"),
        ("deaf", "closed its output"),
    ],
)
def test_an_answer_that_cannot_be_read_is_lost(hand, tool, cause):
    done = call(hand, f"raw.{tool}")
    assert done["state"] == "lost"
    assert cause in done["error"]["message"]
    assert call(hand, "raw.chatty")["state"] == "succeeded"
    assert diary(hand, "raw").count(tool) == 1


@pytest.mark.parametrize("size", [2**24 - 50, 2**25])
def test_a_result_over_the_limit_fails_only_its_call(hand, size):
    assert call(hand, "raw.chatty")["state"] == "succeeded"
    servers = psutil.Process(hand.pid).children()
    done = call(hand, "raw.large", f"size={size}")
    assert (done["state"], done["error"]["code"]) == ("failed", "too_large")
    assert "raw.large ran, but its answer is over 16 MiB" in done["error"]["message"]
    assert call(hand, "raw.chatty")["state"] == "succeeded"
    assert psutil.Process(hand.pid).children() == servers


def test_stray_lines_beside_an_answer_do_no_harm(hand):
    assert call(hand, "raw.chatty")["result"]["content"][0]["text"] == "fine\x1b[2J"


def test_a_number_too_large_for_a_message_arrives_as_text(hand):
    assert str(10**30) in call(hand, "raw.huge_number")["result"]["content"][0]["text"]


def test_a_tool_that_the_server_adds_later_appears(hand):
    call(hand, "notes.learn")
    eventually(lambda: "notes.trick" in own_tools(hand, "local"))


def test_a_cancel_reaches_the_server(hand):
    result = begin(hand, "notes.wait", "alone", "label=alone")
    eventually(lambda: "alone" in diary(hand, "wait"))
    hand.cli("cancel", "alone")
    assert result()["state"] == "cancelled"
    assert "alone" in diary(hand, "cancelled")


def test_a_cancel_spares_other_calls_and_says_that_its_outcome_is_unknown(hand):
    results = {id: begin(hand, "notes.wait", id, f"label={id}") for id in ("one", "two")}
    eventually(lambda: {"one", "two"} <= set(diary(hand, "wait")))
    hand.cli("cancel", "one")
    assert results["one"]()["state"] == "lost"
    eventually(lambda: "one" in diary(hand, "cancelled"))
    assert "two" not in diary(hand, "cancelled")
    hand.cli("cancel", "two")
    assert results["two"]()["state"] == "cancelled"


def test_a_rules_timeout_kills_a_hung_server_and_its_children(new_device):
    study = with_servers(new_device, notes=NOTES)
    study.add_rule(effect="allow", tool="notes.hang", timeout=2)
    assert call(study, "notes.hang")["state"] == "timed_out"
    assert not any(is_alive(int(pid)) for pid in diary(study, "start") + diary(study, "hang"))


def test_a_server_that_never_answers_a_call_times_out(new_device):
    done = call(with_servers(new_device, raw={**RAW, "call_seconds": 0.2}), "raw.quiet")
    assert done["state"] == "timed_out"
    assert "tools.raw.call_seconds" in done["error"]["message"]


def test_servers_end_with_the_daemon_or_else_at_its_next_start(new_device):
    study = with_servers(new_device, notes=NOTES)
    begin(study, "notes.hang", "hung")
    child = int(eventually(lambda: diary(study, "hang"))[0])
    study.kill()
    study.up()
    assert not is_alive(child)
    assert study.json("wait", "hung")["state"] == "lost"
    call(study, "notes.add", "text=x")
    study.cli("down", check=True)
    assert not any(is_alive(int(pid)) for pid in diary(study, "start"))
    assert len(diary(study, "hang")) == 1


def test_servers_that_cannot_start_say_why_and_hide_no_other(new_device):
    broken = {
        "missing": ({"command": "no-such-server --stdio"}, "its arguments go in 'args'"),
        "homeless": ({**RAW, "cwd": "nowhere"}, "has no folder"),
        "exits": (
            {"command": "sh", "args": ["-c", "echo no key >&2; exit 4"]},
            "4. It last printed: no key",
        ),
        "silent": ({"command": "sleep", "args": ["1000"], "start_seconds": 0.3}, "within 0.3 s"),
        "babbles": ({"command": "yes", "args": ["blah"], "start_seconds": 0.5}, "blah blah"),
    }
    study = with_servers(new_device, raw=RAW, **{name: it for name, (it, _) in broken.items()})
    listing = study.cli("tools", "local", check=True)
    assert "raw.quiet" in listing.stdout
    for name, (_, cause) in broken.items():
        done = call(study, f"{name}.anything")
        assert done["state"] == "rejected"
        assert cause in done["error"]["message"]
        assert cause in listing.stderr


@pytest.mark.parametrize(
    ("table", "complaint"),
    [
        ('[tools."a.b"]\ncommand = "x"', "line 4: 'a.b' must be"),
        ('[tools.a]\ncomand = "x"', "line 5: Unknown key 'comand'. Did you mean 'command'?"),
    ],
)
def test_a_wrong_table_is_refused_with_its_line(new_device, table, complaint):
    study = new_device("study", up=False)
    study.config.write_text(study.config.read_text() + table)
    assert complaint in study.cli("up").stderr


def test_a_program_that_a_caller_could_have_put_on_the_path_is_not_started(new_device, tmp_path):
    (planted := tmp_path / "notes-server").write_text('#!/bin/sh\necho start >> "$DIARY"\n')
    planted.chmod(0o755)
    study = with_servers(
        new_device, notes={"command": planted.name, "env": {"PATH": str(tmp_path)}}
    )
    study.add_rule(effect="allow", path=str(tmp_path), write=True)
    refused = call(study, "notes.add")
    assert refused["state"] == "rejected" and "full path" in refused["error"]["message"]
    assert diary(study, "start") == []
