"""The `web_search` tool. Its settings are read at each call, so a change needs no restart."""

from typing import Any

from meshd_nodes.hand.runs.run import Run
from meshd_nodes.hand.runs.toolbox import Tool, built_in
from meshd_nodes.hand.tools.context import ToolContext
from meshd_nodes.hand.tools.web_search.settings import SEARCH_FILE, SearchSettings
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.tools import WebSearch


def tool(context: ToolContext) -> Tool:
    device = context.device

    def settings() -> SearchSettings:
        if found := SEARCH_FILE.load(device.home):
            return found
        text = f"{device.name} has no search service. To set one, run there: meshd web-search set"
        raise MeshError(Code.BAD_CONFIG, text)

    async def check(run: Run) -> None:
        settings()

    async def perform(asked: WebSearch, run: Run) -> dict[str, Any]:
        from meshd_nodes.hand.tools.web_search.services import search

        return {"results": await search(settings(), asked, run.verdict.timeout)}

    return built_in(
        "web_search", perform, check=check, is_set_up=lambda: SEARCH_FILE.is_set(device.home)
    )
