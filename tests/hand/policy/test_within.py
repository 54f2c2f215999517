"""A call can ask to write in less than the policy gives it, and never in more."""

import pytest

pytestmark = pytest.mark.needs("bwrap")


def test_within_sandboxes_even_an_admin_and_opens_nothing(laptop, study):
    for folder in (inner := study.shared / "inner", private := study.home / "private"):
        folder.mkdir()
    line = f"touch outer inner/made {private}/made"
    with laptop.connect() as mesh:
        for within in ("inner", str(private), "missing"):
            mesh.start("study", "run", {"command": line, "within": within}).wait()
        free = mesh.start("study", "run", {"command": line, "within": "inner", "sandbox": False})
        assert "needs the sandbox" in free.wait().error.message
    assert (inner / "made").exists()
    assert not (study.shared / "outer").exists() and not (private / "made").exists()
