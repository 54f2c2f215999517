"""A candidate's saved diff."""

from meshd_nodes.mind.workflows.candidates.trees import END
from meshd_protocol.workflows.candidates import FileChange


class SavedDiff:
    """A diff as `trees.capture` prints it: former blobs, counts of lines, and then the patch."""

    def __init__(self, printed: bytes) -> None:
        listing, _, self.patch = printed.removesuffix(f"{END}\n".encode()).partition(b"\0\0")
        fields = listing.split(b"\0") if listing else []
        self.changes = [_change(*each.split(b"\t", 2)) for each in fields[len(fields) // 3 * 2 :]]


def _change(added: bytes, removed: bytes, path: bytes) -> FileChange:
    counts = () if added == b"-" else (int(added), int(removed))
    return FileChange(path.decode(errors="replace"), *counts)
