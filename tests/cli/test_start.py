"""What a command loads before it does anything."""

import inspect
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from meshd.cli.quick_start import _Inspect


@given(st.text(" \t\n\r\x0c\u00a0aé") | st.text())
def test_help_is_cleaned_as_inspect_would(text):
    assert _Inspect.cleandoc(text) == inspect.cleandoc(text)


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
