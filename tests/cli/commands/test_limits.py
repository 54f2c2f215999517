"""A command whose `--limit` cuts a list says so."""

import pytest


@pytest.mark.parametrize("command", ["jobs", "audit"])
def test_a_cut_list_of_runs_says_so_and_a_whole_one_does_not(command, laptop, study):
    with laptop.connect() as mesh:
        for word in ("older", "newer"):
            mesh.call("study", "run", command=f"echo {word}")
    device = laptop if command == "jobs" else study
    cut = device.cli(command, "--limit", "1", check=True)
    assert "newer" in cut.stdout and "older" not in cut.stdout
    assert "1 shown, and there are more" in cut.stderr
    assert not device.cli(command, "--limit", "10000", check=True).stderr
