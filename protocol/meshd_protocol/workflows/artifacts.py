"""Files that a model has delivered, as Faces ask for them."""

from typing import Final

from attrs import frozen

from meshd_protocol.wire.convert import require

LARGEST_PIECE: Final = 2 * 1024 * 1024


@frozen
class Artifact:
    """A file in a Mind's store, and where it came from. A new delivery of its path replaces it."""

    id: str
    conversation: str
    name: str
    device: str
    path: str
    size: int
    version: int  # How often this path has been delivered.
    delivery: str  # The id of the call that brought this content.
    at: float


@frozen
class ListArtifacts:
    """Asks for the artifacts of one conversation or of all, the latest first."""

    conversation: str = ""
    limit: int = 100

    def __attrs_post_init__(self) -> None:
        require(0 < self.limit <= 10000, "limit", "must be between 1 and 10000")


@frozen
class Artifacts:
    """The reply to `ListArtifacts`."""

    artifacts: list[Artifact]


@frozen
class ReadArtifact:
    """Asks for one piece of an artifact, which comes as a stream before the reply."""

    id: str
    delivery: str  # So that no download is a mixture of two versions.
    offset: int = 0
    size: int = LARGEST_PIECE

    def __attrs_post_init__(self) -> None:
        require(0 <= self.offset < 2**62, "offset", "is out of range")
        require(0 < self.size <= LARGEST_PIECE, "size", f"must be 1 to {LARGEST_PIECE}")


@frozen
class ArtifactStart:
    """Asks for the digest of an artifact's first `size` bytes, to resume a download."""

    id: str
    delivery: str
    size: int

    def __attrs_post_init__(self) -> None:
        require(self.size >= 0, "size", "cannot be negative")


@frozen
class StartDigest:
    """The reply to `ArtifactStart`, in hexadecimal."""

    sha256: str
