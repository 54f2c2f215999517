from pathlib import Path

from meshd_nodes.hand.sandbox.homes import PrivateFolders


def test_a_new_file_is_not_reported_again_for_a_command_that_follows_at_once(tmp_path):
    reported = {}
    writer, follower = (PrivateFolders(str(tmp_path), reported) for _ in range(2))
    writer.create()
    Path(writer.home).mkdir()
    for name in "ab":
        Path(writer.home, name).write_text("kept")
    assert writer.new_file() in ("a", "b")
    follower.create()
    assert follower.new_file() == ""
