"""A small read takes a shortcut, and must end as it would have the long way."""

from tests.devices import pair


def test_a_path_that_cannot_be_judged_is_refused_and_audited(laptop, new_device):
    hand = new_device("ascii", up=False)
    hand.env |= {"LC_ALL": "C", "PYTHONUTF8": "0"}
    pair(laptop, hand.up())
    with laptop.connect() as mesh:
        done = mesh.call("ascii", "read_file", path="café")
    assert done.state == "rejected"
    assert [entry["id"] for entry in hand.request("audit")["entries"]] == [done.id]
