"""Offering a caller the real name of a missing path, as far as the policy lets it see names."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from meshd_nodes.files.lookalikes import real_name_hint
from meshd_nodes.files.walking import explained
from meshd_nodes.hand.runs.run import Run
from meshd_protocol.errors import Code, MeshError


@contextmanager
def offering_real_name(run: Run) -> Iterator[None]:
    """Add to a "not found" for the run's path the name that was probably meant.

    Use it in the tool's thread, around the opening of that path.
    """
    try:
        yield
    except FileNotFoundError as error:
        path = run.verdict.path
        if hint := real_name_hint(path, partial(require_visible, run)):
            raise MeshError(Code.NOT_FOUND, f"{explained(path, error)}{hint}") from None
        raise


def require_visible(run: Run, real: str) -> None:
    """Raises unless the run may read this path, and a listing would show it."""
    run.guard(real)
    listing = run.evaluator.path("list_dir", real, write=False)
    if listing.effect == "deny" or listing.by_rule:
        raise MeshError(Code.DENIED, f"{real}: {listing.reason}.")
