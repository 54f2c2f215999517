"""What the drivers' `ask` does, apart from waiting."""

import os
from collections.abc import Iterable
from typing import Any

from meshd_nodes.client.attachments import Path, read_files
from meshd_nodes.client.run import new_id
from meshd_protocol.errors import Code, MeshError


class Asking:
    """One input for a Mind: the request that sends it, and the end of its turn among the events."""

    def __init__(self, text: str, attach: Path | Iterable[Path], options: dict[str, Any]) -> None:
        """`options` are fields of `Send`. It blocks while it reads the files."""
        send = {**options, "text": text, "id": options.get("id") or new_id()}
        files = read_files([attach] if isinstance(attach, str | os.PathLike) else attach)
        is_new = files or options.get("model")  # An older Mind must refuse it, not ignore it.
        self.method = "conversation.attach" if is_new else "conversation.send"
        self.body = {"send": send, "files": files} if is_new else send
        self._id = send["id"]
        self._turn = ""
        self._is_held = self._is_current = False

    def is_answered_by(self, event: dict[str, Any]) -> bool:
        """Take the next event. True if it ends the turn. Raises if the input is to have none."""
        kind, is_ours = event["type"], event.get("message") == self._id
        if is_ours and kind == "dropped":
            raise MeshError(Code.CANCELLED, f"The input has not run. {event.get('reason', '')}")
        if is_ours and kind in ("started", "taken"):
            self._turn = event["turn"]
        if kind in ("stop", "resumed"):
            self._is_held = kind == "stop"
        self._is_current |= kind == "current"
        if self._is_current and self._is_held and not self._turn:
            resume = f"meshd queue {event['conversation']} --resume"
            raise MeshError(Code.BUSY, f"A stop has paused the queue. To go on: {resume}")
        return bool(kind == "ended" and event["turn"] == self._turn)
