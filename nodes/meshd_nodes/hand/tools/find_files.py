"""The `find_files` tool: paths by their names."""

import os
import stat
from itertools import islice
from typing import Any

from meshd_nodes.files.globs import name_filter
from meshd_nodes.files.opening import Cursor
from meshd_nodes.files.paths import prefix_of, slashed
from meshd_nodes.files.walking import Omissions
from meshd_nodes.hand.runs.run import Run
from meshd_nodes.hand.runs.toolbox import Tool, built_in
from meshd_nodes.hand.threads import in_thread
from meshd_nodes.hand.tools.context import ToolContext
from meshd_nodes.hand.tools.missing import offering_real_name
from meshd_nodes.hand.tools.names import names_under
from meshd_nodes.platforms.files import fs
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.tools import FindFiles


def tool(context: ToolContext) -> Tool:
    return built_in("find_files", in_thread(_find))


def _find(asked: FindFiles, run: Run) -> dict[str, Any]:
    root, wanted, omissions = run.verdict.path, asked.name.casefold(), Omissions()
    with offering_real_name(run), Cursor() as cursor:
        parent, name = cursor.at(root)
        if not stat.S_ISDIR(fs.lstat(name, dir_fd=parent).st_mode):
            raise MeshError(Code.INVALID, f"{asked.path} is not a folder.")
    fits_glob = name_filter(wanted) if set(wanted) & set("*?[{") else lambda path: False

    def fits(real: str) -> bool:
        path = slashed(real.removeprefix(prefix_of(root))).casefold().removesuffix("/")
        return wanted in (path if "/" in wanted else os.path.basename(path)) or fits_glob(path)

    paths = filter(fits, names_under(root, run.evaluator, run.guard, omissions.add))
    start = prefix_of(run.shown_from())
    found = [p.removeprefix(start) for p in islice(paths, asked.limit + 1)]
    # A name that the policy withholds is counted, and not told.
    listed = [each for each in omissions.as_result()["skipped"] if each["code"] != Code.DENIED]
    return {
        "paths": found[: asked.limit],
        "truncated": len(found) > asked.limit,
        "skipped": listed,
        "skipped_count": omissions.count,
    }
