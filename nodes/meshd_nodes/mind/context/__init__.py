"""What a turn knows of itself, and what its model sees of the log, kept within its window."""
