"""A Hand whose system lacks a newer call."""

import sys

import pytest

from tests.devices import pair

# musl answers EINVAL to faccessat with AT_SYMLINK_NOFOLLOW, unless Linux is 5.8 or newer.
WITHOUT_FACCESSAT2 = """
import ctypes, errno, os, struct, sys
is_faccessat2 = (0x20, 0, 0, 0), (0x15, 0, 3, 439)
has_nofollow = (0x20, 0, 0, 40), (0x45, 0, 1, 0x100)
refuse, allow = (6, 0, 0, 0x50000 | errno.EINVAL), (6, 0, 0, 0x7FFF0000)
steps = [*is_faccessat2, *has_nofollow, refuse, allow]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
program, prctl = struct.pack("HP", len(steps), ctypes.addressof(code)), ctypes.CDLL(None).prctl
assert not prctl(38, 1, 0, 0, 0) and not prctl(22, 2, program, 0, 0)  # NO_NEW_PRIVS, SECCOMP
os.execv(sys.argv[1], sys.argv[1:])
"""


@pytest.mark.needs("bwrap")
def test_the_sandbox_hides_secrets_without_faccessat2(laptop, new_device):
    hand = new_device("hand", prefix=(sys.executable, "-c", WITHOUT_FACCESSAT2))
    pair(laptop, hand, "work")
    (hand.shared / "notes").write_text("public")
    (hand.shared / ".ssh").mkdir()
    (hand.shared / ".ssh/key").write_text("secret")
    with laptop.connect() as mesh:
        done = mesh.run("hand", ["cat", "notes", ".ssh/key"])
    assert (done.error, done.stdout) == (None, b"public"), done
