"""The `web_search` tool, its settings, and the services that it can ask."""
