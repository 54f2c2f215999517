"""The list of the built-in tools, in the order in which callers are shown them."""

from typing import Final

from meshd_nodes.hand.tools import (
    apply_changes,
    copy,
    edit_file,
    find_files,
    forward,
    git_commit,
    grep,
    info,
    list_dir,
    read_file,
    run,
    show_changes,
    web_fetch,
    write_file,
)
from meshd_nodes.hand.tools.context import ToolFactory
from meshd_nodes.hand.tools.sftp import tool as sftp
from meshd_nodes.hand.tools.web_search import tool as web_search

BUILT_IN: Final[tuple[ToolFactory, ...]] = (
    info.tool,
    run.tool,
    git_commit.tool,
    read_file.tool,
    write_file.tool,
    edit_file.tool,
    list_dir.tool,
    grep.tool,
    find_files.tool,
    web_fetch.tool,
    web_search.tool,
    forward.forward_tool,
    forward.listen_tool,
    copy.copy_from_tool,
    copy.copy_to_tool,
    copy.copy_watch_tool,
    sftp.tool,
    show_changes.tool,
    apply_changes.tool,
)
