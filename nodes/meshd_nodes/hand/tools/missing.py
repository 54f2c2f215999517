"""Offering a caller the real name of a missing path, as far as the policy lets it see names."""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from difflib import get_close_matches
from functools import partial
from itertools import islice
from typing import Final

from meshd_nodes.files.lookalikes import real_name_hint
from meshd_nodes.files.paths import prefix_of
from meshd_nodes.files.walking import explained
from meshd_nodes.hand.runs.run import Run
from meshd_nodes.hand.tools.names import names_under
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.text import one_line

_LOOKED_AT: Final = 2000


@contextmanager
def offering_real_name(run: Run) -> Iterator[None]:
    """Add to a "not found" for the run's path the name that was probably meant.

    Use it in the tool's thread, around the opening of that path.
    """
    try:
        yield
    except FileNotFoundError as error:
        path = run.verdict.path
        if hint := real_name_hint(path, partial(require_visible, run)) or _elsewhere(run):
            raise MeshError(Code.NOT_FOUND, f"{explained(path, error)}{hint}") from None
        raise


def _elsewhere(run: Run) -> str:
    """For a model, which guesses paths: such names elsewhere in the folder that it works in."""
    if run.call.origin != "model":
        return ""
    base, wanted = run.shown_from(), os.path.basename(run.verdict.path).casefold()
    by_name = defaultdict[str, list[str]](list)
    with suppress(OSError, MeshError):
        seen = names_under(base, run.evaluator, partial(require_visible, run))
        for path in islice(seen, _LOOKED_AT):
            name = os.path.basename(path.removesuffix(os.sep)).casefold()
            by_name[name].append(one_line(path.removeprefix(prefix_of(base))))
    if names := get_close_matches(wanted, by_name, n=1, cutoff=0.8):
        return f" Did you mean {' or '.join(map(repr, by_name[names[0]][:3]))}?"
    return ""


def require_visible(run: Run, real: str) -> None:
    """Raises unless the run may read this path, and a listing would show it."""
    run.guard(real)
    listing = run.evaluator.path("list_dir", real, write=False)
    if listing.effect == "deny" or listing.by_rule:
        raise MeshError(Code.DENIED, f"{real}: {listing.reason}.")
