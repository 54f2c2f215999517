"""The mesh as an MCP server. `server.py` takes the requests, and `calls.py` runs their calls."""
