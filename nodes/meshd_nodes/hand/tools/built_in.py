"""The list of the built-in tools."""

from typing import Final

from meshd_nodes.hand.runs.toolbox import built_in
from meshd_nodes.hand.tools import copy, grep, info, list_dir, read_file, web_fetch
from meshd_nodes.hand.tools.context import ToolFactory
from meshd_nodes.hand.tools.git_commit import git_commit_tool

BUILT_IN: Final[tuple[ToolFactory, ...]] = (
    info.tool,
    lambda c: built_in(
        "run", c.commands.perform, check=c.commands.check, preview=c.commands.preview
    ),
    lambda c: git_commit_tool(c.commands),
    lambda c: read_file.tool(c.device.message_limit),
    lambda c: built_in("write_file", c.writer.perform, preview=c.writer.preview),
    lambda c: built_in("edit_file", c.writer.perform, preview=c.writer.preview),
    lambda _: built_in("list_dir", list_dir.list_dir),
    lambda _: built_in("grep", grep.grep),
    lambda _: built_in("web_fetch", web_fetch.web_fetch),
    lambda _: built_in("copy_from", copy.copy_from, check=copy.check),
    lambda _: built_in("copy_to", copy.copy_to, check=copy.check, preview=copy.preview),
)
