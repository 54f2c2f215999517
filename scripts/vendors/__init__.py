"""meshd with the real Claude Code, Codex, Gemini CLI and opencode. `scripts/interop` runs this."""
