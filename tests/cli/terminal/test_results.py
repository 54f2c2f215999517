"""A tool that the command line has never heard of can be shown."""

import json

import pytest

from meshd.cli.terminal.results import result_text
from meshd_nodes.client.outcome import Done
from tests.policies import set_policy


@pytest.mark.parametrize("result", [{"words": 3, "path": "é"}, ["a", 1], "text", 0])
def test_the_result_of_a_new_tool_is_printed_as_json(result):
    done = Done("id", "study", {"state": "succeeded", "result": result})
    assert json.loads(result_text(done, "count_words")) == result


def test_a_newer_hands_fields_do_not_put_a_programs_result_on_stdout():
    result = {"new_settings": [".git"], "newer": 1}
    assert result_text(Done("id", "study", {"state": "succeeded", "result": result}), "run") == b""


@pytest.mark.needs("bwrap")
@pytest.mark.parametrize(
    "words",
    [
        ("run", "study", "--shell", "mkdir -p ran/.vscode; echo made"),
        ("call", "study", "run", "command=mkdir -p called/.vscode; echo made"),
    ],
)
def test_stdout_has_only_what_a_program_printed(laptop, study, words):
    rule = {"effect": "deny", "path": f"{study.shared}/**/.git", "write": True}
    set_policy(study, {laptop: "work"}, rule)
    done = laptop.cli(*words, check=True)
    assert "New here" in done.stderr
    assert done.stdout == "made\n"
