"""What a command loads before it does anything, and the help that lists them all."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

from meshd.cli import commands
from meshd.cli.table import COMMANDS, GROUPS

HEAVY = {"trio", "structlog", "rich", "attrs", "cattrs"}


def traced(device, words, **variables):
    """What the command prints, and the modules that it imports."""
    command = [sys.executable, "-X", "importtime", "-P", "-m", "meshd", *words.split()]
    env = device.env | variables
    done = subprocess.run(
        command, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=True
    )
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "click.core" in imported
    return done.stdout, imported


@pytest.mark.parametrize(
    ("words", "shown", "unused"),
    [("--help", "Run a program", "attrs"), ("policy show", "[peers.local]", "trio")],
)
def test_a_command_loads_no_library_that_it_does_not_use(new_device, words, shown, unused):
    printed, imported = traced(new_device("laptop", up=False), words)
    assert shown in printed
    assert unused not in imported


def test_the_commands_of_scripts_load_no_heavy_library(laptop, study):
    for words in (
        *("run study --id light true", "rsh study true", "call study info", "cp --help"),
        *("jobs", "logs light", "wait light", "cancel light", "status", "peers"),
    ):
        assert not traced(laptop, words)[1] & HEAVY, words


def test_completing_a_command_loads_no_heavy_library(new_device):
    typed = {"_MESHD_COMPLETE": "bash_complete", "COMP_WORDS": "meshd a", "COMP_CWORD": "1"}
    printed, imported = traced(new_device("laptop", up=False), "", **typed)
    assert {"plain,ask", "plain,attach"} <= {*printed.split()}
    assert not imported & HEAVY


def test_the_help_has_each_command_once_under_its_group(new_device):
    printed = new_device("laptop", up=False).cli("--help").stdout
    for title, entries in GROUPS.items():
        section = printed.partition(f"\n{title}:\n")[2].partition("\n\n")[0]
        assert re.findall(r"(?m)^  (\S+)", section) == [entry.name for entry in entries]
    assert sum(map(len, GROUPS.values())) == len(COMMANDS)


def test_no_command_module_imports_another():
    for path in Path(commands.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert commands.__name__ not in ast.unparse(node), path.name
