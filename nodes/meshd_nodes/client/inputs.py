"""Input for a Mind as records, with files or without."""

from typing import Any

from meshd_protocol import methods
from meshd_protocol.conversation.requests import File, Saved, Send, SendFiles
from meshd_protocol.methods import Method


def sending(send: Send, files: list[File]) -> tuple[Method[Any, Saved], Send | SendFiles]:
    """The method and request for input. Without files, a Mind of 0.1.0 takes it too."""
    return (methods.MIND_ATTACH, SendFiles(send, files)) if files else (methods.MIND_SEND, send)
