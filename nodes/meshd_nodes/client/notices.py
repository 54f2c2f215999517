"""What a person is told while a run waits or is out of reach."""

from collections.abc import Callable

from meshd_nodes.client.outcome import Progress
from meshd_nodes.client.run import FollowedRun
from meshd_protocol.text import as_word


class RunNotices:
    """Says why a run makes no headway."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self._away: set[str] = set()

    def tell(self, run: FollowedRun, progress: Progress) -> None:
        peer = run.peer
        if progress.stale and peer not in self._away:
            self._away.add(peer)
            self._say(f"meshd: {peer} is out of reach. The run is stale until the link is back.")
        elif not progress.stale and peer in self._away:
            self._away.remove(peer)
            self._say(f"meshd: {peer} is back.")
        if progress.state == "waiting" and not progress.stale:
            ask = f"To approve: meshd approve {as_word(run.id)}"
            self._say(f"meshd: {peer} waits for approval ({progress.reason}). {ask}")
        elif progress.reason and progress.state != "queued" and not progress.stale:
            self._say(f"meshd: {peer}: {progress.reason}")
