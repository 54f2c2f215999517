"""The owner's own tools: stdio MCP servers that config.toml names."""
