"""Pythons that were built against an old C library, as conda's are."""

import sys

import pytest

from tests.devices import pair

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these calls are Linux's")

LACKING = """
import os, signal
for name in ("pidfd_open", "memfd_create", "pidfd_send_signal"):
    for module in (os, signal):
        vars(module).pop(name, None)
"""


@pytest.mark.parametrize(
    "access", ["admin", pytest.param("work", marks=pytest.mark.needs("bwrap"))]
)
def test_commands_run_and_stop_without_the_calls_that_such_a_build_lacks(
    laptop, new_device, tmp_path, access
):
    (tmp_path / "sitecustomize.py").write_text(LACKING)
    desk = new_device(access, up=False)
    desk.env["PYTHONPATH"] += f":{tmp_path}"
    pair(laptop, desk.up(), access)
    done = laptop.json("run", access, "--shell", "echo a; exec >&- 2>&-; sleep 0.1; exit 3")
    assert (done["stdout"], done["exit_code"], done["error"]) == ("a\n", 3, None)
    assert laptop.json("run", access, "--timeout", "0.1", "sleep", "600")["state"] == "timed_out"
