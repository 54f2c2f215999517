"""SQLite databases, with migrations, shared syncs and room kept for a full disk."""
