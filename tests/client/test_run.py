"""A followed run's input, with the Hand's frames written by hand."""

from meshd_nodes.client.run import FollowedRun
from meshd_nodes.client.session import Session
from meshd_protocol.wire.frames import ACK, DATA, END, POSITION
from meshd_protocol.wire.streams import STDIN, WINDOW


class RecordingSession(Session):
    def __init__(self):
        super().__init__()
        self.input = bytearray()
        self.ended = False

    def stream(self, number, kind, lane, offset, data):
        assert (lane, offset) == (STDIN, len(self.input))
        if kind == DATA:
            self.input += data
        self.ended = kind == END


def test_an_ack_of_input_that_was_never_sent_loses_none_and_does_not_hang():
    session, data = RecordingSession(), b"ab" * WINDOW
    run = FollowedRun(session, "study", "id", {})
    run.submit("run", {"argv": ["cat"]})
    run.write(data)
    run.end_input()
    for offset in (0, WINDOW + 1):
        run.hear(ACK, memoryview(POSITION.pack(STDIN, offset)))
    assert session.ended and session.input == data
