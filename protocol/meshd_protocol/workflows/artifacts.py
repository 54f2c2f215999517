"""Files that a model has delivered, as Faces ask for them."""

from typing import Final

from attrs import frozen

from meshd_protocol.wire.convert import require

LARGEST_PIECE: Final = 2 * 1024 * 1024


@frozen
class Artifact:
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
    conversation: str = ""
    limit: int = 100

    def __attrs_post_init__(self) -> None:
        require(0 < self.limit <= 10000, "limit", "must be between 1 and 10000")


@frozen
class Artifacts:
    artifacts: list[Artifact]


@frozen
class ReadArtifact:
    id: str
    delivery: str  # So that no download is a mixture of two versions.
    offset: int = 0
    size: int = LARGEST_PIECE

    def __attrs_post_init__(self) -> None:
        require(0 <= self.offset < 2**62, "offset", "is out of range")
        require(0 < self.size <= LARGEST_PIECE, "size", f"must be 1 to {LARGEST_PIECE}")


@frozen
class ArtifactStart:
    id: str
    delivery: str
    size: int

    def __attrs_post_init__(self) -> None:
        require(self.size >= 0, "size", "cannot be negative")


@frozen
class StartDigest:
    sha256: str
