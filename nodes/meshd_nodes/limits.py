"""The limits that `[limits]` in config.toml can change."""

from typing import Final

from attrs import asdict, frozen

from meshd_protocol.wire.convert import require

MIB: Final = 1024 * 1024


@frozen
class Limits:
    """The bounds on a daemon's sizes, counts and waits. Each is above 0."""

    message_mib: int = 16
    handshake_seconds: float = 5.0
    handshakes: int = 64
    silence_seconds: float = 15.0
    pairing_seconds: float = 600.0
    relayed: int = 128
    forwarded: int = 4096
    forward_away_hours: float = 72.0
    running: int = 64
    queued: int = 4096
    refusals_kept: int = 1000
    approval_seconds: float = 600.0
    kill_grace_seconds: float = 2.0
    run_output_mib: int = 256
    all_output_mib: int = 2048
    output_days: float = 7.0
    caches_mib: int = 4096
    undo_mib: int = 2048
    undo_file_mib: int = 16
    undo_files: int = 200_000
    undo_days: float = 7.0

    def __attrs_post_init__(self) -> None:
        for name, value in asdict(self).items():
            require(value > 0, name, "must be above 0")
