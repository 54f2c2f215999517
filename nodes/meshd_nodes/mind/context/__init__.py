"""What the model sees of a log, and how that is kept within its window."""
