"""What a command loads before it does anything."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("words", "shown", "unused"),
    [("--help", "Run a program", "attrs"), ("policy show", "[peers.local]", "trio")],
)
def test_a_command_loads_no_library_that_it_does_not_use(new_device, words, shown, unused):
    command = [sys.executable, "-X", "importtime", "-P", "-m", "meshd", *words.split()]
    env = new_device("laptop", up=False).env
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert shown in done.stdout
    assert "click.core" in imported and unused not in imported
