"""What a model is told of the Hands' folders."""

from meshd_nodes.mind.hands.overviews import _together
from meshd_protocol.messages.runs import Overview
from meshd_protocol.workflows.specs import Place


def test_the_folder_of_a_hand_that_has_not_answered_is_not_called_empty():
    place = Place("study", "site")
    assert _together({"study": Overview()}, place, 12_000, "") == ""
    assert "site): none" in _together({"study": Overview(system="Linux")}, place, 12_000, "")
