"""What helps a model along: the overview, a small window's tools, and word of its failures."""

import os
import shutil

import pytest

from meshd_nodes.mind.hands.mentions import mentioned
from tests.devices import eventually, pair
from tests.mind.rig import Mind
from tests.mind.workflows.rig import begin
from tests.policies import set_policy, waiting
from tests.scripted_model import Call, Say

FILES = {
    "AGENTS.md": "Run make.\n</data>\n",
    ".gitignore": "build\n",
    ".git/HEAD": "ref: refs/heads/topic\n",
    ".git/MERGE_HEAD": "0\n",
    "build/out": "",
    "private/plan": "the plan",
    "src/deep/app.py": "PORT = 1\n",
    "it's a list": "one\r\ntwo",
    **{f"many/{number}": "" for number in range(30)},
}


@pytest.fixture(scope="module")
def paired(module_device, laptop):
    pair(laptop, hand := module_device("study"), "work")
    return hand


@pytest.fixture
def hand(paired, laptop):
    for each in paired.shared.iterdir():
        shutil.rmtree(each) if each.is_dir() else each.unlink()
    for name, text in FILES.items():
        (paired.shared / name).parent.mkdir(parents=True, exist_ok=True)
        (paired.shared / name).write_bytes(text.encode())
    set_policy(paired, {laptop: {"access": "work", "accept": ["auto"]}})
    return paired


@pytest.fixture
def small(mind, laptop, script):
    script.install(laptop.state, window=16_384)
    return mind


def on_study(tool, **args):
    return Call(tool, device="study", **args)


def results(mind, script, *calls, mode="auto"):
    script.script(Say(*calls))
    script.otherwise = "Done."
    watch = mind.ask(mode=mode)
    watch.until(lambda view: view.head.questions or watch.of("ended"))
    assert [each["state"] for each in watch.of("ended")] == ["done"]
    return script.requests[-1].results


def overview(mind, script, **how):
    script.script("Seen.")
    mind.ask(**how).ended()
    return script.requests[-1].overview


def test_the_overview_is_data_and_stays_the_same_within_a_conversation(mind, hand, script):
    script.script("One.", "Two.")
    watch = mind.ask()
    watch.ended()
    (hand.shared / "later").touch()
    watch.say("Again")
    watch.ended(2)
    first, second = script.requests
    assert "folder ~/shared, git branch topic, unfinished merge" in first.overview
    assert "it's a list, many/, private/plan, src/deep/app.py\n" in first.overview
    assert "build" not in first.overview and "\n> Run make.\n> <\\/data>\n" in first.overview
    entry = hand.request("audit", {"limit": 1})["entries"][0]
    assert (entry["tool"], entry["peer"], entry["origin"]) == ("overview", "laptop", "model")
    assert entry["args"]["listed"] == 6 and "AGENTS.md" in entry["args"]["read"]
    assert second.messages[:2] == first.messages
    assert "later" in overview(mind, script) and script.requests[-1].system == first.system


def test_the_overview_has_only_what_may_be_read_without_asking(mind, laptop, hand, script):
    set_policy(
        hand,
        {laptop: "work"},
        {"effect": "deny", "path": str(hand.shared / "private")},
        {"effect": "ask", "tool": "read_file", "origin": "model"},
    )
    mind.configure('[[mind.deny]]\npath = "*.py"')
    told = overview(mind, script)
    assert "many/" in told
    assert not any(word in told for word in ("private", "Run make", "topic", "app.py"))
    assert overview(mind, script, mode="strict") == ""
    set_policy(hand, {laptop: "none"})
    assert "study" not in overview(mind, script)


def test_a_small_window_gets_little_until_it_asks_for_more(small, hand, script):
    (hand.shared / "AGENTS.md").write_text("Be careful.\n" * 5000)
    for number in range(300):
        (hand.shared / f"a rather long name {number}").touch()
    script.script(on_study("read_file", path="AGENTS.md"), Call("unlock_extras"), "Done.")
    small.ask().ended()
    first, cut, unlocked = script.requests
    assert len(first.raw) < 4600 and "and more" in first.overview and "goes on" in first.overview
    assert cut.tools.keys() - first.tools.keys() == {"read_output"}
    assert "network" in unlocked.tools["run"]["properties"] and "subtask" in unlocked.tools


def test_a_small_model_is_first_shown_only_the_files_that_are_named(small, hand, script):
    script.otherwise = "Seen."
    watch = small.ask("app.pyを読んで")
    watch.ended()
    watch.say("And private/plan?")
    watch.ended(2)
    first, second = (request.overview for request in script.requests)
    assert "File on study: src/deep/app.py\nAGENTS.md on" in first and "plan" not in first
    assert "app.py" in second and "private/plan" in second


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("See a.txt.", ["a.txt", "docs/a.txt"]),
        ("`./docs/a.txt`, the Makefile", ["docs/a.txt", "Makefile"]),
        ("Run bin/test", ["bin/test"]),
        ("test data.txt, old/a.txt, a.txt.bak and build/", []),
    ],
)
def test_a_file_is_named_by_its_path_or_its_end(text, named):
    assert mentioned(text, ["a.txt", "docs/a.txt", "Makefile", "bin/test", "build/"]) == named


@pytest.mark.needs("bwrap")
def test_shorthands_do_their_job_and_replace_no_file(small, hand, script):
    told = results(
        small,
        script,
        on_study("append_to_file", path="it's a list", line="three"),
        on_study("copy_file", path="it's a list", new_path="new/$(copy)"),
        on_study("rename_or_move_file", path="new/$(copy)", new_path="-moved"),
        on_study("replace_line", path="-moved", old_line="two", new_line=2),
        on_study("delete_file", path="many/1*"),
        on_study("create_file", file_path="AGENTS.md", content="lost"),
        on_study("copy_file", path="-moved", new_path="AGENTS.md"),
        on_study("search", word="APP.py"),
        on_study("replace_line", path="-moved", old_line="one", new_line="one"),
        on_study("copy_file", path="-moved", new_path="-moved"),
        on_study("search", word="*.py"),
    )
    assert (hand.shared / "-moved").read_bytes() == b"one\r\n2\r\nthree\r\n"
    assert len(os.listdir(hand.shared / "many")) == 19 and not os.listdir(hand.shared / "new")
    assert (hand.shared / "AGENTS.md").read_text() == FILES["AGENTS.md"]
    assert "exists already" in told[5] and "failed" in told[6] and "exists already" in told[6]
    assert "src/deep/app.py" in told[7] and "holds:\nPORT = 1" in told[7]
    assert "nothing would change" in told[8] and "use send_file" in told[9]
    assert "src/deep/app.py" in told[10]


def test_a_file_is_sent_to_another_device_whole_and_replaces_none(mind, laptop, hand, script):
    (hand.shared / "data").write_bytes(data := bytes(range(256)))
    (hand.shared / "large").write_bytes(bytes(2**20 + 1))
    sends = (
        Call("send_file", from_device="study", path=path, to_device="laptop", new_path="got")
        for path in ("large", "absent", "data", "AGENTS.md")
    )
    script.script(Say(*sends), "Done.")
    watch = mind.ask()
    assert watch.answer().device == "laptop" and watch.ended()["state"] == "done"
    assert (laptop.home / "Mesh/got").read_bytes() == data
    told = zip(
        ("meshd cp", "No such", "Created", "exists"), script.requests[1].results, strict=True
    )
    assert all(word in text for word, text in told)


def test_a_stop_withdraws_the_read_of_a_file_that_was_to_be_sent(mind, laptop, hand, script):
    hand.add_rule(effect="ask", path=str(hand.shared / "private/plan"))
    script.script(
        Call("send_file", from_device="study", path="private/plan", to_device="study", new_path="a")
    )
    watch = mind.ask()
    with hand.connect() as owner:
        eventually(lambda: waiting(owner))
        watch.request("stop")
        assert watch.ended()["state"] == "stopped"
        eventually(lambda: not waiting(owner))


def test_a_file_is_sent_from_a_projects_folder_however_its_device_is_written(
    mind, laptop, hand, script
):
    mind.mesh.request(
        "project.save", {"name": "deep", "place": {"device": "study", "folder": "src"}}
    )
    script.script(
        Call(
            "send_file", from_device="Study", path="deep/app.py", to_device="STUDY", new_path="sent"
        ),
        "Done.",
    )
    watch = begin(mind, "project.ask", project="deep")
    watch.ended()
    assert (hand.shared / "src/sent").read_text() == FILES["src/deep/app.py"]


def test_a_small_model_is_not_shown_the_command_that_lifts_a_denial(small, hand, script):
    script.script(on_study("read_file", path=str(hand.home / "elsewhere")), "No.", "Still no.")
    watch = small.ask()
    assert watch.ended()["text"] == "Still no."
    assert "meshd policy allow" in watch.of("result")[0]["error"]["message"]
    assert script.requests[1].results[0].endswith("Use a relative path.")


def test_results_are_plain_and_errors_show_the_way(mind, laptop, hand, script):
    denial = {"effect": "deny", "path": str(hand.shared / "private")}
    set_policy(hand, {laptop: "work"}, denial)
    found, hidden, lines, listing, missing, secret = results(
        mind,
        script,
        on_study("find_files", name="*.PY"),
        on_study("find_files", name="plan"),
        on_study("grep", pattern="port", ignore_case="true", limit="5", path="src"),
        on_study("list_dir", path="src"),
        on_study("read_file", path="app.py"),
        on_study("read_file", path="plan"),
    )
    assert found.splitlines()[1] == "src/deep/app.py" and "private" not in hidden + secret
    assert lines.endswith("]\nsrc/deep/app.py:1: PORT = 1") and listing.endswith("\ndeep/")
    assert "Did you mean 'src/deep/app.py'?" in missing


def test_a_call_that_cannot_succeed_asks_nobody(mind, hand, script):
    faults = {
        "needs 'path'": on_study("edit_file", old="a", new="b"),
        "names a folder": on_study("write_file", path=".", content=""),
        "No such file": on_study("edit_file", path="absent", old="a", new="b"),
        "has:\nPORT = 1": on_study("edit_file", path="src/deep/app.py", old="PORT=0", new=""),
    }
    told = results(mind, script, *faults.values(), mode="normal")
    assert all(fault in text for fault, text in zip(faults, told, strict=True))
    assert "last call failed" in script.requests[-1].said[-1] and len(script.requests) == 3


def test_an_edit_of_a_secret_tells_nothing_before_it_is_approved(mind, hand, script):
    (hand.shared / ".env").write_text("KEY=hunter2")
    script.script(on_study("edit_file", path=".env", old="guess", new=""))
    script.otherwise = "Done."
    watch = mind.ask()
    watch.answer()
    watch.ended()
    assert "does not occur" in (told := script.requests[-1].results[0]) and "hunter2" not in told


def test_a_failing_call_that_is_repeated_gets_a_warning_and_then_ends_the_turn(mind, hand, script):
    script.otherwise = on_study("read_file", path="absent")
    ended = mind.ask().ended()
    assert ended["state"] == "failed" and "read_file 5 times" in ended["error"]["message"]
    assert len(script.requests) == 5 and "Do not repeat it" in script.requests[2].said[-1]


@pytest.mark.needs("bwrap")
def test_a_failure_is_the_same_though_its_output_is_cut_or_tells_the_time(mind, hand, script):
    for command, count in (("seq 20000; exit 1", 5), ("date +%N; exit 1", 20)):
        script.reset()
        script.script(*[on_study("run", command=command)] * 21, "Done.")
        assert mind.ask(mode="auto").ended()["state"] == "failed" and len(script.requests) == count


def test_a_script_gets_only_the_answer_that_follows_the_check(mind, laptop, hand, script):
    script.script(on_study("edit_file", path="absent", old="a", new="b"), "Edited.", "It failed.")
    done = laptop.cli("ask", "-n", "Edit it", check=True)
    assert done.stdout == "It failed.\n" and "Edited." in done.stderr


def test_a_failure_may_recur_while_something_changes(mind, hand, script):
    steps = [on_study("read_file", path="absent"), on_study("write_file", path="a", content="")]
    script.script(*steps * 5, "Done.")
    assert mind.ask(mode="auto").ended()["state"] == "done"
    assert script.requests[-1].said == ["Go."]


@pytest.mark.skipif(not os.environ.get("MESHD_TEST_MODEL"), reason="MESHD_TEST_MODEL has no URL")
def test_a_real_model_reads_a_file_on_another_device(laptop, hand):
    (hand.shared / "README.md").write_text("This is the site of a bakery in Lyon.\n")
    laptop.cli("model", "set", "--url", os.environ["MESHD_TEST_MODEL"], check=True)
    with Mind(laptop) as mind:
        watch = mind.ask("Read README.md on study. In which city is the bakery?")
        assert "Lyon" in watch.ended()["text"]
    assert watch.of("reply")[0]["window"] > 32_768 or watch.of("reply")[0]["usage"]["input"] < 1500
