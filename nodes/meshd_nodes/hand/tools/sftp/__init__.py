"""The `sftp` tool: `tool.py` runs `server.py` as a command."""
